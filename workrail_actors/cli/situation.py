"""What `worktrain status` gathers, from the store and, if one runs, from the daemon."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workrail_actors.cli.control import call
from workrail_actors.cli.stored import reading
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.settings import Settings
from workrail_actors.store import runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Run, RunState
from workrail_actors.views import overview, run_list
from workrail_actors.views.overview import OUTCOMES, Day, PollStatus, Queue
from workrail_actors.views.run_list import RunFilter

_LISTED = 10
_RECENT = 5


@dataclass(frozen=True, slots=True)
class TriggerStatus:
    id: str
    provider: str
    workflow_id: str
    sandbox_off: bool
    poll: PollStatus | None


@dataclass(frozen=True, slots=True)
class Situation:
    daemon: Mapping[str, Any] | None  # what the lock's holder says of itself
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


def look(settings: Settings, config_path: Path | None) -> Situation:
    now, daemon = time.time(), holder(settings.daemon_lock)
    with reading(settings) as db:
        polls, counts, queue = overview.polls(db), overview.counts(db), overview.queue(db, now)
        [today], listed = overview.by_day(db, now, 1), _worth_listing(db)
        unread = overview.unread_messages(db)
    tree, problems, in_force = [], [], None
    if daemon and "port" in daemon:
        try:
            tree = call(settings, daemon, "/api/v2/tree")
            if config_path is None:
                answer = call(settings, daemon, "/api/v2/triggers")
                in_force = [
                    TriggerStatus(
                        *(t["id"], t["provider"], t["workflowId"], t["sandboxOff"]),
                        polls.get(t["id"]),
                    )
                    for t in answer["triggers"]
                ]
                file, problems = daemon["triggersFile"], answer["problems"]
        except UserError as error:
            problems.append(str(error))
    if in_force is None:
        file, in_force, faults = _as_written(settings, config_path, polls)
        problems += faults
    cap = settings.max_daily_cost_usd
    return Situation(
        daemon, tree, file, in_force, problems, counts, queue, today, cap, unread, listed
    )


def _as_written(
    settings: Settings, config_path: Path | None, polls: Mapping[str, PollStatus]
) -> tuple[str, list[TriggerStatus], list[str]]:
    from workrail_actors.triggers.file import load_triggers, search_path

    path = search_path(settings, config_path)[-1]
    try:
        # Looking a workflow up may fetch from git. `doctor` does that.
        file = load_triggers(path, settings, check_workflow=lambda _id, _workspace: None)
    except UserError as error:
        return str(path), [], [str(error)]
    triggers = [
        TriggerStatus(t.id, t.provider, t.workflow_id, t.sandbox.off, polls.get(t.id))
        for t in file.triggers.values()
    ]
    return str(path), triggers, [*settings.warnings, *(p.message for p in file.problems)]


def _worth_listing(db: Db) -> list[Run]:
    groups = [
        ((state,), _LISTED) for state in RunState if state not in (*OUTCOMES, RunState.QUEUED)
    ]
    return [
        member
        for states, most in [*groups, ((RunState.QUEUED,), _RECENT), (OUTCOMES, _RECENT)]
        for run in run_list.daemon_runs(db, RunFilter(states), most).runs
        for member in runs.family(db, run)
    ]
