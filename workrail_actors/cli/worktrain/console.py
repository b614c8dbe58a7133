"""`worktrain console`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from workrail_actors.cli.worktrain.options import config_option

if TYPE_CHECKING:
    from workrail_actors.settings import Settings


@click.command()
@click.option("--no-open", is_flag=True, help="Only print the link.")
@config_option
def console(no_open: bool, config_path: Path | None) -> None:
    """Open the web console, signed in.

    With no daemon running, this serves it read-only, until Ctrl-C or until a daemon starts.
    """
    from workrail_actors.cli.worktrain.daemon_client import running_daemon
    from workrail_actors.lock import holder
    from workrail_actors.settings import load_settings

    settings = load_settings()
    server = running_daemon(settings) or holder(settings.console_lock) or {}
    if "consolePort" in server:
        return _sign_in(settings, server, no_open)

    from workrail_actors.web.readonly import serve_read_only

    def ready(own: dict[str, Any]) -> None:
        click.echo("No daemon is running, so the console is read-only. Ctrl-C stops it.")
        _sign_in(settings, own, no_open)

    try:
        serve_read_only(config_path, ready)
    except KeyboardInterrupt:
        return None
    return click.echo("A daemon has started, and serves the console from now on.")


def _sign_in(settings: "Settings", server: dict[str, Any], no_open: bool) -> None:
    import webbrowser

    from workrail_actors.cli.worktrain.daemon_client import call_api
    from workrail_actors.private_files import private_opener

    ticket = call_api(settings, server, "/api/v2/tickets", {})["ticket"]
    link = f"http://127.0.0.1:{server['consolePort']}/#ticket={ticket}"
    click.echo(f"This link signs one browser in, within ten minutes:\n\n  {link}\n")
    # With no screen, `webbrowser` would start a text browser, which runs no script.
    screen = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & {*os.environ}
    if screen and not no_open:
        # By way of a private file, as every user of a machine can read a browser's arguments.
        page = settings.home / "console.html"
        with open(page, "w", encoding="utf-8", opener=private_opener) as file:
            file.write(f'<!doctype html><meta http-equiv="refresh" content="0;url={link}">')
        webbrowser.open(page.as_uri())
