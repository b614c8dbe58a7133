"""A run's position in its workflow. It holds no history, so it does not grow with the run."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from workrail_actors.workflows.compiled import Loop, Step, Workflow
from workrail_actors.workflows.conditions import Context


@dataclass(frozen=True, slots=True)
class State:
    """The pending step and the context. Stored as JSON, so the field names must not change."""

    # The id of the step to do; None once the run is complete.
    pending: str | None
    context: Mapping[str, Any]
    # The pending step's top-level index and, if that is a loop, the pass and the index in its body.
    index: int = 0
    loop_pass: int = 0
    body_index: int = 0
    # Each top-level step before this index has been entered, or has its bit set in `skipped`.
    frontier: int = 0
    skipped: int = 0
    # A bit mask of the skipped steps whose conditions read a key sent since their last test.
    retest: int = 0
    # Blocked attempts in a row on the pending step.
    blocks: int = 0
    # Started with `is_autonomous`, which the agent may then not change.
    autonomous: bool = False

    def to_json(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        # As hex: other JSON readers would round such large numbers.
        bits = {"skipped": f"{self.skipped:x}", "retest": f"{self.retest:x}"}
        return json.dumps(values | bits, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "State":
        values = json.loads(text)
        return cls(**values | {key: int(values[key], 16) for key in ("skipped", "retest")})


def pending_step(workflow: Workflow, state: State) -> Step:
    if state.pending is None:
        raise ValueError("a complete run has no pending step")
    node = workflow.steps[state.index]
    return node.body[state.body_index] if isinstance(node, Loop) else node


def current_loop(workflow: Workflow, state: State) -> Loop | None:
    node = workflow.steps[state.index]
    return node if state.pending is not None and isinstance(node, Loop) else None


def visible_context(workflow: Workflow, state: State) -> Context:
    """The context as the pending step sees it."""
    loop = current_loop(workflow, state)
    return with_loop_variables(loop, state.loop_pass, state.context) if loop else state.context


def with_loop_variables(loop: Loop, loop_pass: int, context: Context) -> Context:
    rule = loop.rule
    variables: dict[str, object] = {rule.iteration_var: loop_pass + 1}
    if rule.type == "forEach":
        items = context.get(rule.items or "")
        rest = items[loop_pass : loop_pass + 1] if isinstance(items, list) else []
        variables[rule.item_var] = rest[0] if rest else None
        variables[rule.index_var] = loop_pass
    return {**context, **variables}
