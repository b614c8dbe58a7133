"""A bridge's connection, and the one function that changes it."""

from dataclasses import dataclass, replace
from typing import Protocol, assert_never

from workrail_actors.mcp.bridge.messages import RpcRequest

RESPAWNS = 3
STABLE_AFTER_S = 5.0
FIRST_DELAY_S = 0.25
LONGEST_DELAY_S = 32.0
LOOK_AGAIN_S = 5.0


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


Happening = Spawned | Missed | Attached | Lost | Stopped


def after(state: ConnectionState, happening: Happening) -> ConnectionState:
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
    longest = LONGEST_DELAY_S if state.respawns else LOOK_AGAIN_S
    return min(FIRST_DELAY_S * 2.0 ** min(state.attempt - 1, 16), longest)
