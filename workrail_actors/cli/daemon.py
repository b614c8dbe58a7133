"""`worktrain daemon`."""

from pathlib import Path

import click

from workrail_actors.cli.options import config_option


@click.command()
@config_option
def daemon(config_path: Path | None) -> None:
    """Serve the triggers in triggers.yml, in the foreground.

    SIGTERM and SIGINT park all runs and stop it. SIGHUP reloads its configuration. SIGUSR1 logs
    every actor's state and stack.
    """
    from workrail_actors.daemon import run_daemon

    run_daemon(config_path)
