"""Taking a request in: the one way that a run comes to exist."""

import json
import uuid
from dataclasses import dataclass

from workrail_actors.store import lifecycle, runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Run
from workrail_actors.triggers.request import Request

MAX_QUEUED = 20_000
GOAL_EXCERPT = 500


@dataclass(frozen=True, slots=True)
class Accepted:
    run: Run


@dataclass(frozen=True, slots=True)
class Duplicate:
    run: Run  # the one that the first delivery started


@dataclass(frozen=True, slots=True)
class QueueFull:
    depth: int
    limit: int


Verdict = Accepted | Duplicate | QueueFull


def accept(db: Db, request: Request, now: float) -> Verdict:
    scope = request.trigger_id or ""
    seen = db.execute(
        "SELECT run_id FROM dedupe_keys WHERE scope = ? AND key = ?", [scope, request.dedupe_key]
    ).fetchone()
    if seen:
        return Duplicate(runs.get(db, seen["run_id"]))
    if not request.parent_id and (full := _full(db, request)):
        return full
    run_id = str(uuid.uuid4())
    seq = db.execute("SELECT coalesce(max(seq), 0) + 1 FROM runs").fetchone()[0]
    parent = runs.get(db, request.parent_id) if request.parent_id else None
    db.execute(
        """INSERT INTO runs (seq, id, trigger_id, workflow_id, goal, workspace, parent_id, root_id,
                             depth, rank, lane, item, state, created_at, max_cost_usd)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'queued', ?, ?)""",
        [
            *(seq, run_id, request.trigger_id, request.workflow_id, request.goal[:GOAL_EXCERPT]),
            *(str(request.settings.workspace_path), request.parent_id),
            *((parent.root_id, parent.depth + 1, parent.rank) if parent else (run_id, 0, seq)),
            *(request.lane, request.item, now, request.settings.agent_config.max_cost_usd),
        ],
    )
    db.execute("INSERT INTO requests VALUES (?, ?)", [run_id, request.model_dump_json()])
    if request.dedupe_key:
        db.execute("INSERT INTO dedupe_keys VALUES (?, ?, ?)", [scope, request.dedupe_key, run_id])
    lifecycle.mark_if_ready(db, seq)
    return Accepted(runs.get(db, run_id))


def _full(db: Db, request: Request) -> QueueFull | None:
    if request.queue_limit:
        query = "SELECT count(*) FROM runs WHERE trigger_id = ? AND ended_at IS NULL AND depth = 0"
        if (depth := db.execute(query, [request.trigger_id]).fetchone()[0]) >= request.queue_limit:
            return QueueFull(depth, request.queue_limit)
    depth = db.execute("SELECT count(*) FROM runs WHERE state = 'queued'").fetchone()[0]
    return QueueFull(depth, MAX_QUEUED) if depth >= MAX_QUEUED else None


def request_of(db: Db, run_id: str) -> Request:
    row = db.execute("SELECT body FROM requests WHERE run_id = ?", [run_id]).fetchone()
    return Request.model_validate(json.loads(row["body"]))
