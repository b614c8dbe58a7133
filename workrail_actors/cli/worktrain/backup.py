"""`worktrain backup`."""

from pathlib import Path

import click

from workrail_actors.archive.create import create_archive
from workrail_actors.cli.output import say, short_path, warn
from workrail_actors.cli.worktrain.masker import daemon_masker
from workrail_actors.cli.worktrain.options import config_option
from workrail_actors.errors import UserError
from workrail_actors.settings import load_settings
from workrail_actors.text import counted


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@config_option
def backup(file: Path, config_path: Path | None) -> None:
    """Write history and unfinished work to an archive.

    The daemon may keep running. The archive has no secrets and no configuration. The exit status
    is 1 if it lacks the files of a run.
    """
    settings = load_settings()
    created = create_archive(file.absolute(), settings, daemon_masker(settings, config_path))
    contents, size = created.contents, file.stat().st_size / 1e6
    say(
        f"Wrote {short_path(file)} ({size:,.1f} MB), with {counted(contents.runs, 'run')}, "
        f"{len(contents.unfinished):,} of them unfinished."
    )
    for run in contents.in_place:
        warn(f"Run {run.id[:8]} works in {run.workspace}, which you have to back up yourself.")
    if created.left_out:
        raise UserError("\n".join(created.left_out))
