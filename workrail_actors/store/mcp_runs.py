"""Storage for MCP runs. Each is a tree of nodes, which forks when a client repeats an old step."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Literal

from workrail_actors.store import mcp_search
from workrail_actors.store.database import Db, insert


@dataclass(frozen=True, slots=True)
class McpRunStart:
    """The fields of a run that are set at its start and never change."""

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
    """What an agent submitted for a step."""

    step_id: str
    step_title: str
    notes: str
    artifacts: str
    digest: str


@dataclass(frozen=True, slots=True)
class NodeResult:
    """The run's state after its start, or after a submission."""

    outcome: Literal["started", "advanced", "blocked"]
    state: str
    context: str
    findings: str
    step_id: str | None
    step_title: str | None
    words: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Node:
    """One point in a run's history. A continue token names one."""

    id: int
    run: int
    digest: str | None
    state: str
    findings: str
    context_id: int
    context: str


@dataclass(frozen=True, slots=True)
class Progress:
    """How far a branch had come at an accepted step."""

    node: int
    steps_done: int
    step_id: str | None  # None if the branch is complete
    at: float


_RUNS = f"SELECT {', '.join(field.name for field in fields(McpRunRecord))} FROM mcp_runs"
_NODES = """SELECT n.id, run, digest, state, findings, c.id, c.body
            FROM mcp_nodes n JOIN mcp_contexts c ON c.id = n.context"""
_UPWARD = """WITH RECURSIVE path (id) AS (
                 SELECT ? UNION ALL SELECT parent FROM mcp_nodes JOIN path USING (id))"""


def signing_key(db: Db) -> bytes:
    return bytes(db.execute("SELECT secret FROM mcp_key").fetchone()[0])


def run(db: Db, seq: int) -> McpRunRecord:
    return McpRunRecord(*db.execute(f"{_RUNS} WHERE seq = ?", [seq]).fetchone())


def node(db: Db, node_id: int) -> Node | None:
    row = db.execute(f"{_NODES} WHERE n.id = ?", [node_id]).fetchone()
    return Node(*row) if row else None


def child(db: Db, parent: int, attempt: int) -> Node | None:
    row = db.execute(f"{_NODES} WHERE parent = ? AND attempt = ?", [parent, attempt]).fetchone()
    return Node(*row) if row else None


def count_branches(db: Db, node_id: int) -> int:
    query = "SELECT count(*) FROM mcp_nodes WHERE parent = ?"
    return int(db.execute(query, [node_id]).fetchone()[0])


def root(db: Db, seq: int) -> int:
    return int(db.execute("SELECT min(id) FROM mcp_nodes WHERE run = ?", [seq]).fetchone()[0])


def first_node(db: Db, run_id: str) -> Node | None:
    row = db.execute("SELECT seq FROM mcp_runs WHERE run_id = ?", [run_id]).fetchone()
    return node(db, root(db, row[0])) if row else None


def progress_after(db: Db, node_id: int) -> list[Progress]:
    """The accepted steps after a node, on all branches. Complete ones first, then the furthest."""
    query = """WITH RECURSIVE below (id, steps) AS (
                   SELECT :id, 0 UNION ALL SELECT n.id, steps + (outcome = 'advanced')
                   FROM below JOIN mcp_nodes n ON n.parent = below.id)
               SELECT id, steps, json_extract(state, '$.pending') AS pending, at
               FROM below CROSS JOIN mcp_nodes USING (id)
               WHERE id != :id AND outcome = 'advanced' AND json_valid(state)
               ORDER BY pending IS NULL DESC, steps DESC, id DESC"""
    return [Progress(*row) for row in db.execute(query, {"id": node_id})]


def notes_before(db: Db, node_id: int, max_length: int) -> list[tuple[str, str, str]]:
    """The accepted steps that led to a node, each with its notes and artifacts, oldest first."""
    return _notes_along(db, _UPWARD, node_id, max_length)


def notes_after(db: Db, node_id: int, max_length: int) -> list[tuple[str, str, str]]:
    """The same for the steps after it, taking the newest branch at each fork."""
    downward = """WITH RECURSIVE path (id) AS (
                      SELECT max(id) FROM mcp_nodes WHERE parent = ? UNION ALL
                      SELECT (SELECT max(id) FROM mcp_nodes WHERE parent = path.id)
                      FROM path WHERE id NOT NULL)"""
    return _notes_along(db, downward, node_id, max_length)


