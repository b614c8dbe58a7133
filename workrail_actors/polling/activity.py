"""What people did to an item since a trigger last looked, found by comparing the two states.

A poll and a webhook both only make the trigger look. So however many of them report one act,
and in whatever order, it is found once.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from workrail_actors.domain.items import (
    Cause,
    Comment,
    EditsUnknown,
    Item,
    ItemMemory,
    ItemSnapshot,
    Lookups,
    Person,
)
from workrail_actors.triggers.sources import ForgeFilters

# A forge stamps an item and the entries of its history a moment apart.
MOMENT_S = 2
# How long an item's history may lag behind the item.
HISTORY_LAG_S = 120


@dataclass(frozen=True, slots=True)
class Act:
    cause: Cause
    actor: Person | None
    at: float  # if in doubt, too early: what strangers wrote from then on is withheld
    comment: Comment | None = None


@dataclass(frozen=True, slots=True)
class DecisionInputs:
    """All that a decision needs and the forge cannot tell."""

    now: float
    started_at: float  # the trigger's first start
    horizon: float  # what was created before this is not new, even if we do not remember it
    since: float  # acts before this were dealt with
    seen: ItemMemory | None = None
    inherited: bool = False  # WorkRail has already run it
    pusher: Person | None = None  # as a webhook reported, for this head
    own_head: bool = False
    own_item: bool = False
    follow_up: bool = False  # this trigger opened the pull
    owner: str | None = None  # another trigger did
    guest_runs: Mapping[str, int] = field(default_factory=dict)  # in the last day, by login


class HistoryLags(Exception):
    """The item shows a change that its history does not have yet."""


def await_history(item: Item, inputs: DecisionInputs, change: str) -> None:
    """For a change that is not in the item's history. Returns once waiting is of no more use."""
    if inputs.now - item.updated_at < HISTORY_LAG_S:
        raise HistoryLags(f"the forge does not show yet who {change}")


def folded(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.casefold() for name in names)


def snapshot_of(item: Item) -> ItemSnapshot:
    text = hashlib.sha256(ascii((item.title, item.body)).encode()).hexdigest()[:32]
    return ItemSnapshot(
        updated_at=item.updated_at,
        text=text,
        head=item.head and item.head.sha,
        labels=folded(item.labels),
        reviewers=folded(item.reviewers),
        draft=item.draft,
        open=item.open,
    )


def first_sight(item: Item, read_at: float, inherited: bool) -> ItemMemory:
    """For an item from before the first start. A draft is yet to be opened for review."""
    held = frozenset([Cause.OPENED] if item.draft and not inherited else [])
    return ItemMemory(look=snapshot_of(item), read_at=read_at, held=held)


def is_new(item: Item, inputs: DecisionInputs) -> bool:
    return inputs.seen is None and item.created_at >= inputs.horizon and not inputs.inherited


def evident_causes(item: Item, inputs: DecisionInputs) -> set[Cause]:
    """Those that show without a lookup."""
    if inputs.seen is None:
        return (
            {Cause.OPENED}
            if is_new(item, inputs) or (item.draft and not inputs.inherited)
            else set()
        )
    before, now = inputs.seen.look, snapshot_of(item)
    causes = set(inputs.seen.held)
    if before.head != now.head:
        causes.add(Cause.PUSHED)
    if item.kind == "issue" and before.text != now.text:
        causes.add(Cause.EDITED)
    return causes


def attribute(cause: Cause, item: Item, inputs: DecisionInputs, forge: Lookups) -> Act:
    """Who is behind an evident cause, and since when."""
    if cause is Cause.OPENED or inputs.seen is None:
        return Act(cause, item.author, item.created_at)
    after_last_look = inputs.seen.look.updated_at + 1
    if cause is Cause.PUSHED:
        return Act(cause, inputs.pusher or item.author, after_last_look)
    with suppress(EditsUnknown):
        edits = forge.changes(item, "text")
        if edits and (cause in inputs.seen.held or edits[-1].at >= inputs.seen.look.updated_at):
            return Act(cause, edits[-1].actor, edits[-1].at)
    # Only its author and people with more rights can edit an item.
    return Act(cause, item.author, after_last_look)


def admissions(
    rules: ForgeFilters, item: Item, inputs: DecisionInputs, forge: Lookups
) -> Iterator[Act]:
    """The acts that brought the item within `labelFilter` and `reviewerLogin`."""
    look, before = snapshot_of(item), inputs.seen.look if inputs.seen else None
    labels, reviewers = folded(rules.label_filter), folded(filter(None, [rules.reviewer_login]))
    if labels <= look.labels:
        had = before.labels if before else None
        yield from _newest_addition(Cause.LABELED, labels, had, item, inputs, forge)
    if reviewers <= look.reviewers:
        had = before.reviewers if before else None
        yield from _newest_addition(Cause.REQUESTED, reviewers, had, item, inputs, forge)


def _newest_addition(
    cause: Cause,
    names: frozenset[str],
    had: frozenset[str] | None,
    item: Item,
    inputs: DecisionInputs,
    forge: Lookups,
) -> list[Act]:
    if inputs.inherited and inputs.seen is None:
        return []
    what: Literal["label", "reviewer"] = "label" if cause is Cause.LABELED else "reviewer"
    seen, acts = inputs.seen, []
    for name in sorted(names):
        history = [c for c in forge.changes(item, what) if c.name.casefold() == name]
        last = history[-1] if history and not history[-1].removed else None
        removed_at = max((change.at for change in history if change.removed), default=0)
        if seen is None and not is_new(item, inputs):
            added = last is not None and last.at >= inputs.since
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
            await_history(item, inputs, f"added the {what} {name!r}")
            acts.append(Act(cause, None, item.updated_at))
    return sorted(acts, key=lambda act: act.at)[-1:]
