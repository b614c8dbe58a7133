"""Which worker has each root run's folder, and the lease under which the run works there."""

from collections.abc import Collection
from dataclasses import dataclass

from workrail_actors.errors import UserError
from workrail_actors.settings import ANY_WORKER
from workrail_actors.store import workers
from workrail_actors.store.database import Db
from workrail_actors.store.runs import ParkReason
from workrail_actors.store.users import token_hash

# A family keeps its lease while one of its runs works or is about to; and while Temporal is away,
# as a command may still be running.
_IDLE = f"""lease_id IS NOT NULL AND NOT EXISTS (
    WITH RECURSIVE family (id, state, reason) AS (
        SELECT id, state, reason FROM runs WHERE id = placements.root_id UNION ALL
        SELECT c.id, c.state, c.reason FROM runs c JOIN family f ON c.parent_id = f.id
    )
    SELECT 1 FROM family WHERE state IN ('running', 'queued')
        OR state = 'parked' AND reason IN ('{ParkReason.WORKER}', '{ParkReason.CLUSTER}'))"""

# How a parked run's detail begins if a worker will take it in time, with no help from a person.
IN_LINE = "Waiting for"


class NoFreeWorker(UserError):
    """The run has to wait for a worker. `topic` is set if none with its label is connected."""

    def __init__(self, message: str, topic: str | None = None) -> None:
        super().__init__(message)
        self.topic = topic


@dataclass(frozen=True, slots=True)
class Placement:
    root_id: str
    label: str
    worker: str | None  # the one that has the lease, or else the folder
    folder_id: str | None
    lost_work: bool  # whether the folder before this one had changes in no checkpoint
    lease_id: str | None
    token_hash: str | None  # set once a worker has claimed the lease

    @property
    def is_claimed(self) -> bool:
        return self.token_hash is not None


def get(db: Db, root_id: str) -> Placement | None:
    return next(iter(_select(db, "root_id = ?", root_id)), None)


def of_lease(db: Db, lease_id: str) -> Placement | None:
    return next(iter(_select(db, "lease_id = ?", lease_id)), None)


def leased(db: Db) -> list[Placement]:
    return _select(db, "lease_id IS NOT NULL")


def waiting_by_label(db: Db) -> dict[str, int]:
    query = """SELECT label, count(*) FROM placements
               WHERE lease_id IS NOT NULL AND token_hash IS NULL GROUP BY +label"""
    return dict(db.execute(query).fetchall())


def root_of(db: Db, lease_id: str, token: str) -> str | None:
    """The root run of a current lease, if this is its token."""
    found = _select(db, "lease_id = ? AND token_hash = ?", lease_id, token_hash(token))
    return found[0].root_id if found else None


def is_on(db: Db, root_id: str, worker: str) -> bool:
    """Whether the run may still need the folder that it has on this worker."""
    query = """SELECT 1 FROM placements CROSS JOIN runs ON runs.id = placements.root_id
               WHERE placements.root_id = ? AND coalesce(worker, ?2) = ?2 AND ended_at IS NULL"""
    return bool(db.execute(query, [root_id, worker]).fetchone())


def want(db: Db, root_id: str, label: str, lease_id: str) -> Placement:
    """Ask for a lease with this id, unless the family has one already."""
    db.execute(
        """INSERT INTO placements (root_id, label, lease_id) VALUES (?1, ?2, ?3)
           ON CONFLICT (root_id) DO UPDATE SET lease_id = coalesce(lease_id, ?3)""",
        [root_id, label, lease_id],
    )
    return _select(db, "root_id = ?", root_id)[0]


def claimed(db: Db, root_id: str, now: float) -> Placement:
    """The placement, if a worker has its lease. Raises NoFreeWorker, which says what it awaits."""
    placement = _select(db, "root_id = ?", root_id)[0]
    if placement.is_claimed:
        return placement
    if placement.worker:
        raise NoFreeWorker(
            f"{IN_LINE} the worker {placement.worker}, which has its files. If that one does "
            "not answer, the run goes to another."
        )
    label = placement.label
    which = "worker" if label == ANY_WORKER else f"worker with the label {label}"
    known = [worker for worker in workers.recent(db, now) if worker.has(label)]
    if any(worker.takes(label, now) for worker in known):
        raise NoFreeWorker(f"{IN_LINE} a free slot on a {which}.")
    if blocked := next((worker for worker in known if worker.status(now) == "blocked"), None):
        raise NoFreeWorker(f"{blocked.name} takes no runs. {blocked.problem}", topic=label)
    advice = f"Start one with `{workers.command_for(label)}`."
    raise NoFreeWorker(f"No {which} is connected. {advice}", topic=label)


