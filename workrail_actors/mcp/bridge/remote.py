"""Finding out who has the primary's port, and talking to the primary if it is ours."""

import socket
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workrail_actors.lock import holder
from workrail_actors.mcp import identity
from workrail_actors.mcp.bridge.link import Link, NotHttp
from workrail_actors.mcp.bridge.messages import RpcRequest, Unanswered, parsed
from workrail_actors.mcp.peers import is_own_user
from workrail_actors.settings import Settings

# For a process that holds the primary's lock, and for one that does not.
PATIENCE_S, STRANGER_PATIENCE_S = 10.0, 2.0
# A call that is silent for this long makes the bridge ask whether the primary still answers.
SUSPICION_S = 3.0
LONGEST_CALL_S = 45.0
_POLL_S, _SETTLE_S = 0.01, 0.2
# Well short of when the primary closes an idle connection, perhaps under a request.
_REUSE_S = identity.KEEP_ALIVE_S / 2
_DIFFERENCES = {"version": "version", "dataDir": "data directory", "settings": "set of settings"}


@dataclass(frozen=True, slots=True)
class Vacant:
    pass


@dataclass(frozen=True, slots=True)
class Silent:
    """Something is there, and did not answer in time. Slow is not dead."""


class Stranger(OSError):
    """Something answered, and it is not a primary that this bridge may use."""


class PrimaryClient:
    def __init__(self, port: int, expected: dict[str, str], timeout_s: float) -> None:
        self._port, self._expected = port, expected
        self._idle: deque[Link] = deque()
        self._attachment, self.pid = self._open(timeout_s)
        self._attachment.send("GET", identity.ATTACH_PATH, {})

    def post(self, request: RpcRequest) -> bytes:
        link = None
        try:
            link = self._reusable() or self._open(PATIENCE_S)[0]
            link.send("POST", identity.MCP_PATH, request.headers, request.body)
            deadline = time.monotonic() + LONGEST_CALL_S
            while not link.readable(SUSPICION_S):
                if time.monotonic() > deadline:
                    raise TimeoutError
                self._open(SUSPICION_S)[0].close()
            status, body = link.receive()
            if status >= 500 and not parsed(body):  # uvicorn's answer to a call that it cut short
                raise ConnectionAbortedError
        except OSError as error:
            if link:
                link.close()
            self.close()
            raise Unanswered(sent=link is not None) from error
        self._idle.append(link)
        return body

    def watch(self) -> None:
        self._attachment.readable(None)
        self._attachment.close()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def close(self) -> None:
        with suppress(OSError):
            self._attachment.socket.shutdown(socket.SHUT_RDWR)

    def _reusable(self) -> Link | None:
        with suppress(IndexError):
            while True:
                link = self._idle.pop()
                if time.monotonic() - link.used_at < _REUSE_S and not link.readable(0):
                    return link
                link.close()
        return None

    def _open(self, timeout_s: float) -> tuple[Link, object]:
        """Each connection is checked, as the port may have changed hands since the last."""
        link = Link(self._port, timeout_s)
        try:
            link.send("GET", identity.HEALTH_PATH, {})
            health = parsed(link.receive()[1])
            if health.get("service") != self._expected["service"]:
                raise NotHttp
            for key, what in _DIFFERENCES.items():
                if key in self._expected and health.get(key) != self._expected[key]:
                    raise Stranger(f"the server on port {self._port} has another {what}")
            if not is_own_user(link.socket.getpeername(), link.socket.getsockname()):
                # A primary that died this instant has no owner either.
                gone = link.readable(0)
                raise ConnectionResetError if gone else Stranger("the port is another user's")
        except OSError:
            link.close()
            raise
        link.socket.settimeout(PATIENCE_S)
        return link, health.get("pid")


def find(settings: Settings, *, any_version: bool) -> PrimaryClient | Vacant | Silent | Stranger:
    """Waits for a primary that is on its way up or down."""
    port, expected = identity.port_of(settings), identity.identity_of(settings)
    if any_version:
        del expected["version"]
    began = time.monotonic()
    while True:
        patience_s = STRANGER_PATIENCE_S if _lock_holder(settings) is None else PATIENCE_S
        left_s = began + patience_s - time.monotonic()
        try:
            return PrimaryClient(port, expected, max(left_s, STRANGER_PATIENCE_S))
        except Stranger as stranger:
            return stranger
        except NotHttp:
            return Stranger(f"port {port} belongs to another program or user")
        except ConnectionRefusedError:
            facts = _lock_holder(settings)
            if facts is None:
                return Vacant()
            # A new holder needs a moment to replace what the last one wrote.
            if facts.get("port", port) != port and time.monotonic() > began + _SETTLE_S:
                return Stranger(f"this data directory's primary is on port {facts['port']}")
        except TimeoutError:
            return Silent()
        except OSError:
            pass  # cut off, as by a primary in the act of dying
        if left_s < 0 and (patience_s == PATIENCE_S or _lock_holder(settings) is None):
            return Silent()
        time.sleep(_POLL_S)


def _lock_holder(settings: Settings) -> dict[str, Any] | None:
    with suppress(OSError):
        return holder(identity.lock_of(settings))
    return None
