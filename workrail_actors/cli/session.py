"""`worktrain session`: looking at runs, and giving them orders, with or without a daemon."""

from pathlib import Path

import click

from workrail_actors.cli.options import RUN_ID, TEXT, config_option, json_option
from workrail_actors.cli.plain import print_json, say
from workrail_actors.domain.orders import Approve, Kill, Order, Reject, Resume, Retry
from workrail_actors.settings import load_settings

run_argument = click.argument("prefix", metavar="ID", type=RUN_ID)
# WorkRail's stubs took this flag. Nothing here asks for confirmation.
_force_option = click.option("--force", is_flag=True, hidden=True, expose_value=False)


@click.group()
def session() -> None:
    """List, replay and steer runs.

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
    from workrail_actors.cli.showing_runs import show_list
    from workrail_actors.cli.stored import reading
    from workrail_actors.cli.terminal import Screen
    from workrail_actors.store import runs
    from workrail_actors.views import run_list

    if unknown := [state for state in states if state not in [*runs.RunState]]:
        message = f"{unknown[0]!r} is not one of {', '.join(runs.RunState)}."
        raise click.BadParameter(message, param_hint="--state")
    wanted = run_list.RunFilter(tuple(map(runs.RunState, states)), trigger, workflow, search)
    with reading(load_settings()) as db:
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
    from workrail_actors.cli.replay import replay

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
    from workrail_actors.cli.control import give_order

    say(give_order(load_settings(), prefix, what, config_path))
