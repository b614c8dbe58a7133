"""What a trigger decided, or why it decided nothing, for the Triggers page and `trigger why`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workrail_actors.store import decision_log, runs, trigger_state
from workrail_actors.store.database import Db
from workrail_actors.store.decision_log import DecisionRecord
from workrail_actors.store.runs import RunState
from workrail_actors.store.trigger_state import TriggerState


@dataclass(frozen=True, slots=True)
class TriggerHistory:
    state: TriggerState | None  # None for a generic trigger, and for one that has never run
    decisions: Sequence[DecisionRecord]  # newest first
    has_older: bool
    run_states: Mapping[str, RunState]
    why_none: str | None  # set if there are no decisions


NO_HISTORY = TriggerHistory(None, (), False, {}, "It has made no decisions yet.")


def item_number(text: str) -> int | None:
    """The number in `42`, `#42` or `!42`. None for any other text."""
    digits = text.strip().lstrip("#!")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else None


def history(
    db: Db, trigger_id: str, number: int | None, text: str, limit: int, offset: int = 0
) -> TriggerHistory:
    """List decisions: only those on item `number` if it is given, and that mention `text`."""
    state = trigger_state.load(db, trigger_id)
    found = decision_log.recent(db, trigger_id, number, limit + 1, text, offset)
    shown = found[:limit]
    states = {one.run_id: runs.get(db, one.run_id).state for one in shown if one.run_id}
    if shown:
        why_none = None
    elif offset:
        why_none = "There are no older decisions."
    elif text:
        why_none = f"No decision mentions {text!r}."
    elif number is None:
        why_none = NO_HISTORY.why_none
    else:
        why_none = _why_no_decision(db, state, number)
    return TriggerHistory(state, shown, len(found) > limit, states, why_none)


def _why_no_decision(db: Db, state: TriggerState | None, number: int) -> str:
    if not (state and state.polled_at):
        return f"#{number} has not been seen, because the trigger has never completed a poll."
    if any(trigger_state.item_memory(db, state.trigger_id, k, number) for k in ("issue", "pull")):
        return (
            f"#{number} is known, and has not changed lately. An item from before the first "
            "start needs a new label, push, edit or mention: if it already has the label, remove "
            "that and add it again."
        )
    return (
        f"#{number} has not been seen. It is newer than the last poll, was closed before the "
        "first start, or is not the kind of item (issue or pull request) that it watches."
    )
