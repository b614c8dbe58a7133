"""`worktrain console`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from workrail_actors.cli.worktrain.daemon_client import call_api, console_addresses, console_server
from workrail_actors.cli.worktrain.options import config_option
from workrail_actors.private_files import private_opener
from workrail_actors.settings import Settings, load_settings

_DISPLAY_VARIABLES = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")


@click.command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
@config_option
def console(no_open: bool, config_path: Path | None) -> None:
    """Open the web console, signed in.

    With no daemon running, this serves it read-only, until Ctrl-C or until a daemon starts.
    """
    settings = load_settings()
    if server := console_server(settings):
        return _sign_in(settings, server, no_open)

    from workrail_actors.web.readonly import serve_read_only

    def ready(read_only_server: dict[str, Any]) -> None:
        click.echo("No daemon is running, so the console is read-only. Ctrl-C stops it.")
        _sign_in(settings, read_only_server, no_open)

    try:
        serve_read_only(config_path, ready)
    except KeyboardInterrupt:
        return None
    return click.echo("A daemon has started, and serves the console from now on.")


def _sign_in(settings: Settings, server: dict[str, Any], no_open: bool) -> None:
    import webbrowser

    ticket = call_api(settings, server, "/api/v2/tickets", {})["ticket"]
    *public, link = (f"{at}/#ticket={ticket}" for at in console_addresses(settings, server))
    click.echo(f"This link signs one browser in, within ten minutes:\n\n  {link}\n")
    if public:
        click.echo(f"Or, from another machine:\n\n  {public[0]}\n")
    # With no display, `webbrowser` would start a text browser, which cannot run the console.
    has_display = sys.platform == "darwin" or any(name in os.environ for name in _DISPLAY_VARIABLES)
    if has_display and not no_open:
        # The ticket goes in a private file, because other users can read a process's arguments.
        page = settings.home / "console.html"
        with open(page, "w", encoding="utf-8", opener=private_opener) as file:
            file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">')
        webbrowser.open(page.as_uri())
