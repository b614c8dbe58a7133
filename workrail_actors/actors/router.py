"""The Router: decides which queued run starts, and when. It keeps nothing but what is stored."""

from workrail_actors.actors.child import Child, Life
from workrail_actors.actors.host import Host, Wake
from workrail_actors.actors.session import session_spec
from workrail_actors.store import lifecycle, runs
from workrail_actors.store.database import RETRY_S, Db, StoreUnavailable

# Wall-clock time jumps when a machine sleeps, and other processes may write the store.
LOOK_EVERY_S = 30


class Router(Child[Wake]):
    def __init__(self, life: Life, host: Host, only_root: str | None = None) -> None:
        """With `only_root` it starts that run and its children, and leaves the rest queued."""
        super().__init__(life)
        self._host, self._only_root = host, only_root

    def begin(self) -> None:
        # An earlier Router may have died between marking a run and asking for its Session.
        with self._host.store.reading() as db:
            self._start(runs.running_ids(db))
        self.life.tell(Wake())

    def handle(self, message: Wake) -> None:
        host = self._host
        if host.tree.stopping.is_set() or not self.actor_inbox.empty():
            return  # one look answers all the wakes before it
        try:
            started, due = host.store.write(self._route)
        except StoreUnavailable:
            host.tree.tell_later(self.life, RETRY_S, Wake())
            return
        self._start(started)
        wait_s = LOOK_EVERY_S if due is None else min(due - host.clock.now(), LOOK_EVERY_S)
        host.tree.tell_later(self.life, wait_s, Wake())

    def _route(self, db: Db) -> tuple[list[str], float | None]:
        cap, now = self._host.config.max_concurrent, self._host.clock.now()
        return lifecycle.start_next(db, cap, now, self._only_root), lifecycle.next_due(db)

    def _start(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            self._host.tree.ensure(session_spec(self._host, run_id))
