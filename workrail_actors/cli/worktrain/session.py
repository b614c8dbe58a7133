"""`worktrain session`: looking at runs, and giving them orders, with or without a daemon."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from workrail_actors.cli.output import Screen, print_json, say
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.logs import event_reader
from workrail_actors.cli.worktrain.options import RUN_ID, TEXT, config_option, json_option
from workrail_actors.cli.worktrain.run_output import BAD, GOOD, state_of
from workrail_actors.domain.orders import Approve, Kill, Order, Reject, Resume, Retry
from workrail_actors.events.format import Cell, describe
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import runs
from workrail_actors.text import json_printable, one_line

run_argument = click.argument("prefix", metavar="ID", type=RUN_ID)
# WorkRail's stubs took this flag. Nothing here asks for confirmation.
_force_option = click.option("--force", is_flag=True, hidden=True, expose_value=False)


@click.group()
def session() -> None:
    """List, replay and control runs.

    An ID may be cut to any unique prefix.
    """


@session.command("list")
@click.option("--state", "states", multiple=True, type=TEXT, help="Such as parked. Repeatable.")
@click.option("--trigger", default="", type=TEXT, metavar="ID", help="Only this trigger's runs.")
@click.option("--workflow", default="", type=TEXT, metavar="ID", help="Only this workflow's runs.")
@click.option("--search", default="", type=TEXT, help="A part of the goal.")
@click.option(
    "-n", "--limit", default=20, type=click.IntRange(1, 10**9), metavar="N", help="By default, 20."
)
@json_option
def list_runs(
    states: tuple[str, ...], trigger: str, workflow: str, search: str, limit: int, as_json: bool
) -> None:
    """List runs, newest first, with children under their parent."""
    from workrail_actors.cli.output import Screen
    from workrail_actors.cli.worktrain.database import read_database
    from workrail_actors.cli.worktrain.run_output import show_list
    from workrail_actors.store import runs
    from workrail_actors.views import run_list

    if unknown := [state for state in states if state not in [*runs.RunState]]:
        message = f"{unknown[0]!r} is not one of {', '.join(runs.RunState)}."
        raise click.BadParameter(message, param_hint="--state")
    wanted = run_list.RunFilter(tuple(map(runs.RunState, states)), trigger, workflow, search)
    with read_database(load_settings()) as db:
        page = run_list.daemon_runs(db, wanted, limit)
        listed = [member for run in page.runs for member in runs.family(db, run)]
    if as_json:
        print_json({"sessions": listed, "totalCount": page.total})
    elif not listed:
        click.echo(
            "No runs yet." if wanted == run_list.RunFilter() else "No run matches.", err=True
        )
    else:
        show_list(Screen(), listed, indent=0)
        if page.total > limit:
            click.echo(f"These are {limit:,} of {page.total:,}. For more, use --limit.", err=True)


@session.command()
@run_argument
@json_option
def events(prefix: str, as_json: bool) -> None:
    """Replay a run, turn by turn."""

    replay(load_settings(), prefix, as_json)


@session.command()
@run_argument
@_force_option
def kill(prefix: str) -> None:
    """Stop a run and its children for good."""
    order(prefix, Kill())


@session.command()
@run_argument
@click.option("--max-cost-usd", type=float, metavar="USD", help="The run's new spending cap.")
@config_option
def resume(prefix: str, max_cost_usd: float | None, config_path: Path | None) -> None:
    """Let a parked run go on from where it stopped."""
    order(prefix, Resume(max_cost_usd), config_path)


@session.command()
@run_argument
@_force_option
@config_option
def retry(prefix: str, config_path: Path | None) -> None:
    """Start a failed or killed run again, as a new run."""
    order(prefix, Retry(), config_path)


@session.command()
@run_argument
def approve(prefix: str) -> None:
    """Let a run past the gate at which it waits."""
    order(prefix, Approve())


@session.command()
@run_argument
@click.option(
    "-r", "--reason", required=True, type=TEXT, help="What the agent should do differently."
)
def reject(prefix: str, reason: str) -> None:
    """Send the work at a gate back to the agent."""
    order(prefix, Reject(reason))


def order(prefix: str, what: Order, config_path: Path | None = None) -> None:
    from workrail_actors.cli.worktrain.daemon_client import give_order

    say(give_order(load_settings(), prefix, what, config_path))


# The work of `worktrain session events`.


# Each says again what another event says.
_TWINS = (
    "llm_turn_started",
    "tool_call_started",
    "tool_error",
    "step_advanced",
    "trigger_fired",
    "step_blocked",
    "operator_notified",
)
_SCOPE = ("triggerId", "rootSessionId")


def replay(settings: Settings, prefix: str, as_json: bool) -> None:
    with read_database(settings) as db:
        family = runs.family(db, runs.find(db, prefix))
    run, entries = family[0], list(event_reader(settings, family)())
    if not entries:
        click.echo(f"The events of run {run.id[:8]} are gone: see retentionDays.", err=True)
    elif as_json:
        for entry in entries:
            click.echo(json_printable(entry.raw))
    else:
        screen, turns = Screen(), Counter[str]()
        screen.rows([[(f"Run {run.id[:8]}", "bold"), state_of(run), one_line(run.goal)]], indent=0)
        for event in (entry.event for entry in entries if entry.event["kind"] not in _TWINS):
            who = event.get("sessionId", run.id)
            turns[who] += event["kind"] == "llm_turn_completed"
            minutes, seconds = divmod(max(event["ts"] / 1000 - run.created_at, 0), 60)
            child = f"    [{who[:8]}] " * (who != run.id)
            lead = (f"{minutes:3.0f}:{seconds:04.1f}  {child}", "dim")
            if cells := _cells(event, turns[who]):
                screen.cut(lead, *cells)


def _cells(event: Mapping[str, Any], turn: int) -> list[Cell]:
    def get(key: str) -> str:
        return one_line(str(event.get(key) or ""))

    took = f" {event.get('durationMs')} ms  ", "dim"
    match event["kind"]:
        case "step_started":
            return [("▸ ", "cyan"), (get("title"), "bold")]
        case "llm_turn_completed":
            read = event["inputTokens"] + event["cacheReadTokens"] + event["cacheWriteTokens"]
            cost = f"{read:,} tokens in, {event['outputTokens']:,} out, ${event['costUsd']:.3f}"
            return [f"  turn {turn}  ", (cost, "dim")]
        case "tool_called":
            return [(f"    {get('toolName')} ", "cyan"), get("summary")]
        case "tool_call_completed" if event["toolName"] == "continue_workflow":
            return []  # the next step, or the end, has been shown
        case "tool_call_completed":
            return ["    ", GOOD, took, (get("resultSummary"), "dim")]
        case "tool_call_failed":
            return ["    ", BAD, took, get("errorMessage")]
        case "check_completed":
            return [
                "    ",
                GOOD if event["passed"] else BAD,
                took,
                f"the host ran {get('command')}",
            ]
        case "session_queued" | "session_resumed" as kind:
            return [kind.removeprefix("session_")]
        case kind:
            event = {key: value for key, value in event.items() if key not in _SCOPE}
            return [
                f"{kind.removeprefix('session_').replace('_', ' ')}  ",
                (describe(event), "dim"),
            ]
