"""The work of `worktrain await`. It watches the store, so it outlasts a restart of the daemon."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import click

from workrail_actors.cli.stored import reading
from workrail_actors.events.files import doorbell
from workrail_actors.lock import holder
from workrail_actors.settings import Settings
from workrail_actors.store import runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import RunState, UnknownRun

# A busy daemon rings for every event of every run.
_REST_S = 0.05


@dataclass(frozen=True, slots=True)
class Result:
    handle: str
    # `timeout` is of the wait. A run that ran out of time has `failed`.
    outcome: Literal["success", "failed", "timeout", "not_found", "not_awaited"]
    status: RunState | None
    duration_ms: int


def await_runs(
    settings: Settings, handles: Sequence[str], timeout_s: float, *, first_success: bool
) -> list[Result]:
    deadline, warned = time.monotonic() + timeout_s, False
    with doorbell(settings.events_dir) as wait:
        while True:
            with reading(settings) as db:
                results = [_so_far(db, handle) for handle in handles]
            outcomes = {result.outcome for result in results}
            if first_success and "success" in outcomes:
                return [
                    replace(result, outcome="not_awaited")
                    if result.outcome == "timeout"
                    else result
                    for result in results
                ]
            if "timeout" not in outcomes or time.monotonic() >= deadline:
                return results
            if not warned and holder(settings.daemon_lock) is None:
                click.echo("No daemon is running. Waiting for one to start.", err=True)
                warned = True
            time.sleep(_REST_S)
            wait()


def _so_far(db: Db, handle: str) -> Result:
    try:
        run = runs.find(db, handle)
    except UnknownRun:
        return Result(handle, "not_found", None, 0)
    duration_ms = round(((run.ended_at or time.time()) - run.created_at) * 1000)
    if run.ended_at is None:
        return Result(handle, "timeout", run.state, duration_ms)
    good = run.state is RunState.SUCCESS
    return Result(handle, "success" if good else "failed", run.state, duration_ms)
