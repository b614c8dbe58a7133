"""Walks a workflow under given context values, without an agent, for `workrail preview`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeGuard

from workrail_actors.errors import UserError
from workrail_actors.text import did_you_mean
from workrail_actors.workflows import engine
from workrail_actors.workflows.compiled import Loop, Step, Workflow
from workrail_actors.workflows.limits import MAX_STEPS
from workrail_actors.workflows.next_step import MissingLoopInput, select_next
from workrail_actors.workflows.render import render_briefing, render_step
from workrail_actors.workflows.state import State

# Typical of English prose. Only a model's API can count exactly.
_BYTES_PER_TOKEN = 4
_LOOP_INPUTS = {"a number": "2", "a list": '["a", "b"]', "a list of objects": '[{"name": "a"}]'}


@dataclass(frozen=True, slots=True)
class Entry:
    """One thing on the path. `text` is what the agent is shown, a skip's reason or a notice."""

    kind: Literal["briefing", "step", "skip", "notice"]
    step_id: str | None
    text: str
    title: str = ""
    tokens: int = 0


@dataclass(frozen=True, slots=True)
class Preview:
    """The result of a preview. Its field names are those of `--json`."""

    workflow_id: str
    path: tuple[str, ...]  # the ids of the steps that run, in order
    entries: tuple[Entry, ...]
    tokens: int
    warnings: tuple[str, ...]


def preview_run(
    workflow: Workflow, values: Mapping[str, object], workspace: Path, *, unattended: bool
) -> Preview:
    """The run in which the context holds `values` throughout, and every step is accepted."""
    host = {"workspacePath": str(workspace), **engine.UNATTENDED_CONTEXT} if unattended else {}
    context = engine.validated_context({"goal": "<goal>", **host, **values})
    if isinstance(context, engine.Refused):
        raise UserError(context.message)
    state = State(None, {key: value for key, value in context.items() if value is not None})
    try:
        entries = tuple(_walk(workflow, state, unattended))
    except MissingLoopInput as error:
        fix = f"Give it as JSON, such as --set '{error.key}={_LOOP_INPUTS[error.wanted]}'."
        raise UserError(f"{error.cause} {fix}") from None
    warnings = tuple(
        f"Nothing in the workflow reads {key!r}.{did_you_mean(key, workflow.keys_read)}"
        for key in values
        if key not in workflow.keys_read and key != "goal"
    )
    path = tuple(entry.step_id or "" for entry in entries if entry.kind == "step")
    return Preview(workflow.id, path, entries, sum(entry.tokens for entry in entries), warnings)


def _walk(workflow: Workflow, state: State, unattended: bool) -> Iterator[Entry]:
    if briefing := render_briefing(workflow, resumed=False):
        yield Entry("briefing", None, briefing, tokens=_tokens(briefing))
    open_ended = [node for node in workflow.steps if _is_open_ended(node)]
    capped = workflow.model_copy(update={"steps": tuple(map(_capped, workflow.steps))})
    for _ in range(MAX_STEPS + 1):
        state, notices, skips = select_next(capped, state, stop=False)
        for notice in notices:
            loop = next((each for each in open_ended if f"Loop {each.id!r}" in notice), None)
            yield Entry("notice", None, _one_pass_notice(loop) if loop else notice)
        yield from (Entry("skip", skip.step_id, skip.reason) for skip in skips)
        if state.pending is None:
            return
        step = render_step(workflow, state, unattended=unattended)
        yield Entry(
            "step", step.step_id, step.prompt, step.title, _tokens(step.title + step.prompt)
        )
    raise UserError(f"The path has more than {MAX_STEPS:,} steps. Preview it with shorter lists.")


def _is_open_ended(node: Step | Loop) -> TypeGuard[Loop]:
    """Whether it is a loop that only the agent can end, so that every pass would look the same."""
    if not isinstance(node, Loop) or node.rule.type not in ("while", "until"):
        return False
    return node.test is None or node.rule.iteration_var not in node.test.variables


def _capped(node: Step | Loop) -> Step | Loop:
    if not _is_open_ended(node):
        return node
    return node.model_copy(update={"rule": node.rule.model_copy(update={"max_iterations": 1})})


def _one_pass_notice(loop: Loop) -> str:
    cap = loop.rule.max_iterations
    return f"Loop {loop.id!r} is shown once. It repeats {loop.ending}, with a cap of {cap}."


def _tokens(text: str) -> int:
    return math.ceil(len(text.encode(errors="replace")) / _BYTES_PER_TOKEN)
