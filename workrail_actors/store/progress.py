"""What a run has done in its workflow: its position, its steps' notes and the host's checks."""

import json
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from typing import Any, Literal

from workrail_actors.domain.evidence import Evidence
from workrail_actors.store.database import Db, insert


@dataclass(frozen=True, slots=True)
class Position:
    """Where a run is: its pinned workflow, and the engine's state as JSON."""

    workflow_hash: str
    state: str


@dataclass(frozen=True, slots=True)
class StepRecord:
    """The notes and artifacts that the agent submitted for a step."""

    step_id: str
    title: str
    notes: str
    artifacts: tuple[Any, ...]
    accepted: bool  # False for the notes that follow a fatal issue
    at: float


CheckSource = Literal[
    "setup",
    "verification",
    "checks",  # on the run's commit; or where it works, if it makes none
    "repeated_setup",  # in a clean checkout, before the checks
    "base_setup",  # on the base, to see whether it can be repeated at all
    "base",  # a check on the base
    "workspace",  # a check that failed on the commit, in the agent's folder
    "new_tests",  # a check on the base with only the changes to tests
    "old_tests",  # a check on the commit with the earlier tests
]


@dataclass(frozen=True, slots=True)
class CheckRecord:
    """The result of a setup, verification or check command that the host ran."""

    source: CheckSource
    step_id: str | None
    command: str
    exit_code: int | None  # None: it timed out
    output: str
    duration_ms: int
    at: float
    tree: str | None = None  # if it ran in a clean checkout

    @property
    def passed(self) -> bool:
        return self.exit_code == 0


def is_pinned(db: Db, workflow_hash: str) -> bool:
    return bool(db.execute("SELECT 1 FROM workflows WHERE hash = ?", [workflow_hash]).fetchone())


def pin(db: Db, workflow_hash: str, body: str) -> None:
    """Store a compiled workflow, so that a run is not affected by later edits to its file."""
    db.execute("INSERT OR IGNORE INTO workflows VALUES (?, ?)", [workflow_hash, body])


def pinned(db: Db, workflow_hash: str) -> str:
    row = db.execute("SELECT body FROM workflows WHERE hash = ?", [workflow_hash]).fetchone()
    return str(row["body"])


def position(db: Db, run_id: str) -> Position | None:
    query = "SELECT workflow_hash, state FROM positions WHERE run_id = ?"
    row = db.execute(query, [run_id]).fetchone()
    return Position(*row) if row else None


def move(db: Db, run_id: str, to: Position, step_id: str | None, title: str | None) -> None:
    db.execute("INSERT OR REPLACE INTO positions VALUES (?, ?, ?)", [run_id, *astuple(to)])
    db.execute("UPDATE runs SET step_id = ?, step_title = ? WHERE id = ?", [step_id, title, run_id])


def mark_started(db: Db, run_id: str, now: float) -> None:
    db.execute("UPDATE runs SET started_at = ? WHERE id = ?", [now, run_id])


def add_step(db: Db, run_id: str, step: StepRecord) -> None:
    insert(db, "steps", {"run_id": run_id, **asdict(step), "artifacts": json.dumps(step.artifacts)})
    db.execute("UPDATE runs SET steps_done = steps_done + ? WHERE id = ?", [step.accepted, run_id])


def steps(db: Db, run_id: str) -> list[StepRecord]:
    query = "SELECT step_id, title, notes, artifacts, accepted, at FROM steps WHERE run_id = ?"
    rows = db.execute(f"{query} ORDER BY seq", [run_id])
    return [
        StepRecord(step_id, title, notes, tuple(json.loads(artifacts)), bool(accepted), at)
        for step_id, title, notes, artifacts, accepted, at in rows
    ]


def last_notes(steps: Sequence[StepRecord]) -> str:
    """The notes of the latest step that has any, or an empty string."""
    return next((step.notes for step in reversed(steps) if step.notes), "")


def add_check(db: Db, run_id: str, check: CheckRecord) -> None:
    insert(db, "checks", {"run_id": run_id, **asdict(check)})


def checks(db: Db, run_id: str) -> list[CheckRecord]:
    query = """SELECT source, step_id, command, exit_code, output, duration_ms, at, tree
               FROM checks
               WHERE run_id = ? ORDER BY seq"""
    return [CheckRecord(*row) for row in db.execute(query, [run_id])]


def set_evidence(db: Db, run_id: str, found: Evidence) -> None:
    db.execute("INSERT OR REPLACE INTO evidence VALUES (?, ?)", [run_id, json.dumps(asdict(found))])


def drop_evidence(db: Db, run_id: str) -> None:
    db.execute("DELETE FROM evidence WHERE run_id = ?", [run_id])


def evidence(db: Db, run_id: str) -> Evidence | None:
    row = db.execute("SELECT body FROM evidence WHERE run_id = ?", [run_id]).fetchone()
    return Evidence.from_fields(json.loads(row["body"])) if row else None
