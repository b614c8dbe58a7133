"""A bridge's connection, and the one function that changes it."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol, assert_never

from workrail_actors.errors import UserError
from workrail_actors.mcp.bridge.messages import RpcRequest
from workrail_actors.mcp.bridge.primary_client import (
    NoAnswer,
    PortFree,
    PrimaryClient,
    WrongServer,
    find_primary,
)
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
    """What answers requests: the primary, or else a server in this process."""

    def post(self, request: RpcRequest) -> bytes:
        """Raises Unanswered."""

    def watch(self) -> None:
        """Return once it is gone."""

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


def next_state(state: ConnectionState, happening: ConnectionEvent) -> ConnectionState:
    if isinstance(state, Closed):
        return state
    match happening:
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
            # A primary that dies young is still in the death cycle of the one before.
            stable = at - state.since >= STABLE_AFTER_S
            return Reconnecting(at, 0, RESPAWNS if stable else state.respawns)
        case Stopped():
            return Closed()
        case _:
            assert_never(happening)


def delay_s(state: Connecting | Reconnecting, jitter: float) -> float:
    """How long to sleep before the next look. `jitter` lies between 0 and 1."""
    if state.attempt == 0:
        # All bridges see a death in the same instant. Spread out, most find a successor starting.
        return 0 if isinstance(state, Connecting) else FIRST_DELAY_S * (0.1 + 0.9 * jitter)
    longest = MAX_DELAY_S if state.respawns else RECHECK_S
    return min(FIRST_DELAY_S * 2.0 ** min(state.attempt - 1, 16), longest)


# Keeping a bridge connected: one loop, on one thread, whether or not requests come.


# How long after losing the primary requests still wait for the next, and how long at the start.
HOLD_S, FIRST_HOLD_S = 8.0, 30.0


class Connection:
    def __init__(
        self, settings: Settings, primary_module: str, embed: Callable[[Settings], Upstream]
    ) -> None:
        self._settings, self._primary_module, self._embed = settings, primary_module, embed
        self._state: ConnectionState = Connecting()
        self._changed = threading.Condition()

    def upstream(self, other_than: Upstream | None) -> Upstream | None:
        """Waits while there is reason to hope for one."""
        began = time.monotonic()
        with self._changed:
            while True:
                match self._state:
                    case Connected(upstream) if upstream is not other_than:
                        return upstream
                    case Connected() | Connecting():
                        deadline = began + FIRST_HOLD_S
                    case Reconnecting(since):
                        deadline = min(since + HOLD_S, began + FIRST_HOLD_S)
                    case Closed():
                        return None
                if not self._changed.wait(deadline - time.monotonic()):
                    return None

    def keep(self) -> None:
        while True:
            match state := self._state:
                case Connecting() | Reconnecting():
                    time.sleep(delay_s(state, jitter=os.urandom(1)[0] / 255))
                    self._look(first=isinstance(state, Connecting), respawns=state.respawns)
                case Connected(upstream):
                    upstream.watch()
                    self._change(Lost(time.monotonic()), "the primary is gone or silent")
                case Closed():
                    return
                case _:
                    assert_never(state)

    def close(self) -> None:
        state = self._state
        self._change(Stopped())
        if isinstance(state, Connected):
            state.upstream.close()

    def _look(self, *, first: bool, respawns: int) -> None:
        # A new primary reads the files as they are now, and is the release that is installed now.
        with suppress(UserError):
            self._settings = checked_settings()
        found = find_primary(self._settings, any_version=not first)
        if isinstance(found, PortFree) and respawns and not isinstance(self._state, Closed):
            if spawn_primary(self._primary_module, self._settings):
                respawns -= 1
                self._change(Spawned(), f"no primary ran; {respawns} more may be started")
            found = find_primary(self._settings, any_version=not first)
        match found:
            case PrimaryClient():
                self._attach(found, f"to the primary, pid {found.pid}")
            case WrongServer():
                self._serve_alone(str(found))
            case NoAnswer() if first:
                self._serve_alone("what has the port does not answer")
            case PortFree() if first and not respawns:
                self._serve_alone("no primary would start; see primary.log")
            case NoAnswer() | PortFree():
                self._change(Missed())
            case _:
                assert_never(found)

    def _serve_alone(self, reason: str) -> None:
        self._attach(self._embed(self._settings), f"to a server in this process, as {reason}")

    def _attach(self, upstream: Upstream, reason: str) -> None:
        self._change(Attached(upstream, time.monotonic()), reason)

    def _change(self, happening: ConnectionEvent, reason: str = "") -> None:
        with self._changed:
            if reason and not isinstance(self._state, Closed):
                log_bridge_event(
                    logs_of(self._settings), f"bridge_{type(happening).__name__.lower()}", reason
                )
            self._state = next_state(self._state, happening)
            self._changed.notify_all()


# Starting a primary that owes nothing to the editor whose bridge started it.


# A spawned primary closes its standard output once the lock is decided. A loser says this first.
OUTVOTED = b"outvoted"
_ELECTION_TIMEOUT_S = 10


def spawn_primary(module: str, settings: Settings) -> bool:
    """Says whether it counts against the budget, which a primary that lost to another does not."""
    import subprocess  # here, as most bridges never start one

    folder = logs_of(settings)
    prune(folder)
    with (
        suppress(OSError, subprocess.TimeoutExpired),
        open(folder / "primary.log", "ab", opener=private_opener) as log,
    ):
        said = subprocess.run(
            # The shell leaves at once, so an editor that ends its whole process tree misses it.
            ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", module],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env=os.environ | absolute_paths(settings),
            start_new_session=True,
            timeout=_ELECTION_TIMEOUT_S,
        ).stdout
        return said != OUTVOTED
    return True
