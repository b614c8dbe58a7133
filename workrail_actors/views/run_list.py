"""Listing, filtering and paging runs: the daemon's own, and MCP runs."""

import json
from dataclasses import dataclass
from typing import Literal

from workrail_actors.store import runs
from workrail_actors.store.database import Db
from workrail_actors.store.progress import Position, StepRecord
from workrail_actors.store.review_findings import with_derived_verdicts
from workrail_actors.store.runs import Run, RunState, UnknownRun

# The trigger id that selects MCP runs in a filter. No real trigger's id can contain `#`.
MCP = "#mcp"
MCP_ID_PREFIX = "sess_"

# MCP runs, with the columns that a RunFilter conditions. An abandoned one stays `open`.
_MCP_RUNS = f"""(
    SELECT session_id AS id, iif(completed_at IS NULL, 'open', 'success') AS state, goal,
           workflow_id, workspace, branch, step_title, started_at AS created_at, updated_at,
           tip, workflow_hash, NULL AS parent_id, '{MCP}' AS trigger_id
    FROM mcp_runs)"""


@dataclass(frozen=True, slots=True)
class McpRun:
    id: str
    state: Literal["open", "success"]
    goal: str
    workflow_id: str
    workspace: str
    branch: str | None
    step_title: str | None
    created_at: float
    updated_at: float
    tip: int
    workflow_hash: str
    parent_id: None
    trigger_id: str


@dataclass(frozen=True, slots=True)
class RunFilter:
    """Which root runs to list. An empty field matches every run."""

    states: tuple[RunState, ...] = ()
    trigger_id: str = ""
    workflow_id: str = ""
    text: str = ""  # a part of the goal, or the start of the id

    def where(self) -> tuple[str, list[str]]:
        """The SQL condition, and its values."""
        conditions = ["parent_id IS NULL"]
        values: list[str] = [*self.states]
        if self.states:
            conditions.append(f"state IN ({', '.join('?' * len(self.states))})")
        for column, value in ("trigger_id", self.trigger_id), ("workflow_id", self.workflow_id):
            if value:
                conditions.append(f"{column} = ?")
                values.append(value)
        if self.text:
            conditions.append("(instr(lower(goal), lower(?)) OR instr(id, lower(?)) = 1)")
            values += [self.text] * 2
        return " AND ".join(conditions), values


@dataclass(frozen=True, slots=True)
class RunPage:
    runs: tuple[Run, ...]
    total: int  # on all pages


def daemon_runs(db: Db, wanted: RunFilter, limit: int, offset: int = 0) -> RunPage:
    """Return one page of the daemon's runs, newest first."""
    conditions, values = wanted.where()
    matching = f"FROM runs WHERE {conditions}"
    # Sort and skip only `seq`, which is faster than whole rows.
    chosen = f"SELECT seq {matching} ORDER BY seq DESC LIMIT ? OFFSET ?"
    rows = db.execute(
        f"SELECT * FROM runs WHERE seq IN ({chosen}) ORDER BY seq DESC", [*values, limit, offset]
    )
    found = tuple(map(runs.from_row, rows))
    return RunPage(found, db.execute(f"SELECT count(*) {matching}", values).fetchone()[0])


def unfinished(db: Db) -> list[Run]:
    query = "SELECT * FROM runs WHERE parent_id IS NULL AND ended_at IS NULL ORDER BY seq"
    return [runs.from_row(row) for row in db.execute(query)]


def all_runs(db: Db, wanted: RunFilter, limit: int, offset: int) -> tuple[list[Run | McpRun], int]:
    """Return one page of daemon and MCP runs together, newest first, and the total count."""
    where, values = wanted.where()
    rows = db.execute(
        f"""SELECT id, created_at FROM runs WHERE {where}
            UNION ALL SELECT id, created_at FROM {_MCP_RUNS} WHERE {where}
            ORDER BY created_at DESC LIMIT ? OFFSET ?""",
        [*values, *values, limit, offset],
    )
    found = [
        mcp_run(db, name) if name.startswith(MCP_ID_PREFIX) else runs.get(db, name)
        for name, _ in rows.fetchall()
    ]
    if not offset and len(found) < limit:  # this is all of them, so skip the count
        return found, len(found)
    counts = (f"SELECT count(*) FROM {table} WHERE {where}" for table in ("runs", _MCP_RUNS))
    return found, sum(db.execute(count, values).fetchone()[0] for count in counts)


def mcp_run(db: Db, session_id: str) -> McpRun:
    if not (row := db.execute(f"SELECT * FROM {_MCP_RUNS} WHERE id = ?", [session_id]).fetchone()):
        raise UnknownRun(f"No MCP run has the id {session_id!r}.")
    return McpRun(**row)


def mcp_position(db: Db, run: McpRun) -> Position:
    row = db.execute("SELECT state FROM mcp_nodes WHERE id = ?", [run.tip]).fetchone()
    return Position(run.workflow_hash, row["state"])


def mcp_steps(db: Db, run: McpRun) -> list[StepRecord]:
    """List the submissions on the run's latest branch, including blocked ones."""
    rows = db.execute(
        """WITH RECURSIVE line AS (
               SELECT * FROM mcp_nodes WHERE id = ?
               UNION ALL SELECT above.* FROM mcp_nodes above JOIN line ON above.id = line.parent)
           SELECT step_id, step_title, notes, artifacts, outcome = 'advanced', at FROM line
           WHERE outcome != 'started' ORDER BY id""",
        [run.tip],
    )
    return [
        StepRecord(
            step_id, title, notes, with_derived_verdicts(json.loads(artifacts)), bool(accepted), at
        )
        for step_id, title, notes, artifacts, accepted, at in rows
    ]
