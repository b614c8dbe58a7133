"""The Router: decides which queued run starts, and when. It keeps nothing but what is stored."""

import math
from dataclasses import dataclass

from workrail_actors.actors.child import Child, Life
from workrail_actors.actors.host import Host, Wake
from workrail_actors.actors.session import session_spec
from workrail_actors.store import lifecycle, runs
from workrail_actors.store.database import RETRY_S, Db, StoreUnavailable

# Wall-clock time jumps when a machine sleeps, and other processes may write the store.
LOOK_EVERY_S = 30
# One look serves a whole burst of webhooks. They so get their answers before more Sessions
# compete with them for the interpreter.
BURST_GAP_S, LONGEST_BURST_S = 0.03, 0.5


@dataclass(frozen=True, slots=True)
class Look:
    pass


class Router(Child[Wake | Look]):
    def __init__(self, life: Life, host: Host, only_root: str | None = None) -> None:
        """With `only_root` it starts that run and its children, and leaves the rest queued."""
        super().__init__(life)
        self._host, self._only_root = host, only_root
        self._woken_at = -math.inf
        self._held_since: float | None = None
        self._busy = 0

    def begin(self) -> None:
        # An earlier Router may have died between marking a run and asking for its Session.
        with self._host.store.reading() as db:
            self._start(runs.running_ids(db))
        self.life.tell(Look())

    def handle(self, message: Wake | Look) -> None:
        now = self._host.clock.monotonic()
        in_burst = self._host.webhooks_in_hand > 1
        if isinstance(message, Wake):
            # With little at work, wakes in a row are one run's end and the next one's request.
            if self._busy > 1 or self._held_since:
                in_burst |= now - self._woken_at < BURST_GAP_S
            self._woken_at = now
        if in_burst:
            self._held_since = self._held_since or now
            if now - self._held_since < LONGEST_BURST_S:
                self._host.tree.tell_later(self.life, BURST_GAP_S, Look())
                return
        self._held_since = None
        if not self._host.tree.stopping.is_set():
            self._look()

    def _look(self) -> None:
        host = self._host
        try:
            started, self._busy, due = host.store.write(self._route)
        except StoreUnavailable:
            host.tree.tell_later(self.life, RETRY_S, Look())
            return
        self._start(started)
        wait_s = LOOK_EVERY_S if due is None else min(due - host.clock.now(), LOOK_EVERY_S)
        host.tree.tell_later(self.life, wait_s, Look())

    def _route(self, db: Db) -> tuple[list[str], int, float | None]:
        cap, now = self._host.config.max_concurrent, self._host.clock.now()
        started = lifecycle.start_next(db, cap, now, self._only_root)
        return started, len(runs.running_ids(db)), lifecycle.next_due(db)

    def _start(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            self._host.tree.ensure(session_spec(self._host, run_id))
