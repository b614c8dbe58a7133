"""`worktrain trigger`."""

from pathlib import Path

import click

from workrail_actors.cli.options import config_option, json_option
from workrail_actors.cli.plain import counted, print_json, say
from workrail_actors.errors import UserError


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
@config_option
@json_option
def why(trigger_id: str, number: str | None, config_path: Path | None, as_json: bool) -> None:
    """Show a trigger's latest decisions, with the reasons.

    With a NUMBER, only those on that issue or pull request.
    """
    from workrail_actors.cli.trigger_reports import account_of, tell

    digits = number and number.lstrip("#!")
    if digits is not None and not (digits.isdecimal() and len(digits) < 19):
        raise click.BadParameter("write the number alone, such as 42.", param_hint="NUMBER")
    account = account_of(trigger_id, int(digits) if digits else None, config_path)
    if as_json:
        print_json(account.record())
        return
    for line in tell(account):
        say(line)


@trigger.command()
@click.argument("trigger_id", metavar="ID")
@config_option
def test(trigger_id: str, config_path: Path | None) -> None:
    """Show what a trigger would start if it looked now. Changes nothing."""
    from workrail_actors.cli.trigger_rehearsal import rehearse

    for line in rehearse(trigger_id, config_path):
        say(line)
