"""How both commands end on a mistake that the user can mend."""

import io
import sys
from typing import Any

import click

from workrail_actors.errors import UserError
from workrail_actors.text import printable


class FriendlyGroup(click.Group):
    """A group whose commands print a UserError without a traceback, and exit with status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # not every terminal takes UTF-8
        try:
            return super().invoke(ctx)
        except UserError as error:
            # The message may quote a file or a server, which must not steer the terminal.
            raise click.ClickException(printable(str(error))) from error
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise click.ClickException(printable(f"{place}{error.strerror or error}.")) from error
