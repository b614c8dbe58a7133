"""`worktrain daemon`, and its subcommands for the service."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from workrail_actors.cli.output import counted, print_json, say
from workrail_actors.cli.worktrain.options import config_option, json_option
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings

if TYPE_CHECKING:
    from workrail_actors.cli.worktrain.service_manager import ServiceManager


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@config_option
# The older spelling of three subcommands.
@click.option("--install", "verb", flag_value="install", hidden=True)
@click.option("--uninstall", "verb", flag_value="uninstall", hidden=True)
@click.option("--status", "verb", flag_value="status", hidden=True)
@click.pass_context
def daemon(ctx: click.Context, config_path: Path | None, verb: str | None) -> None:
    """Serve the triggers, or manage the service that does.

    With no command it serves in the foreground. SIGTERM and SIGINT park all runs and stop it.
    SIGHUP reloads its configuration. SIGUSR1 logs every actor's state and stack.
    """
    ctx.obj = config_path
    if ctx.invoked_subcommand:
        return
    if verb:
        ctx.invoke(daemon.commands[verb])
        return
    from workrail_actors.daemon import run_daemon

    run_daemon(config_path)


@daemon.command()
@config_option
@click.pass_obj
def install(given_before: Path | None, config_path: Path | None) -> None:
    """Install a systemd user unit, or a launchd agent.

    It records this shell's PATH, and the triggers.yml in use. It records no secret: put those in
    ~/.workrail/.env.
    """
    from workrail_actors.cli.worktrain import service_manager
    from workrail_actors.lock import holder

    manager = _manager()
    triggers_file, warnings = service_manager.install(manager, config_path or given_before)
    say(f"Installed {manager.file}\nIt serves {triggers_file} from your next log-in.")
    _warn(warnings)
    first = "worktrain daemon stop && " * (holder(manager.settings.daemon_lock) is not None)
    say(f"To start it now: {first}worktrain daemon start")


@daemon.command()
def uninstall() -> None:
    """Stop the service and remove it. Runs and settings stay."""
    manager = _manager()
    if not manager.installed:
        say("No service is installed.")
        return
    manager.stop()
    manager.remove()
    say(f"Removed {manager.file}")


@daemon.command()
def start() -> None:
    """Start the service, and wait until it takes webhooks."""
    from workrail_actors.cli.worktrain import daemon_client, service_manager

    manager = _manager()
    if facts := daemon_client.serving_daemon(manager.settings):
        say(f"The daemon is already running (pid {facts['pid']}).")
        return
    service_manager.start(manager)
    if not (facts := daemon_client.wait_until_serving(manager.settings)):
        raise service_manager.start_error(manager, "The daemon did not come up.")
    say(f"The daemon is running (pid {facts['pid']}), with webhooks on port {facts['port']}.")


@daemon.command()
def stop() -> None:
    """Stop the daemon. Its runs go on at the next start."""
    from workrail_actors.cli.worktrain import daemon_client

    manager = _manager()
    facts = daemon_client.serving_daemon(manager.settings)
    if manager.installed:
        # Also with no daemon up, as it may be between two crashes. If the manager cannot be
        # reached, the signal does the job: neither restarts a daemon that stops cleanly.
        with suppress(UserError):
            manager.stop()
    if facts:
        daemon_client.stop_daemon(manager.settings, facts["pid"])
    say("The daemon has stopped." if facts else "No daemon is running.")


@daemon.command()
def reload() -> None:
    """Read the configuration again, and say if it was taken."""
    from workrail_actors.cli.worktrain import daemon_client

    settings = load_settings()
    if not (facts := daemon_client.serving_daemon(settings)):
        raise UserError("No daemon is running. One that starts reads the files as they are now.")
    count, warnings = daemon_client.reload_daemon(settings, facts["pid"])
    say(f"Reloaded, with {counted(count, 'trigger')}.")
    _warn(warnings)


@daemon.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether it is running, and installed."""
    from workrail_actors.lock import holder

    manager = _manager()
    facts = holder(manager.settings.daemon_lock) or {}
    running = "port" in facts
    if as_json:
        print_json(
            {"running": running, "installed": manager.installed} | (facts if running else {})
        )
        return
    if running:
        say(f"Running (pid {facts['pid']}), with the triggers of {facts['triggersFile']}")
    else:
        say("Not running.")
    if manager.installed:
        say(f"Installed as {manager.file}\nIts output: {manager.where_output_is}")
    else:
        say("Not installed as a service.")


def _manager() -> "ServiceManager":
    from workrail_actors.cli.worktrain.service_manager import platform_manager

    return platform_manager(load_settings())


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}", err=True)
