"""`worktrain user`: adding and removing the people who share the console."""

import time

import click

from workrail_actors.cli.output import Screen, print_json, say
from workrail_actors.cli.worktrain.daemon_client import console_addresses, console_server
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.options import TEXT, json_option
from workrail_actors.domain.users import Role
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import users


@click.group()
def user() -> None:
    """Give your team access to the console and the API."""


@user.command()
@click.argument("name", type=TEXT)
@click.option(
    "--role",
    type=click.Choice(["viewer", "operator"]),
    required=True,
    help="A viewer only reads. An operator also starts runs and gives orders.",
)
def add(name: str, role: Role) -> None:
    """Add a user."""
    with users.editing(load_settings().database) as db:
        users.add(db, name, role, time.time())
    say(f"Added {name} ({role}). For their sign-in link and API token: worktrain user link {name}")


@user.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the users and their roles."""
    with read_database(load_settings()) as db:
        found = users.listed(db)
    if as_json:
        print_json([{"name": one.name, "role": one.role} for one in found])
    elif found:
        Screen().rows([[one.name, one.role] for one in found], indent=0)
    else:
        say("No users yet. To add one: worktrain user add NAME --role viewer")


@user.command()
@click.argument("name", type=TEXT)
def remove(name: str) -> None:
    """Remove a user, and end their access at once."""
    with users.editing(load_settings().database) as db:
        users.remove(db, found := users.named(db, name))
    say(f"Removed {found.name}. Their browsers are signed out, and their token no longer works.")


@user.command()
@click.argument("name", type=TEXT)
@click.option("--keep-token", is_flag=True, help="Print only a link. Their API token stays valid.")
@json_option
def link(name: str, keep_token: bool, as_json: bool) -> None:
    """Print a new sign-in link and API token for a user.

    Each replaces their earlier one. Browsers that are signed in stay so.
    """
    settings = load_settings()
    address = _console_address(settings)
    with users.editing(settings.database) as db:
        found = users.named(db, name)
        url = f"{address}/#ticket={users.new_ticket(db, found, time.time())}"
        token = None if keep_token else users.new_token(db, found)
    if as_json:
        return print_json({"name": found.name, "role": found.role, "link": url, "token": token})
    click.echo(f"This link signs one browser in as {found.name}, within a day:\n\n  {url}\n")
    if token:
        click.echo(
            f"Their API token, which replaces any earlier one, is shown once:\n\n  {token}\n"
        )
    return None


def _console_address(settings: Settings) -> str:
    if server := console_server(settings):
        return console_addresses(settings, server)[0]
    return settings.console_url or f"http://127.0.0.1:{settings.port('WORKRAIL_CONSOLE_PORT')}"
