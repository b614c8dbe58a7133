"""The Courier: starts a DeliveryAttempt for each delivery that is due."""

from functools import partial

from workrail_actors.service.run_service import RunService
from workrail_actors.store import deliveries
from workrail_actors.store.database import RETRY_S, StoreUnavailable
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake

# The longest wait between checks, because wall-clock time jumps when a machine sleeps.
CHECK_EVERY_S = 30


class Courier(SupervisedActor[Wake]):
    def __init__(self, incarnation: Incarnation, service: RunService) -> None:
        super().__init__(incarnation)
        self._service = service
        self._first_check = True

    def begin(self) -> None:
        self.incarnation.tell(Wake())

    def handle(self, message: Wake) -> None:
        service = self._service
        if service.tree.stopping.is_set() or not self.actor_inbox.empty():
            return  # the check for the last Wake covers the earlier ones
        try:
            wait_s = self._start_due()
        except StoreUnavailable:
            wait_s = RETRY_S
        service.tree.tell_later(self.incarnation, wait_s, Wake())

    def _start_due(self) -> float:
        """Start the due deliveries, and return the seconds until the next check."""
        service, now = self._service, self._service.clock.now()
        with service.store.reading() as db:
            sending, waiting = deliveries.sending(db), deliveries.next_in_line(db)
        if self._first_check:
            # A restart or a reload may have fixed a token, or interrupted an attempt.
            if waiting:
                service.store.write(deliveries.make_retries_due)
            self._first_check = False
            self._start([delivery.seq for delivery in sending])
            return 0
        due_at = min((delivery.due_at for delivery in waiting), default=now + CHECK_EVERY_S)
        if due_at <= now:
            self._start(service.store.write(partial(deliveries.begin_due, now=now)))
        return min(due_at - now, CHECK_EVERY_S)

    def _start(self, seqs: list[int]) -> None:
        for seq in seqs:
            # Imported late, because it loads `requests`, which is slow.
            from workrail_actors.actors.delivery_attempt import attempt_spec

            self._service.tree.ensure(attempt_spec(self._service, seq))
