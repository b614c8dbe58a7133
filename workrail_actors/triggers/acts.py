"""What people did to an item since a trigger last looked, found by comparing the two states.

A poll and a webhook both only make the trigger look. So however many of them report one act,
and in whatever order, it is found once.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from workrail_actors.triggers.items import Comment, EditsUnknown, Item, Lookups, Person
from workrail_actors.triggers.origin import Record
from workrail_actors.triggers.sources import Rules

# A forge stamps an item and the entries of its history a moment apart.
MOMENT_S = 2
# How long an item's history may lag behind the item.
HISTORY_LAG_S = 120


class Cause(StrEnum):
    OPENED = "opened"
    PUSHED = "pushed"
    EDITED = "edited"
    LABELED = "labeled"
    REQUESTED = "review_requested"
    MENTIONED = "mentioned"


@dataclass(frozen=True, slots=True)
class Act:
    cause: Cause
    actor: Person | None
    at: float  # if in doubt, too early: what strangers wrote from then on is withheld
    comment: Comment | None = None


class Look(Record):
    """The parts of an item whose change can matter."""

    updated_at: float
    text: str  # a digest
    head: str | None
    labels: frozenset[str]
    reviewers: frozenset[str]
    draft: bool
    open: bool


class Seen(Record):
    """What a trigger remembers of an item."""

    look: Look
    read_at: float
    admitted_at: float = 0  # the newest label or review request that was counted
    held: frozenset[Cause] = frozenset()  # acts that wait for a draft or a label to go
    mentions: frozenset[str] = frozenset()  # the comments that were decided on
    runs: int = 0


@dataclass(frozen=True, slots=True)
class Known:
    """All that a decision needs and the forge cannot tell."""

    now: float
    started_at: float  # the trigger's first start
    horizon: float  # what was created before this is not new, even if we do not remember it
    since: float  # acts before this were dealt with
    seen: Seen | None = None
    inherited: bool = False  # WorkRail has already run it
    pusher: Person | None = None  # as a webhook reported, for this head
    own_head: bool = False
    own_item: bool = False
    follow_up: bool = False  # this trigger opened the pull
    owner: str | None = None  # another trigger did
    guest_runs: Mapping[str, int] = field(default_factory=dict)  # in the last day, by login


class HistoryLags(Exception):
    """The item shows a change that its history does not have yet."""


def await_history(item: Item, known: Known, change: str) -> None:
    """For a change that is not in the item's history. Returns once waiting is of no more use."""
    if known.now - item.updated_at < HISTORY_LAG_S:
        raise HistoryLags(f"the forge does not show yet who {change}")


def folded(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.casefold() for name in names)


def look_of(item: Item) -> Look:
    text = hashlib.sha256(ascii((item.title, item.body)).encode()).hexdigest()[:32]
    return Look(
        updated_at=item.updated_at,
        text=text,
        head=item.head and item.head.sha,
        labels=folded(item.labels),
        reviewers=folded(item.reviewers),
        draft=item.draft,
        open=item.open,
    )


def first_sight(item: Item, read_at: float, inherited: bool) -> Seen:
    """For an item from before the first start. A draft is yet to be opened for review."""
    held = frozenset([Cause.OPENED] if item.draft and not inherited else [])
    return Seen(look=look_of(item), read_at=read_at, held=held)


def is_new(item: Item, known: Known) -> bool:
    return known.seen is None and item.created_at >= known.horizon and not known.inherited


def evident_causes(item: Item, known: Known) -> set[Cause]:
    """Those that show without a lookup."""
    if known.seen is None:
        return (
            {Cause.OPENED} if is_new(item, known) or (item.draft and not known.inherited) else set()
        )
    before, now = known.seen.look, look_of(item)
    causes = set(known.seen.held)
    if before.head != now.head:
        causes.add(Cause.PUSHED)
    if item.kind == "issue" and before.text != now.text:
        causes.add(Cause.EDITED)
    return causes


def attribute(cause: Cause, item: Item, known: Known, forge: Lookups) -> Act:
    """Who is behind an evident cause, and since when."""
    if cause is Cause.OPENED or known.seen is None:
        return Act(cause, item.author, item.created_at)
    after_last_look = known.seen.look.updated_at + 1
    if cause is Cause.PUSHED:
        return Act(cause, known.pusher or item.author, after_last_look)
    with suppress(EditsUnknown):
        edits = forge.changes(item, "text")
        if edits and (cause in known.seen.held or edits[-1].at >= known.seen.look.updated_at):
            return Act(cause, edits[-1].actor, edits[-1].at)
    # Only its author and people with more rights can edit an item.
    return Act(cause, item.author, after_last_look)


def admissions(rules: Rules, item: Item, known: Known, forge: Lookups) -> Iterator[Act]:
    """The acts that brought the item within `labelFilter` and `reviewerLogin`."""
    look, before = look_of(item), known.seen.look if known.seen else None
    labels, reviewers = folded(rules.label_filter), folded(filter(None, [rules.reviewer_login]))
    if labels <= look.labels:
        had = before.labels if before else None
        yield from _newest_addition(Cause.LABELED, labels, had, item, known, forge)
    if reviewers <= look.reviewers:
        had = before.reviewers if before else None
        yield from _newest_addition(Cause.REQUESTED, reviewers, had, item, known, forge)


def _newest_addition(
    cause: Cause,
    names: frozenset[str],
    had: frozenset[str] | None,
    item: Item,
    known: Known,
    forge: Lookups,
) -> list[Act]:
    if known.inherited and known.seen is None:
        return []
    what: Literal["label", "reviewer"] = "label" if cause is Cause.LABELED else "reviewer"
    seen, acts = known.seen, []
    for name in sorted(names):
        history = [c for c in forge.changes(item, what) if c.name.casefold() == name]
        last = history[-1] if history and not history[-1].removed else None
        removed_at = max((change.at for change in history if change.removed), default=0)
        if seen is None and not is_new(item, known):
            added = last is not None and last.at >= known.since
        elif seen is None or cause in seen.held:
            added = True
        elif had is not None and name in had:  # but it may have been taken off and put back
            added = removed_at > max(seen.look.updated_at, seen.admitted_at)
        elif last and last.at < seen.look.updated_at - MOMENT_S:  # that was an earlier addition
            added, last = True, None
        else:  # unless it was only missing from a stale answer
            added = not last or last.at > seen.admitted_at or removed_at >= seen.admitted_at
        if not added:
            continue
        if last:
            acts.append(Act(cause, last.actor, last.at))
        elif item.updated_at - item.created_at <= MOMENT_S:
            acts.append(Act(cause, item.author, item.created_at))
        else:
            await_history(item, known, f"added the {what} {name!r}")
            acts.append(Act(cause, None, item.updated_at))
    return sorted(acts, key=lambda act: act.at)[-1:]
