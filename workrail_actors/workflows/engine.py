"""Starts and advances a run, with no I/O. The daemon and the MCP server both use it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.conditions import holds
from workrail_actors.workflows.contracts import says_stop
from workrail_actors.workflows.limits import MAX_CONTEXT_BYTES, MAX_DEPTH
from workrail_actors.workflows.next_step import MissingLoopInput, SkippedStep, select_next
from workrail_actors.workflows.shapes import GateKind
from workrail_actors.workflows.state import State, pending_step, visible_context
from workrail_actors.workflows.submissions import Assessed, Blocker, check_submission
from workrail_actors.workflows.values import compact

MODE_KEY = "is_autonomous"
# What an unattended run's context starts with, besides `goal` and `workspacePath`.
UNATTENDED_CONTEXT = {MODE_KEY: "true", "triggerSource": "daemon"}
RESERVED_KEYS = frozenset(
    {
        "__proto__",
        "constructor",
        "prototype",
        "eat_token",
        "parent_eat_token",
        "metrics_harness",
        "metrics_active_model",
    }
)
OUTCOMES = ("success", "partial", "abandoned", "error")


@dataclass(frozen=True, slots=True)
class Submission:
    """What the agent sends to complete a step."""

    notes: str = ""
    artifacts: tuple[Any, ...] = ()
    context: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Moved:
    """The run started, or its step was accepted. `state` is at the next step, or complete."""

    state: State
    # The gate of the step that was just accepted, if it has one. The caller acts on it.
    gate: GateKind | None = None
    notices: tuple[str, ...] = ()
    skipped: tuple[SkippedStep, ...] = ()
    assessments: tuple[Assessed, ...] = ()


@dataclass(frozen=True, slots=True)
class Blocked:
    """The step was not accepted. `state` keeps the submitted context, and counts the attempt."""

    state: State
    blockers: tuple[Blocker, ...]


@dataclass(frozen=True, slots=True)
class Refused:
    """The call was invalid, and nothing should be stored."""

    code: Literal["VALIDATION_ERROR", "PRECONDITION_FAILED"]
    message: str


def start(workflow: Workflow, context: Mapping[str, Any]) -> Moved | Refused:
    sent = validated_context(context)
    if isinstance(sent, Refused):
        return sent
    state = State(None, {}, autonomous=sent.get(MODE_KEY) == "true")
    return _move(workflow, _merge_context(workflow, state, sent), stop=False)


def advance(workflow: Workflow, state: State, submission: Submission) -> Moved | Blocked | Refused:
    if state.pending is None:
        return Refused("PRECONDITION_FAILED", "The run is already complete.")
    sent = validated_context(submission.context)
    if isinstance(sent, Refused):
        return sent
    notices: tuple[str, ...] = ()
    if state.autonomous and sent.pop(MODE_KEY, "true") != "true":
        notices = (f"{MODE_KEY} is set by the host, and was not changed.",)
    state = _merge_context(workflow, state, sent)

    step, context = pending_step(workflow, state), visible_context(workflow, state)
    blockers, assessments = check_submission(
        workflow, step, submission.notes, submission.artifacts, context
    )
    if blockers:
        return Blocked(replace(state, blocks=state.blocks + 1), blockers)
    moved = _move(workflow, state, stop=says_stop(submission.artifacts))
    if isinstance(moved, Refused):
        return moved
    gate = step.gate.kind if step.gate and holds(step.gate.condition, context) else None
    return replace(moved, gate=gate, notices=notices + moved.notices, assessments=assessments)


def _move(workflow: Workflow, state: State, *, stop: bool) -> Moved | Refused:
    try:
        state, notices, skipped = select_next(workflow, state, stop=stop)
    except MissingLoopInput as error:
        return Refused("PRECONDITION_FAILED", str(error))
    return Moved(state, notices=notices, skipped=skipped)


def _merge_context(workflow: Workflow, state: State, sent: Mapping[str, Any]) -> State:
    if not sent:
        return state
    context = {key: value for key, value in {**state.context, **sent}.items() if value is not None}
    retest = state.retest
    for key in sent if state.skipped else ():
        retest |= workflow.readers.get(key, 0) & state.skipped
    return replace(state, context=context, retest=retest)


def validated_context(context: Mapping[str, Any]) -> dict[str, Any] | Refused:
    """A copy of the context after a round trip through JSON, if it is within the limits."""

    def refused(message: str) -> Refused:
        return Refused("VALIDATION_ERROR", message)

    if reserved := sorted(RESERVED_KEYS.intersection(context)):
        return refused(f"The context may not hold {', '.join(reserved)}. Use another key.")
    if context.get("metrics_outcome") not in (None, *OUTCOMES):
        return refused(f"metrics_outcome must be one of: {', '.join(OUTCOMES)}.")
    if _deeper_than(dict(context), MAX_DEPTH):
        return refused(f"The context is nested more than {MAX_DEPTH} deep. Flatten it.")
    try:
        encoded = compact(dict(context)).encode(errors="replace")
    except (TypeError, ValueError):
        return refused("The context may hold only JSON values, which NaN and Infinity are not.")
    if len(encoded) > MAX_CONTEXT_BYTES:
        return refused(
            f"The context is {len(encoded):,} bytes, and one call may send {MAX_CONTEXT_BYTES:,}. "
            "Send only the keys that changed, and keep long text in files."
        )
    copy: dict[str, Any] = json.loads(encoded)
    return copy


def _deeper_than(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list | tuple):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_deeper_than(item, depth - 1) for item in items)
