"""`worktrain init` and `worktrain doctor`."""

from pathlib import Path

import click

from workrail_actors.cli.options import config_option, json_option
from workrail_actors.cli.plain import counted, print_json


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Ask nothing. Leave out what cannot be found.")
@config_option
def init(yes: bool, config_path: Path | None) -> None:
    """Set up the repository that you are in.

    It reads the remote and the test command, and writes triggers.yml and the soul file. It
    overwrites nothing: a second repository is added to the file in use.
    """
    from workrail_actors.cli.setup.initialising import initialise

    initialise(config_path, ask=not yes)


@click.command()
@config_option
@json_option
def doctor(config_path: Path | None, as_json: bool) -> None:
    """Check the set-up, and give a fix for each failure.

    It signs in to each trigger's forge, and makes one model call of a few tokens. The exit status
    is 1 if anything failed.
    """
    from workrail_actors.cli.setup.examination import examine
    from workrail_actors.cli.terminal import Screen

    marks = {"ok": ("✓ ", "green"), "warning": ("! ", "yellow"), "failed": ("✗ ", "red")}
    screen, findings = Screen(), []
    for finding in examine(config_path):
        findings.append(finding)
        if not as_json:
            screen.prose(finding.message, marks[finding.verdict], f"{finding.area:<11}", indent=0)
    failures = sum(finding.verdict == "failed" for finding in findings)
    if as_json:
        print_json({"ok": not failures, "findings": findings})
    else:
        screen.line()
        screen.line(f"{counted(failures, 'check')} failed." if failures else "Ready to run.")
    raise SystemExit(1 if failures else 0)
