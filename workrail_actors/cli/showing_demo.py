"""What `worktrain demo` prints."""

from contextlib import closing

from rich.console import Console
from rich.syntax import Syntax

from workrail_actors.cli.progress import watch
from workrail_actors.demo import sample
from workrail_actors.demo.stage import set_stage
from workrail_actors.store import work
from workrail_actors.store.database import Database
from workrail_actors.store.runs import State
from workrail_actors.text import printable


def show_demo(*, live: bool) -> bool:
    console = Console(highlight=False, markup=False)

    def heading(text: str) -> None:
        console.print(f"\n{text}", style="bold")

    with set_stage(live=live) as stage:
        console.print("WorkTrain demo", style="bold")
        console.print(
            "The model is real, and is paid for with your key."
            if live
            else "Only the model is scripted. The daemon, the webhook, the tools and the checks "
            "are real."
        )
        if stage.sandbox:
            console.print(f"Commands run in a sandbox ({stage.sandbox}).")
        else:
            console.print(
                "No sandbox works on this machine, so the script's commands run without one. "
                "A real agent would not be started.",
                style="yellow",
            )
        heading(f"POST {stage.webhook_url()}")
        console.print(f'"{sample.TITLE}"\n')
        run = watch(stage.settings, stage.report_bug(), console, stage.check_daemon)

        heading("The change")
        diff = printable(sample.git(stage.repository, "diff", "--no-ext-diff", "main").rstrip())
        console.print(Syntax(diff or "(none)", "diff", theme="ansi_dark"))
        with closing(Database(stage.settings.database)) as store, store.reading() as db:
            for check in work.checks(db, run.id)[-1:]:
                heading(f"The tests, as the host ran them: {check.command}")
                console.print(printable(check.output.strip()))
    heading("Next, with your ANTHROPIC_API_KEY set")
    if not live:
        console.print("  worktrain demo --live")
    console.print('  worktrain run wr.coding-task --goal "..." --workspace YOUR_REPOSITORY')
    return run.state is State.SUCCESS
