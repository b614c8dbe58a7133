"""What each worker last reported. It is for showing: Temporal decides whether a worker is lost."""

import json
from dataclasses import astuple, dataclass
from typing import Literal

from workrail_actors.clock import DAY_S
from workrail_actors.settings import ANY_WORKER
from workrail_actors.store.database import Db

REPORT_EVERY_S = 5
_SILENT_AFTER_S = 6 * REPORT_EVERY_S

WorkerStatus = Literal["ready", "draining", "stopped", "refused", "blocked", "silent"]


@dataclass(frozen=True, slots=True)
class Worker:
    name: str
    labels: tuple[str, ...]
    slots: int
    state: Literal["ready", "draining", "stopped", "refused"]
    problem: str  # why it takes no runs; empty if it does
    seen_at: float

    def status(self, now: float) -> WorkerStatus:
        if self.state in ("ready", "draining") and now - self.seen_at > _SILENT_AFTER_S:
            return "silent"
        return "blocked" if self.state == "ready" and self.problem else self.state

    def has(self, label: str) -> bool:
        return label in (ANY_WORKER, *self.labels)

    def takes(self, label: str, now: float) -> bool:
        return self.has(label) and self.status(now) == "ready"


def put(db: Db, worker: Worker) -> None:
    name, labels, *rest = astuple(worker)
    row = [name, json.dumps(labels), *rest]
    db.execute("INSERT OR REPLACE INTO workers VALUES (?, ?, ?, ?, ?, ?)", row)
    db.execute("DELETE FROM workers WHERE seen_at < ?", [worker.seen_at - DAY_S])


def get(db: Db, name: str) -> Worker | None:
    return next(iter(_select(db, "name = ?", name)), None)


def recent(db: Db, now: float) -> list[Worker]:
    """Those that have reported within a day, by name."""
    return _select(db, "seen_at >= ? ORDER BY name", now - DAY_S)


def _select(db: Db, condition: str, value: object) -> list[Worker]:
    rows = db.execute(f"SELECT * FROM workers WHERE {condition}", [value])
    return [Worker(**{**row, "labels": tuple(json.loads(row["labels"]))}) for row in rows]


def command_for(label: str) -> str:
    """The command that starts a worker for runs with this label."""
    return "worktrain worker" + ("" if label == ANY_WORKER else f" --label {label}")
