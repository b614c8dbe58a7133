"""Collecting the overview that `worktrain status` shows, from the database and the daemon."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workrail_actors.cli.worktrain.daemon_client import call_api, config_in_force
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.settings import Settings
from workrail_actors.store import runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Run, RunState
from workrail_actors.views import overview, run_list
from workrail_actors.views.advice import HeldUp, all_held_up
from workrail_actors.views.cluster import WorkerReport, worker_reports
from workrail_actors.views.config_status import ConfigStatus
from workrail_actors.views.overview import OUTCOMES, Day, PollStatus, Queue
from workrail_actors.views.run_list import RunFilter

_MAX_PER_STATE = 10
_MAX_RECENT = 5


@dataclass(frozen=True, slots=True)
class TriggerStatus:
    """A trigger and its latest poll."""

    id: str
    provider: str
    workflow_id: str
    sandbox_off: bool
    poll: PollStatus | None


@dataclass(frozen=True, slots=True)
class SystemStatus:
    """Everything that `worktrain status` shows. The field names are the keys of its JSON."""

    daemon: Mapping[str, Any] | None  # the contents of its lock file
    tree: list[Mapping[str, Any]]
    triggers_file: str
    triggers: list[TriggerStatus]
    problems: list[str]
    counts: Mapping[RunState, int]
    queue: Queue
    today: Day
    max_daily_cost_usd: float
    unread_messages: int
    runs: list[Run]  # unfinished ones, then the latest; each with its descendants after it
    held_up: list[HeldUp]  # those of `runs` that wait behind a parked run
    faults: list[Mapping[str, Any]]  # of the host; with any, the daemon is degraded
    workers: list[WorkerReport]


def system_status(settings: Settings, config_path: Path | None) -> SystemStatus:
    """Read the database and, if the daemon is running, ask it for its actors and triggers."""
    now, daemon = time.time(), holder(settings.daemon_lock)
    with read_database(settings) as db:
        polls, counts, queue = overview.polls(db), overview.counts(db), overview.queue(db, now)
        [today], listed = overview.by_day(db, now, 1), _runs_to_list(db)
        unread, held_up = overview.unread_notices(db), all_held_up(db, listed)
        workers = worker_reports(db, now) if daemon and "port" in daemon else []
    tree, faults, problems, in_force = [], [], [], None
    if daemon and "port" in daemon:
        try:
            tree = call_api(settings, daemon, "/api/v2/tree")
            in_force = config_in_force(settings, daemon)
            faults = call_api(settings, daemon, "/api/v2/faults")
        except UserError as error:
            problems.append(str(error))
    shown = in_force if in_force and not config_path else _config_in_files(settings, config_path)
    triggers = [
        TriggerStatus(t.id, t.provider, t.workflow_id, t.sandbox_off, polls.get(t.id))
        for t in shown.triggers
    ]
    problems += [*(in_force or shown).reload_notices, *shown.problems]
    file, cap = shown.file, (in_force or shown).max_daily_cost_usd
    return SystemStatus(
        daemon,
        tree,
        file,
        triggers,
        problems,
        counts,
        queue,
        today,
        cap,
        unread,
        listed,
        held_up,
        faults,
        workers,
    )


def _config_in_files(settings: Settings, config_path: Path | None) -> ConfigStatus:
    from workrail_actors.triggers.file import load_triggers, search_path

    path = search_path(settings, config_path)[-1]
    try:
        # Workflows are not checked, because that may fetch from git. `doctor` checks them.
        file = load_triggers(path, settings, check_workflow=lambda _id, _workspace: None)
    except UserError as error:
        return ConfigStatus(str(path), settings.max_daily_cost_usd, problems=[str(error)])
    return ConfigStatus.of(file, settings)


def _runs_to_list(db: Db) -> list[Run]:
    active = [state for state in RunState if state not in (*OUTCOMES, RunState.QUEUED)]
    groups = [((state,), _MAX_PER_STATE) for state in active]
    return [
        member
        for states, limit in [*groups, ((RunState.QUEUED,), _MAX_RECENT), (OUTCOMES, _MAX_RECENT)]
        for run in run_list.daemon_runs(db, RunFilter(states), limit).runs
        for member in runs.family(db, run)
    ]
