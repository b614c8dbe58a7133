"""`worktrain demo`."""

import re
import sys

import click
from rich.console import Console
from rich.markdown import Markdown
from rich.padding import Padding
from rich.syntax import Syntax

from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.run import watch
from workrail_actors.demo import scenario
from workrail_actors.demo.scenario import start_scenario
from workrail_actors.store import progress
from workrail_actors.store.runs import RunState
from workrail_actors.text import printable


@click.command()
@click.option("--live", is_flag=True, help="Use the real model, with your key. Capped at $1.")
def demo(live: bool) -> None:
    """Watch an agent fix a bug, from webhook to proof.

    It needs no key and no network, and works in a temporary folder.
    """

    sys.exit(0 if show_demo(live=live) else 1)


# What `worktrain demo` prints.


def show_demo(*, live: bool) -> bool:
    console = Console(highlight=False, markup=False)

    def heading(text: str) -> None:
        console.print(f"\n{text}", style="bold")

    with start_scenario(live=live) as stage:
        console.print("WorkTrain demo", style="bold")
        console.print(
            "The model is real, and is paid for with your key. GitHub is a stand-in on loopback."
            if live
            else "The model is scripted, and GitHub is a stand-in. Both are on loopback."
        )
        console.print("The daemon, the webhook, git, the tools and the checks are real.")
        if stage.sandbox:
            console.print(f"Commands run in a sandbox ({stage.sandbox}).")
        else:
            console.print(
                "No sandbox works on this machine, so the script's commands run without one. "
                "A real agent would not be started.",
                style="yellow",
            )
        heading(f'A maintainer labels issue #1, "{scenario.TITLE}"')
        console.print(f"POST {stage.webhook_url()}\n", style="dim")
        run = watch(stage.settings, stage.label_issue(), console, stage.check_daemon, notes=False)
        stage.wait_for_last_word(run.id)

        for comment in stage.forge.comments:
            heading("The status comment on the issue")
            console.print(_posted(comment["body"]))
        for pull in stage.forge.pulls:
            heading(printable(f"Pull request #{pull['number']}: {pull['title']}"))
            console.print(_posted(pull["body"]))
            heading("The change, as it was pushed")
            branch = pull["head"]["ref"]
            diff = scenario.git(stage.remote, "diff", "--no-ext-diff", f"main...{branch}")
            console.print(Syntax(printable(diff.rstrip()), "diff", theme="ansi_dark"))
        with read_database(stage.settings) as db:
            for check in progress.checks(db, run.id)[-1:]:
                heading(f"The tests, as the host ran them: {check.command}")
                console.print(printable(check.output.strip()))
    heading("Next, with your ANTHROPIC_API_KEY set")
    if not live:
        console.print("  worktrain demo --live")
    console.print('  worktrain run wr.coding-task --goal "..." --workspace YOUR_REPOSITORY')
    return run.state is RunState.SUCCESS


def _posted(body: str) -> Padding:
    """About as a forge would show it."""
    visible = re.sub(r"</?sub>|<!--.*-->", "", printable(body))
    return Padding(Markdown(visible, hyperlinks=False), (0, 2), expand=False)
