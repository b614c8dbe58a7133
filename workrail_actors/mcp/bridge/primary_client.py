"""The bridge's HTTP client for the primary, and the check of what is listening on its port."""

import re
import select
import socket
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workrail_actors.lock import holder
from workrail_actors.mcp import identity
from workrail_actors.mcp.bridge.messages import RpcRequest, Unanswered, parse_object
from workrail_actors.mcp.identity import HOST
from workrail_actors.peer import is_own_user
from workrail_actors.settings import Settings

_STATUS = re.compile(rb"HTTP/1\.[01] (\d{3})\b")
_MAX_LINE_BYTES, _MAX_HEADERS, _MAX_BODY_BYTES = 8192, 100, 2**28


class NotHttp(OSError):
    """The response did not come from a WorkRail HTTP server."""


class HttpConnection:
    """A minimal HTTP connection: responses need a Content-Length, and failures are OSErrors.

    `http.client` would load TLS and the e-mail parser into every editor's bridge.
    """

    def __init__(self, port: int, timeout_s: float) -> None:
        self._port = port
        self.socket = socket.socket()
        self._reader = self.socket.makefile("rb")
        self.used_at = time.monotonic()
        try:
            self.socket.settimeout(timeout_s)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.socket.connect((HOST, port))
            # With no listener, the kernel may give our end that port, and connect it to itself.
            if self.socket.getsockname() == (HOST, port):
                raise ConnectionRefusedError
        except OSError:
            self.close()
            raise

    def send(self, method: str, path: str, headers: Mapping[str, str], body: bytes = b"") -> None:
        fields = {"Host": f"{HOST}:{self._port}", "Content-Length": len(body), **headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self.socket.sendall(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)

    def readable(self, timeout_s: float | None) -> bool:
        """Whether a response has arrived, or the other side has closed the connection."""
        return bool(select.select([self.socket], [], [], timeout_s)[0])

    def receive(self) -> tuple[int, bytes]:
        status, length = _STATUS.match(self._line()), 0
        if not status:
            raise NotHttp
        for _ in range(_MAX_HEADERS):
            name, _colon, value = self._line().strip().lower().partition(b":")
            if not name:
                break
            if name == b"content-length" and value.strip().isdigit():
                length = min(int(value[:20]), _MAX_BODY_BYTES)
        body = self._reader.read(length)
        if len(body) < length:
            raise ConnectionResetError
        self.used_at = time.monotonic()
        return int(status[1]), body

    def close(self) -> None:
        self._reader.close()
        self.socket.close()

    def _line(self) -> bytes:
        if line := self._reader.readline(_MAX_LINE_BYTES):
            return line
        raise ConnectionResetError


# How long to wait for an answer when the primary's lock is held, and when it is not.
PRIMARY_TIMEOUT_S, UNKNOWN_SERVER_TIMEOUT_S = 10.0, 2.0
# While a call is unanswered, the bridge checks the primary's health this often.
HEALTH_CHECK_AFTER_S = 3.0
MAX_CALL_S = 45.0
_POLL_S, _SETTLE_S = 0.01, 0.2
# Stop reusing a connection long before the primary could close it in the middle of a request.
_REUSE_S = identity.KEEP_ALIVE_S / 2
_DIFFERENCES = {"version": "version", "dataDir": "data directory", "settings": "set of settings"}


@dataclass(frozen=True, slots=True)
class PortFree:
    """Nothing listens on the port, and no process holds the primary's lock."""


@dataclass(frozen=True, slots=True)
class NoAnswer:
    """A process has the port or the lock, but did not answer in time. It may only be slow."""


class WrongServer(OSError):
    """The server on the port is not a primary that this bridge may use."""


class PrimaryClient:
    """The upstream that sends requests to the primary, over a pool of connections."""

    def __init__(self, port: int, expected: dict[str, str], timeout_s: float) -> None:
        self._port, self._expected = port, expected
        self._idle: deque[HttpConnection] = deque()
        self._attachment, self.pid = self._open(timeout_s)
        self._attachment.send("GET", identity.ATTACH_PATH, {})

    def post(self, request: RpcRequest) -> bytes:
        connection = None
        try:
            connection = self._reusable() or self._open(PRIMARY_TIMEOUT_S)[0]
            connection.send("POST", identity.MCP_PATH, request.headers, request.body)
            deadline = time.monotonic() + MAX_CALL_S
            while not connection.readable(HEALTH_CHECK_AFTER_S):
                if time.monotonic() > deadline:
                    raise TimeoutError
                self._open(HEALTH_CHECK_AFTER_S)[0].close()
            status, body = connection.receive()
            if status >= 500 and not parse_object(body):  # uvicorn cancelled the call
                raise ConnectionAbortedError
        except OSError as error:
            if connection:
                connection.close()
            self.close()
            crashed = connection is not None and not isinstance(error, TimeoutError)
            raise Unanswered(crashed=crashed) from error
        self._idle.append(connection)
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

    def _reusable(self) -> HttpConnection | None:
        with suppress(IndexError):
            while True:
                connection = self._idle.pop()
                if time.monotonic() - connection.used_at < _REUSE_S and not connection.readable(0):
                    return connection
                connection.close()
        return None

    def _open(self, timeout_s: float) -> tuple[HttpConnection, object]:
        """Connect and check the server's identity, since another process may have the port now."""
        connection = HttpConnection(self._port, timeout_s)
        try:
            connection.send("GET", identity.HEALTH_PATH, {})
            health = parse_object(connection.receive()[1])
            if health.get("service") != self._expected["service"]:
                raise NotHttp
            for key, what in _DIFFERENCES.items():
                if key in self._expected and health.get(key) != self._expected[key]:
                    raise WrongServer(f"the server on port {self._port} has another {what}")
            if not is_own_user(connection.socket.getpeername(), connection.socket.getsockname()):
                # The socket of a primary that has just exited has no owner either.
                gone = connection.readable(0)
                raise ConnectionResetError if gone else WrongServer("the port is another user's")
        except OSError:
            connection.close()
            raise
        connection.socket.settimeout(PRIMARY_TIMEOUT_S)
        return connection, health.get("pid")


def find_primary(
    settings: Settings, *, any_version: bool
) -> PrimaryClient | PortFree | NoAnswer | WrongServer:
    """Connect to the primary, or say why not. Waits for one that is starting or stopping."""
    port, expected = identity.port_of(settings), identity.identity_of(settings)
    if any_version:
        del expected["version"]
    began = time.monotonic()
    while True:
        locked = _lock_holder(settings) is not None
        timeout_s = PRIMARY_TIMEOUT_S if locked else UNKNOWN_SERVER_TIMEOUT_S
        left_s = began + timeout_s - time.monotonic()
        try:
            return PrimaryClient(port, expected, max(left_s, UNKNOWN_SERVER_TIMEOUT_S))
        except WrongServer as wrong_server:
            return wrong_server
        except NotHttp:
            return WrongServer(f"port {port} belongs to another program or user")
        except ConnectionRefusedError:
            lock_info = _lock_holder(settings)
            if lock_info is None:
                return PortFree()
            # A process that has just taken the lock needs a moment to write its own port there.
            if lock_info.get("port", port) != port and time.monotonic() > began + _SETTLE_S:
                return WrongServer(f"this data directory's primary is on port {lock_info['port']}")
        except TimeoutError:
            return NoAnswer()
        except OSError:
            pass  # the connection was reset, as when a primary is exiting
        if left_s < 0 and (timeout_s == PRIMARY_TIMEOUT_S or _lock_holder(settings) is None):
            return NoAnswer()
        time.sleep(_POLL_S)


def _lock_holder(settings: Settings) -> dict[str, Any] | None:
    with suppress(OSError):
        return holder(identity.lock_of(settings))
    return None
