"""The workers, their slots, and which runs are on each."""

from collections import defaultdict
from dataclasses import dataclass

from workrail_actors.store import placements, runs, workers
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Run
from workrail_actors.store.workers import WorkerStatus


@dataclass(frozen=True, slots=True)
class WorkerReport:
    """The field names are the keys of its JSON."""

    name: str
    status: WorkerStatus
    labels: tuple[str, ...]
    slots: int
    runs: list[Run]  # the root runs that hold its slots
    problem: str
    seen_at: float

    @property
    def is_connected(self) -> bool:
        return self.status in ("ready", "draining")


def worker_reports(db: Db, now: float) -> list[WorkerReport]:
    """The workers that have reported within a day, with the connected ones first.

    They report to the daemon, so while none runs they would all seem silent.
    """
    held = defaultdict(list)
    for placement in placements.leased(db):
        if placement.is_claimed:
            held[placement.worker].append(runs.get(db, placement.root_id))
    reports = (
        WorkerReport(w.name, w.status(now), w.labels, w.slots, held[w.name], w.problem, w.seen_at)
        for w in workers.recent(db, now)
    )
    return sorted(reports, key=lambda report: not report.is_connected)
