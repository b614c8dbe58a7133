"""Showing one run live, for people: `run` and `demo` both do."""

import time
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

from rich.console import Console
from rich.text import Text

from workrail_actors.cli.plain import counted
from workrail_actors.clock import utc_day
from workrail_actors.events.files import Tail, doorbell
from workrail_actors.settings import Settings
from workrail_actors.store import progress, runs
from workrail_actors.store.database import Database
from workrail_actors.store.runs import ParkReason, Run, RunState
from workrail_actors.text import one_line, printable
from workrail_actors.views.advice import with_next_step

# A run parked for one of these goes on without a change of keys, caps or machine.
_WORTH_WAITING_FOR = (ParkReason.OUTAGE, ParkReason.APPROVAL, ParkReason.CHILDREN)
_LAST_EVENTS = ("session_completed", "session_parked")
_LAST_EVENT_S = 1


def watch(
    settings: Settings,
    run_id: str,
    console: Console,
    check_host: Callable[[], None],
    *,
    notes: bool = True,
) -> Run:
    """Show the run until it ends, or it or a descendant is held up, and give that one.

    `check_host` raises if nothing is running it.
    """
    with closing(Database(settings.database)) as store, doorbell(settings.events_dir) as wait:

        def current() -> Run:
            """The run itself, unless one of its descendants is held up."""
            with store.reading() as db:
                family = runs.family(db, runs.get(db, run_id))
            return next(filter(_is_held, family), family[0])

        tail = Tail(settings.events_dir, utc_day(current().created_at), [run_id])

        latest: dict[str, str] = {}

        def show(of: str) -> str:
            """Gives the kind of that run's latest event of its own life."""
            for entry in tail.read():
                if entry.event["kind"].startswith("session"):
                    latest[entry.event["sessionId"]] = entry.event["kind"]
                if line := _line(entry.event):
                    console.print(line, no_wrap=True, overflow="ellipsis")
            return latest.get(of, "")

        while (run := current()).ended_at is None and not _is_held(run):
            show(run_id)
            check_host()
            wait()
        # Its last event is written a moment after its state, unless the disk is full.
        deadline = time.monotonic() + _LAST_EVENT_S
        while show(run.id) not in _LAST_EVENTS and time.monotonic() < deadline:
            wait()
        with store.reading() as db:
            last = progress.last_notes(progress.steps(db, run_id))
    if notes and last:
        console.print("\nThe agent's last notes", style="bold")
        console.print(Text(printable(last)))
    console.print(_verdict(run))
    return run


def _is_held(run: Run) -> bool:
    return run.state is RunState.PARKED and run.reason not in _WORTH_WAITING_FOR


def _line(event: Mapping[str, Any]) -> Text | None:
    def get(key: str) -> str:
        return one_line(str(event.get(key, "")))

    line: list[str | tuple[str, str]]
    match event["kind"]:
        case "step_started":
            line = [("▸ ", "cyan"), (get("title"), "bold")]
        case "tool_called" if event["toolName"] != "continue_workflow":
            line = ["  ", (f"{get('toolName'):<6} ", "cyan"), get("summary")]
        case "tool_call_failed" if event["toolName"] != "continue_workflow":
            line = ["         ", (get("errorMessage"), "dim")]
        case "check_completed":
            mark = ("  ✓ ", "green") if event["passed"] else ("  ✗ ", "red")
            line = [mark, f"the host ran {get('command')}"]
        case "step_blocked":
            line = [("  ↩ sent back: ", "yellow"), get("reason")]
        case "issue_reported":
            line = [(f"  ! {get('severity')}: ", "yellow"), get("summary")]
        case "llm_turn_failed":
            line = [("  … the model call failed: ", "yellow"), get("error")]
        case "session_parked" if event["reason"] in _WORTH_WAITING_FOR:
            line = [("  ‖ ", "yellow"), get("detail")]
        case "delivery_completed" if event["deliveryKind"] != "status_comment":
            line = [("✓ ", "green"), f"delivered: {get('receipt')}"]
        case "delivery_failed":
            line = [(f"✗ {get('deliveryKind')}: ", "red"), get("error")]
        case "session_completed" if "rootSessionId" in event:
            line = [f"{get('workflowId')} ended: {get('outcome')}"]
        case _:
            return None
    child = f"    [{get('sessionId')[:8]}] " if "rootSessionId" in event else ""
    return Text.assemble((child, "dim"), *line)


def _verdict(run: Run) -> Text:
    good = run.state is RunState.SUCCESS
    done = f"{counted(run.steps_done, 'step')}, {counted(run.turns, 'turn')}"
    facts = f" Run {run.id[:8]}: {done}, ${run.cost_usd:.2f}."
    word = "Done." if good else f"Not done ({run.state})."
    detail = f"\n{printable(with_next_step(run))}" if run.detail and not good else ""
    return Text.assemble("\n", (word, "bold green" if good else "bold red"), facts, detail)
