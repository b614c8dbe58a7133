"""The Courier: starts an Errand for each delivery that is due. All it knows is in the store."""

from functools import partial

from workrail_actors.actors.child import Child, Life, Spec
from workrail_actors.actors.host import Host, Wake
from workrail_actors.store import deliveries
from workrail_actors.store.database import RETRY_S, StoreUnavailable

# Wall-clock time jumps when a machine sleeps.
LOOK_EVERY_S = 30


def courier_spec(host: Host) -> Spec:
    return Spec("courier", lambda life: Courier.start(life, host))


class Courier(Child[Wake]):
    def __init__(self, life: Life, host: Host) -> None:
        super().__init__(life)
        self._host = host
        self._fresh = True

    def begin(self) -> None:
        self.life.tell(Wake())

    def handle(self, message: Wake) -> None:
        host = self._host
        if host.tree.stopping.is_set() or not self.actor_inbox.empty():
            return  # one look answers all the wakes before it
        try:
            wait_s = self._look()
        except StoreUnavailable:
            wait_s = RETRY_S
        host.tree.tell_later(self.life, wait_s, Wake())

    def _look(self) -> float:
        """Gives the time until the next look. It writes only if there is something to do."""
        host, now = self._host, self._host.clock.now()
        with host.store.reading() as db:
            begun, waiting = deliveries.sending(db), deliveries.next_in_line(db)
        if self._fresh:
            # A restart or a reload may have mended a token, and may have cut an Errand short.
            if waiting:
                host.store.write(deliveries.hurry_all)
            self._fresh = False
            self._start([delivery.seq for delivery in begun])
            return 0
        due_at = min((delivery.due_at for delivery in waiting), default=now + LOOK_EVERY_S)
        if due_at <= now:
            self._start(host.store.write(partial(deliveries.begin_due, now=now)))
        return min(due_at - now, LOOK_EVERY_S)

    def _start(self, seqs: list[int]) -> None:
        for seq in seqs:
            from workrail_actors.actors.errand import errand_spec  # with `requests`, which is slow

            self._host.tree.ensure(errand_spec(self._host, seq))
