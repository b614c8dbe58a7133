"""The Run record, its states, and the queries that read it. `lifecycle` changes its state."""

import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from workrail_actors.errors import UserError
from workrail_actors.store.database import Db

# What a run waits for while it is not in line for its lane.
Aside = Literal["item", "operator"]


# Followed by a run's id, this is the dedupe key of the request that retries it.
RETRY_KEY = "retry:"


class RunState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PARKED = "parked"
    DELIVERING = "delivering"
    # The outcomes. They are final, except that a run whose delivery failed can be retried.
    SUCCESS = "success"
    ERROR = "error"
    TIMEOUT = "timeout"
    STUCK = "stuck"
    KILLED = "killed"


class ParkReason(StrEnum):
    """Why a run is parked."""

    SHUTDOWN = "shutdown"
    HOST = "host_fault"
    HOST_BUSY = "host_busy"  # a HostFault that the operator need not know of
    WORKER = "no_worker"
    CLUSTER = "cluster_unreachable"
    OUTAGE = "model_outage"
    CREDENTIALS = "credentials"
    SANDBOX = "no_sandbox"
    REMOTE = "remote_unreachable"
    MCP = "mcp_unreachable"
    COST_CAP = "cost_cap"
    DAILY_CAP = "daily_cap"
    APPROVAL = "approval"
    QUESTION = "question"  # the agent asked the requester; `detail` is the question
    CHILDREN = "children"


@dataclass(frozen=True, slots=True)
class Parked:
    """Why a run is to be parked, and when it resumes by itself, if ever."""

    reason: ParkReason
    detail: str
    resume_at: float | None = None
    topic: str | None = None  # see HostFault


@dataclass(frozen=True, slots=True)
class Ended:
    """How a run ended."""

    outcome: RunState
    reason: str  # one word for programs, such as `max_turns`
    detail: str = ""  # a sentence for people


@dataclass(frozen=True, slots=True)
class Run:
    """A row of `runs`. Runs that share a `lane` or an `item` execute one at a time: see `lanes`."""

    seq: int
    id: str
    trigger_id: str | None
    workflow_id: str
    goal: str
    workspace: str
    parent_id: str | None
    root_id: str
    depth: int
    rank: int
    lane: str | None
    item: str | None
    ready: bool
    aside: Aside | None
    state: RunState
    reason: str | None
    detail: str | None
    resume_at: float | None
    created_at: float
    started_at: float | None
    ended_at: float | None
    step_id: str | None
    step_title: str | None
    steps_done: int
    turns: int
    cost_usd: float
    active_s: float
    max_cost_usd: float


class UnknownRun(UserError):
    """No run has the given id."""


def from_row(row: sqlite3.Row) -> Run:
    columns = dict(zip(row.keys(), row, strict=True))  # a Row finds a name by trying each
    columns.update(state=RunState(row["state"]), ready=bool(row["ready"]))
    return Run(**columns)


def get(db: Db, run_id: str) -> Run:
    return from_row(db.execute("SELECT * FROM runs WHERE id = ?", [run_id]).fetchone())


def is_empty(db: Db) -> bool:
    """Whether no run was ever made, by the daemon or over MCP."""
    return not db.execute("SELECT 1 FROM runs UNION ALL SELECT 1 FROM mcp_runs LIMIT 1").fetchone()


def starting_with(db: Db, prefix: str, limit: int) -> list[Run]:
    query = "SELECT * FROM runs WHERE id >= ?1 AND id < ?1 || '~' LIMIT ?2"
    return [from_row(row) for row in db.execute(query, [prefix.lower(), limit])]


def find(db: Db, prefix: str) -> Run:
    """Find the run whose id starts with `prefix`. Raises UserError unless there is exactly one."""
    match starting_with(db, prefix, 2) if prefix else []:
        case [run]:
            return run
        case []:
            raise UnknownRun(f"No run has an id that starts with {prefix!r}.")
        case _:
            raise UserError(f"More than one run's id starts with {prefix!r}. Give more of it.")


def children(db: Db, run_id: str) -> list[Run]:
    rows = db.execute("SELECT * FROM runs WHERE parent_id = ? ORDER BY seq", [run_id])
    return [from_row(row) for row in rows]


def family(db: Db, run: Run) -> list[Run]:
    """The run and all its descendants, each after its parent."""
    return [run, *(member for child in children(db, run.id) for member in family(db, child))]


def open_on_item(db: Db, trigger_id: str, item: str) -> list[Run]:
    """The trigger's runs on the item that have not ended, oldest first."""
    query = """SELECT * FROM runs WHERE item = ? AND ended_at IS NULL AND trigger_id = ?
               AND parent_id IS NULL ORDER BY seq"""
    return [from_row(row) for row in db.execute(query, [item, trigger_id])]


def latest_on_item(db: Db, trigger_id: str, item: str) -> str | None:
    query = """SELECT id FROM runs WHERE item = ? AND trigger_id = ? AND parent_id IS NULL
               ORDER BY seq DESC LIMIT 1"""
    row = db.execute(query, [item, trigger_id]).fetchone()
    return row["id"] if row else None


def retry_of(db: Db, run: Run) -> Run | None:
    """The run that was started to retry this one."""
    query = "SELECT run_id FROM dedupe_keys WHERE scope = ? AND key = ?"
    row = db.execute(query, [run.trigger_id or "", RETRY_KEY + run.id]).fetchone()
    return get(db, row["run_id"]) if row else None


def trigger_in_charge(db: Db, item: str) -> str | None:
    """The trigger of the item's latest unfinished run, or else of its latest run."""
    query = """SELECT trigger_id FROM runs WHERE item = ? AND parent_id IS NULL
               ORDER BY ended_at IS NULL DESC, seq DESC LIMIT 1"""
    row = db.execute(query, [item]).fetchone()
    return row["trigger_id"] if row else None


def running_ids(db: Db) -> list[str]:
    rows = db.execute("SELECT id FROM runs WHERE state = 'running' ORDER BY rank")
    return [row["id"] for row in rows]


def ended_among(db: Db, run_ids: Iterable[str]) -> list[str]:
    query = "SELECT 1 FROM runs WHERE id = ? AND ended_at IS NOT NULL"
    return [run_id for run_id in run_ids if db.execute(query, [run_id]).fetchone()]


def last_ended_at(db: Db) -> float | None:
    query = """SELECT max(ended_at) FROM runs INDEXED BY roots_by_end
               WHERE parent_id IS NULL AND ended_at IS NOT NULL"""
    last: float | None = db.execute(query).fetchone()[0]
    return last


def installed_at(db: Db) -> float:
    return float(db.execute("SELECT created_at FROM installation").fetchone()[0])
