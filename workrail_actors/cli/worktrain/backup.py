"""`worktrain backup`."""

from pathlib import Path

import click

from workrail_actors.archive.create import create_archive
from workrail_actors.cli.output import counted, say, short_path, warn
from workrail_actors.cli.worktrain.options import config_option
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.masking import Masker
from workrail_actors.service.config import load_config, secret_settings
from workrail_actors.settings import Settings, load_settings


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@config_option
def backup(file: Path, config_path: Path | None) -> None:
    """Write history and unfinished work to an archive.

    The daemon may keep running. The archive has no secrets and no configuration. The exit status
    is 1 if it lacks the files of a run.
    """
    settings = load_settings()
    created = create_archive(file.absolute(), settings, _masker(settings, config_path))
    contents, size = created.contents, file.stat().st_size / 1e6
    say(
        f"Wrote {short_path(file)} ({size:,.1f} MB), with {counted(contents.runs, 'run')}, "
        f"{len(contents.unfinished):,} of them unfinished."
    )
    for run in contents.in_place:
        warn(f"Run {run.id[:8]} works in {run.workspace}, which you have to back up yourself.")
    if created.left_out:
        raise UserError("\n".join(created.left_out))


def _masker(settings: Settings, config_path: Path | None) -> Masker:
    """For the daemon's secrets. A mistake in the configuration must not prevent a backup."""
    in_use = (holder(settings.daemon_lock) or {}).get("triggersFile")
    masker = Masker(secret_settings(settings))
    try:
        masker.add(load_config(config_path or (Path(in_use) if in_use else None)).secrets)
    except UserError as error:
        warn(masker.text(f"The archive is not searched for the triggers' secrets. {error}"))
    return masker
