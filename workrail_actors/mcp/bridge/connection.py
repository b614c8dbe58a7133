"""Keeps a bridge connected: finds or starts the primary, and reconnects when it is lost."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol, assert_never

from workrail_actors.errors import UserError
from workrail_actors.mcp.bridge import primary_client
from workrail_actors.mcp.bridge.messages import RpcRequest
from workrail_actors.mcp.bridge.primary_client import NoAnswer, PortFree, WrongServer
from workrail_actors.mcp.identity import absolute_paths, checked_settings
from workrail_actors.mcp.logs import log_bridge_event, logs_of, prune
from workrail_actors.private_files import private_opener
from workrail_actors.settings import Settings

RESPAWNS = 3
STABLE_AFTER_S = 5.0
FIRST_DELAY_S = 0.25
MAX_DELAY_S = 32.0
RECHECK_S = 5.0


class Upstream(Protocol):
    """What answers the bridge's requests: the primary, or a server in this process."""

    def post(self, request: RpcRequest) -> bytes:
        """Send the request and return the response body. Raises Unanswered."""

    def watch(self) -> None:
        """Block until the server is gone."""

    def close(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Connecting:
    attempt: int = 0
    respawns: int = RESPAWNS


@dataclass(frozen=True, slots=True)
class Connected:
    upstream: Upstream
    since: float
    respawns: int


@dataclass(frozen=True, slots=True)
class Reconnecting:
    since: float
    attempt: int
    respawns: int


@dataclass(frozen=True, slots=True)
class Closed:
    pass


ConnectionState = Connecting | Connected | Reconnecting | Closed


@dataclass(frozen=True, slots=True)
class Spawned:
    pass


@dataclass(frozen=True, slots=True)
class Missed:
    pass


@dataclass(frozen=True, slots=True)
class Attached:
    upstream: Upstream
    at: float


@dataclass(frozen=True, slots=True)
class Lost:
    at: float


@dataclass(frozen=True, slots=True)
class Stopped:
    pass


ConnectionEvent = Spawned | Missed | Attached | Lost | Stopped


def next_state(state: ConnectionState, event: ConnectionEvent) -> ConnectionState:
    """The state that the connection is in after the event."""
    if isinstance(state, Closed):
        return state
    match event:
        case Spawned():
            return replace(state, respawns=state.respawns - 1)
        case Missed():
            assert not isinstance(state, Connected)
            return replace(state, attempt=state.attempt + 1)
        case Attached(upstream, at):
            first = isinstance(state, Connecting)
            return Connected(upstream, at, RESPAWNS if first else state.respawns)
        case Lost(at):
            assert isinstance(state, Connected)
            # A primary that exits soon after it starts is in a crash loop, so it earns no respawns.
            stable = at - state.since >= STABLE_AFTER_S
            return Reconnecting(at, 0, RESPAWNS if stable else state.respawns)
        case Stopped():
            return Closed()
        case _:
            assert_never(event)


def delay_s(state: Connecting | Reconnecting, jitter: float) -> float:
    """How long to wait before the next attempt to connect. `jitter` is between 0 and 1."""
    if state.attempt == 0:
        # All bridges lose the primary together. With jitter, most find that another has already
        # started a new one.
        return 0 if isinstance(state, Connecting) else FIRST_DELAY_S * (0.1 + 0.9 * jitter)
    longest = MAX_DELAY_S if state.respawns else RECHECK_S
    return min(FIRST_DELAY_S * 2.0 ** min(state.attempt - 1, 16), longest)


# How long requests wait for a primary before the bridge serves them itself. A primary that is only
# slow is the cheaper way, but editors give up on a call after a minute.
HOLD_S = 20.0


class Connection:
    """Runs the reconnect loop on one thread, and gives the current upstream to the others."""

    def __init__(
        self, settings: Settings, primary_module: str, embed: Callable[[Settings], Upstream]
    ) -> None:
        self._settings, self._primary_module, self._embed = settings, primary_module, embed
        self._state: ConnectionState = Connecting()
        self._changed = threading.Condition()
        self._embedded: Upstream | None = None
        self._embedding = threading.Lock()

    @property
    def is_connected(self) -> bool:
        return isinstance(self._state, Connected)

    def upstream(self, other_than: Upstream | None, asked_at: float) -> Upstream | None:
        """Wait for a primary that is not `other_than`, or else give the server in this process.

        None after `close`. Raises UserError if that server cannot start.
        """
        with self._changed:
            while not isinstance(state := self._state, Closed):
                since = min(asked_at, state.since) if isinstance(state, Reconnecting) else asked_at
                if (left_s := since + HOLD_S - time.monotonic()) <= 0:
                    break
                if isinstance(state, Connected) and state.upstream is not other_than:
                    return state.upstream
                self._changed.wait(left_s)
            else:
                return None
        return self._embedded_server()

    def keep_connected(self) -> None:
        while True:
            match state := self._state:
                case Connecting() | Reconnecting():
                    time.sleep(delay_s(state, jitter=os.urandom(1)[0] / 255))
                    self._try_connect(first=isinstance(state, Connecting), respawns=state.respawns)
                case Connected(upstream):
                    upstream.watch()
                    self._apply(Lost(time.monotonic()), "the primary exited or stopped answering")
                case Closed():
                    return
                case _:
                    assert_never(state)

    def close(self) -> None:
        state = self._state
        self._apply(Stopped())
        for upstream in {state.upstream if isinstance(state, Connected) else None, self._embedded}:
            if upstream:
                upstream.close()

    def _try_connect(self, *, first: bool, respawns: int) -> None:
        # Reload the settings, as a new primary will. It may also be a newer release, so any version
        # is accepted after the first connection.
        with suppress(UserError):
            self._settings = checked_settings()
        found = primary_client.find_primary(self._settings, any_version=not first)
        if isinstance(found, PortFree) and respawns and not isinstance(self._state, Closed):
            if spawn_primary(self._primary_module, self._settings):
                respawns -= 1
                self._apply(Spawned(), f"no primary ran; {respawns} more may be started")
            found = primary_client.find_primary(self._settings, any_version=not first)
        match found:
            case primary_client.PrimaryClient():
                self._attach(found, f"to the primary, pid {found.pid}")
            case WrongServer():
                self._use_embedded_server(str(found))
            case NoAnswer() if first:
                self._use_embedded_server("the process on the port does not answer")
            case PortFree() if first and not respawns:
                self._use_embedded_server("no primary would start; see primary.log")
            case NoAnswer() | PortFree():
                self._apply(Missed())
            case _:
                assert_never(found)

    def _use_embedded_server(self, reason: str) -> None:
        self._attach(self._embedded_server(), f"to a server in this process, because {reason}")

    def _embedded_server(self) -> Upstream:
        with self._embedding:
            if not self._embedded:
                self._embedded = self._embed(self._settings)
            return self._embedded

    def _attach(self, upstream: Upstream, reason: str) -> None:
        self._apply(Attached(upstream, time.monotonic()), reason)

    def _apply(self, event: ConnectionEvent, reason: str = "") -> None:
        with self._changed:
            if reason and not isinstance(self._state, Closed):
                kind = f"bridge_{type(event).__name__.lower()}"
                log_bridge_event(logs_of(self._settings), kind, reason)
            self._state = next_state(self._state, event)
            self._changed.notify_all()


# A spawned primary closes its standard output once it has tried the lock. If another primary holds
# the lock, it prints this first.
OUTVOTED = b"outvoted"
_ELECTION_TIMEOUT_S = 10


def spawn_primary(module: str, settings: Settings) -> bool:
    """Start a primary that is detached from the editor.

    Returns whether this uses up a respawn, which it does not if another primary took the lock
    first.
    """
    import subprocess  # imported late: most bridges never start a primary

    folder = logs_of(settings)
    prune(folder)
    with (
        suppress(OSError, subprocess.TimeoutExpired),
        open(folder / "primary.log", "ab", opener=private_opener) as log,
    ):
        output = subprocess.run(
            # The shell exits at once, which takes the primary out of the editor's process tree.
            ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", module],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env=os.environ | absolute_paths(settings),
            start_new_session=True,
            timeout=_ELECTION_TIMEOUT_S,
        ).stdout
        return output != OUTVOTED
    return True
