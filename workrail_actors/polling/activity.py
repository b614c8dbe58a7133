"""Finds what people did to an item, by comparing it with the trigger's last snapshot.

Polls and webhooks both lead to this comparison, so each action is found once, however often and
in whatever order it is reported.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from workrail_actors.domain import items
from workrail_actors.triggers.sources import ForgeFilters

# One action's timestamps on the item and in its history can differ by this much.
TIMESTAMP_SLACK_S = 2
# How long an item's history may lag behind the item.
HISTORY_LAG_S = 120


@dataclass(frozen=True, slots=True)
class Action:
    """Something that a person did to an item."""

    cause: items.Cause
    actor: items.Person | None
    at: float  # errs early, because later comments by untrusted users are hidden from the agent
    comment: items.Comment | None = None


@dataclass(frozen=True, slots=True)
class DecisionInputs:
    """The facts from WorkTrain's own records that a decision needs."""

    now: float
    started_at: float  # the trigger's first start
    horizon: float  # anything created earlier is not new, even if it has been forgotten
    since: float  # earlier actions were already handled
    seen: items.ItemMemory | None = None
    inherited: bool = False  # WorkRail has already run it
    pusher: items.Person | None = None  # as a webhook reported, for this head
    own_head: bool = False  # WorkTrain pushed the head
    own_item: bool = False  # WorkTrain opened the item
    follow_up: bool = False  # this trigger opened the pull request
    owner: str | None = None  # the other trigger that opened it, if any
    guest_runs: Mapping[str, int] = field(default_factory=dict)  # in the last day, by login


class HistoryLags(Exception):
    """The item shows a change that its history does not have yet."""


def await_history(item: items.Item, inputs: DecisionInputs, change: str) -> None:
    """Raise HistoryLags while a change that is missing from the history may still appear."""
    if inputs.now - item.updated_at < HISTORY_LAG_S:
        raise HistoryLags(f"the forge does not show yet who {change}")


def casefolded(names: Iterable[str]) -> frozenset[str]:
    return frozenset(name.casefold() for name in names)


def snapshot_of(item: items.Item) -> items.ItemSnapshot:
    text = hashlib.sha256(ascii((item.title, item.body)).encode()).hexdigest()[:32]
    return items.ItemSnapshot(
        updated_at=item.updated_at,
        text=text,
        head=item.head and item.head.sha,
        labels=casefolded(item.labels),
        reviewers=casefolded(item.reviewers),
        draft=item.draft,
        open=item.open,
    )


def initial_memory(item: items.Item, read_at: float, inherited: bool) -> items.ItemMemory:
    """The memory of an item older than the trigger. A draft counts as opened once it is ready."""
    held = frozenset([items.Cause.OPENED] if item.draft and not inherited else [])
    return items.ItemMemory(look=snapshot_of(item), read_at=read_at, held=held)


def is_new(item: items.Item, inputs: DecisionInputs) -> bool:
    return inputs.seen is None and item.created_at >= inputs.horizon and not inputs.inherited


def visible_causes(item: items.Item, inputs: DecisionInputs) -> set[items.Cause]:
    """The causes that comparing snapshots reveals, with no request to the forge."""
    if inputs.seen is None:
        opened = is_new(item, inputs) or (item.draft and not inputs.inherited)
        return {items.Cause.OPENED} if opened else set()
    before, now = inputs.seen.look, snapshot_of(item)
    causes = set(inputs.seen.held)
    if before.head != now.head:
        causes.add(items.Cause.PUSHED)
    if item.kind == "issue" and before.text != now.text:
        causes.add(items.Cause.EDITED)
    return causes


def attribute(
    cause: items.Cause, item: items.Item, inputs: DecisionInputs, forge: items.Lookups
) -> Action:
    """Work out who caused a change, and when."""
    if cause is items.Cause.OPENED or inputs.seen is None:
        return Action(cause, item.author, item.created_at)
    after_snapshot = inputs.seen.look.updated_at + 1
    if cause is items.Cause.PUSHED:
        return Action(cause, inputs.pusher or item.author, after_snapshot)
    with suppress(items.EditsUnknown):
        edits = forge.changes(item, "text")
        if edits and (cause in inputs.seen.held or edits[-1].at >= inputs.seen.look.updated_at):
            return Action(cause, edits[-1].actor, edits[-1].at)
    # Only its author and people with more rights can edit an item.
    return Action(cause, item.author, after_snapshot)


def filter_matching_actions(
    filters: ForgeFilters, item: items.Item, inputs: DecisionInputs, forge: items.Lookups
) -> Iterator[Action]:
    """The actions that made the item match `labelFilter` and `reviewerLogin`."""
    snapshot, before = snapshot_of(item), inputs.seen.look if inputs.seen else None
    labels = casefolded(filters.label_filter)
    reviewers = casefolded(filter(None, [filters.reviewer_login]))
    if labels <= snapshot.labels:
        had = before.labels if before else None
        yield from _newest_addition(items.Cause.LABELED, labels, had, item, inputs, forge)
    if reviewers <= snapshot.reviewers:
        had = before.reviewers if before else None
        yield from _newest_addition(items.Cause.REQUESTED, reviewers, had, item, inputs, forge)


def _newest_addition(
    cause: items.Cause,
    names: frozenset[str],
    had: frozenset[str] | None,
    item: items.Item,
    inputs: DecisionInputs,
    forge: items.Lookups,
) -> list[Action]:
    """The latest new addition of one of these labels or reviewers, as a list of at most one."""
    if inputs.inherited and inputs.seen is None:
        return []
    what: Literal["label", "reviewer"] = "label" if cause is items.Cause.LABELED else "reviewer"
    seen, actions = inputs.seen, []
    for name in sorted(names):
        history = [c for c in forge.changes(item, what) if c.name.casefold() == name]
        last = history[-1] if history and not history[-1].removed else None
        removed_at = max((change.at for change in history if change.removed), default=0)
        if seen is None and not is_new(item, inputs):
            added = last is not None and last.at >= inputs.since
        elif seen is None or cause in seen.held:
            added = True
        elif had is not None and name in had:  # it may have been removed and added again
            added = removed_at > max(seen.look.updated_at, seen.admitted_at)
        elif last and last.at < seen.look.updated_at - TIMESTAMP_SLACK_S:
            added, last = True, None  # the history has only an older addition
        else:  # it is new, unless the last snapshot came from a stale response
            added = not last or last.at > seen.admitted_at or removed_at >= seen.admitted_at
        if not added:
            continue
        if last:
            actions.append(Action(cause, last.actor, last.at))
        elif item.updated_at - item.created_at <= TIMESTAMP_SLACK_S:
            actions.append(Action(cause, item.author, item.created_at))
        else:
            await_history(item, inputs, f"added the {what} {name!r}")
            actions.append(Action(cause, None, item.updated_at))
    return sorted(actions, key=lambda action: action.at)[-1:]
