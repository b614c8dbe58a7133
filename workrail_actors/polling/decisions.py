"""Decides whether a label, push, edit or mention fires a trigger, and gives the reason.

The reasons that `worktrain trigger why` shows for firing or skipping an item are written here.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt

from workrail_actors.domain.items import Cause, Comment, Item, ItemMemory, Lookups
from workrail_actors.domain.orders import Order, Sender
from workrail_actors.domain.request import Request
from workrail_actors.polling.activity import (
    TIMESTAMP_SLACK_S,
    Action,
    DecisionInputs,
    attribute,
    casefolded,
    filter_matching_actions,
    snapshot_of,
    visible_causes,
)
from workrail_actors.polling.permissions import Permissions, display_name, matches_login
from workrail_actors.store.runs import Ended
from workrail_actors.triggers.sources import ForgeEvent, ForgeFilters

GUEST_RUNS_A_DAY = 5
# How long WorkTrain may take to add the reviewers to a pull request that it has opened.
OPENING_S = 60

_FIRES_UNDER: dict[Cause, set[ForgeEvent]] = {
    Cause.OPENED: {"opened"},
    Cause.PUSHED: {"updated"},
    Cause.EDITED: {"updated"},
    Cause.LABELED: {"opened", "updated", "labeled"},
    Cause.REQUESTED: {"opened", "updated"},
}
_PHRASES = {
    Cause.OPENED: "opened it",
    Cause.PUSHED: "pushed to it",
    Cause.EDITED: "edited it",
    Cause.LABELED: "labelled it",
    Cause.REQUESTED: "asked for the review",
    Cause.MENTIONED: "wrote the mention",
}


@dataclass(frozen=True, slots=True)
class RunOrder:
    """An order that was given on a forge, for a run on that item."""

    item_key: str
    run_id: str | None  # None stands for the item's latest run
    order: Order | Ended
    login: str | None  # of whoever gave it; unknown if the item was closed or unlabelled
    command: Comment | None = None  # that gave it, unless it is a stop or an answer

    @property
    def sender(self) -> Sender:
        return Sender(self.login, "forge")


@dataclass(frozen=True, slots=True)
class Decision:
    """Whether a trigger fires, and why. Only `reason` is set if it does not."""

    reason: str
    action: Action | None = None  # what fired the trigger
    comments: tuple[Comment, ...] = ()  # the ones that the agent may read
    guest: str | None = None  # the actor's login, if only a wildcard in allowAuthors let them in
    request: Request | None = None  # added by the poll, which knows the trigger and repository
    order: RunOrder | None = None  # given to a run, instead of starting one
    round_of: str | None = None  # in place of a request: the pull request whose next round has it
    too_late_for: str | None = None  # the item whose latest run finished before a message came
    by_bot: bool = False  # a mention on our pull request
    refused: Comment | None = None  # a command that had no effect, whose author is told the reason

    @property
    def fires(self) -> bool:
        return self.action is not None


@dataclass(frozen=True, slots=True)
class _FailedFilter:
    """A filter that an item fails."""

    reason: str
    holds: frozenset[Cause] = frozenset()  # these fire later, once the item passes the filter


def decide(
    filters: ForgeFilters, item: Item, inputs: DecisionInputs, forge: Lookups
) -> tuple[ItemMemory, list[Decision]]:
    """Decide on everything that happened since `inputs.seen`. Also returns the updated memory."""
    decider, snapshot = _Decider(filters, item, inputs, forge), snapshot_of(item)
    seen = inputs.seen or ItemMemory(look=snapshot, read_at=inputs.now)
    decisions: list[Decision] = []
    held, actions = seen.held, list[Action]()
    changed = inputs.seen is None or seen.look != snapshot
    if changed and item.kind == filters.kind:
        actions = list(filter_matching_actions(filters, item, inputs, forge)) if item.open else []
        decision, held = decider.decide_item(actions)
        if decision:
            decisions.append(decision)
    mentioning = [comment for comment in decider.new_mentions() if comment.id not in seen.mentions]
    decisions += map(decider.decide_mention, mentioning)
    if changed and not decisions:
        decisions.append(Decision(decider.why_nothing_fired()))
    seen = ItemMemory(
        look=snapshot,
        read_at=inputs.now,
        admitted_at=max([seen.admitted_at, *(action.at for action in actions)]),
        held=held,
        mentions=seen.mentions | {comment.id for comment in mentioning},
        runs=seen.runs + sum(decision.fires for decision in decisions),
    )
    return seen, decisions


def filtered_out(filters: ForgeFilters, item: Item) -> str | None:
    """Why the trigger's filters reject the item, or None if it passes."""
    failed = _failed_filter(filters, item)
    return failed.reason if failed else None


def _failed_filter(filters: ForgeFilters, item: Item) -> _FailedFilter | None:
    labels = casefolded(item.labels)
    if not item.open:
        return _FailedFilter("it is closed")
    if filters.exclude_authors and not item.author:
        return _FailedFilter("it has no author to check against excludeAuthors")
    if item.author and matches_login(item.author, filters.exclude_authors):
        return _FailedFilter(f"its author {item.author.login} is in excludeAuthors")
    if missing := [label for label in filters.label_filter if label.casefold() not in labels]:
        return _FailedFilter(f"it lacks the label {missing[0]!r} of labelFilter")
    if item.confidential and not filters.allow_confidential:
        return _FailedFilter(
            "it is confidential, and a merge request would show its title and the agent's notes. "
            "To allow that, set source.allowConfidential: true, and ask again"
        )
    reviewer = filters.reviewer_login
    if reviewer and reviewer.casefold() not in casefolded(item.reviewers):
        reason = f"it does not request a review from {reviewer}"
        return _FailedFilter(reason, frozenset([Cause.LABELED]))
    if excluded := [label for label in filters.not_labels if label.casefold() in labels]:
        return _FailedFilter(f"it has the label {excluded[0]!r} of notLabels", frozenset(Cause))
    return _FailedFilter("it is a draft", frozenset(Cause)) if item.draft else None


