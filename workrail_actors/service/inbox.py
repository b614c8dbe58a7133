"""Telling the operator: in the inbox, the event log and outbox.jsonl."""

import logging
from contextlib import suppress
from pathlib import Path

from workrail_actors.clock import utc_day
from workrail_actors.errors import HostFault
from workrail_actors.events.queue import LogLine
from workrail_actors.events.types import OperatorNotified
from workrail_actors.store import inbox
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.runs import ParkReason, Run
from workrail_actors.supervision.tree import Tree
from workrail_actors.text import one_line

log = logging.getLogger(__name__)


class Inbox:
    """Of the messages with one `topic`, only the first is added. Any thread may use it."""

    def __init__(self, tree: Tree, home: Path) -> None:
        self._tree, self._outbox = tree, home / "outbox.jsonl"
        self._reported: set[str] = set()  # topics

    def put(self, message: str, run: Run | None, topic: str | None) -> None:
        """Add a message. Raises StoreUnavailable."""
        tree = self._tree
        if run:
            goal = one_line(run.goal, 80) + ("…" if len(run.goal) > 80 else "")
            message = f"[{run.workflow_id}] {goal} ({run.id[:8]}): {message}"
        text, now = tree.masker.json(message), tree.clock.now()
        run_id = run.id if run else None
        if added := tree.store.write(lambda db: inbox.add(db, text, now, run_id, topic)):
            emit = tree.log.about(run) if run else tree.log.emit
            emit(OperatorNotified(text))
            tree.log.add(LogLine(added.record(), self._outbox))

    def notify(self, message: str, run: Run | None = None, topic: str | None = None) -> None:
        """Add a message that may be lost, as the event log has the same news."""
        with suppress(StoreUnavailable):
            self.put(message, run, topic)

    def report(self, fault: HostFault) -> None:
        """Tell the operator of a fault of the machine, even if the inbox cannot be written."""
        topic = self.daily_topic(ParkReason.HOST, fault.topic or str(fault))
        message = f"Runs are held up. {fault}"
        try:
            self.put(message, None, topic)
        except StoreUnavailable:
            if topic not in self._reported:
                self._tree.log.emit(OperatorNotified(message))
        if topic not in self._reported:
            self._reported.add(topic)
            log.error("%s", message)

    def daily_topic(self, reason: ParkReason, topic: str) -> str:
        return f"{utc_day(self._tree.clock.now())} {reason} {topic}"
