"""Printing a run's progress as it happens, for `worktrain run` and `worktrain demo`."""

import time
from collections.abc import Callable
from contextlib import closing

from rich.console import Console
from rich.text import Text

from workrail_actors.clock import utc_day
from workrail_actors.events.files import Tail, event_waiter
from workrail_actors.events.format import progress_line
from workrail_actors.settings import Settings
from workrail_actors.store import progress, runs
from workrail_actors.store.database import Database
from workrail_actors.store.runs import ParkReason, Run, RunState
from workrail_actors.text import counted, printable
from workrail_actors.views.advice import with_next_step

# A run parked for one of these reasons can continue without any change to the settings.
_WORTH_WAITING_FOR = (
    ParkReason.OUTAGE,
    ParkReason.HOST_BUSY,
    ParkReason.WORKER,
    ParkReason.APPROVAL,
    ParkReason.QUESTION,
    ParkReason.CHILDREN,
)
_LAST_EVENTS = ("session_completed", "session_parked")
_LAST_EVENT_TIMEOUT_S = 1


def watch(
    settings: Settings,
    run_id: str,
    console: Console,
    check_host: Callable[[], None],
    *,
    notes: bool = True,
) -> Run:
    """Print a run's progress until it ends, or until it or a descendant is blocked.

    Returns the run that ended or is blocked. `check_host` raises if nothing is executing the run.
    """
    with closing(Database(settings.database)) as store, event_waiter(settings.events_dir) as wait:

        def current() -> Run:
            """The first blocked descendant, or else the run itself."""
            with store.reading() as db:
                family = runs.family(db, runs.get(db, run_id))
            return next(filter(_is_blocked, family), family[0])

        tail = Tail(settings.events_dir, utc_day(current().created_at), [run_id])
        latest: dict[str, str] = {}

        def show(watched_id: str) -> str:
            """Print new events, and return the kind of that run's latest `session_*` event."""
            for entry in tail.read():
                if (kind := entry.event["kind"]).startswith("session"):
                    latest[entry.event["sessionId"]] = kind
                if kind == "session_parked" and entry.event["reason"] not in _WORTH_WAITING_FOR:
                    continue  # this ends the watch, and the outcome gives the cause
                if cells := progress_line(entry.event):
                    console.print(Text.assemble(*cells), no_wrap=True, overflow="ellipsis")
            return latest.get(watched_id, "")

        while (run := current()).ended_at is None and not _is_blocked(run):
            show(run_id)
            check_host()
            wait()
        # The last event is logged just after the state changes, or never if the disk is full.
        deadline = time.monotonic() + _LAST_EVENT_TIMEOUT_S
        while show(run.id) not in _LAST_EVENTS and time.monotonic() < deadline:
            wait()
        with store.reading() as db:
            last = progress.last_notes(progress.steps(db, run_id))
    if notes and last:
        console.print("\nThe agent's last notes", style="bold")
        console.print(Text(printable(last)))
    console.print(_outcome(run))
    return run


def _is_blocked(run: Run) -> bool:
    return run.state is RunState.PARKED and run.reason not in _WORTH_WAITING_FOR


def _outcome(run: Run) -> Text:
    succeeded = run.state is RunState.SUCCESS
    done = f"{counted(run.steps_done, 'step')}, {counted(run.turns, 'turn')}"
    summary = f" Run {run.id[:8]}: {done}, ${run.cost_usd:.2f}."
    headline = "Done." if succeeded else f"Not done ({run.state})."
    detail = f"\n{printable(with_next_step(run))}" if run.detail and not succeeded else ""
    style = "bold green" if succeeded else "bold red"
    return Text.assemble("\n", (headline, style), summary, detail)
