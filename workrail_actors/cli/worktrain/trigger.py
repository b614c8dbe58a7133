"""`worktrain trigger`: validating triggers, and explaining their decisions.

The configuration and the forges are slow to import, and `why` seldom needs them.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from workrail_actors.cli.output import print_json, say
from workrail_actors.cli.worktrain.daemon_client import config_in_force
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.options import TEXT, config_option, json_option
from workrail_actors.clock import iso_time
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import decision_log
from workrail_actors.text import counted
from workrail_actors.views.config_status import ConfigStatus
from workrail_actors.views.trigger_history import NO_HISTORY, TriggerHistory, history, item_number

_MAX_DECISIONS = 20


@click.group()
def trigger() -> None:
    """Check triggers, and ask what they did."""


@trigger.command()
@config_option
@json_option
def validate(config_path: Path | None, as_json: bool) -> None:
    """Check triggers.yml, with no daemon and no forge.

    The exit status is 1 if a trigger cannot start.
    """
    from workrail_actors.service.config import load_config

    config = load_config(config_path)
    if not config.file.path.is_file():
        raise UserError(f"{config.file.path} does not exist. Name your file with --config.")
    problems = config.file.problems
    errors = [problem.message for problem in problems if problem.skipped is not None]
    warnings = [message for message in config.warnings if message not in errors]
    if as_json:
        found = {"triggers": list(config.triggers), "errors": errors, "warnings": warnings}
        print_json({"file": str(config.file.path), **found})
    else:
        for message in config.warnings:
            say(f"{'error' if message in errors else 'warning'}: {message}")
        for entry in config.triggers.values():
            say(f"ok: {entry.id} ({entry.provider}) runs {entry.workflow_id}")
        say(f"{config.file.path}: {counted(len(config.triggers), 'trigger')} can start.")
    if errors:
        raise click.exceptions.Exit(1)


@trigger.command()
@click.argument("trigger_id", metavar="ID")
@click.argument("number", required=False)
@click.option("--search", type=TEXT, default="", help="Only decisions that mention this text.")
@config_option
@json_option
def why(
    trigger_id: str, number: str | None, search: str, config_path: Path | None, as_json: bool
) -> None:
    """Show a trigger's latest decisions, with the reasons.

    With a NUMBER, only those on that issue or pull request.
    """
    item = item_number(number or "")
    if number is not None and item is None:
        raise click.BadParameter("write the number alone, such as 42.", param_hint="NUMBER")
    settings, found, has_run = load_settings(), NO_HISTORY, False
    if settings.database.exists():
        with read_database(settings) as db:
            found = history(db, trigger_id, item, search, _MAX_DECISIONS)
            has_run = bool(found.state or decision_log.recent(db, trigger_id, item, 1))
    status, notices = _ask_daemon(settings, trigger_id)
    if not has_run:
        from workrail_actors.service.config import load_config

        # Only now is triggers.yml loaded, as its secrets may not be set in this shell.
        status = status if status and not config_path else load_config(config_path).status()
        if not (summary := status.trigger(trigger_id)):
            raise UserError(status.why_absent(trigger_id))
        if summary.provider != "generic":
            raise UserError(f"{trigger_id!r} has never run. Start the daemon, or reload it.")
        if item is not None:
            raise UserError(f"{trigger_id!r} is generic, so it has no items. Leave out the number.")
    if as_json:
        print_json(_history_json(trigger_id, found) | {"notices": notices})
    else:
        _show_history(found, notices)


@trigger.command()
@click.argument("trigger_id", metavar="ID")
@config_option
def test(trigger_id: str, config_path: Path | None) -> None:
    """Show what a trigger would start if it polled now. Changes nothing."""
    from workrail_actors.cli.worktrain.trigger_forecast import forecast

    for line in forecast(trigger_id, config_path):
        say(line)


def _utc_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%SZ}"


def _ask_daemon(settings: Settings, trigger_id: str) -> tuple[ConfigStatus | None, list[str]]:
    """The configuration in force, and why the trigger may not be doing what its file says."""
    if "port" not in (daemon := holder(settings.daemon_lock) or {}):
        return None, ["The daemon is not running."]
    try:
        status = config_in_force(settings, daemon)
    except UserError as error:
        return None, [str(error)]
    in_force = status.trigger(trigger_id)
    return status, status.reload_notices if in_force else [status.why_absent(trigger_id)]


def _history_json(trigger_id: str, found: TriggerHistory) -> dict[str, Any]:
    state = found.state
    return {
        "triggerId": trigger_id,
        "startedAt": state and iso_time(state.started_at),
        "polledAt": state and iso_time(state.polled_at),
        "error": state and state.error,
        "decisions": [
            {"at": iso_time(d.at), "kind": d.kind, "number": d.number}
            | {"outcome": d.outcome, "reason": d.reason, "sessionId": d.run_id}
            for d in reversed(found.decisions)
        ],
    }


def _show_history(found: TriggerHistory, notices: list[str]) -> None:
    if state := found.state:
        last = f"; up to date as of {_utc_time(state.polled_at)}" if state.polled_at else ""
        say(f"Watching since {_utc_time(state.started_at)}{last}.")
    if state and state.error:
        say(f"The last poll did not finish: {state.error}")
    for notice in notices:
        say(notice)
    if found.has_older:
        say("There are older decisions. To find one, give an item's number or --search.")
    for d in reversed(found.decisions):
        name = f"{d.kind} {d.number}  " if d.kind else ""
        run = f" (run {d.run_id[:8]}, {found.run_states[d.run_id]})" if d.run_id else ""
        say(f"{_utc_time(d.at)}  {name}{d.outcome}{run}\n    {d.reason}")
    if found.why_none:
        say(found.why_none)
