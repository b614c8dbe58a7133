"""How both commands end on a mistake that the user can mend."""

from typing import Any

import click

from workrail_actors.errors import UserError
from workrail_actors.text import printable


class Commands(click.Group):
    """A group whose commands print a UserError without a traceback, and exit with status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            # The message may quote a file or a server, which must not steer the terminal.
            raise click.ClickException(printable(str(error))) from error
