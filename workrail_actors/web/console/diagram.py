"""Laying out a run's steps as a flowchart, top to bottom. `diagram.html` draws it."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from workrail_actors.store.progress import StepRecord
from workrail_actors.web.console.wording import condition_in_words, loop_in_words, without_variables
from workrail_actors.workflows.compiled import Loop, Step, Workflow
from workrail_actors.workflows.prompts import fill
from workrail_actors.workflows.state import State, visible_context

WIDTH, BOX_HEIGHT = 300, 44
_GAP, _MARGIN = 22, 16
# A character's width and a line's height. The server cannot measure text, so these are generous.
_TITLE_FONT, _SMALL_FONT = (7.2, 16), (6.4, 14)
_PADDING, _ICON_WIDTH = 12, 45
_AXIS = WIDTH // 2


@dataclass(frozen=True, slots=True)
class Box:
    x: int
    y: int
    width: int
    height: int
    title: str
    status: str  # done, skipped or todo; for the pending step, what the caller named it
    marks: tuple[str, ...]
    label_height: int = 0  # of a loop's heading


@dataclass(slots=True)
class Diagram:
    steps: list[Box] = field(default_factory=list)
    loops: list[Box] = field(default_factory=list)
    arrows: list[str] = field(default_factory=list)  # SVG paths
    bypasses: list[str] = field(default_factory=list)
    height: int = 0


def lay_out(
    workflow: Workflow, state: State, records: Sequence[StepRecord], pending: tuple[str, str | None]
) -> Diagram:
    """Lay out the workflow. `pending` is the status and the title of the run's current step."""
    diagram = Diagram()
    passes = Counter(record.step_id for record in records if record.accepted)
    # The titles as the agent saw them, with their variables filled in.
    titles = {record.step_id: record.title for record in records}

    def add(step: Step, x: int, y: int, is_past: bool) -> int:
        status = "done" if passes[step.id] else "skipped" if is_past else "todo"
        title = titles.get(step.id, step.title)
        if step.id == state.pending:
            status = pending[0]
            title = pending[1] or fill(step.title, visible_context(workflow, state))
        title, marks, width = without_variables(title), _marks(step, passes[step.id]), WIDTH - 2 * x
        height = max(_label_height(title, marks, width - _ICON_WIDTH), BOX_HEIGHT)
        diagram.steps.append(Box(x, y, width, height, title, status, marks))
        add_bypass(step, x, y, y + height)
        return y + height

    def add_bypass(node: Step | Loop, x: int, top: int, bottom: int) -> None:
        if node.conditions:
            above, below = top - 9, bottom + 6
            path = f"M{_AXIS} {above}H{x - 4}q-5 0-5 5V{below - 5}q0 5 5 5H{_AXIS}"
            diagram.bypasses.append(path)

    def arrow(y: int) -> int:
        diagram.arrows.append(f"M{_AXIS} {y}v{_GAP - 1}")
        return y + _GAP

    y = _GAP if workflow.steps and workflow.steps[0].conditions else 1
    for index, node in enumerate(workflow.steps):
        is_past = state.pending is None or index < state.index
        top = y = arrow(y) if index else y
        if isinstance(node, Step):
            y = add(node, _MARGIN, y, is_past)
            continue
        title, width = without_variables(node.title), WIDTH - 2 * _MARGIN
        marks = (*_conditions(node), loop_in_words(node))
        y += (head := _label_height(title, marks, width - 24))
        for position, step in enumerate(node.body):
            passed = is_past or (index == state.index and position < state.body_index)
            y = add(step, 2 * _MARGIN + 4, arrow(y) if position else y, passed)
        right, first = WIDTH - 2 * _MARGIN - 4, top + head + BOX_HEIGHT // 3
        back_to_start = f"M{right} {y - BOX_HEIGHT // 3}h8q5 0 5-5V{first + 5}q0-5-5-5h-7"
        diagram.arrows.append(back_to_start)
        y += _MARGIN - 2
        diagram.loops.append(Box(_MARGIN, top, width, y - top, title, "", marks, head))
        add_bypass(node, _MARGIN, top, y)
    diagram.height = y + _GAP // 2
    return diagram


def _marks(step: Step, passes: int) -> tuple[str, ...]:
    marks = [f"{passes} times"] if passes > 1 else []
    if step.gate:
        kind = "approval" if step.gate.kind == "human_approval" else "confirmation"
        when = step.gate.condition
        marks.append(f"{kind} if {condition_in_words(when)}" if when else kind)
    if step.verify_command:
        marks.append("verified by a command")
    if step.delegations:
        marks.append("parallel")
    return (*_conditions(step), *marks)


def _conditions(node: Step | Loop) -> list[str]:
    nested = len(node.conditions) > 1
    text = " and ".join(condition_in_words(each, nested=nested) for each in node.conditions)
    return [f"only if {text}"] if text else []


def _label_height(title: str, marks: Sequence[str], width: int) -> int:
    texts = (title, _TITLE_FONT), (" · ".join(marks), _SMALL_FONT)
    return _PADDING + sum(
        len(textwrap.wrap(text, int(width / character))) * line for text, (character, line) in texts
    )
