"""An MCP run's branches and notes, for the console and `worktrain status`.

A run forks when its client submits a step again with an earlier token.
"""

import json
from dataclasses import dataclass, replace

from workrail_actors.store.database import Db
from workrail_actors.store.progress import Position, StepRecord
from workrail_actors.store.review_findings import with_derived_verdicts
from workrail_actors.views.run_list import McpRun


@dataclass(frozen=True, slots=True)
class Branch:
    """One path from the run's start. Branches are numbered in the order in which they began."""

    number: int
    steps: tuple[StepRecord, ...]  # the submissions, including blocked ones
    shared: int  # how many of them an earlier branch has too
    forked_from: int | None
    complete: bool
    latest: bool  # the one that the client worked on last

    @property
    def origin(self) -> str:
        if not self.forked_from:
            return "From the start"
        return f"Forked from branch {self.forked_from} at “{self.steps[self.shared].title}”"

    @property
    def steps_done(self) -> int:
        return sum(step.accepted for step in self.steps)


@dataclass(frozen=True, slots=True)
class McpHistory:
    branches: list[Branch]
    positions: dict[int, Position]  # where each branch is, by its number
    notes: list[StepRecord]  # every submission once, oldest first, titled with its branch


def mcp_history(db: Db, run: McpRun) -> McpHistory:
    rows = db.execute(
        """SELECT id, parent, step_id, step_title, notes, artifacts, outcome = 'advanced', at
           FROM mcp_nodes WHERE run = (SELECT seq FROM mcp_runs WHERE session_id = ?)
           ORDER BY id""",
        [run.id],
    )
    (root, *_), *submissions = rows
    lines: dict[int, list[StepRecord]] = {1: []}
    forks: dict[int, tuple[int, int]] = {}
    ends, places = {1: root}, {root: (1, 0)}  # a place is a branch, and how far along it
    notes = []
    for node, parent, step_id, title, text, artifacts, accepted, at in submissions:
        number, depth = places[parent]
        if ends[number] != parent:
            lines[new := len(lines) + 1] = lines[number][:depth]
            forks[new], number = (number, depth), new
        derived = with_derived_verdicts(json.loads(artifacts))
        lines[number].append(step := StepRecord(step_id, title, text, derived, bool(accepted), at))
        ends[number], places[node] = node, (number, depth + 1)
        notes.append((number, step))
    states = {number: _state(db, node) for number, node in ends.items()}
    branches = [
        Branch(
            number,
            tuple(steps),
            shared=forks[number][1] if number in forks else 0,
            forked_from=forks[number][0] if number in forks else None,
            complete=json.loads(states[number])["pending"] is None,
            latest=number == places[run.tip][0],
        )
        for number, steps in lines.items()
    ]
    return McpHistory(
        branches,
        {number: Position(run.workflow_hash, state) for number, state in states.items()},
        [replace(s, title=f"{s.title} (branch {n})") if forks else s for n, s in notes],
    )


def _state(db: Db, node: int) -> str:
    return str(db.execute("SELECT state FROM mcp_nodes WHERE id = ?", [node]).fetchone()[0])