class _Decider:
    def __init__(
        self, filters: ForgeFilters, item: Item, inputs: DecisionInputs, forge: Lookups
    ) -> None:
        self._filters, self._item, self._inputs, self._forge = filters, item, inputs, forge
        self._permissions = Permissions(filters, forge)
        self._guest_runs = Counter(inputs.guest_runs)

    def decide_item(self, matching: list[Action]) -> tuple[Decision | None, frozenset[Cause]]:
        """One decision for all changes to the item itself, and the causes to postpone."""
        item, inputs = self._item, self._inputs
        visible = visible_causes(item, inputs) - {Cause.LABELED, Cause.REQUESTED}
        if failed := _failed_filter(self._filters, item):
            return Decision(failed.reason), failed.holds & (visible | {a.cause for a in matching})
        # The requester is whoever made the item match the filters, rather than its author.
        actions = [action for action in matching if self._wanted(action.cause)] or [
            attribute(cause, item, inputs, self._forge)
            for cause in sorted(visible)
            if self._wanted(cause)
        ]
        decision = None
        for action in actions:
            if (decision := self._decide_action(action)).fires:
                break
        return decision, frozenset()

    def new_mentions(self) -> Iterator[Comment]:
        inputs = self._inputs
        if not fires_on_mentions(self._filters, inputs):
            return
        for comment in self._forge.comments(self._item):
            if (
                comment.created_at >= inputs.horizon
                and (comment.updated_at or comment.created_at) >= inputs.since
                and mentions(comment.body, self._filters.mention)
            ):
                yield comment

    def decide_mention(self, comment: Comment) -> Decision:
        inputs = self._inputs
        if comment.ours:
            return Decision("the mention is in WorkTrain's own comment")
        if inputs.owner:
            return Decision(f"mentions on it go to the trigger {inputs.owner!r}, which opened it")
        # The filters apply to the issue, not to the pull request that was opened for it.
        exempt = inputs.follow_up and self._item.open
        # A mention is an explicit request, so it fires on a draft too.
        if not exempt and (reason := filtered_out(self._filters, replace(self._item, draft=False))):
            return Decision(f"{display_name(comment.author)} wrote the mention, but {reason}")
        action = Action(Cause.MENTIONED, comment.author, comment.created_at, comment)
        decision, author = self._decide_action(action), comment.author
        if not (decision.fires and inputs.follow_up and author and self._forge.is_bot(author)):
            return decision
        if not self._permissions.has_rights(author):
            return Decision(f"{decision.reason}, but is a bot that is not named in allowAuthors")
        return replace(decision, by_bot=True)

    def why_nothing_fired(self) -> str:
        if self._item.kind != self._filters.kind:
            return f"WorkTrain opened it, and it has no new {self._filters.mention} mention"
        old = self._item.created_at < self._inputs.started_at or self._inputs.inherited
        age = "it is from before the trigger's first start, and " if old else ""
        return f"{age}nothing new on it fires {' or '.join(self._filters.events)}"

    def _wanted(self, cause: Cause) -> bool:
        return bool(_FIRES_UNDER[cause] & self._filters.wanted)

    def _decide_action(self, action: Action) -> Decision:
        actor, permissions = action.actor, self._permissions
        what = f"{display_name(actor)} {_PHRASES[action.cause]}"
        if action.cause is Cause.PUSHED and self._inputs.own_head:
            return Decision("WorkTrain pushed it")
        # Code owners are requested in the opener's name.
        opening = action.cause in (Cause.OPENED, Cause.REQUESTED) and self._inputs.own_item
        slack = OPENING_S if actor == self._item.author else TIMESTAMP_SLACK_S
        if opening and action.at - self._item.created_at <= slack:
            return Decision("WorkTrain opened it")
        if actor is None:
            return Decision(f"{what}, so their permissions cannot be checked")
        if matches_login(actor, self._filters.exclude_authors):
            return Decision(f"{what}, but is in excludeAuthors")
        if not permissions.allowed(actor):
            return Decision(f"{what}, but has no write permission and is not in allowAuthors")
        if change := permissions.changed_after(action, self._item, self._inputs):
            return Decision(f"{what}, but {change} afterwards. Review the change, then ask again")
        guest = None if permissions.trusted(actor) else actor.login
        if guest:
            if self._guest_runs[actor.login] >= GUEST_RUNS_A_DAY:
                allowance = f"the {GUEST_RUNS_A_DAY} runs a day that a guest gets"
                return Decision(f"{what}, but has used up {allowance}")
            self._guest_runs[guest] += 1
        return Decision(what, action, permissions.comments_for(action, self._item), guest)


def fires_on_mentions(filters: ForgeFilters, inputs: DecisionInputs) -> bool:
    return "comment" in filters.wanted or bool(inputs.follow_up)


def mentions(body: str, mention: str) -> bool:
    """Whether a comment mentions the name, outside quotes, code, HTML, longer names and emails."""
    pattern = re.compile(rf"(?<![\w@/.-]){re.escape(mention)}(?![\w/-]|\.\w)", re.IGNORECASE)
    if mention.casefold() not in body.casefold():
        return False
    quoted = 0
    for token in MarkdownIt().parse(body):
        if token.type.startswith("blockquote"):
            quoted += token.nesting
        elif not quoted and any(
            part.type == "text" and pattern.search(part.content) for part in token.children or ()
        ):
            return True
    return False
