"""`worktrain completion`."""

import click
from click.shell_completion import get_completion_class


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print a script that completes commands and run ids.

    \b
    In ~/.bashrc:    eval "$(worktrain completion bash)"
    In ~/.zshrc:     eval "$(worktrain completion zsh)"
    In config.fish:  worktrain completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer  # click has these three built in
    click.echo(completer(ctx.find_root().command, {}, "worktrain", "_WORKTRAIN_COMPLETE").source())
