"""`worktrain doctor`'s check of Temporal and the workers."""

import asyncio
import time

from workrail_actors.actors.web import listen
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.doctor_results import Level, Results
from workrail_actors.cluster.settings import URL
from workrail_actors.lock import holder
from workrail_actors.service.config import Config
from workrail_actors.settings import ANY_WORKER
from workrail_actors.store.workers import command_for
from workrail_actors.text import counted
from workrail_actors.views.cluster import worker_reports


def check_cluster(config: Config) -> Results:
    if not (cluster := config.cluster):
        return
    from workrail_actors.cluster import temporal  # these load Temporal
    from workrail_actors.cluster.keys import ClusterKeys

    asyncio.run(temporal.connect(cluster, ClusterKeys(cluster.key), "doctor"))
    yield "ok", f"Temporal answers at {cluster.address}."
    if not any(trigger.worker_label for trigger in config.triggers.values()):
        yield "warning", "No trigger sends runs to a worker. Add `runsOn: any` to one."
    if "port" in (holder(config.settings.daemon_lock) or {}):
        yield from _check_workers(config)
    else:
        listen(*cluster.listen_at, URL).close()
        yield "warning", "Workers report to the daemon. Start it, and run doctor again to see them."


def _check_workers(config: Config) -> Results:
    with read_database(config.settings) as db:
        reports = worker_reports(db, time.time())
    ready = [worker for worker in reports if worker.status == "ready"]
    slots = sum(worker.slots for worker in ready)
    if ready:
        yield "ok", f"{counted(len(ready), 'worker')} ready, with {counted(slots, 'slot')}."
    for worker in reports:
        if worker.status in ("blocked", "refused"):
            level: Level = "warning" if ready else "failed"
            yield level, f"{worker.name} takes no runs. {worker.problem}"
    labels = {label for worker in ready for label in (ANY_WORKER, *worker.labels)}
    for trigger in config.triggers.values():
        if (label := trigger.worker_label) and label not in labels:
            command = command_for(label)
            yield "failed", f"{trigger.id}: no worker takes its runs. Start one: {command}"
    if slots > config.max_concurrent:
        limit = f"maxConcurrentSessions is {config.max_concurrent}"
        yield "warning", f"{limit}, so some slots stay empty. Raise it to {slots} or more."
