"""Putting other folders at the paths of the agent's workspace, home and temporary folder.

Proof needs a clean checkout at the path where setup built its environment, and not every sandbox
can mount one folder over another. So the agent's folders are renamed for the while.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from workrail_actors.private_files import remove_path, replace_private_file


class FolderSwap:
    """Callers hold the workspace's lock. `recover` finishes a swap that a crash cut short."""

    def __init__(self, folder: Path, scratch: Path, record: Path) -> None:
        self.paths = folder, scratch / "home", scratch / "tmp"
        self.kept_paths = tuple(map(_kept, self.paths))
        self._keeps = record / "swap-keeps"  # exists if the folders in place are worth keeping

    @contextmanager
    def swapped(self, key: str | None) -> Iterator[bool]:
        """Set the agent's folders aside, and yield whether those kept under `key` took their place.

        If not, the paths are free. Without a key, what was kept earlier stays for later.
        """
        reused = bool(key) and self._kept_key.exists() and self._kept_key.read_text("ascii") == key
        reused = reused and all(path.is_dir() for path in self.kept_paths)
        if key and not reused:
            self.discard_kept()
        try:
            for path in self.paths:
                path.rename(_agents(path))
            if reused:
                self._keeps.touch()
                for path in self.paths:
                    _kept(path).rename(path)
            yield reused
        finally:
            self.recover()

    def keep_as(self, key: str) -> None:
        """Keep the folders that are now in place, for the next swap with this key."""
        replace_private_file(self._kept_key, key.encode())
        self._keeps.touch()

    @property
    def is_keeping(self) -> bool:
        return self._keeps.exists()

    def written_since_kept(self, paths: Iterable[Path]) -> bool:
        """Whether any of these files was written after the last call of `keep_as`."""
        kept_ns = self._kept_key.stat().st_ctime_ns
        return any(os.path.lexists(path) and path.lstat().st_ctime_ns > kept_ns for path in paths)

    def discard_kept(self) -> None:
        for path in self._kept_key, *self.kept_paths:
            remove_path(path)

    def recover(self) -> None:
        for path in self.paths:
            if _agents(path).is_dir():
                if self.is_keeping and path.is_dir() and not _kept(path).exists():
                    path.rename(_kept(path))
                remove_path(path)
                _agents(path).rename(path)
        self._keeps.unlink(missing_ok=True)

    @property
    def _kept_key(self) -> Path:
        return self._keeps.with_name("swap-key")


def _agents(path: Path) -> Path:
    return path.with_name(f"{path.name}.agent")


def _kept(path: Path) -> Path:
    return path.with_name(f"{path.name}.kept")
