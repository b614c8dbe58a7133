"""The faults of the host that hold runs up now. While there is one, the daemon is `degraded`."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from workrail_actors.clock import Clock
from workrail_actors.errors import HostFault
from workrail_actors.store.runs import ParkReason

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 2, 60
# Parking for one of these means that something outside the run is broken.
FAULT_REASONS = (
    ParkReason.HOST,
    ParkReason.CLUSTER,
    ParkReason.OUTAGE,
    ParkReason.CREDENTIALS,
    ParkReason.SANDBOX,
    ParkReason.REMOTE,
    ParkReason.MCP,
)


@dataclass(frozen=True, slots=True)
class Fault:
    """One cause, for all the runs that it has parked."""

    reason: str
    message: str
    runs: int = 0


@dataclass(frozen=True, slots=True)
class _Wait:
    cause: tuple[ParkReason, str]  # with the topic
    message: str
    since: float


class WaitingRuns:
    """The runs that a fault has parked, until each is past it. Any thread may use it.

    It is kept in memory only, as a restart tries all these runs again.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._waits: dict[str, _Wait] = {}

    def waited_s(self, run_id: str, reason: ParkReason, topic: str) -> float:
        """How long the run has been held up by this cause."""
        wait = self._waits.get(run_id)
        return self._clock.monotonic() - wait.since if wait and wait.cause == (reason, topic) else 0

    def add(self, run_id: str, reason: ParkReason, topic: str, message: str) -> None:
        since = self._clock.monotonic() - self.waited_s(run_id, reason, topic)
        self._waits[run_id] = _Wait((reason, topic), message, since)

    def remove(self, run_id: str) -> None:
        self._waits.pop(run_id, None)

    def faults(self, of_machine: Iterable[HostFault]) -> list[Fault]:
        """Each cause once, together with those that were found by checking the machine."""
        waits = [wait for wait in self._waits.copy().values() if wait.cause[0] in FAULT_REASONS]
        messages = {wait.cause: wait.message for wait in waits}
        messages |= {(ParkReason.HOST, one.topic or str(one)): str(one) for one in of_machine}
        counts = Counter(wait.cause for wait in waits)
        return [Fault(cause[0], message, counts[cause]) for cause, message in messages.items()]


def pause_s(waited_s: float) -> float:
    """The time until a run's next try. Waiting as long again doubles it each time."""
    return min(max(waited_s, _FIRST_PAUSE_S), _LONGEST_PAUSE_S)
