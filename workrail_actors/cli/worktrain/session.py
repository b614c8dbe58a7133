"""`worktrain session`: listing runs, replaying them and giving them orders. No daemon is needed."""

from collections import Counter
from pathlib import Path

import click

from workrail_actors.cli.output import Screen, print_json, say
from workrail_actors.cli.worktrain.daemon_client import give_order
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.diff import diff
from workrail_actors.cli.worktrain.logs import event_reader
from workrail_actors.cli.worktrain.lost_work import restore
from workrail_actors.cli.worktrain.options import RUN_ID, TEXT, config_option, json_option
from workrail_actors.cli.worktrain.run_output import show_list, state_of
from workrail_actors.domain.orders import Approve, Kill, Order, Reject, Resume, Retry
from workrail_actors.events.format import replay_line
from workrail_actors.settings import load_settings
from workrail_actors.store import runs
from workrail_actors.text import json_printable, one_line
from workrail_actors.views import run_list

_run_argument = click.argument("prefix", metavar="ID", type=RUN_ID)
# Accepted for scripts written for WorkRail, and ignored: no command asks for confirmation.
_force_option = click.option("--force", is_flag=True, hidden=True, expose_value=False)


@click.group()
def session() -> None:
    """List, replay and control runs.

    An ID may be shortened to any unique prefix.
    """


session.add_command(diff)
session.add_command(restore)


@session.command("list")
@click.option(
    "--state", "states", multiple=True, type=TEXT, help="Such as parked or failed. Repeatable."
)
@click.option("--trigger", default="", type=TEXT, metavar="ID", help="Only this trigger's runs.")
@click.option("--workflow", default="", type=TEXT, metavar="ID", help="Only this workflow's runs.")
@click.option("--search", default="", type=TEXT, help="A part of a goal, or the start of an id.")
@click.option(
    "-n", "--limit", default=20, type=click.IntRange(1, 10**9), metavar="N", help="By default, 20."
)
@json_option
def list_runs(
    states: tuple[str, ...], trigger: str, workflow: str, search: str, limit: int, as_json: bool
) -> None:
    """List runs, newest first, with children under their parent."""
    if unknown := [state for state in states if state not in run_list.STATE_FILTERS]:
        message = f"{unknown[0]!r} is not one of {', '.join(run_list.STATE_FILTERS)}."
        raise click.BadParameter(message, param_hint="--state")
    chosen = tuple(state for name in states for state in run_list.STATE_FILTERS[name])
    wanted = run_list.RunFilter(chosen, trigger, workflow, search.strip())
    with read_database(load_settings()) as db:
        page = run_list.daemon_runs(db, wanted, limit)
        listed = [member for run in page.runs for member in runs.family(db, run)]
        records = [run_list.with_pull(db, run) for run in listed] if as_json else []
    if as_json:
        print_json({"sessions": records, "totalCount": page.total})
    elif not listed:
        filtered = wanted != run_list.RunFilter()
        click.echo("No run matches." if filtered else "No runs yet.", err=True)
    else:
        show_list(Screen(), listed, indent=0)
        if page.total > limit:
            total = f"{page.total:,}{'' if page.all_counted else ' or more'}"
            click.echo(f"These are {limit:,} of {total}. For more, use --limit.", err=True)


@session.command()
@_run_argument
@json_option
def events(prefix: str, as_json: bool) -> None:
    """Replay a run, turn by turn."""
    settings = load_settings()
    with read_database(settings) as db:
        family = runs.family(db, runs.find(db, prefix))
    run, entries = family[0], list(event_reader(settings, family)())
    if not entries:
        click.echo(f"The events of run {run.id[:8]} are gone: see retentionDays.", err=True)
        return
    if as_json:
        click.echo("\n".join(json_printable(entry.raw) for entry in entries))
        return
    screen, turns = Screen(), Counter[str]()
    screen.rows([[(f"Run {run.id[:8]}", "bold"), state_of(run), one_line(run.goal)]], indent=0)
    for event in (entry.event for entry in entries):
        run_id = event.get("sessionId", run.id)
        if event["kind"] == "llm_turn_completed":
            turns[run_id] += 1
        if cells := replay_line(event, turns[run_id]):
            minutes, seconds = divmod(max(event["ts"] / 1000 - run.created_at, 0), 60)
            child = "" if run_id == run.id else f"    [{run_id[:8]}] "
            screen.cut((f"{minutes:3.0f}:{seconds:04.1f}  {child}", "dim"), *cells)


@session.command()
@_run_argument
@_force_option
def kill(prefix: str) -> None:
    """Stop a run and its children permanently."""
    _give(prefix, Kill())


@session.command()
@_run_argument
@click.option("--max-cost-usd", type=float, metavar="USD", help="The run's new spending cap.")
@config_option
def resume(prefix: str, max_cost_usd: float | None, config_path: Path | None) -> None:
    """Continue a parked run from where it stopped."""
    _give(prefix, Resume(max_cost_usd), config_path)


@session.command()
@_run_argument
@_force_option
@config_option
def retry(prefix: str, config_path: Path | None) -> None:
    """Start a failed or killed run again, as a new run."""
    _give(prefix, Retry(), config_path)


@session.command()
@_run_argument
def approve(prefix: str) -> None:
    """Approve the step at which a run is waiting."""
    _give(prefix, Approve())


@session.command()
@_run_argument
@click.option(
    "-r", "--reason", required=True, type=TEXT, help="What the agent should do differently."
)
def reject(prefix: str, reason: str) -> None:
    """Reject the step at which a run is waiting, and send it back to the agent."""
    _give(prefix, Reject(reason))


def _give(prefix: str, order: Order, config_path: Path | None = None) -> None:
    say(give_order(load_settings(), prefix, order, config_path))
