"""The operator's inbox."""

import uuid
from dataclasses import dataclass
from typing import Any

from workrail_actors.clock import iso_time
from workrail_actors.store.database import Db


@dataclass(frozen=True, slots=True)
class InboxMessage:
    seq: int
    id: str
    run_id: str | None
    message: str
    at: float

    def record(self) -> dict[str, Any]:
        """The message as a line of outbox.jsonl."""
        record = {"id": self.id, "message": self.message, "timestamp": iso_time(self.at)}
        return record | ({"sessionId": self.run_id} if self.run_id else {})


def add(
    db: Db, message: str, now: float, run_id: str | None = None, topic: str | None = None
) -> InboxMessage | None:
    """Add a message. Return None if there is one with this topic already."""
    rows = db.execute(
        """INSERT OR IGNORE INTO notices (id, run_id, topic, message, at) VALUES (?, ?, ?, ?, ?)
           RETURNING seq, id, run_id, message, at""",
        [str(uuid.uuid4()), run_id, topic, message, now],
    ).fetchall()
    return InboxMessage(*rows[0]) if rows else None


def listing(db: Db, *, unread_only: bool) -> list[InboxMessage]:
    where = "WHERE NOT read" if unread_only else ""
    query = f"SELECT seq, id, run_id, message, at FROM notices {where} ORDER BY seq"
    return [InboxMessage(*row) for row in db.execute(query)]


def mark_read(db: Db, up_to_seq: int) -> None:
    db.execute("UPDATE notices SET read = 1 WHERE seq <= ? AND NOT read", [up_to_seq])
