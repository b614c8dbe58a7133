"""`worktrain demo`."""

import sys

import click


@click.command()
@click.option("--live", is_flag=True, help="Use the real model, with your key. Capped at $1.")
def demo(live: bool) -> None:
    """Watch an agent fix a bug, from webhook to proof.

    It needs no key and no network, and works in a temporary folder.
    """
    from workrail_actors.cli.showing_demo import show_demo

    sys.exit(0 if show_demo(live=live) else 1)
