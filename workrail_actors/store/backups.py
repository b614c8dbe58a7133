"""The backups of runs that work in place, and what each run lost of the saved work."""

import json
from dataclasses import asdict
from typing import Any

from workrail_actors.domain.backup import Backup, Loss
from workrail_actors.store.database import Db


def put(db: Db, run_id: str, backup: Backup | None) -> None:
    """Store, replace or, with None, remove the run's backup."""
    db.execute("DELETE FROM backups WHERE run_id = ?", [run_id])
    if backup:
        body = json.dumps(asdict(backup))
        db.execute("INSERT INTO backups (run_id, body) VALUES (?, ?)", [run_id, body])


def get(db: Db, run_id: str) -> Backup | None:
    row = db.execute("SELECT body FROM backups WHERE run_id = ?", [run_id]).fetchone()
    return Backup(**_fields(row["body"])) if row else None


def loss(db: Db, run_id: str) -> Loss | None:
    """None if the run has no backup, or it has not been compared yet."""
    row = db.execute("SELECT loss FROM backups WHERE run_id = ?", [run_id]).fetchone()
    return Loss(**_fields(row["loss"])) if row and row["loss"] else None


def set_loss(db: Db, run_id: str, found: Loss) -> None:
    db.execute(
        "UPDATE backups SET loss = ?, keep = ? WHERE run_id = ? AND loss IS NULL",
        [json.dumps(asdict(found)), found != Loss(), run_id],
    )


def to_compare(db: Db) -> list[str]:
    """List the ended runs whose backups have not been compared."""
    query = """SELECT run_id FROM backups CROSS JOIN runs ON runs.id = run_id
               WHERE loss IS NULL AND ended_at IS NOT NULL"""
    return [row["run_id"] for row in db.execute(query)]


def past_retention(db: Db, ended_before: float) -> dict[str, Backup]:
    """The backups of old runs that lost nothing, by run id."""
    query = """SELECT run_id, body FROM backups CROSS JOIN runs ON runs.id = run_id
               WHERE loss IS NOT NULL AND NOT keep AND ended_at < ?"""
    return {run_id: Backup(**_fields(body)) for run_id, body in db.execute(query, [ended_before])}


def _fields(body: str) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(body)
    return fields | {"files": tuple(fields["files"])}
