"""`worktrain session`: orders to one run. They work with or without a daemon."""

from pathlib import Path

import click

from workrail_actors.cli.options import config_option
from workrail_actors.settings import load_settings
from workrail_actors.store.orders import Approve, Kill, Order, Reject, Resume, Retry
from workrail_actors.text import printable

run_argument = click.argument("prefix", metavar="ID")
# WorkRail's stubs took this flag. Nothing here asks for confirmation.
_force_option = click.option("--force", is_flag=True, hidden=True, expose_value=False)


@click.group()
def session() -> None:
    """Act on one run. An ID may be cut to any unique prefix."""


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
@click.option("-r", "--reason", required=True, help="What the agent should do differently.")
def reject(prefix: str, reason: str) -> None:
    """Send the work at a gate back to the agent."""
    order(prefix, Reject(reason))


def order(prefix: str, what: Order, config_path: Path | None = None) -> None:
    from workrail_actors.cli.control import give_order

    click.echo(printable(give_order(load_settings(), prefix, what, config_path)))
