"""Storage for the operator's messages to a run, for approvals, and for who gave each order."""

from dataclasses import dataclass
from typing import Literal

from workrail_actors.domain.orders import Channel, Sender
from workrail_actors.store.database import Db
from workrail_actors.store.runs import ParkReason, Run, RunState

OrderKind = Literal["start", "kill", "resume", "retry", "approve", "reject", "tell"]
_VERBS = {
    "start": "Started",
    "kill": "Killed",
    "resume": "Resumed",
    "retry": "Retried",
    "approve": "Approved",
    "reject": "Rejected",
    "tell": "Message",
}
_PLACES = {
    "command line": "on the command line",
    "console": "in the console",
    "API": "through the API",
    "forge": "on the forge",
}


@dataclass(frozen=True, slots=True)
class Approval:
    """A gate that a run reached, and the operator's decision on it."""

    key: str
    subject: str
    notes: str
    approved: bool | None  # None: not decided yet
    reason: str | None

    @property
    def is_diff(self) -> bool:
        """Whether it is for a change to CI configuration, whose patch is in `notes`."""
        return ":" not in self.key  # a digest; a gate's key is its place in the conversation


@dataclass(frozen=True, slots=True)
class OrderRecord:
    """An order that was carried out. For one from an earlier release, who and when are None."""

    kind: OrderKind
    sender: str | None
    channel: Channel | None
    at: float | None
    gate: str | None  # the title of what was approved or rejected
    text: str | None  # the reason, the message or the new cap

    @property
    def verb(self) -> str:
        return _VERBS[self.kind]

    @property
    def byline(self) -> str:
        return f"by {self.sender or 'someone'}, {_PLACES[self.channel]}" if self.channel else ""


def record(
    db: Db,
    run_id: str,
    kind: OrderKind,
    sender: Sender,
    at: float,
    text: str | None = None,
    gate: str | None = None,
) -> None:
    """Store who gave an order. Call it in the transaction that carries the order out."""
    row = [run_id, kind, sender.name, sender.channel, at, gate, text or None]
    db.execute("INSERT INTO orders VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)


def history(db: Db, run_id: str) -> list[OrderRecord]:
    query = "SELECT kind, sender, channel, at, gate, text FROM orders WHERE run_id = ? ORDER BY seq"
    return [OrderRecord(*row) for row in db.execute(query, [run_id])]


def add_message(db: Db, run_id: str, text: str) -> None:
    db.execute("INSERT INTO steering (run_id, text) VALUES (?, ?)", [run_id, text])


def unread_messages(db: Db, run_id: str) -> dict[int, str]:
    query = "SELECT seq, text FROM steering WHERE run_id = ? AND NOT told ORDER BY seq"
    return {row["seq"]: row["text"] for row in db.execute(query, [run_id])}


def read_messages(db: Db, run_id: str) -> list[str]:
    """List the messages that the agent has already been given."""
    query = "SELECT text FROM steering WHERE run_id = ? AND told ORDER BY seq"
    return [row["text"] for row in db.execute(query, [run_id])]


def mark_messages_read(db: Db, run_id: str, up_to_seq: int) -> None:
    """They are in the conversation. `told` is 2 until the model has replied to that, and then 1."""
    query = "UPDATE steering SET told = 2 WHERE run_id = ? AND seq <= ? AND NOT told"
    db.execute(query, [run_id, up_to_seq])


def mark_messages_seen(db: Db, run_id: str) -> None:
    db.execute("UPDATE steering SET told = 1 WHERE run_id = ? AND told = 2", [run_id])


def unseen_messages(db: Db, run_id: str) -> list[str]:
    """List the messages that no reply of the model's has followed."""
    query = "SELECT text FROM steering WHERE run_id = ? AND told != 1 ORDER BY seq"
    return [row["text"] for row in db.execute(query, [run_id])]


def close_to_messages(db: Db, run_id: str) -> bool:
    """Refuse messages from now on, as the agent finishes. False if it has one to read first."""
    if unread_messages(db, run_id):
        return False
    db.execute("INSERT OR IGNORE INTO closed_to_messages VALUES (?)", [run_id])
    return True


def open_to_messages(db: Db, run_id: str) -> None:
    db.execute("DELETE FROM closed_to_messages WHERE run_id = ?", [run_id])


def takes_messages(db: Db, run: Run) -> bool:
    """Whether the run's agent has a turn left in which to read a message."""
    if run.ended_at is not None or run.state is RunState.DELIVERING:
        return False
    return not db.execute("SELECT 1 FROM closed_to_messages WHERE run_id = ?", [run.id]).fetchone()


def note_late_message(db: Db, run_id: str) -> None:
    db.execute("INSERT OR IGNORE INTO late_messages VALUES (?)", [run_id])


def missed_a_message(db: Db, run: Run) -> bool:
    """Whether a message on the forge came too late, or the run was cut short with one unread."""
    late = db.execute("SELECT 1 FROM late_messages WHERE run_id = ?", [run.id]).fetchone()
    return bool(late or (run.ended_at is not None and unseen_messages(db, run.id)))


def request_approval(db: Db, run_id: str, key: str, subject: str, notes: str) -> None:
    """Record that the run waits for approval. Repeating it with the same key changes nothing."""
    query = "INSERT OR IGNORE INTO approvals (run_id, key, subject, notes) VALUES (?, ?, ?, ?)"
    db.execute(query, [run_id, key, subject, notes])


def approvals(db: Db, run_id: str) -> list[Approval]:
    query = "SELECT key, subject, notes, approved, reason FROM approvals WHERE run_id = ?"
    return [
        Approval(key, subject, notes, None if approved is None else bool(approved), reason)
        for key, subject, notes, approved, reason in db.execute(f"{query} ORDER BY rowid", [run_id])
    ]


def waiting_gate(db: Db, run: Run) -> Approval | None:
    """The gate of its workflow that the run is parked at. A change to CI configuration is none."""
    if (run.state, run.reason) != (RunState.PARKED, ParkReason.APPROVAL):
        return None
    waiting = approvals(db, run.id)[-1]
    return waiting if waiting.approved is None and not waiting.is_diff else None


def waiting_purpose(run: Run) -> str:
    """For the marker of the comment that says what a parked run waits for. New at each wait."""
    return f"waiting:{run.reason}:{run.turns}"


def decide_approval(db: Db, run_id: str, approved: bool, reason: str) -> None:
    query = "UPDATE approvals SET approved = ?, reason = ? WHERE run_id = ? AND approved IS NULL"
    db.execute(query, [approved, reason, run_id])