def outdated_waits(db: Db, now: float) -> list[str]:
    """The runs that are said to wait for a slot though no worker is connected, or the reverse."""
    rows = db.execute(
        """SELECT runs.id, label, detail FROM runs CROSS JOIN placements USING (root_id)
           WHERE state = 'parked' AND reason = ? AND worker IS NULL""",
        [ParkReason.WORKER],
    ).fetchall()
    known = workers.recent(db, now) if rows else []
    return [
        run_id
        for run_id, label, detail in rows
        if detail.startswith(IN_LINE) != any(worker.takes(label, now) for worker in known)
    ]


def claim(db: Db, lease_id: str, worker: str, token: str) -> bool:
    changed = db.execute(
        """UPDATE placements SET worker = ?, token_hash = ?
           WHERE lease_id = ? AND token_hash IS NULL RETURNING root_id""",
        [worker, token_hash(token), lease_id],
    ).fetchall()
    for row in changed:
        wake_if_not_waiting(db, row["root_id"])
    return bool(changed)


def forget_worker(db: Db, lease_id: str) -> None:
    """Stop waiting for the worker that has the folder."""
    query = "UPDATE placements SET worker = NULL WHERE lease_id = ? AND token_hash IS NULL"
    db.execute(query, [lease_id])


def forget_all(db: Db) -> None:
    """After a restore: the workers' folders may be ahead of the runs, so none is used again."""
    db.execute("DELETE FROM placements")
    db.execute("DELETE FROM workers")


def has_backlog(db: Db, label: str) -> bool:
    """Whether a run is already parked for want of a worker with this label."""
    query = """SELECT 1 FROM placements CROSS JOIN runs ON runs.id = placements.root_id
               WHERE lease_id IS NOT NULL AND token_hash IS NULL AND worker IS NULL
               AND label = ? AND state = 'parked'"""
    return bool(db.execute(query, [label]).fetchone())


def set_folder(db: Db, root_id: str, folder_id: str, lost_work: bool) -> None:
    query = "UPDATE placements SET folder_id = ?, lost_work = ? WHERE root_id = ?"
    db.execute(query, [folder_id, lost_work, root_id])


def end_lease(db: Db, lease_id: str) -> None:
    """From now on, its worker can neither fetch nor store anything."""
    query = """UPDATE placements SET lease_id = NULL, token_hash = NULL
               WHERE lease_id = ? RETURNING root_id"""
    for row in db.execute(query, [lease_id]).fetchall():
        wake_if_not_waiting(db, row["root_id"])


def idle(db: Db, in_use: Collection[str]) -> list[Placement]:
    """The leases that no run needs, apart from those of the root runs `in_use`."""
    return [placement for placement in _select(db, _IDLE) if placement.root_id not in in_use]


def end_idle(db: Db, in_use: Collection[str]) -> None:
    for placement in idle(db, in_use):
        end_lease(db, placement.lease_id or "")


def wake_if_not_waiting(db: Db, root_id: str) -> None:
    """Queue the family's runs that wait for a worker, once their lease is claimed or has ended."""
    db.execute(
        """UPDATE runs SET state = 'queued', reason = NULL, detail = NULL, resume_at = NULL
           WHERE state = 'parked' AND reason = ?2 AND root_id = ?1 AND NOT EXISTS (
               SELECT 1 FROM placements
               WHERE root_id = ?1 AND lease_id IS NOT NULL AND token_hash IS NULL)""",
        [root_id, ParkReason.WORKER],
    )


def _select(db: Db, condition: str, *values: object) -> list[Placement]:
    rows = db.execute(f"SELECT * FROM placements WHERE {condition}", values)
    return [Placement(**{**row, "lost_work": bool(row["lost_work"])}) for row in rows]
