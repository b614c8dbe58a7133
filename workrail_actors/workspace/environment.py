"""The environment: a copy of all that setup left, taken before the agent could change it."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.private_files import private_folder, remove_path
from workrail_actors.text import one_line
from workrail_actors.workspace.sandbox.scratch import Scratch

# Never hard links: a write through one would change both copies.
_COPY = ("/bin/cp", "-a", "--reflink=auto") if sys.platform == "linux" else ("/bin/cp", "-a")


class Environment:
    """It holds absolute paths, so it is of use only in the folders where it was built."""

    def __init__(self, scratch: Scratch, folder: Path) -> None:
        self._path = scratch.root / "environment"
        self._folders = {"files": folder, "home": scratch.home, "tmp": scratch.tmp}

    @property
    def exists(self) -> bool:
        return (self._path / "written.json").exists()

    def capture(self, created: Collection[str], rewritten: Collection[str]) -> None:
        """Copy what setup `created` in the workspace, and its home and temporary folder.

        `rewritten` are the tracked files that it changed.
        """
        remove_path(self._path)
        for name in "home", "tmp":
            _copy_missing(self._folders[name], private_folder(self._path / name))
        files = private_folder(self._path / "files")
        for root in created:
            (files / root).parent.mkdir(parents=True, exist_ok=True)
            _copy(self._folders["files"] / root, files / root)
        written = json.dumps([*created, *rewritten])
        (self._path / "written.json").write_text(written, encoding="utf-8")

    def apply(self) -> None:
        """Copy it into the folders. A file that is there already stays as it is."""
        for name, folder in self._folders.items():
            if name != "files":
                remove_path(folder)
            _copy_missing(self._path / name, private_folder(folder))

    def left_alone(self, paths: Collection[str]) -> list[str]:
        """Those of these files that setup did not write when it built this environment."""
        written = json.loads((self._path / "written.json").read_bytes()) if self.exists else []
        folders = tuple(path for path in written if path.endswith("/"))
        return [path for path in paths if path not in written and not path.startswith(folders)]


def _copy_missing(source: Path, target: Path) -> None:
    """Merge one folder into another. No link is followed, as a commit may have put it there."""
    for entry in source.iterdir():
        there = target / entry.name
        if not os.path.lexists(there):
            _copy(entry, there)
        elif _is_folder(entry) and _is_folder(there):
            _copy_missing(entry, there)


def _copy(source: Path, target: Path) -> None:
    if source.is_file() and not source.is_symlink():
        shutil.copy2(source, target)
        return
    # By a relative path: a `cp` that outlives the daemon must not reach the agent's folder.
    argv = [*_COPY, str(source), f"./{target.name}"]
    copied = subprocess.run(argv, cwd=target.parent, capture_output=True, errors="replace")
    if copied.returncode:
        raise UserError(f"What setup installed could not be copied: {one_line(copied.stderr, 300)}")


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
