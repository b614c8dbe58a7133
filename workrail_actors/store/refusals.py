"""The requests that a run's proxy refused. A child run's are stored with its root."""

from workrail_actors.domain.refusal import Refusal
from workrail_actors.store.database import Db


def add(db: Db, root_id: str, refusal: Refusal) -> None:
    db.execute(
        "INSERT OR IGNORE INTO refusals (run_id, host, reason, detail) VALUES (?, ?, ?, ?)",
        [root_id, refusal.host, refusal.reason, refusal.detail],
    )


def of_run(db: Db, root_id: str) -> tuple[Refusal, ...]:
    query = "SELECT host, reason, detail FROM refusals WHERE run_id = ? ORDER BY rowid"
    return tuple(Refusal(*row) for row in db.execute(query, [root_id]))
