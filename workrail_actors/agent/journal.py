"""Saving a run's conversation and loop state. Changes are staged, then committed atomically."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from workrail_actors.agent.context import AgentContext
from workrail_actors.cancel import Cancelled
from workrail_actors.events.types import Event
from workrail_actors.llm.conversation import RequestBuilder
from workrail_actors.store import activities, lifecycle, transcripts, usage_totals
from workrail_actors.store.activities import Activity
from workrail_actors.store.database import Db, StoreUnavailable, retry_write
from workrail_actors.store.runs import Run
from workrail_actors.store.transcripts import Message

T = TypeVar("T")


class Journal:
    """One run's messages and state, with the writes and events that wait for the next commit."""

    def __init__(self, run: Run, ctx: AgentContext) -> None:
        self.run = run
        self.emit = ctx.log.about(run)
        self._ctx = ctx
        with ctx.store.reading() as db:
            self.state = transcripts.loop_state(db, run.id)
            self.messages = transcripts.messages(db, run.id, self.state.conversation)
        self.request = RequestBuilder(self.messages)
        self._changes: list[Callable[[Db], object]] = []
        self._after_commit: list[Callable[[], object]] = []
        self.discount_time()

    def stage(self, change: Callable[[Db], object]) -> None:
        """Add a write to the next commit."""
        self._changes.append(change)

    def announce(self, event: Event) -> None:
        """Emit the event once what is staged has been committed."""
        self.after_commit(partial(self.emit, event))

    def after_commit(self, action: Callable[[], object]) -> None:
        self._after_commit.append(action)

    def update_state(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def clear_messages(self) -> None:
        """For a new conversation. The earlier one stays stored."""
        self.messages, self.request = [], RequestBuilder()

    def append(self, message: Message) -> None:
        self.messages.append(message)
        self.request.add(message)
        conversation = self.state.conversation
        self.stage(lambda db: transcripts.append(db, self.run.id, conversation, message))

    def note_unseen_images(self, problems: Iterable[str]) -> None:
        """Have the status comment say which images the agent could not be shown."""
        unseen = tuple(dict.fromkeys([*self.state.unseen_images, *problems]))
        if unseen != self.state.unseen_images:
            self.update_state(unseen_images=unseen)
            self.stage(partial(lifecycle.queue_status_comment, run=self.run))

    def show_activity(self, activity: Activity, event: Event) -> None:
        """Tell those who watch the run what it waits for. Nothing that is staged is committed."""
        with suppress(StoreUnavailable):
            self._ctx.store.write(partial(activities.put, run_id=self.run.id, activity=activity))
        self.emit(event)

    def discount_time(self) -> None:
        """Do not count the time since the last commit against the run's time limit."""
        self._counted_to = self._ctx.clock.monotonic()

    @property
    def uncounted_s(self) -> float:
        return self._ctx.clock.monotonic() - self._counted_to

    def commit(self) -> None:
        changes, state, seconds = self._changes, self.state, self.uncounted_s

        def apply(db: Db) -> None:
            for change in changes:
                change(db)
            transcripts.save_loop_state(db, self.run.id, state)
            activities.clear(db, self.run.id)
            usage_totals.add_time(db, self.run.id, seconds)

        self.persist(partial(self._ctx.store.write, apply))
        self.discount_time()
        for action in self._after_commit:
            action()
        self._changes, self._after_commit = [], []

    def persist(self, write: Callable[[], T]) -> T:
        """Retry a write while the disk is full, so that a reply that was paid for is not lost."""
        ctx = self._ctx
        try:
            with ctx.waiting():
                return retry_write(write, ctx.cancel.wait)
        except StoreUnavailable as error:
            raise Cancelled from error
