"""`worktrain spawn`, `await` and `tell`: driving runs from a script."""

import re
from pathlib import Path

import click

from workrail_actors.cli.options import FOLDER, RUN_ID, TEXT
from workrail_actors.cli.plain import print_json
from workrail_actors.cli.session import order
from workrail_actors.domain.orders import Tell
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.text import one_line

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_MOST_NAMED = 10

# Older scripts pass these. The lock file gives the port, and every message is told at once.
_port_option = click.option("-p", "--port", hidden=True, expose_value=False)


def _seconds(_ctx: click.Context, _param: click.Parameter, value: str) -> float:
    if not (parts := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smh]?)", value.strip().lower())):
        raise click.BadParameter(f"{value!r} is not a length of time. Write 90s, 30m or 2h.")
    return float(parts[1]) * _UNITS[parts[2]]


@click.command()
@click.option("-w", "--workflow", required=True, metavar="ID", help="The workflow to run.")
@click.option("-g", "--goal", required=True, help="What the run is to achieve.")
@click.option(
    "-W", "--workspace", type=FOLDER, default=".", help="Where to work. By default, here."
)
@_port_option
def spawn(workflow: str, goal: str, workspace: Path) -> None:
    """Queue a run on the daemon, and print only its id."""
    from workrail_actors.cli.control import dispatch_on, running_daemon

    settings = load_settings()
    if not (daemon := running_daemon(settings)):
        raise UserError(
            "No daemon is running. Start one with `worktrain daemon`, "
            "or use `worktrain run`, which needs none."
        )
    click.echo(dispatch_on(settings, daemon, workflow, goal, workspace))


@click.command("await")
@click.option("-s", "--sessions", required=True, type=TEXT, metavar="ID,...", help="The runs.")
@click.option(
    "-m",
    "--mode",
    type=click.Choice(["all", "any"]),
    default="all",
    help="Wait until all have ended (the default), or until any has succeeded.",
)
@click.option(
    "-t",
    "--timeout",
    default="30m",
    callback=_seconds,
    metavar="TIME",
    help="Such as 90s or 2h. By default, 30m.",
)
@click.option("--json", hidden=True, is_flag=True, expose_value=False)
@_port_option
def await_(sessions: str, mode: str, timeout: float) -> None:
    """Wait for runs to end, and print the outcomes as JSON.

    The exit status is 0 if all succeeded or, with `--mode any`, if one did.
    """
    from workrail_actors.cli.awaiting import await_runs

    if not (handles := sessions.replace(",", " ").split()):
        raise click.BadParameter("give at least one run's id.", param_hint="--sessions")
    results = await_runs(load_settings(), handles, timeout, first_success=mode == "any")
    successes = [result.outcome == "success" for result in results]
    print_json({"results": results, "allSucceeded": all(successes)})
    raise SystemExit(0 if (any if mode == "any" else all)(successes) else 1)


@click.command()
@click.argument("message", type=TEXT)
@click.option("-s", "--session", type=RUN_ID, help="The run. Needed if several are unfinished.")
@click.option("-w", "--workspace", type=FOLDER, help="Choose among the runs in this folder.")
@click.option("-p", "--priority", hidden=True, expose_value=False)
@click.option("--port", hidden=True, expose_value=False)
def tell(message: str, session: str | None, workspace: Path | None) -> None:
    """Give a run a message, which it gets at its next turn."""
    order(_only_unfinished_run(workspace) if session is None else session, Tell(message))


def _only_unfinished_run(workspace: Path | None) -> str:
    from workrail_actors.cli.stored import reading
    from workrail_actors.views import run_list

    with reading(load_settings()) as db:
        found = run_list.unfinished(db)
    match [run for run in found if workspace in (None, Path(run.workspace).resolve())]:
        case [run]:
            return run.id
        case []:
            where = f" in {workspace}" if workspace else ""
            raise UserError(f"No run is unfinished{where}, so nobody would get the message.")
        case several:
            named = (f"\n  {run.id[:8]}  {one_line(run.goal, 60)}" for run in several[:_MOST_NAMED])
            raise UserError(
                f"{len(several)} runs are unfinished. Choose one with --session:{''.join(named)}"
            )
