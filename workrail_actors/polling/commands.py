"""Turns comments on an item, and closing or unlabelling an issue, into orders for its runs."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from textwrap import indent

from workrail_actors.domain.items import Comment, Item, ItemMemory, Lookups
from workrail_actors.domain.orders import Approve, Kill, Order, Reject, Retry, Tell
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.markers import marker
from workrail_actors.polling.activity import DecisionInputs, casefolded
from workrail_actors.polling.decisions import Decision, RunOrder, fires_on_mentions, mentions
from workrail_actors.polling.hidden_text import visible_markdown
from workrail_actors.polling.permissions import Permissions, display_name
from workrail_actors.store import orders, pulls, runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Ended, ParkReason, Run, RunState
from workrail_actors.text import head_and_tail, one_line
from workrail_actors.triggers.sources import ForgeFilters

MAX_MESSAGE_CHARS = 16_000
PULL_CLOSED = Ended(RunState.KILLED, "closed", "Its pull request was merged or closed.")
_ISSUE_CLOSED = Ended(RunState.KILLED, "closed", "Its issue was closed.")
_NO_RIGHTS = "has no write permission and is not named in allowAuthors"
_PLAIN_COMMANDS: dict[str, Order] = {"stop": Kill(), "approve": Approve(), "retry": Retry()}


def parse_command(body: str, mention: str) -> Order | None:
    """The command that is the whole comment. "@worktrain stop using mocks" is none."""
    if not mentions(body, mention):
        return None
    pattern = rf"{re.escape(mention)}[:,]?\s+(?:(stop|approve|retry)[.!]?|reject[:,.]?(?:\s+(.*))?)"
    flags = re.IGNORECASE | re.DOTALL | re.ASCII
    if not (match := re.fullmatch(pattern, visible_markdown(body).strip(), flags)):
        return None
    if match[1]:
        return _PLAIN_COMMANDS[match[1].lower()]
    return Reject(head_and_tail(match[2] or "", MAX_MESSAGE_CHARS))


def withdrawal(filters: ForgeFilters, item: Item, seen: ItemMemory | None) -> Ended | None:
    """How an item's runs end, if it was closed, or an issue lost its label, since it was seen."""
    if not seen:
        return None
    if seen.look.open and not item.open:
        return PULL_CLOSED if item.kind == "pull" else _ISSUE_CLOSED
    removed = seen.look.labels - casefolded(item.labels) if item.kind == "issue" else ()
    for label in filters.label_filter:
        if label.casefold() in removed:
            return Ended(RunState.KILLED, "unlabeled", f"The label {label!r} was removed.")
    return None


def unhandled(comments: Sequence[Comment], seen: ItemMemory | None, since: float) -> list[Comment]:
    """People's comments that were written or edited since then, and have had no effect yet."""
    handled = seen.mentions if seen else ()
    return [
        comment
        for comment in comments
        if not (comment.ours or comment.id in handled)
        and (comment.updated_at or comment.created_at) >= since
    ]


@dataclass(frozen=True, slots=True)
class ItemRuns:
    """One trigger's runs on one item that have not ended, oldest first."""

    item_key: str
    open: tuple[Run, ...]
    gate: str | None  # the key of the workflow's gate that the first one waits at
    listening: frozenset[str]  # the ids of those whose agent can still read a message
    linked: tuple[Run, ...]  # those on the issue's pull request, or on the pull request's issue

    @classmethod
    def load(cls, db: Db, trigger_id: str, item_key: str) -> "ItemRuns":
        found = runs.open_on_item(db, trigger_id, item_key)
        gate = orders.waiting_gate(db, found[0]) if found else None
        others = pulls.linked_items(db, trigger_id, item_key)
        linked = (run for item in others for run in runs.open_on_item(db, trigger_id, item))
        listening = frozenset(run.id for run in found if orders.takes_messages(db, run))
        return cls(item_key, tuple(found), gate.key if gate else None, listening, tuple(linked))


