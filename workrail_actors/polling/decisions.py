"""Whether an item starts a run, and why or why not."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from markdown_it import MarkdownIt

from workrail_actors.domain.items import Cause, Comment, Item, ItemMemory, Lookups
from workrail_actors.domain.request import Request
from workrail_actors.polling.activity import (
    MOMENT_S,
    Act,
    DecisionInputs,
    admissions,
    attribute,
    evident_causes,
    folded,
    snapshot_of,
)
from workrail_actors.polling.permissions import Permissions, listed, named
from workrail_actors.triggers.sources import ForgeEvent, ForgeFilters

GUEST_RUNS_A_DAY = 5

_FIRES_UNDER: dict[Cause, set[ForgeEvent]] = {
    Cause.OPENED: {"opened"},
    Cause.PUSHED: {"updated"},
    Cause.EDITED: {"updated"},
    Cause.LABELED: {"opened", "updated", "labeled"},
    Cause.REQUESTED: {"opened", "updated"},
}
_DID = {
    Cause.OPENED: "opened it",
    Cause.PUSHED: "pushed to it",
    Cause.EDITED: "edited it",
    Cause.LABELED: "labelled it",
    Cause.REQUESTED: "asked for the review",
    Cause.MENTIONED: "wrote the mention",
}


@dataclass(frozen=True, slots=True)
class Decision:
    """Whether a trigger fires, and why. Only `reason` is set if it does not."""

    reason: str
    action: Act | None = None  # what fired the trigger
    comments: tuple[Comment, ...] = ()  # the ones that the agent may read
    guest: str | None = None  # the actor's login, if only a wildcard in allowAuthors let them in
    request: Request | None = None  # added by the poll, which knows the trigger and repository

    @property
    def fires(self) -> bool:
        return self.action is not None


@dataclass(frozen=True, slots=True)
class _Block:
    reason: str
    holds: frozenset[Cause] = frozenset()  # these acts fire once it lifts


def decide(
    rules: ForgeFilters, item: Item, inputs: DecisionInputs, forge: Lookups
) -> tuple[ItemMemory, list[Decision]]:
    """The decisions on all that happened since `known.seen`, and what to remember in its place."""
    judge, look = _Judge(rules, item, inputs, forge), snapshot_of(item)
    seen = inputs.seen or ItemMemory(look=look, read_at=inputs.now)
    decisions: list[Decision] = []
    held, acts = seen.held, list[Act]()
    changed = inputs.seen is None or seen.look != look
    if changed and item.kind == rules.kind:
        acts = list(admissions(rules, item, inputs, forge)) if item.open else []
        decision, held = judge.the_item(acts)
        decisions += [decision] if decision else []
    asking = [comment for comment in judge.new_mentions() if comment.id not in seen.mentions]
    decisions += map(judge.a_mention, asking)
    if changed and not decisions:
        decisions.append(Decision(judge.nothing_asked()))
    seen = ItemMemory(
        look=look,
        read_at=inputs.now,
        admitted_at=max([seen.admitted_at, *(act.at for act in acts)]),
        held=held,
        mentions=seen.mentions | {comment.id for comment in asking},
        runs=seen.runs + sum(decision.fires for decision in decisions),
    )
    return seen, decisions


def filtered_out(rules: ForgeFilters, item: Item) -> str | None:
    block = _block(rules, item)
    return block.reason if block else None


def _block(rules: ForgeFilters, item: Item) -> _Block | None:
    labels = folded(item.labels)
    if not item.open:
        return _Block("it is closed")
    if rules.exclude_authors and not item.author:
        return _Block("it has no author to check against excludeAuthors")
    if item.author and listed(item.author, rules.exclude_authors):
        return _Block(f"its author {item.author.login} is in excludeAuthors")
    if lacking := [label for label in rules.label_filter if label.casefold() not in labels]:
        return _Block(f"it lacks the label {lacking[0]!r} of labelFilter")
    if rules.reviewer_login and rules.reviewer_login.casefold() not in folded(item.reviewers):
        reason = f"it does not request a review from {rules.reviewer_login}"
        return _Block(reason, frozenset([Cause.LABELED]))
    if barred := [label for label in rules.not_labels if label.casefold() in labels]:
        return _Block(f"it has the label {barred[0]!r} of notLabels", frozenset(Cause))
    return _Block("it is a draft", frozenset(Cause)) if item.draft else None


class _Judge:
    def __init__(
        self, rules: ForgeFilters, item: Item, inputs: DecisionInputs, forge: Lookups
    ) -> None:
        self._rules, self._item, self._inputs, self._forge = rules, item, inputs, forge
        self._rights = Permissions(rules, forge)
        self._guest_runs = Counter(inputs.guest_runs)

    def the_item(self, admitted: list[Act]) -> tuple[Decision | None, frozenset[Cause]]:
        """At most one run, however many things were done to it; and the acts to hold back."""
        item, inputs = self._item, self._inputs
        evident = evident_causes(item, inputs) - {Cause.LABELED, Cause.REQUESTED}
        if block := _block(self._rules, item):
            return Decision(block.reason), block.holds & (evident | {act.cause for act in admitted})
        # Whoever lets an item through the filters is the one who asks, not its author.
        acts = [act for act in admitted if self._wanted(act.cause)] or [
            attribute(cause, item, inputs, self._forge)
            for cause in sorted(evident)
            if self._wanted(cause)
        ]
        decision = None
        for act in acts:
            if (decision := self._an_act(act)).fires:
                break
        return decision, frozenset()

    def new_mentions(self) -> Iterator[Comment]:
        inputs = self._inputs
        if "comment" not in self._rules.wanted and not inputs.follow_up:
            return
        for comment in self._forge.comments(self._item):
            if (
                comment.created_at >= inputs.horizon
                and (comment.updated_at or comment.created_at) >= inputs.since
                and mentions(comment.body, self._rules.mention)
            ):
                yield comment

    def a_mention(self, comment: Comment) -> Decision:
        inputs = self._inputs
        if comment.ours:
            return Decision("the mention is in a comment of our own")
        if inputs.owner:
            return Decision(f"mentions on it go to the trigger {inputs.owner!r}, which opened it")
        # The filters chose the issue. They say nothing of the pull that came out of it.
        exempt = inputs.follow_up and self._item.open
        # A draft is not ready for a review unasked. Whoever writes the mention does ask.
        if not exempt and (reason := filtered_out(self._rules, replace(self._item, draft=False))):
            return Decision(f"{named(comment.author)} wrote the mention, but {reason}")
        return self._an_act(Act(Cause.MENTIONED, comment.author, comment.created_at, comment))

    def nothing_asked(self) -> str:
        if self._item.kind != self._rules.kind:
            return f"we opened it, and nobody has written {self._rules.mention} on it"
        old = self._item.created_at < self._inputs.started_at or self._inputs.inherited
        age = "it is from before the trigger's first start, and " if old else ""
        return f"{age}nothing new on it fires {' or '.join(self._rules.events)}"

    def _wanted(self, cause: Cause) -> bool:
        return bool(_FIRES_UNDER[cause] & self._rules.wanted)

    def _an_act(self, act: Act) -> Decision:
        actor, rights = act.actor, self._rights
        did = f"{named(actor)} {_DID[act.cause]}"
        if self._ours(act):
            return Decision(
                "we pushed it ourselves" if act.cause is Cause.PUSHED else "we opened it"
            )
        if actor is None:
            return Decision(f"{did}, and so has no rights")
        if listed(actor, self._rules.exclude_authors):
            return Decision(f"{did}, and is in excludeAuthors")
        if not rights.allowed(actor):
            return Decision(f"{did}, and has neither write permission nor a place in allowAuthors")
        if change := rights.changed_after(act, self._item, self._inputs):
            return Decision(f"{did}, but {change} afterwards. Look it over, and ask again")
        guest = None if rights.trusted(actor) else actor.login
        if guest:
            if self._guest_runs[actor.login] >= GUEST_RUNS_A_DAY:
                return Decision(
                    f"{did}, and has had a stranger's {GUEST_RUNS_A_DAY} runs for the day"
                )
            self._guest_runs[actor.login] += 1
        return Decision(did, act, rights.comments_for(act, self._item), guest)

    def _ours(self, act: Act) -> bool:
        match act.cause:
            case Cause.PUSHED:
                return self._inputs.own_head
            case Cause.OPENED | Cause.REQUESTED:  # a forge asks code owners in the opener's name
                return self._inputs.own_item and act.at - self._item.created_at <= MOMENT_S
            case _:
                return False


# Telling a comment that addresses us from one that only quotes the name.


def mentions(body: str, mention: str) -> bool:
    """Quotations, code and hidden HTML do not count, nor does a longer name or an address."""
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
