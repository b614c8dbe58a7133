"""Whether an item starts a run, and why or why not."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from workrail_actors.triggers.acts import (
    MOMENT_S,
    Act,
    Cause,
    Known,
    Seen,
    admissions,
    attribute,
    evident_causes,
    folded,
    look_of,
)
from workrail_actors.triggers.items import Comment, Item, Lookups
from workrail_actors.triggers.mentions import mentions
from workrail_actors.triggers.rights import Rights, listed, named
from workrail_actors.triggers.sources import Event, Rules

GUEST_RUNS_A_DAY = 5

_FIRES_UNDER: dict[Cause, set[Event]] = {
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
class Fire:
    reason: str
    act: Act
    actor: str
    comments: tuple[Comment, ...]  # those that the agent may read
    guest: bool


@dataclass(frozen=True, slots=True)
class Skip:
    reason: str


Decision = Fire | Skip


@dataclass(frozen=True, slots=True)
class _Block:
    reason: str
    holds: frozenset[Cause] = frozenset()  # these acts fire once it lifts


def decide(rules: Rules, item: Item, known: Known, forge: Lookups) -> tuple[Seen, list[Decision]]:
    """The decisions on all that happened since `known.seen`, and what to remember in its place."""
    judge, look = _Judge(rules, item, known, forge), look_of(item)
    seen = known.seen or Seen(look=look, read_at=known.now)
    decisions: list[Decision] = []
    held, acts = seen.held, list[Act]()
    changed = known.seen is None or seen.look != look
    if changed and item.kind == rules.kind:
        acts = list(admissions(rules, item, known, forge)) if item.open else []
        decision, held = judge.the_item(acts)
        decisions += [decision] if decision else []
    asking = [comment for comment in judge.new_mentions() if comment.id not in seen.mentions]
    decisions += map(judge.a_mention, asking)
    if changed and not decisions:
        decisions.append(Skip(judge.nothing_asked()))
    seen = Seen(
        look=look,
        read_at=known.now,
        admitted_at=max([seen.admitted_at, *(act.at for act in acts)]),
        held=held,
        mentions=seen.mentions | {comment.id for comment in asking},
        runs=seen.runs + sum(isinstance(decision, Fire) for decision in decisions),
    )
    return seen, decisions


def filtered_out(rules: Rules, item: Item) -> str | None:
    block = _block(rules, item)
    return block.reason if block else None


def _block(rules: Rules, item: Item) -> _Block | None:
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
    def __init__(self, rules: Rules, item: Item, known: Known, forge: Lookups) -> None:
        self._rules, self._item, self._known, self._forge = rules, item, known, forge
        self._rights = Rights(rules, forge)
        self._guest_runs = Counter(known.guest_runs)

    def the_item(self, admitted: list[Act]) -> tuple[Decision | None, frozenset[Cause]]:
        """At most one run, however many things were done to it; and the acts to hold back."""
        item, known = self._item, self._known
        evident = evident_causes(item, known) - {Cause.LABELED, Cause.REQUESTED}
        if block := _block(self._rules, item):
            return Skip(block.reason), block.holds & (evident | {act.cause for act in admitted})
        # Whoever lets an item through the filters is the one who asks, not its author.
        acts = [act for act in admitted if self._wanted(act.cause)] or [
            attribute(cause, item, known, self._forge)
            for cause in sorted(evident)
            if self._wanted(cause)
        ]
        decision = None
        for act in acts:
            if isinstance(decision := self._an_act(act), Fire):
                break
        return decision, frozenset()

    def new_mentions(self) -> Iterator[Comment]:
        known = self._known
        if "comment" not in self._rules.wanted and not known.follow_up:
            return
        for comment in self._forge.comments(self._item):
            if (
                comment.created_at >= known.horizon
                and (comment.updated_at or comment.created_at) >= known.since
                and mentions(comment.body, self._rules.mention)
            ):
                yield comment

    def a_mention(self, comment: Comment) -> Decision:
        known = self._known
        if comment.ours:
            return Skip("the mention is in a comment of our own")
        if known.owner:
            return Skip(f"mentions on it go to the trigger {known.owner!r}, which opened it")
        # The filters chose the issue. They say nothing of the pull that came out of it.
        exempt = known.follow_up and self._item.open
        # A draft is not ready for a review unasked. Whoever writes the mention does ask.
        if not exempt and (reason := filtered_out(self._rules, replace(self._item, draft=False))):
            return Skip(f"{named(comment.author)} wrote the mention, but {reason}")
        return self._an_act(Act(Cause.MENTIONED, comment.author, comment.created_at, comment))

    def nothing_asked(self) -> str:
        if self._item.kind != self._rules.kind:
            return f"we opened it, and nobody has written {self._rules.mention} on it"
        old = self._item.created_at < self._known.started_at or self._known.inherited
        age = "it is from before the trigger's first start, and " if old else ""
        return f"{age}nothing new on it fires {' or '.join(self._rules.events)}"

    def _wanted(self, cause: Cause) -> bool:
        return bool(_FIRES_UNDER[cause] & self._rules.wanted)

    def _an_act(self, act: Act) -> Decision:
        actor, rights = act.actor, self._rights
        did = f"{named(actor)} {_DID[act.cause]}"
        if self._ours(act):
            return Skip("we pushed it ourselves" if act.cause is Cause.PUSHED else "we opened it")
        if actor is None:
            return Skip(f"{did}, and so has no rights")
        if listed(actor, self._rules.exclude_authors):
            return Skip(f"{did}, and is in excludeAuthors")
        if not rights.allowed(actor):
            return Skip(f"{did}, and has neither write permission nor a place in allowAuthors")
        if change := rights.changed_after(act, self._item, self._known):
            return Skip(f"{did}, but {change} afterwards. Look it over, and ask again")
        if guest := not rights.trusted(actor):
            if self._guest_runs[actor.login] >= GUEST_RUNS_A_DAY:
                return Skip(f"{did}, and has had a stranger's {GUEST_RUNS_A_DAY} runs for the day")
            self._guest_runs[actor.login] += 1
        return Fire(did, act, actor.login, rights.comments_for(act, self._item), guest)

    def _ours(self, act: Act) -> bool:
        match act.cause:
            case Cause.PUSHED:
                return self._known.own_head
            case Cause.OPENED | Cause.REQUESTED:  # a forge asks code owners in the opener's name
                return self._known.own_item and act.at - self._item.created_at <= MOMENT_S
            case _:
                return False
