"""A run's conversations with the model, and the agent loop's saved state."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

from workrail_actors.store.database import Db
from workrail_actors.store.runs import Ended, RunState

ContentBlock = dict[str, Any]  # a content block of the Messages API


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: list[ContentBlock]


@dataclass(frozen=True)
class LoopState:
    """What the agent loop needs, besides the messages, to continue after a restart."""

    setup_done: int = 0  # how many of the setup commands have passed
    conversation: int = 0  # counted from 1
    model: str = ""
    step_began_at: int = 0  # the index of the pending step's first message
    tokens: int = 0  # about how large the next request will be
    effort: str | None = None  # that of the latest request
    unsupported: tuple[str, ...] = ()  # optional request fields that this model's API refused
    cached_at: float = 0  # when the latest request began, if it used the prompt cache
    in_flight: str | None = None  # the tool call that may have begun, and has no result
    reminders: int = 0  # replies in a row that called no tool
    last_call: str = ""  # a digest of the latest tool call and its result
    repeats: int = 0  # how many calls in a row had that digest
    issues: tuple[str, ...] = ()  # the first summaries that the agent reported
    seen_files: str = "{}"  # `Workspace.seen_files`, so that a park does not make them unread
    unseen_images: tuple[str, ...] = ()  # the item's images that the agent lacks, and why
    sent_back_for: tuple[str, ...] = ()  # the doubts that the agent is asked about only once
    restored: bool = False  # the conversation is from before a `worktrain restore`
    folder_id: str = ""  # that of the folder on a worker which this conversation is about
    fatal: str | None = None
    ending: Ended | None = None  # saved with the latest message, but not yet applied


def loop_state(db: Db, run_id: str) -> LoopState:
    row = db.execute("SELECT body FROM bookmarks WHERE run_id = ?", [run_id]).fetchone()
    fields = json.loads(row["body"]) if row else {}
    if ending := fields.get("ending"):
        fields["ending"] = Ended(RunState(ending["outcome"]), ending["reason"], ending["detail"])
    tuples = {name: tuple(value) for name, value in fields.items() if isinstance(value, list)}
    return LoopState(**fields | tuples)


def cache_times(db: Db) -> dict[str, float]:
    """`cached_at` of each run that is working, or is parked for children that are not parked.

    A run that waits for a person, even through a child, is left out.
    """
    query = """
        SELECT id, json_extract(body, '$.cached_at') AS at
        FROM runs CROSS JOIN bookmarks ON run_id = id
        WHERE state IN ('running', 'parked') AND at > 0 AND (
            state = 'running' OR reason = 'children' AND NOT EXISTS (
                WITH RECURSIVE family (id, state, reason) AS (
                    SELECT runs.id, runs.state, runs.reason UNION ALL
                    SELECT c.id, c.state, c.reason FROM runs c JOIN family f ON c.parent_id = f.id
                )
                SELECT 1 FROM family WHERE family.state = 'parked' AND family.reason != 'children'
            )
        )"""
    return {row["id"]: row["at"] for row in db.execute(query)}


def save_loop_state(db: Db, run_id: str, state: LoopState) -> None:
    body = json.dumps(vars(state), default=asdict)
    db.execute("INSERT OR REPLACE INTO bookmarks VALUES (?, ?)", [run_id, body])


def append(db: Db, run_id: str, conversation: int, message: Message) -> None:
    row = [run_id, conversation, message.role, json.dumps(message.content)]
    db.execute("INSERT INTO messages VALUES (NULL, ?, ?, ?, ?)", row)


def messages(db: Db, run_id: str, conversation: int) -> list[Message]:
    query = "SELECT role, content FROM messages WHERE run_id = ? AND conversation = ? ORDER BY seq"
    rows = db.execute(query, [run_id, conversation])
    return [Message(role, json.loads(content)) for role, content in rows]


def prune(db: Db, ended_before: float, limit: int) -> int:
    """Delete the transcripts of up to `limit` old runs, and return how many."""
    query = """SELECT run_id FROM bookmarks CROSS JOIN runs ON runs.id = run_id
               WHERE ended_at < ? LIMIT ?"""
    old = db.execute(query, [ended_before, limit]).fetchall()
    for table in "messages", "bookmarks", "steering":
        db.executemany(f"DELETE FROM {table} WHERE run_id = ?", old)
    db.executemany("UPDATE orders SET text = NULL WHERE run_id = ? AND kind = 'tell'", old)
    return len(old)
