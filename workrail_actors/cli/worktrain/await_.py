"""`worktrain await`. It reads the database, so it keeps working if the daemon restarts."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import click

from workrail_actors.cli.output import print_json
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.options import TEXT, port_option
from workrail_actors.events.files import event_waiter
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import RunState, UnknownRun

# A busy daemon wakes us for every event of every run, so pause between reads.
_PAUSE_S = 0.05
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True, slots=True)
class AwaitResult:
    """One entry of the printed JSON."""

    handle: str
    # `timeout` means that the wait timed out. A run that ran out of time is `failed`.
    outcome: Literal["success", "failed", "timeout", "not_found", "not_awaited"]
    status: RunState | None
    duration_ms: int


def _wait_for_runs(
    settings: Settings, run_ids: Sequence[str], timeout_s: float, *, first_success: bool
) -> list[AwaitResult]:
    deadline, warned = time.monotonic() + timeout_s, False
    with event_waiter(settings.events_dir) as wait:
        while True:
            with read_database(settings) as db:
                results = [_current_result(db, run_id) for run_id in run_ids]
            outcomes = {result.outcome for result in results}
            if first_success and "success" in outcomes:
                return [
                    replace(r, outcome="not_awaited") if r.outcome == "timeout" else r
                    for r in results
                ]
            if "timeout" not in outcomes or time.monotonic() >= deadline:
                return results
            if not warned and holder(settings.daemon_lock) is None:
                click.echo("No daemon is running. Waiting for one to start.", err=True)
                warned = True
            time.sleep(_PAUSE_S)
            wait()


def _current_result(db: Db, run_id: str) -> AwaitResult:
    try:
        run = runs.find(db, run_id)
    except UnknownRun:
        return AwaitResult(run_id, "not_found", None, 0)
    duration_ms = round(((run.ended_at or time.time()) - run.created_at) * 1000)
    if run.ended_at is None:
        return AwaitResult(run_id, "timeout", run.state, duration_ms)
    succeeded = run.state is RunState.SUCCESS
    return AwaitResult(run_id, "success" if succeeded else "failed", run.state, duration_ms)


def _parse_seconds(_ctx: click.Context, _param: click.Parameter, value: str) -> float:
    if not (parts := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smh]?)", value.strip().lower())):
        raise click.BadParameter(f"{value!r} is not a length of time. Write 90s, 30m or 2h.")
    return float(parts[1]) * _UNITS[parts[2]]


@click.command("await")
@click.option("-s", "--sessions", required=True, type=TEXT, metavar="ID,...", help="The runs.")
@click.option(
    "-m",
    "--mode",
    type=click.Choice(["all", "any"]),
    default="all",
    help="Wait until all have ended (the default), or until any has succeeded.",
)
@click.option(
    "-t",
    "--timeout",
    default="30m",
    callback=_parse_seconds,
    metavar="TIME",
    help="Such as 90s or 2h. By default, 30m.",
)
@port_option
def await_(sessions: str, mode: str, timeout: float) -> None:
    """Wait for runs to end, and print the outcomes as JSON.

    The exit status is 0 if all succeeded or, with `--mode any`, if one did.
    """
    if not (run_ids := sessions.replace(",", " ").split()):
        raise click.BadParameter("give at least one run's id.", param_hint="--sessions")
    results = _wait_for_runs(load_settings(), run_ids, timeout, first_success=mode == "any")
    successes = [result.outcome == "success" for result in results]
    print_json({"results": results, "allSucceeded": all(successes)})
    succeeded = any(successes) if mode == "any" else all(successes)
    raise SystemExit(0 if succeeded else 1)
