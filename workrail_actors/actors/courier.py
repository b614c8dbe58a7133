"""The Courier: starts an Errand for each delivery that is due. All it knows is in the store."""

from functools import partial

from workrail_actors.service.run_service import RunService
from workrail_actors.store import deliveries
from workrail_actors.store.database import RETRY_S, StoreUnavailable
from workrail_actors.supervision.actor import ActorSpec, Incarnation, SupervisedActor, Wake

# Wall-clock time jumps when a machine sleeps.
LOOK_EVERY_S = 30


def courier_spec(service: RunService) -> ActorSpec:
    return ActorSpec("courier", lambda incarnation: Courier.start(incarnation, service))


class Courier(SupervisedActor[Wake]):
    def __init__(self, incarnation: Incarnation, service: RunService) -> None:
        super().__init__(incarnation)
        self._service = service
        self._fresh = True

    def begin(self) -> None:
        self.incarnation.tell(Wake())

    def handle(self, message: Wake) -> None:
        service = self._service
        if service.tree.stopping.is_set() or not self.actor_inbox.empty():
            return  # one look answers all the wakes before it
        try:
            wait_s = self._look()
        except StoreUnavailable:
            wait_s = RETRY_S
        service.tree.tell_later(self.incarnation, wait_s, Wake())

    def _look(self) -> float:
        """Gives the time until the next look. It writes only if there is something to do."""
        service, now = self._service, self._service.clock.now()
        with service.store.reading() as db:
            begun, waiting = deliveries.sending(db), deliveries.next_in_line(db)
        if self._fresh:
            # A restart or a reload may have mended a token, and may have cut an Errand short.
            if waiting:
                service.store.write(deliveries.hurry_all)
            self._fresh = False
            self._start([delivery.seq for delivery in begun])
            return 0
        due_at = min((delivery.due_at for delivery in waiting), default=now + LOOK_EVERY_S)
        if due_at <= now:
            self._start(service.store.write(partial(deliveries.begin_due, now=now)))
        return min(due_at - now, LOOK_EVERY_S)

    def _start(self, seqs: list[int]) -> None:
        for seq in seqs:
            from workrail_actors.actors.delivery_attempt import (
                attempt_spec,  # with `requests`, which is slow
            )

            self._service.tree.ensure(attempt_spec(self._service, seq))
