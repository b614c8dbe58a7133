"""Laying out a run's steps as a flowchart, top to bottom. `diagram.html` draws it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from workrail_actors.store.progress import StepRecord
from workrail_actors.workflows.compiled import Loop, Step, Workflow
from workrail_actors.workflows.conditions import describe
from workrail_actors.workflows.state import State

WIDTH, BOX_HEIGHT = 300, 44
_GAP, _MARGIN, _LOOP_HEAD = 22, 16, 30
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
            status, title = pending[0], pending[1] or title
        marks = _marks(step, passes[step.id])
        diagram.steps.append(Box(x, y, WIDTH - 2 * x, BOX_HEIGHT, title, status, marks))
        add_bypass(step, x, y, y + BOX_HEIGHT)
        return y + BOX_HEIGHT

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
        y += _LOOP_HEAD
        for position, step in enumerate(node.body):
            passed = is_past or (index == state.index and position < state.body_index)
            y = add(step, 2 * _MARGIN + 4, arrow(y) if position else y, passed)
        right, first = WIDTH - 2 * _MARGIN - 4, top + _LOOP_HEAD + BOX_HEIGHT // 3
        back_to_start = f"M{right} {y - BOX_HEIGHT // 3}h8q5 0 5-5V{first + 5}q0-5-5-5h-7"
        diagram.arrows.append(back_to_start)
        y += _MARGIN - 2
        marks = (f"at most {node.rule.max_iterations} passes", *_conditions(node))
        diagram.loops.append(Box(_MARGIN, top, WIDTH - 2 * _MARGIN, y - top, node.title, "", marks))
        add_bypass(node, _MARGIN, top, y)
    diagram.height = y + _GAP // 2
    return diagram


def _marks(step: Step, passes: int) -> tuple[str, ...]:
    marks = [f"{passes} times"] if passes > 1 else []
    if step.gate:
        marks.append("approval" if step.gate.kind == "human_approval" else "confirmation")
    if step.verify_command:
        marks.append("verified by a command")
    if step.delegations:
        marks.append("parallel")
    return (*marks, *_conditions(step))


def _conditions(node: Step | Loop) -> list[str]:
    return [f"if {describe(condition)}" for condition in node.conditions]
