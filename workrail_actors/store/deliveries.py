"""The queue of deliveries, and their receipts.

pending ─► sending ─► delivered
   ▲          ├─────► failed ─┐
   └──────────┴───────────────┘
"""

import uuid
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from workrail_actors.store.database import Db

# The limit applies to each kind separately, so that one hanging service delays no other.
MOST_AT_ONCE = 4
# How long a forge gets to finish a post that the daemon's end cut off, from the next start.
_INTERRUPTED_POST_S = 15


class DeliveryKind(StrEnum):
    COMMIT = "commit"  # to a local branch
    PULL_REQUEST = "pull_request"  # commit, push, and open it
    PUSH = "push"  # commit, and push to an existing pull request
    ROUND_REPORT = "follow_up_report"  # the evidence, and a reply in each thread
    ROUND_FAILURE = "follow_up_failure"  # a reply in each thread of a round that has no result
    REVIEW = "review"
    DRAFT_REVIEW = "github_draft_review"
    COMMENT = "comment"
    MR_NOTE = "gitlab_mr_note"
    SLACK = "slack_webhook"
    INBOX = "cli_inbox"
    STATUS = "status_comment"
    WAITING = "waiting_comment"  # a new comment that asks the requester for something
    CALLBACK = "callback"
    NOTIFY = "notify_webhook"
    CHAIN = "on_complete"

    @property
    def is_result(self) -> bool:
        """Whether the run succeeds only once this is delivered. Other kinds are notifications."""
        kind = DeliveryKind
        comments = kind.STATUS, kind.WAITING, kind.ROUND_FAILURE
        return self not in (*comments, kind.CALLBACK, kind.NOTIFY, kind.CHAIN)

    @property
    def is_code(self) -> bool:
        return self in (DeliveryKind.COMMIT, DeliveryKind.PULL_REQUEST, DeliveryKind.PUSH)

    @property
    def is_webhook(self) -> bool:
        return self in (DeliveryKind.CALLBACK, DeliveryKind.NOTIFY, DeliveryKind.SLACK)

    @property
    def is_post(self) -> bool:
        """A comment or a review. A forge would take it twice, unlike a push or a pull request."""
        is_local = self in (DeliveryKind.INBOX, DeliveryKind.CHAIN)
        return not (self.is_code or self.is_webhook or is_local)


@dataclass(frozen=True, slots=True)
class Delivery:
    """One thing to send out for a run, with its attempts and its receipt."""

    seq: int
    id: str
    run_id: str
    kind: DeliveryKind
    state: Literal["pending", "sending", "delivered", "failed"]
    due_at: float
    attempts: int
    error: str | None  # of the last attempt
    receipt: str | None  # a few words for people, such as "pull request #7"
    url: str | None
    delivered_at: float | None
    arriving_until: float  # if a write got no answer; it is never due sooner


def _select(db: Db, condition: str, *values: object) -> list[Delivery]:
    rows = db.execute(f"SELECT * FROM deliveries WHERE {condition}", values)
    return [Delivery(**{**row, "kind": DeliveryKind(row["kind"])}) for row in rows]


def get(db: Db, seq: int) -> Delivery:
    return _select(db, "seq = ?", seq)[0]


def of_run(db: Db, run_id: str) -> list[Delivery]:
    return _select(db, "run_id = ? ORDER BY seq", run_id)


def enqueue(db: Db, run_id: str, kind: DeliveryKind, due_at: float = 0) -> None:
    """Queue a delivery. If one of this kind is being sent, it is sent again afterwards."""
    # The id follows from the run's course, and is not random: a run that is restored from an
    # archive and ends again then repeats its Idempotency-Key.
    query = """SELECT coalesce(deliveries.id, runs.id), runs.state, reason
               FROM runs LEFT JOIN deliveries ON run_id = runs.id AND kind = ? WHERE runs.id = ?"""
    course = " ".join(map(str, [kind, *db.execute(query, [kind, run_id]).fetchone()]))
    db.execute(
        """INSERT INTO deliveries (id, run_id, kind, state, due_at) VALUES (?, ?, ?, 'pending', ?)
           ON CONFLICT (run_id, kind) DO UPDATE
           SET id = excluded.id, due_at = max(excluded.due_at, arriving_until), attempts = 0,
               error = NULL, state = iif(state = 'sending', state, 'pending')""",
        [str(uuid.uuid5(uuid.NAMESPACE_OID, course)), run_id, kind, due_at],
    )


def sending(db: Db) -> list[Delivery]:
    return _select(db, "state = 'sending'")


def next_in_line(db: Db) -> list[Delivery]:
    """List the earliest pending deliveries that fit within MOST_AT_ONCE, due or not."""
    busy = [delivery.kind for delivery in sending(db)]
    earliest = "state = 'pending' AND kind = ? ORDER BY due_at LIMIT ?"
    room = {kind: max(MOST_AT_ONCE - busy.count(kind), 0) for kind in DeliveryKind}
    return [delivery for kind in room for delivery in _select(db, earliest, kind, room[kind])]


def begin_due(db: Db, now: float) -> list[int]:
    """Mark the due deliveries as being sent, and return their `seq`."""
    due = [delivery.seq for delivery in next_in_line(db) if delivery.due_at <= now]
    query = "UPDATE deliveries SET state = 'sending', attempts = attempts + 1 WHERE seq = ?"
    db.executemany(query, [[seq] for seq in due])
    return due


def mark_delivered(db: Db, sent: Delivery, receipt: str, url: str | None, now: float) -> None:
    db.execute(
        """UPDATE deliveries SET state = iif(id = ?, 'delivered', 'pending'), error = NULL,
                                 receipt = ?, url = ?, delivered_at = ?, arriving_until = 0
           WHERE seq = ?""",
        [sent.id, receipt, url, now, sent.seq],
    )


def mark_undelivered(db: Db, sent: Delivery, error: str, retry_at: float | None) -> None:
    db.execute(
        """UPDATE deliveries SET state = iif(id = ?1 AND ?2 IS NULL, 'failed', 'pending'),
                                 due_at = coalesce(?2, due_at), error = ?3 WHERE seq = ?4""",
        [sent.id, retry_at, error, sent.seq],
    )


def wait_for_arrival(db: Db, sent: Delivery, until: float) -> None:
    """Its write got no answer. A search for the marker could miss it, so none is made till then."""
    query = "UPDATE deliveries SET arriving_until = ?1, due_at = max(due_at, ?1) WHERE seq = ?2"
    db.execute(query, [until, sent.seq])


def pause_interrupted_posts(db: Db, now: float) -> None:
    """Call this when the daemon starts, before any attempt does."""
    for sent in sending(db):
        if sent.kind.is_post:
            mark_undelivered(db, sent, "The daemon stopped while it was being posted.", now)
            wait_for_arrival(db, sent, now + _INTERRUPTED_POST_S)


def make_due(db: Db, chosen: Collection[Delivery]) -> None:
    """Make these deliveries due at once, and reset their attempt counts. They keep their ids."""
    query = """UPDATE deliveries SET state = 'pending', due_at = arriving_until, attempts = 0
               WHERE seq = ? AND state IN ('pending', 'failed')"""
    db.executemany(query, [[delivery.seq] for delivery in chosen])


def make_retries_due(db: Db) -> None:
    query = "UPDATE deliveries SET due_at = arriving_until WHERE state = 'pending' AND attempts > 0"
    db.execute(query)
