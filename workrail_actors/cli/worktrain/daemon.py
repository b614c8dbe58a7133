"""`worktrain daemon`, and its subcommands that manage the service."""

from contextlib import suppress
from pathlib import Path

import click

from workrail_actors.cli.output import print_json, say, warn
from workrail_actors.cli.worktrain import daemon_client, service_manager
from workrail_actors.cli.worktrain.options import config_option, json_option
from workrail_actors.cli.worktrain.service_manager import ServiceManager
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.process_limits import loading_for_good
from workrail_actors.settings import load_settings
from workrail_actors.text import counted


@click.group(invoke_without_command=True, subcommand_metavar="[COMMAND]")
@config_option
# WorkRail's spelling of three subcommands.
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
    with loading_for_good():
        from workrail_actors.daemon import run_daemon

    run_daemon(config_path)


@daemon.command()
@config_option
@click.pass_obj
def install(group_config_path: Path | None, config_path: Path | None) -> None:
    """Install a systemd user unit, or a launchd agent.

    It records this shell's PATH, and the triggers.yml in use. It records no secret: put those in
    ~/.workrail/.env.
    """
    manager = _manager()
    triggers_file, warnings = service_manager.install(manager, config_path or group_config_path)
    say(f"Installed {manager.file}\nIt serves {triggers_file} from your next log-in.")
    warn(*warnings)
    first = "" if holder(manager.settings.daemon_lock) is None else "worktrain daemon stop && "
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
    """Start the service, and wait until it accepts webhooks."""
    manager = _manager()
    if running := daemon_client.serving_daemon(manager.settings):
        say(f"The daemon is already running (pid {running['pid']}).")
        return
    if not manager.installed:
        raise UserError(
            "No service is installed. Run `worktrain daemon install` first, "
            "or `worktrain daemon` to stay in the foreground."
        )
    service_manager.require_key(manager)
    fix = f"Run `worktrain doctor`, or see: {manager.log_location}"
    try:
        manager.start()
    except UserError as error:
        raise UserError(f"{error}\n{fix}") from error
    if not (running := daemon_client.wait_until_serving(manager.settings)):
        raise UserError(f"The daemon did not start.\n{fix}")
    say(f"The daemon is running (pid {running['pid']}), with webhooks on port {running['port']}.")


@daemon.command()
def stop() -> None:
    """Stop the daemon. Its runs continue at the next start."""
    manager = _manager()
    running = daemon_client.serving_daemon(manager.settings)
    if manager.installed:
        # Even if no daemon is up, since the service may be about to restart it. If this fails,
        # the signal is enough: neither systemd nor launchd restarts a daemon that exits cleanly.
        with suppress(UserError):
            manager.stop()
    if running:
        daemon_client.stop_daemon(manager.settings, running["pid"])
    say("The daemon has stopped." if running else "No daemon is running.")


@daemon.command()
def reload() -> None:
    """Reload the configuration, and say whether it was accepted."""
    settings = load_settings()
    if not (running := daemon_client.serving_daemon(settings)):
        raise UserError("No daemon is running. It will read the configuration when it starts.")
    count, warnings = daemon_client.reload_daemon(settings, running["pid"])
    say(f"Reloaded, with {counted(count, 'trigger')}.")
    warn(*warnings)


@daemon.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether it is running, and installed."""
    manager = _manager()
    info = holder(manager.settings.daemon_lock) or {}
    running = "port" in info
    if as_json:
        print_json({"running": running, "installed": manager.installed} | (info if running else {}))
        return
    if running:
        say(f"Running (pid {info['pid']}), with the triggers of {info['triggersFile']}")
    else:
        say("Not running.")
    if manager.installed:
        say(f"Installed as {manager.file}\nIts output: {manager.log_location}")
    else:
        say("Not installed as a service.")


def _manager() -> ServiceManager:
    return service_manager.platform_manager(load_settings())