def _notes_along(db: Db, path: str, node_id: int, max_length: int) -> list[tuple[str, str, str]]:
    query = f"""{path} SELECT step_id, substr(notes, 1, ?), substr(artifacts, 1, ?)
                FROM path CROSS JOIN mcp_nodes USING (id) WHERE outcome = 'advanced' ORDER BY id"""
    return [tuple(row) for row in db.execute(query, [node_id, max_length, max_length])]


def checkpoint_notes(db: Db, node_id: int) -> list[str]:
    """The notes on partial work at a node's step, oldest first. They outlast blocked attempts."""
    query = """WITH RECURSIVE attempts (id) AS (
                   SELECT ? UNION ALL
                   SELECT parent FROM mcp_nodes JOIN attempts USING (id) WHERE outcome = 'blocked')
               SELECT notes FROM mcp_checkpoint_notes WHERE node IN attempts ORDER BY id"""
    return [notes for (notes,) in db.execute(query, [node_id])]


def last_unblocked(db: Db, node_id: int) -> tuple[int, str]:
    """Return the id and notes of the nearest node, from this one up, that was not blocked."""
    query = f"""{_UPWARD} SELECT id, notes FROM path CROSS JOIN mcp_nodes USING (id)
                WHERE outcome != 'blocked' LIMIT 1"""
    found, notes = db.execute(query, [node_id]).fetchone()
    return found, notes


def create_run(db: Db, start: McpRunStart, result: NodeResult, now: float) -> Node:
    seq = insert(db, "mcp_runs", asdict(start) | {"started_at": now, "updated_at": now})
    context = insert(db, "mcp_contexts", {"body": result.context})
    return _add_node(db, seq, context, result, now, {"notes": "", "artifacts": "[]"})


def record_submission(
    db: Db, parent: Node, attempt: int, submission: SubmissionRecord, result: NodeResult, now: float
) -> Node:
    """Add the node for this attempt, or return the one that a concurrent call added first."""
    if existing := child(db, parent.id, attempt):
        return existing
    context = parent.context_id
    if result.context != parent.context:
        context = insert(db, "mcp_contexts", {"body": result.context})
    columns = asdict(submission) | {"parent": parent.id, "attempt": attempt}
    return _add_node(db, parent.run, context, result, now, columns)


def checkpoint(
    db: Db, marked: Node, step_id: str, title: str, notes: str, words: Sequence[str], now: float
) -> None:
    """Mark a node as a checkpoint. If it is a leaf, its branch becomes the run's latest."""
    query = "UPDATE mcp_nodes SET checkpointed_at = ? WHERE id = ? AND checkpointed_at IS NULL"
    is_new = db.execute(query, [now, marked.id]).rowcount > 0
    if notes and [notes] != checkpoint_notes(db, marked.id)[-1:]:
        insert(db, "mcp_checkpoint_notes", {"node": marked.id, "notes": notes})
        mcp_search.add_words(db, marked.run, words)
        is_new = True
    if is_new and not count_branches(db, marked.id):
        _move_tip(db, marked.run, marked.id, step_id, title, now)


def _add_node(
    db: Db, seq: int, context: int, result: NodeResult, now: float, columns: dict[str, object]
) -> Node:
    # Ids follow the clock, so that after a restored backup no old token names a new node.
    newest = db.execute("SELECT max(id) FROM mcp_nodes").fetchone()[0] or 0
    node_id = max(newest + 1, int(now * 1000))
    identity = {"id": node_id, "run": seq, "context": context, "at": now}
    outcome = {"outcome": result.outcome, "state": result.state, "findings": result.findings}
    insert(db, "mcp_nodes", columns | identity | outcome)
    mcp_search.add_words(db, seq, result.words)
    _move_tip(db, seq, node_id, result.step_id, result.step_title, now)
    added = node(db, node_id)
    assert added
    return added


def _move_tip(db: Db, seq: int, tip: int, step: str | None, title: str | None, now: float) -> None:
    query = """UPDATE mcp_runs SET tip = ?, step_id = ?, step_title = ?, updated_at = ?,
               completed_at = ? WHERE seq = ?"""
    db.execute(query, [tip, step, title, now, None if step else now, seq])
