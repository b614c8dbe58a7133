"""`worktrain demo`."""

import re
import sys

import click
from rich.console import Console
from rich.markdown import Markdown
from rich.padding import Padding
from rich.syntax import Syntax

from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.run_progress import watch
from workrail_actors.demo import scenario
from workrail_actors.demo.cluster import LOST_AFTER_S
from workrail_actors.demo.scenario import start_scenario
from workrail_actors.demo.script import REVIEW, TITLE
from workrail_actors.store import progress
from workrail_actors.store.runs import Run, RunState
from workrail_actors.text import printable


@click.command()
@click.option("--live", is_flag=True, help="Use the real model, with your key. Capped at $1.50.")
@click.option(
    "--workers",
    type=click.IntRange(2, 8),
    metavar="N",
    help="Run it on N workers, and kill one in mid-run. Needs `temporal` on the PATH.",
)
def demo(live: bool, workers: int | None) -> None:
    """Watch an agent fix a bug, open a pull request, and follow up on its review.

    It needs no key and no network, and works in a temporary folder.
    """
    console = Console(highlight=False, markup=False)

    def heading(text: str) -> None:
        console.print(f"\n{text}", style="bold")

    with start_scenario(live=live, worker_count=workers or 0) as running:
        console.print("WorkTrain demo", style="bold")
        console.print(
            "The model is real, and is paid for with your key. GitHub is a stand-in on loopback."
            if live
            else "The model is scripted, and GitHub is a stand-in. Both are on loopback."
        )
        console.print("The daemon, the webhook, git, the tools and the checks are real.")
        if running.sandbox:
            console.print(f"Commands run in a sandbox ({running.sandbox}).")
        else:
            console.print(
                "No sandbox works on this machine, so the script's commands run without one. "
                "A real agent would not be started.",
                style="yellow",
            )
        if workers:
            names = ", ".join(running.wait_for_workers())
            console.print(f"Temporal is real, and so are the workers that are ready: {names}.")
        heading(f'A maintainer labels issue #1, "{TITLE}"')
        console.print(f"POST {running.webhook_url()}\n", style="dim")
        run = _watch(running, running.label_issue(), console)
        running.wait_for_deliveries(run.id)

        for comment in running.forge.comments["1"]:
            heading("The status comment on the issue")
            console.print(_rendered(comment["body"]))
        for pull_request in running.forge.pulls:
            heading(printable(f"Pull request #{pull_request['number']}: {pull_request['title']}"))
            console.print(_rendered(pull_request["body"]))
            heading("The change, as it was pushed")
            branch = pull_request["head"]["ref"]
            console.print(_diff(running, f"main...{branch}"))
        with read_database(running.settings) as db:
            checks = [each for each in progress.checks(db, run.id) if each.source == "checks"]
            for check in checks[-1:]:
                heading(f"The tests, as the host ran them: {check.command}")
                console.print(printable(check.output.strip()))
        if run.state is RunState.SUCCESS and running.forge.pulls:
            opened = scenario.git(running.remote, "rev-parse", branch)
            heading("The maintainer requests changes, in a comment on bill.py")
            console.print(f"{REVIEW}\n")
            run = _watch(running, running.request_changes(), console)
            running.wait_for_deliveries(run.id)
            heading("The follow-up's commit, on the same pull request")
            console.print(_diff(running, f"{opened}..{branch}"))
            for reply in running.forge.thread[1:]:
                heading("The reply in the thread")
                console.print(_rendered(reply["body"]))
    heading("Next, with your ANTHROPIC_API_KEY set")
    if not live:
        console.print("  worktrain demo --live")
    console.print('  worktrain run wr.coding-task --goal "..." --workspace YOUR_REPOSITORY')
    sys.exit(0 if run.state is RunState.SUCCESS else 1)


def _watch(running: scenario.Scenario, run_id: str, console: Console) -> Run:
    """Show a run. With workers, say where it is, and kill the first to finish a step."""
    shown, is_due = None, False

    def look() -> None:
        nonlocal shown, is_due
        running.check_daemon()
        if not (running.cluster and (worker := running.worker_of(run_id))):
            return
        if worker != shown:
            console.print(f"● The run is on {worker}", style="bold cyan")
            shown = worker
        if is_due and not running.killed.is_set():
            running.kill_worker(worker)
            console.print(f"● kill -9 {worker}", style="bold red")
            console.print(f"  After {LOST_AFTER_S} s of silence, it will count as lost.")
        is_due = running.steps_done(run_id) > 0  # the step is shown before the next look

    return watch(running.settings, run_id, console, look, notes=False)


def _diff(running: scenario.Scenario, commits: str) -> Syntax:
    diff = scenario.git(running.remote, "diff", "--no-ext-diff", commits)
    return Syntax(printable(diff.rstrip()), "diff", theme="ansi_dark")


def _rendered(body: str) -> Padding:
    """Markdown, roughly as a forge would display it."""
    visible = re.sub(r"</?(sub|details|summary)>|<!--.*-->", "", printable(body))
    return Padding(Markdown(visible, hyperlinks=False), (0, 2), expand=False)
