"""Reserving the most that a model call can cost, so that calls at the same time cannot pass a cap.

Reservations are kept in memory, as a call does not outlive the process that makes it.
"""

import threading
from dataclasses import dataclass, field

from workrail_actors.cancel import Cancel

# Midnight and a raised cap free money too, and wake nobody.
_RECHECK_S = 1


@dataclass(frozen=True, slots=True)
class Room:
    """An amount of money under each cap."""

    family_usd: float
    day_usd: float

    @property
    def usd(self) -> float:
        return min(self.family_usd, self.day_usd)

    def __sub__(self, other: "Room") -> "Room":
        return Room(self.family_usd - other.family_usd, self.day_usd - other.day_usd)


@dataclass(eq=False, slots=True)
class Reservation:
    """Money that is set aside for one call of a run in the family of `root_id`."""

    root_id: str
    usd: float
    waits_for: str | None = None  # its `root_id` for the family's cap, or "" for the day's
    woken: threading.Event = field(default_factory=threading.Event)


class Reservations:
    """The calls that are under way or waiting, oldest first. Any thread may use it.

    A call may spend what is left after the calls ahead of it, and its reservation only ever
    shrinks. So no later call can take its money, and none waits for a later one.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queue: list[Reservation] = []

    def add(self, root_id: str, usd: float) -> Reservation:
        with self._lock:
            self._queue.append(reservation := Reservation(root_id, usd))
        return reservation

    def ahead_of(self, reservation: Reservation) -> Room:
        """What earlier calls have reserved.

        Call it before reading what was spent: a call that settles in between then counts twice,
        where it would otherwise not count at all.
        """
        with self._lock:
            reservation.woken.clear()
            ahead = self._queue[: self._queue.index(reservation)]
            family = sum(each.usd for each in ahead if each.root_id == reservation.root_id)
            return Room(family, sum(each.usd for each in ahead))

    def wait(self, reservation: Reservation, free: Room, cancel: Cancel) -> None:
        """Sleep until there may be more room under the nearer cap. Raises Cancelled."""
        reservation.waits_for = reservation.root_id if free.family_usd <= free.day_usd else ""
        with cancel.interrupting(reservation.woken.set):
            reservation.woken.wait(_RECHECK_S)
        cancel.check()

    def shrink(self, reservation: Reservation, usd: float) -> None:
        with self._lock:
            reservation.usd = min(reservation.usd, usd)

    def confirm(self, reservation: Reservation, usd: float) -> None:
        """The call is about to be made, for at most this much."""
        with self._lock:
            reservation.usd, reservation.waits_for = min(reservation.usd, usd), None
            self._wake_next(reservation.root_id)

    def release(self, reservation: Reservation) -> None:
        """Call it once the call's cost is committed, or if there is none. It may be repeated."""
        with self._lock:
            if reservation in self._queue:
                self._queue.remove(reservation)
                self._wake_next(reservation.root_id)

    def _wake_next(self, root_id: str) -> None:
        """Wake one call for each cap. It wakes the next in turn, so a long queue stays cheap."""
        for cap in root_id, "":
            if waiting := next((each for each in self._queue if each.waits_for == cap), None):
                waiting.woken.set()
