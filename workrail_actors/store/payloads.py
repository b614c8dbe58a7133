"""Emptying the requests of old runs, whose payloads can be megabytes."""

from collections.abc import Sequence

from workrail_actors.store.database import Db
from workrail_actors.store.deliveries import Kind


def prunable(db: Db, ended_before: float) -> list[str]:
    """Not a run with an undelivered result, as its payload may say where that is to go."""
    results = [kind for kind in Kind if kind.is_result]
    rows = db.execute(
        f"""SELECT id FROM runs WHERE ended_at < ? AND id NOT IN pruned_requests AND NOT EXISTS (
                SELECT 1 FROM deliveries WHERE run_id = runs.id AND state != 'delivered'
                AND kind IN ({", ".join("?" * len(results))}))""",
        [ended_before, *results],
    )
    return [row["id"] for row in rows]


def prune(db: Db, run_ids: Sequence[str]) -> None:
    """The goal is cut to the excerpt that the run's own row has."""
    rows = [[run_id] for run_id in run_ids]
    db.executemany(
        """UPDATE requests SET body = json_set(json_remove(body, '$.context', '$.material'),
                                               '$.goal', (SELECT goal FROM runs WHERE id = ?1))
           WHERE run_id = ?1""",
        rows,
    )
    db.executemany("INSERT OR IGNORE INTO pruned_requests VALUES (?)", rows)


def is_pruned(db: Db, run_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM pruned_requests WHERE run_id = ?", [run_id]).fetchone())
