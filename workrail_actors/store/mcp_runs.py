"""Runs that are followed over MCP, each a tree of nodes."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import Literal

from workrail_actors.store.database import Db


@dataclass(frozen=True, slots=True)
class McpRunStart:
    """What is known of a run at its start, and never changes."""

    session_id: str
    run_id: str
    workflow_id: str
    workflow_hash: str
    goal: str
    model_tier: str | None
    workspace: str
    repository: str
    branch: str | None
    head_sha: str | None


@dataclass(frozen=True, slots=True)
class McpRunRecord(McpRunStart):
    seq: int
    tip: int
    step_id: str | None  # None once the latest branch is complete
    updated_at: float


@dataclass(frozen=True, slots=True)
class SubmissionRecord:
    """What an agent handed in for a step."""

    step_id: str
    step_title: str
    notes: str
    artifacts: str
    digest: str


@dataclass(frozen=True, slots=True)
class NodeResult:
    """Where a start or an answer left the run."""

    outcome: Literal["started", "advanced", "blocked"]
    state: str
    context: str
    findings: str
    step_id: str | None
    step_title: str | None
    words: str


@dataclass(frozen=True, slots=True)
class Node:
    id: int
    run: int
    digest: str | None
    state: str
    findings: str
    context_id: int
    context: str


_RUNS = f"SELECT {', '.join(field.name for field in fields(McpRunRecord))} FROM mcp_runs"
_NODES = """SELECT n.id, run, digest, state, findings, c.id, c.body
            FROM mcp_nodes n JOIN mcp_contexts c ON c.id = n.context"""
_UPWARD = """WITH RECURSIVE path (id) AS (
                 SELECT ? UNION ALL SELECT parent FROM mcp_nodes JOIN path USING (id))"""


def signing_key(db: Db) -> bytes:
    return bytes(db.execute("SELECT secret FROM mcp_key").fetchone()[0])


def run(db: Db, seq: int) -> McpRunRecord:
    return McpRunRecord(*db.execute(f"{_RUNS} WHERE seq = ?", [seq]).fetchone())


def runs(db: Db) -> list[McpRunRecord]:
    return [McpRunRecord(*row) for row in db.execute(_RUNS)]


def words(db: Db) -> Iterator[tuple[int, str]]:
    """A run's `seq` with some of its words, as many times as it has notes."""
    return db.execute("SELECT run, words FROM mcp_words")


def node(db: Db, node_id: int) -> Node | None:
    row = db.execute(f"{_NODES} WHERE n.id = ?", [node_id]).fetchone()
    return Node(*row) if row else None


def child(db: Db, parent: int, attempt: int) -> Node | None:
    row = db.execute(f"{_NODES} WHERE parent = ? AND attempt = ?", [parent, attempt]).fetchone()
    return Node(*row) if row else None


def count_branches(db: Db, node_id: int) -> int:
    query = "SELECT count(*) FROM mcp_nodes WHERE parent = ?"
    return int(db.execute(query, [node_id]).fetchone()[0])


def notes_before(db: Db, node_id: int, most_characters: int) -> list[tuple[str, str]]:
    """The accepted steps that led to a node, each with its notes, oldest first."""
    return _notes_along(db, _UPWARD, node_id, most_characters)


def notes_after(db: Db, node_id: int, most_characters: int) -> list[tuple[str, str]]:
    """The same for the steps after it, taking the newest branch at each fork."""
    downward = """WITH RECURSIVE path (id) AS (
                      SELECT max(id) FROM mcp_nodes WHERE parent = ? UNION ALL
                      SELECT (SELECT max(id) FROM mcp_nodes WHERE parent = path.id)
                      FROM path WHERE id NOT NULL)"""
    return _notes_along(db, downward, node_id, most_characters)


def _notes_along(db: Db, path: str, node_id: int, most_characters: int) -> list[tuple[str, str]]:
    query = f"""{path} SELECT step_id, substr(notes, 1, ?) FROM path CROSS JOIN mcp_nodes USING (id)
                WHERE outcome = 'advanced' ORDER BY id"""
    return [(step_id, notes) for step_id, notes in db.execute(query, [node_id, most_characters])]


def last_unblocked(db: Db, node_id: int) -> tuple[int, str]:
    """The nearest node at or above this one that is not a blocked attempt, and its notes."""
    query = f"""{_UPWARD} SELECT id, notes FROM path CROSS JOIN mcp_nodes USING (id)
                WHERE outcome != 'blocked' LIMIT 1"""
    found, notes = db.execute(query, [node_id]).fetchone()
    return found, notes


def create_run(db: Db, opening: McpRunStart, arrival: NodeResult, now: float) -> Node:
    seq = _insert(db, "mcp_runs", asdict(opening) | {"started_at": now, "updated_at": now})
    context = _insert(db, "mcp_contexts", {"body": arrival.context})
    return _add_node(db, seq, context, arrival, now, {"notes": "", "artifacts": "[]"})


def record_submission(
    db: Db, parent: Node, attempt: int, answer: SubmissionRecord, arrival: NodeResult, now: float
) -> Node:
    """The node of this attempt: a new one, unless another call has got there first."""
    if first := child(db, parent.id, attempt):
        return first
    context = parent.context_id
    if arrival.context != parent.context:
        context = _insert(db, "mcp_contexts", {"body": arrival.context})
    columns = asdict(answer) | {"parent": parent.id, "attempt": attempt}
    return _add_node(db, parent.run, context, arrival, now, columns)


def checkpoint(db: Db, marked: Node, step_id: str, title: str, now: float) -> None:
    """Mark a node. If it ends a branch, that becomes the run's most recently active one."""
    query = "UPDATE mcp_nodes SET checkpointed_at = ? WHERE id = ? AND checkpointed_at IS NULL"
    if db.execute(query, [now, marked.id]).rowcount and not count_branches(db, marked.id):
        _move_tip(db, marked.run, marked.id, step_id, title, now)


def _add_node(
    db: Db, seq: int, context: int, arrival: NodeResult, now: float, columns: dict[str, object]
) -> Node:
    # Ids follow the clock, so that after a restored backup no old token names a new node.
    newest = db.execute("SELECT max(id) FROM mcp_nodes").fetchone()[0] or 0
    node_id = max(newest + 1, int(now * 1000))
    place = {"id": node_id, "run": seq, "context": context, "at": now}
    result = {"outcome": arrival.outcome, "state": arrival.state, "findings": arrival.findings}
    _insert(db, "mcp_nodes", columns | place | result)
    if arrival.words:
        _insert(db, "mcp_words", {"run": seq, "words": arrival.words})
    _move_tip(db, seq, node_id, arrival.step_id, arrival.step_title, now)
    added = node(db, node_id)
    assert added
    return added


def _move_tip(
    db: Db, seq: int, tip: int, step_id: str | None, title: str | None, now: float
) -> None:
    db.execute(
        """UPDATE mcp_runs SET tip = ?, step_id = ?, step_title = ?, updated_at = ?,
           completed_at = ? WHERE seq = ?""",
        [tip, step_id, title, now, None if step_id else now, seq],
    )


def _insert(db: Db, table: str, row: dict[str, object]) -> int:
    query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return db.execute(query, [*row.values()]).lastrowid or 0
