"""Listing, filtering and paging runs: the daemon's own, and MCP runs."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from sqlite3 import Row
from typing import Any, Literal

from workrail_actors.errors import UserError
from workrail_actors.store import pulls, run_search, runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Run, RunState, UnknownRun
from workrail_actors.views.json_records import as_record
from workrail_actors.views.overview import FAILURES, OUTCOMES

# The trigger id that selects MCP runs in a filter. No real trigger's id can contain `#`.
MCP = "#mcp"
MCP_ID_PREFIX = "sess_"
# The names that a filter takes for states.
STATE_FILTERS = {"failed": FAILURES} | {str(state): (state,) for state in RunState}
# How far past the page a list counts, so that its cost does not grow with the history.
COUNTED_AHEAD = 1000
_BATCH = 200

# MCP runs, with the columns of a McpRun. An abandoned one stays `open`.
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
    text: str = ""  # a part of the goal, or the start of the id, of the run or a descendant

    def where(self) -> tuple[str, list[str]]:
        """The SQL condition for all but `text`, and its values."""
        conditions = ["parent_id IS NULL"]
        values: list[str] = [*self.states]
        if self.states:
            conditions.append(f"state IN ({', '.join('?' * len(self.states))})")
        for column, value in ("trigger_id", self.trigger_id), ("workflow_id", self.workflow_id):
            if value:
                conditions.append(f"{column} = ?")
                values.append(value)
        return " AND ".join(conditions), values


@dataclass(frozen=True, slots=True)
class RunPage:
    runs: tuple[Run, ...]
    total: int  # on all pages; for a search, up to COUNTED_AHEAD past this one
    all_counted: bool = True


def daemon_runs(db: Db, wanted: RunFilter, limit: int, offset: int = 0) -> RunPage:
    """Return one page of the daemon's runs, newest first."""
    matches = _daemon_matches(db, wanted)
    seen = [*islice(matches, offset + limit)]
    found = tuple(runs.get(db, row["id"]) for row in seen[offset:])
    if wanted.text:
        more = sum(1 for _ in islice(matches, COUNTED_AHEAD))
        return RunPage(found, len(seen) + more, all_counted=more < COUNTED_AHEAD)
    return RunPage(found, sum(kind["runs"] for kind in _kinds(db, wanted)))


def with_pull(db: Db, run: Run) -> dict[str, Any]:
    """A run as JSON, with its pull request's link and the login of whoever asked for it."""
    query = "SELECT json_extract(body, '$.origin.actor') FROM requests WHERE run_id = ?"
    requester, pull = db.execute(query, [run.root_id]).fetchone()[0], pulls.of_run(db, run.id)
    # The receipt has the link if an earlier release opened it.
    query = "SELECT url FROM deliveries WHERE run_id = ? AND kind IN ('pull_request', 'push')"
    receipt = db.execute(query, [run.id]).fetchone()
    url = pull.url if pull else receipt and receipt["url"]
    return {**as_record(run), "pullRequestUrl": url, "requester": requester or None}


def unfinished(db: Db) -> list[Run]:
    states = tuple(state for state in RunState if state not in OUTCOMES)
    newest_first = [runs.get(db, row["id"]) for row in _daemon_matches(db, RunFilter(states))]
    return newest_first[::-1]


def all_runs(db: Db, wanted: RunFilter, limit: int, offset: int) -> tuple[list[Run | McpRun], int]:
    """Return one page of daemon and MCP runs together, newest first, and how many more follow.

    Of those that follow, no more than COUNTED_AHEAD are counted.
    """
    both = _daemon_matches(db, wanted), _mcp_matches(db, wanted)
    matches = heapq.merge(*both, key=itemgetter("created_at"), reverse=True)
    found = [
        mcp_run(db, name) if name.startswith(MCP_ID_PREFIX) else runs.get(db, name)
        for name in map(itemgetter("id"), islice(matches, offset, offset + limit))
    ]
    return found, sum(1 for _ in islice(matches, COUNTED_AHEAD))


def _daemon_matches(db: Db, wanted: RunFilter) -> Iterator[Row]:
    """The runs that pass the filter, newest first. They are read only as they are asked for."""
    if wanted.trigger_id == MCP:
        return iter(())
    if wanted.text:
        return _among(db, "runs NOT INDEXED", wanted, run_search.roots(db, wanted.text))
    # An index has the runs of each state, or of each kind, in order: merging those needs no sort.
    if wanted.trigger_id or wanted.workflow_id:
        query = """SELECT seq, id, created_at FROM runs INDEXED BY roots_by_kind
                   WHERE parent_id IS NULL AND state = ? AND trigger_id IS nullif(?, '')
                   AND workflow_id = ? ORDER BY seq DESC"""
        parts: list[Iterator[Row]] = [db.execute(query, kind[:3]) for kind in _kinds(db, wanted)]
    else:
        filters = [RunFilter((state,)) for state in {*wanted.states}] or [wanted]
        parts = [_rows(db, "runs", each) for each in filters]
    return heapq.merge(*parts, key=itemgetter("seq"), reverse=True)


def _kinds(db: Db, wanted: RunFilter) -> list[Row]:
    """Each state, trigger and workflow that passes the filter, with its number of runs."""
    where, values = wanted.where()
    query = f"""SELECT state, trigger_id, workflow_id, runs
                FROM (SELECT *, NULL AS parent_id FROM run_counts) WHERE {where} AND runs"""
    return db.execute(query, values).fetchall()


def _mcp_matches(db: Db, wanted: RunFilter) -> Iterator[Row]:
    if wanted.trigger_id not in ("", MCP) or RunState.SUCCESS not in (wanted.states or RunState):
        return iter(())
    by_workflow = wanted.workflow_id and not wanted.text
    index = "INDEXED BY mcp_runs_by_kind" if by_workflow else "NOT INDEXED"
    table = f"""(SELECT seq, session_id AS id, started_at AS created_at, workflow_id,
                        iif(completed_at IS NULL, 'open', 'success') AS state,
                        NULL AS parent_id, '{MCP}' AS trigger_id FROM mcp_runs {index})"""
    if wanted.text:
        return _among(db, table, wanted, run_search.mcp_runs(db, wanted.text))
    return _rows(db, table, wanted)


def _among(db: Db, table: str, wanted: RunFilter, seqs: Iterator[int]) -> Iterator[Row]:
    while batch := [*islice(seqs, _BATCH)]:
        yield from _rows(db, table, wanted, batch)


def _rows(db: Db, table: str, wanted: RunFilter, seqs: Iterable[int] = ()) -> Iterator[Row]:
    where, values = wanted.where()
    if listed := ", ".join(map(str, seqs)):
        where += f" AND seq IN ({listed})"
    query = f"SELECT seq, id, created_at FROM {table} WHERE {where} ORDER BY seq DESC"
    return db.execute(query, values)


def mcp_run(db: Db, prefix: str) -> McpRun:
    """Find the MCP run whose id starts with `prefix`. Raises UserError unless there is just one."""
    query = f"SELECT * FROM {_MCP_RUNS} WHERE id >= ?1 AND id < ?1 || '~' LIMIT 2"
    rows = db.execute(query, [prefix]).fetchall()
    if not rows:
        raise UnknownRun(f"No MCP run has an id that starts with {prefix!r}.")
    if rows[1:]:
        raise UserError(f"More than one MCP run's id starts with {prefix!r}. Give more of it.")
    return McpRun(**rows[0])
