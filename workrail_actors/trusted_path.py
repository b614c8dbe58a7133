"""Where the host may look for the programs that it runs outside the sandbox.

The operator's PATH often leads into a project, through its virtual environment for one. So each
folder that a run gets to write is marked first, and stays marked across restarts.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from workrail_actors.private_files import private_folder
from workrail_actors.settings import Settings

# For a look at a repository that does not need the operator's own tools.
SYSTEM_PATH = f"{os.defpath}:/usr/local/bin:/opt/homebrew/bin"


def _mark(settings: Settings, folder: Path) -> Path:
    return settings.home / "written" / hashlib.sha256(bytes(folder)).hexdigest()[:32]


def mark_as_written(settings: Settings, folders: Iterable[Path]) -> None:
    for folder in map(Path, map(os.path.realpath, folders)):
        mark = _mark(settings, folder)
        if not folder.is_relative_to(os.path.realpath(settings.home)) and not mark.exists():
            private_folder(mark.parent)
            mark.touch(0o600)


def trusted_path(settings: Settings) -> str:
    """The PATH without its relative entries, and those in which a run could have left a program."""

    def trusted(entry: Path) -> bool:
        # Each folder on the way counts: a link that a run can replace may lead anywhere.
        on_the_way = {Path(os.path.realpath(step)) for step in (entry, *entry.parents)}
        around = {folder for step in on_the_way for folder in (step, *step.parents)}
        return entry.is_absolute() and not any(_mark(settings, f).exists() for f in around)

    entries = settings.get("PATH", os.defpath).split(os.pathsep)
    # An empty PATH would mean the current directory.
    return os.pathsep.join(entry for entry in entries if trusted(Path(entry))) or os.devnull
