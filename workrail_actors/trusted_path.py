"""The PATH for programs that the host runs outside the sandbox.

The operator's PATH often points into a project, such as its virtual environment, where an agent
could leave a program. So each folder is marked before a run may write to it, and stays marked
across restarts.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from workrail_actors.private_files import private_folder
from workrail_actors.settings import Settings

# For git commands that need none of the operator's own tools.
SYSTEM_PATH = f"{os.defpath}:/usr/local/bin:/opt/homebrew/bin"


def _marker(settings: Settings, folder: Path) -> Path:
    return settings.home / "written" / hashlib.sha256(bytes(folder)).hexdigest()[:32]


def mark_as_written(settings: Settings, folders: Iterable[Path]) -> None:
    for folder in map(Path, map(os.path.realpath, folders)):
        marker = _marker(settings, folder)
        if not folder.is_relative_to(os.path.realpath(settings.home)) and not marker.exists():
            private_folder(marker.parent)
            marker.touch(0o600)


def is_trusted(settings: Settings, path: Path) -> bool:
    """Whether a path is absolute, and outside every folder that a run could have written to."""
    # Check every parent too: a run could have replaced any of them with a symlink.
    resolved = {Path(os.path.realpath(step)) for step in (path, *path.parents)}
    enclosing = {folder for step in resolved for folder in (step, *step.parents)}
    return path.is_absolute() and not any(_marker(settings, f).exists() for f in enclosing)


def trusted_path(settings: Settings) -> str:
    """Return PATH without relative entries, and without those that a run could have written to."""
    entries = settings.get("PATH", os.defpath).split(os.pathsep)
    trusted = (entry for entry in entries if is_trusted(settings, Path(entry)))
    # An empty PATH would mean the current directory.
    return os.pathsep.join(trusted) or os.devnull