class OrderDecider:
    """Decides on the orders in one reading of an item. Its methods may raise HttpError."""

    def __init__(
        self,
        filters: ForgeFilters,
        item: Item,
        inputs: DecisionInputs,
        item_runs: ItemRuns,
        forge: Lookups,
        connection: ForgeConnection,
    ) -> None:
        self._filters, self._item, self._inputs = filters, item, inputs
        self._forge, self._connection = forge, connection
        self._key, self._open, self._gate = item_runs.item_key, item_runs.open, item_runs.gate
        self._listening = item_runs.listening
        self._linked, self._permissions = item_runs.linked, Permissions(filters, forge)
        self._decisions: list[Decision] = []

    def add_to(
        self, seen: ItemMemory, decisions: Sequence[Decision]
    ) -> tuple[ItemMemory, list[Decision]]:
        """Add the orders to the trigger's decisions. A comment that is an order starts no run."""
        self._decisions = list(decisions)
        if ending := withdrawal(self._filters, self._item, self._inputs.seen):
            # A merged pull request still gets the replies or the review that are being posted.
            spared = RunState.DELIVERING if self._item.kind == "pull" else None
            self._end([run for run in self._open if run.state is not spared], ending, ending.detail)
        handled = set()
        for comment in self._new_comments(seen):
            handled.add(comment.id)
            if command := parse_command(comment.body, self._filters.mention):
                self._replace_run_for(comment)
                self._decide_command(comment, command)
            else:
                self._decide_message(comment)
        return seen.model_copy(update={"mentions": seen.mentions | handled}), self._decisions

    def _new_comments(self, seen: ItemMemory) -> Iterator[Comment]:
        # This saves a request for each item that never had a run.
        if not (self._open or seen.runs or self._inputs.follow_up):
            return
        inputs, comments = self._inputs, self._forge.comments(self._item)
        for comment in unhandled(comments, inputs.seen, inputs.since):
            addressed = mentions(comment.body, self._filters.mention)
            if comment.created_at >= inputs.horizon and (addressed or self._is_answer(comment)):
                yield comment

    def _is_answer(self, comment: Comment) -> bool:
        asks = bool(self._open) and self._open[0].reason == ParkReason.QUESTION
        return asks and self._follows_waiting_comment(comment)

    def _decide_command(self, comment: Comment, command: Order) -> None:
        who = display_name(comment.author)
        what = f"{who} wrote {'stop' if command == Kill() else type(command).__name__.lower()}"
        if lack := self._lack_of_rights(comment):
            self._refuse(comment, what, lack)
        elif isinstance(command, Approve | Reject):
            self._decide_gate(comment, command, what)
        elif isinstance(command, Retry) and not self._item.open:
            self._refuse(comment, what, "it is closed")
        elif isinstance(command, Retry):
            order = RunOrder(self._key, None, command, who, comment)
            self._decisions.append(Decision(what, order=order))
        else:
            self._decide_stop(comment, who, what)

    def _decide_stop(self, comment: Comment, who: str, what: str) -> None:
        # What was asked for before the stop, but is found only now, does not start.
        earlier = [d for d in self._decisions if d.action and d.action.at <= comment.created_at]
        self._decisions = [
            Decision(f"{one.reason}, but {what} afterwards") if one in earlier else one
            for one in self._decisions
        ]
        if going := [*self._open, *self._linked]:
            self._end(going, Ended(RunState.KILLED, "stopped", f"{who} stopped it."), what, who)
            self._linked = ()
        else:
            self._refuse(None if earlier else comment, what, "no run is going")

    def _decide_gate(self, comment: Comment, command: Approve | Reject, what: str) -> None:
        refuse = partial(self._refuse, comment, what)
        if not (self._open and self._gate):
            refuse("no run waits at a gate of its workflow")
        elif not self._filters.allow_approvals:
            refuse("only the operator decides, unless source.allowApprovals is true")
        elif not self._follows_waiting_comment(comment):
            refuse("before WorkTrain had posted what there is to approve")
        elif isinstance(command, Reject) and not command.reason:
            refuse("gave no reason")
        else:
            command, who = replace(command, gate=self._gate), display_name(comment.author)
            order = RunOrder(self._key, self._open[0].id, command, who, comment)
            self._decisions.append(Decision(what, order=order))
            self._gate = None

    def _lack_of_rights(self, comment: Comment) -> str | None:
        if self._permissions.has_rights(author := comment.author):
            return None
        is_bot = author and self._forge.is_bot(author)
        return "is a bot that is not named in allowAuthors" if is_bot else _NO_RIGHTS

    def _decide_message(self, comment: Comment) -> None:
        run = next((run for run in self._open if run.id in self._listening), None)
        if not run:
            self._refuse_late_message(comment)
            return
        who, answers = display_name(comment.author), self._is_answer(comment)
        if lack := self._lack_of_rights(comment):
            if answers:
                self._refuse(None, f"{who} answered the question", lack)
            return
        # A run that has not started may yet be replaced, and a review thread needs its own reply.
        unstarted = run.state is RunState.QUEUED and run.started_at is None
        in_thread = comment.location and not answers
        if (unstarted or in_thread) and any(_asks(one, comment) for one in self._decisions):
            return
        self._replace_run_for(comment)
        place = f" on {one_line(comment.location)}" if comment.location else ""
        body = head_and_tail(visible_markdown(comment.body), MAX_MESSAGE_CHARS)
        text = f"Passed on from the forge. {who} wrote{place}:\n{indent(body, '> ', bool)}"
        order = RunOrder(self._key, run.id, Tell(text), who, None if answers else comment)
        by_bot = bool(comment.author and self._forge.is_bot(comment.author))
        what = "answered the question" if answers else "wrote a message to the run"
        self._decisions.append(Decision(f"{who} {what}", order=order, by_bot=by_bot))

    def _refuse_late_message(self, comment: Comment) -> None:
        """Unless mentions fire the trigger, in which case this one has a decision of its own."""
        if fires_on_mentions(self._filters, self._inputs):
            return
        if self._permissions.has_rights(comment.author):
            reason = f"{display_name(comment.author)} wrote a message, but the agent had finished"
            self._decisions.append(Decision(reason, too_late_for=self._key))

    def _follows_waiting_comment(self, comment: Comment) -> bool:
        """Whether it comes after the comment in which the first run said what it now waits for."""
        run = self._open[0]
        wanted = marker(run.id, orders.waiting_purpose(run))
        comments = list(self._forge.comments(self._item))
        return any(
            wanted in one.body and one.author and self._connection.posts_as(one.author.login)
            for one in comments[: comments.index(comment)]
        )

    def _replace_run_for(self, comment: Comment) -> None:
        self._decisions = [one for one in self._decisions if not _asks(one, comment)]

    def _end(
        self, going: Sequence[Run], ending: Ended, reason: str, who: str | None = None
    ) -> None:
        # Newest first, so that ending one does not let the next one start.
        for run in sorted(going, key=lambda run: run.seq, reverse=True):
            self._decisions.append(Decision(reason, order=RunOrder(self._key, run.id, ending, who)))
        self._open = ()

    def _refuse(self, command: Comment | None, what: str, why: str) -> None:
        """A bot gets no reply, as it might answer that in turn."""
        author = command and command.author
        is_person = author and not self._forge.is_bot(author)
        self._decisions.append(
            Decision(f"{what}, but {why}", refused=command if is_person else None)
        )


def _asks(decision: Decision, comment: Comment) -> bool:
    """Whether the decision starts a run for this comment."""
    return decision.action is not None and decision.action.comment == comment
