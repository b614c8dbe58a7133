"""The `worktrain` command. Each subcommand is in the module of the same name."""

import atexit
import gc

import click

from workrail_actors import __version__
from workrail_actors.cli.group import LazyGroup

# The first line of each command's docstring. A test keeps the two the same.
_SUMMARIES = {
    "await": "Wait for runs to end, and print the outcomes as JSON.",
    "backup": "Write history and unfinished work to an archive.",
    "completion": "Print a script that completes commands and run ids.",
    "console": "Open the web console, signed in.",
    "daemon": "Serve the triggers, or manage the service that does.",
    "demo": "Watch an agent fix a bug, open a pull request, and follow up on its review.",
    "doctor": "Check the configuration, and give a fix for each failure.",
    "health": "Check that this machine's daemon or worker is alive.",
    "inbox": "Print what the daemon has to tell you, and mark it read.",
    "init": "Set up the repository that you are in.",
    "logs": "Print today's events.",
    "restore": "Restore an archive, or a copy of the database.",
    "run": "Run one workflow, and show its progress.",
    "session": "List, replay and control runs.",
    "spawn": "Queue a run on the daemon, and print only its id.",
    "stats": "Show how many pull requests were merged, and at what cost.",
    "status": "Show what is running and what it costs, or one run.",
    "tell": "Give a run a message, which it gets at its next turn.",
    "trigger": "Check triggers, and ask what they did.",
    "user": "Give your team access to the console and the API.",
    "worker": "Run the commands of a daemon's runs on this machine.",
}


@click.group(
    cls=LazyGroup,
    package=__name__,
    summaries=_SUMMARIES,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="worktrain")
def main() -> None:
    """Run Claude agents through workflows, unattended.

    New here? `worktrain demo` shows a whole run, and needs no key. Then type `worktrain init`
    in a repository of your own.
    """
    atexit.register(gc.freeze)  # collecting every module on the way out is a fifth of a command
