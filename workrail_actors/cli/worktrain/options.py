"""Options that several commands share."""

from contextlib import suppress
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.text import one_line, well_formed

_MAX_COMPLETIONS = 30


class _Text(click.ParamType[str]):
    """Text that SQLite can store, even if the terminal sent invalid UTF-8."""

    name = "text"

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> str:
        return well_formed(value).strip()


class _RunId(_Text):
    """A run's id or a prefix of it, with shell completion."""

    name = "id"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from workrail_actors.cli.worktrain.database import read_database
        from workrail_actors.store import runs
        from workrail_actors.views import run_list

        with suppress(UserError), read_database(load_settings()) as db:
            found = (
                runs.starting_with(db, well_formed(incomplete), _MAX_COMPLETIONS)
                if incomplete
                else run_list.daemon_runs(db, run_list.RunFilter(), _MAX_COMPLETIONS).runs
            )
            length = 8 if len(incomplete) <= 8 else None
            return [CompletionItem(run.id[:length], help=one_line(run.goal, 50)) for run in found]
        return []


TEXT, RUN_ID = _Text(), _RunId()
FOLDER = click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    help="The triggers.yml to use. Otherwise the first one in WORKRAIL_DEFAULT_WORKSPACE, "
    "the current directory and ~/.workrail.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


# Accepted for scripts written for WorkRail, and ignored: the lock file has the port.
port_option = click.option("-p", "--port", hidden=True, expose_value=False)
