"""The click groups behind both commands: error reporting, and importing subcommands on demand."""

import io
import sys
from collections.abc import Mapping
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click
from click.shell_completion import CompletionItem

from workrail_actors.errors import UserError
from workrail_actors.text import printable


class UserErrorGroup(click.Group):
    """A group whose commands print a UserError without a traceback, and exit with status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # not every terminal supports UTF-8
        try:
            return super().invoke(ctx)
        except UserError as error:
            # The message may quote a file or a server, so escape any control characters.
            raise click.ClickException(printable(str(error))) from error
        except BrokenPipeError:
            raise  # click exits quietly, as `| head` expects
        except OSError as error:
            path = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{path}{error.strerror or error}.")) from error


class LazyGroup(UserErrorGroup):
    """A group that imports a command only when it is used.

    The command `x` is the function `x` in the module `package.x`; a Python keyword gets a trailing
    underscore. Help and the completion of command names use `summaries`, and import nothing.
    """

    def __init__(self, *, package: str, summaries: Mapping[str, str], **options: Any) -> None:
        placeholders = [click.Command(name, help=text) for name, text in summaries.items()]
        super().__init__(commands=placeholders, **options)
        self._package = package

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            return None
        name = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = getattr(import_module(f"{self._package}.{name}"), name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        click.Group(commands=self.commands).format_commands(ctx, formatter)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        names = [
            CompletionItem(name, help=command.get_short_help_str())
            for name, command in self.commands.items()
            if name.startswith(incomplete)
        ]
        return names + click.Command.shell_complete(self, ctx, incomplete)
