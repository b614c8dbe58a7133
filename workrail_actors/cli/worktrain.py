"""The `worktrain` command. Its subcommands import what they need only when they run."""

import click

from workrail_actors import __version__
from workrail_actors.cli.completion import completion
from workrail_actors.cli.console import console
from workrail_actors.cli.daemon import daemon
from workrail_actors.cli.demo import demo
from workrail_actors.cli.failure import FriendlyGroup
from workrail_actors.cli.inbox import inbox
from workrail_actors.cli.logs import logs
from workrail_actors.cli.run import run
from workrail_actors.cli.scripting import await_, spawn, tell
from workrail_actors.cli.session import session
from workrail_actors.cli.setup.commands import doctor, init
from workrail_actors.cli.status import status
from workrail_actors.cli.trigger import trigger


@click.group(
    cls=FriendlyGroup,
    commands=[
        await_,
        completion,
        console,
        daemon,
        demo,
        doctor,
        inbox,
        init,
        logs,
        run,
        session,
        spawn,
        status,
        tell,
        trigger,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="worktrain")
def main() -> None:
    """Run Claude agents through workflows, unattended.

    New here? `worktrain demo` shows a whole run, and needs no key. Then type `worktrain init`
    in a repository of your own.
    """
