"""The recap for an agent that has lost its context: the goal, context, notes and artifacts."""

from collections.abc import Sequence
from dataclasses import dataclass

from workrail_actors.text import paragraphs
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.limits import MAX_RECOVERY_BYTES
from workrail_actors.workflows.render import render_functions, visible_functions
from workrail_actors.workflows.state import State, pending_step
from workrail_actors.workflows.values import clipped, compact

_GOAL_BYTES = 2048
_CONTEXT_BYTES = 4096
_VALUE_BYTES = 1024
_KEY_LIST_BYTES = 256
_ARTIFACT_BYTES = 2048
_HEADINGS_BYTES = 640  # with the lines about what was left out


@dataclass(frozen=True, slots=True)
class Note:
    """The notes that were submitted for one step, and its artifacts as a JSON list."""

    step_id: str
    text: str
    artifacts: str = "[]"


def render_recovery(
    workflow: Workflow,
    state: State,
    ancestors: Sequence[Note],
    *,
    goal: str,
    partial: Sequence[str] = (),
    branches: int = 0,
    downstream: Sequence[Note] = (),
) -> str:
    """What a resumed agent needs to know, in at most 24 KiB.

    `ancestors` led to this step, and `partial` has the notes of its checkpoints. If the run already
    went on from here, `branches` says how many times, and `downstream` has the notes of the latest
    branch. Each is oldest first.
    """
    about = f"Workflow: {workflow.name} ({workflow.id})\nGoal: {clipped(goal, _GOAL_BYTES)}"
    context = _context(workflow, state, goal)
    room = MAX_RECOVERY_BYTES - _HEADINGS_BYTES - _size(about, context)
    saved = [Note(f"Checkpoint {number}", text) for number, text in enumerate(partial, 1)]
    begun = _recap(saved, room // 3 if ancestors or downstream else room)
    room -= _size(begun)
    later = _recap(downstream, room // 3 if ancestors else room)
    earlier = _recap(ancestors, room - _size(later))
    parts = [
        about,
        f"The run already went on from this step (branches: {branches}). Advancing starts another."
        if branches
        else "",
        _section("Context", context),
        _section("Notes after this step, on the latest branch", later),
        _section("Notes before this step" if state.pending else "Notes", earlier),
        _section("Work already done on this step", begun),
    ]
    # A step that refers to functions is already shown with them.
    if state.pending is not None and not pending_step(workflow, state).function_names:
        functions = render_functions(visible_functions(workflow, state).values())
        if functions and _size(later, earlier, functions) <= room:
            parts.append(f"#{functions}")
    return paragraphs("## Recovery Context", *parts)


def _section(heading: str, text: str) -> str:
    return f"### {heading}\n{text}" if text else ""


def _size(*texts: str) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts)


def _context(workflow: Workflow, state: State, goal: str) -> str:
    """The values that fit: first those that the workflow reads, and of those the shortest."""
    lines = {
        key: clipped(f"- {key}: {compact(value)}", _VALUE_BYTES)
        for key, value in state.context.items()
        if (key, value) != ("goal", goal)
    }
    kept, left_out, room = [], [], _CONTEXT_BYTES
    for key in sorted(lines, key=lambda key: (key not in workflow.keys_read, len(lines[key]))):
        if _size(lines[key]) < room:
            room -= _size(lines[key]) + 1
            kept.append(lines[key])
        else:
            left_out.append(key)
    if left_out:
        kept.append(f"[Also set: {clipped(', '.join(left_out), _KEY_LIST_BYTES)}]")
    return "\n".join(kept)


def _recap(notes: Sequence[Note], room: int) -> str:
    """The newest notes that fit in `room` bytes, each cut so that it leaves room for others."""
    share = max(room // 4, room // max(len(notes), 1) - 2)
    kept: list[str] = []
    for count, note in enumerate(reversed(notes)):
        artifacts = ""
        if note.artifacts != "[]":
            artifacts = clipped(f"\nArtifacts: {note.artifacts}", min(share // 2, _ARTIFACT_BYTES))
        if not (note.text.strip() or artifacts):
            continue
        text = f"**{note.step_id}**\n{note.text}".rstrip()
        entry = clipped(text, share - _size(artifacts)) + artifacts
        room -= _size(entry) + 2
        if room < 0:
            kept.append(f"[Older notes left out: {len(notes) - count}]")
            break
        kept.append(entry)
    return paragraphs(*reversed(kept))
