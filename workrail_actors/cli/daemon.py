"""`worktrain daemon`, and its subcommands for the service."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from workrail_actors.cli.options import config_option, json_option
from workrail_actors.cli.plain import counted, print_json, say
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings

if TYPE_CHECKING:
    from workrail_actors.cli.service.manager import Manager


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
    from workrail_actors.cli.service import installing
    from workrail_actors.lock import holder

    manager = _manager()
    triggers_file, warnings = installing.install(manager, config_path or given_before)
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
    from workrail_actors.cli.service import installing, signalling

    manager = _manager()
    if facts := signalling.serving(manager.settings):
        say(f"The daemon is already running (pid {facts['pid']}).")
        return
    installing.start(manager)
    if not (facts := signalling.wait_until_serving(manager.settings)):
        raise installing.not_started(manager, "The daemon did not come up.")
    say(f"The daemon is running (pid {facts['pid']}), with webhooks on port {facts['port']}.")


@daemon.command()
def stop() -> None:
    """Stop the daemon. Its runs go on at the next start."""
    from workrail_actors.cli.service import signalling

    manager = _manager()
    facts = signalling.serving(manager.settings)
    if manager.installed:
        # Also with no daemon up, as it may be between two crashes. If the manager cannot be
        # reached, the signal does the job: neither restarts a daemon that stops cleanly.
        with suppress(UserError):
            manager.stop()
    if facts:
        signalling.stop(manager.settings, facts["pid"])
    say("The daemon has stopped." if facts else "No daemon is running.")


@daemon.command()
def reload() -> None:
    """Read the configuration again, and say if it was taken."""
    from workrail_actors.cli.service import signalling

    settings = load_settings()
    if not (facts := signalling.serving(settings)):
        raise UserError("No daemon is running. One that starts reads the files as they are now.")
    count, warnings = signalling.reload(settings, facts["pid"])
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


def _manager() -> "Manager":
    from workrail_actors.cli.service.installing import manager_here

    return manager_here(load_settings())


def _warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}", err=True)
