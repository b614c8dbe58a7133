"""What a running run waits for that its transcript does not show, until its next commit."""

from dataclasses import astuple, dataclass
from typing import Literal

from workrail_actors.store.database import Db
from workrail_actors.store.progress import CheckSource


@dataclass(frozen=True, slots=True)
class Activity:
    kind: CheckSource | Literal["model_retry"]
    detail: str  # the command, or the model API's last error
    attempts: int
    began_at: float


def put(db: Db, run_id: str, activity: Activity) -> None:
    """Record the activity, unless the run has been killed meanwhile."""
    query = """INSERT OR REPLACE INTO activities
               SELECT id, ?, ?, ?, ? FROM runs WHERE id = ? AND state = 'running'"""
    db.execute(query, [*astuple(activity), run_id])


def clear(db: Db, run_id: str) -> None:
    db.execute("DELETE FROM activities WHERE run_id = ?", [run_id])


def get(db: Db, run_id: str) -> Activity | None:
    query = "SELECT kind, detail, attempts, began_at FROM activities WHERE run_id = ?"
    row = db.execute(query, [run_id]).fetchone()
    return Activity(*row) if row else None
