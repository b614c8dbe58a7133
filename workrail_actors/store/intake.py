"""Storing a request as a queued run, with deduplication and queue limits; pruning old requests."""

import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from workrail_actors.domain.request import Request
from workrail_actors.store import lanes, pulls, run_search, runs
from workrail_actors.store.database import Db, insert
from workrail_actors.store.deliveries import DeliveryKind
from workrail_actors.store.runs import Run

MAX_QUEUED = 20_000
GOAL_EXCERPT = 500


@dataclass(frozen=True, slots=True)
class Accepted:
    run: Run


@dataclass(frozen=True, slots=True)
class Duplicate:
    run: Run  # the run that the earlier request created


@dataclass(frozen=True, slots=True)
class QueueFull:
    depth: int
    limit: int


Admission = Accepted | Duplicate | QueueFull


def with_lane(request: Request) -> Request:
    """Set a serial request's lane: its folder if it works in place, and otherwise its trigger."""
    if not request.lane:
        return request
    folder = request.in_place_folder
    lane = lanes.of_folder(folder) if folder else request.trigger_id
    return request.model_copy(update={"lane": lane})


def accept(db: Db, request: Request, now: float) -> Admission:
    """Create a queued run, unless it is a duplicate or the queue is full. See RunService.submit."""
    scope = request.trigger_id or ""
    query = "SELECT run_id FROM dedupe_keys WHERE scope = ? AND key = ?"
    if seen := db.execute(query, [scope, request.dedupe_key]).fetchone():
        return Duplicate(runs.get(db, seen["run_id"]))
    if not request.parent_id and (full := _full(db, request)):
        return full
    run_id = str(uuid.uuid4())
    seq = db.execute("SELECT coalesce(max(seq), 0) + 1 FROM runs").fetchone()[0]
    parent = runs.get(db, request.parent_id) if request.parent_id else None
    row = {
        "seq": seq,
        "id": run_id,
        "goal": request.goal[:GOAL_EXCERPT],
        "workspace": request.location,
        "root_id": parent.root_id if parent else run_id,
        "depth": parent.depth + 1 if parent else 0,
        "rank": parent.rank if parent else seq,
        "state": "queued",
        "created_at": now,
        "max_cost_usd": request.settings.agent_config.max_cost_usd,
    }
    copied = request.model_dump(include={"trigger_id", "workflow_id", "parent_id", "lane", "item"})
    insert(db, "runs", row | copied)
    db.execute("INSERT INTO requests VALUES (?, ?)", [run_id, request.model_dump_json()])
    if request.dedupe_key:
        db.execute("INSERT INTO dedupe_keys VALUES (?, ?, ?)", [scope, request.dedupe_key, run_id])
    pulls.add_attempt(db, run_id, request)
    run = runs.get(db, run_id)
    run_search.add(db, run, request.goal)
    lanes.join(db, run)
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
    body = json.loads(row["body"])
    # Before `effort` existed, the default of 8192 was stored, which thinking alone can use up.
    config = body["settings"].get("agentConfig", {})
    if "effort" not in config and config.get("maxOutputTokens") == 8192:
        del config["maxOutputTokens"]
    return Request.model_validate(body)


def prunable(db: Db, ended_before: float) -> list[str]:
    """List old runs whose payloads can go. An undelivered result may still need its payload."""
    results = [kind for kind in DeliveryKind if kind.is_result]
    rows = db.execute(
        f"""SELECT id FROM runs WHERE ended_at < ? AND id NOT IN pruned_requests AND NOT EXISTS (
                SELECT 1 FROM deliveries WHERE run_id = runs.id AND state != 'delivered'
                AND kind IN ({", ".join("?" * len(results))}))""",
        [ended_before, *results],
    )
    return [row["id"] for row in rows]


def prune_payloads(db: Db, run_ids: Sequence[str]) -> None:
    """Drop these runs' payloads, which can be megabytes, and shorten their goals to the excerpt."""
    rows = [[run_id] for run_id in run_ids]
    db.executemany(
        """UPDATE requests SET body = json_set(json_remove(body, '$.context', '$.material'),
                                               '$.goal', (SELECT goal FROM runs WHERE id = ?1))
           WHERE run_id = ?1""",
        rows,
    )
    db.executemany("INSERT OR IGNORE INTO pruned_requests VALUES (?)", rows)
    for run_id in run_ids:
        run_search.shorten_to_excerpt(db, run_id)


def is_pruned(db: Db, run_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM pruned_requests WHERE run_id = ?", [run_id]).fetchone())
