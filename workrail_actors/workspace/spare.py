"""The spare: a workspace, home and temporary folder that hold most of what a trial needs.

Writing a large checkout or environment takes seconds, and changing a few of its files does not.
"""

import os
import stat
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from workrail_actors.private_files import private_folder, remove_path, replace_private_file


class Spare:
    """Either made ahead and unused, or left by the last trial. No sandbox can reach it."""

    def __init__(self, scratch: Path) -> None:
        self._root = scratch / "spare"
        self.paths = self._root / "files", self._root / "home", self._root / "tmp"
        self._unused = self._root / "unused"  # exists if no command has run in the folders
        self._listing = scratch / "spare-listing"  # the `_signature` of all that the host wrote

    def list_files(self, paths: Sequence[Path]) -> None:
        """Note what these folders hold. Call it once they are filled, before any command runs."""
        signatures = (
            each
            for number, path in enumerate(paths)
            for each in _signatures(str(path), f"{number}")
        )
        replace_private_file(self._listing, os.fsencode("\0".join(signatures)))

    def mark_unused(self) -> None:
        self._unused.touch()

    @property
    def is_unused(self) -> bool:
        return self._unused.exists()

    def put(self, paths: Sequence[Path]) -> None:
        """Make a finished trial's folders the spare, unless there is one already."""
        if self._listing.exists() and not self._root.exists():
            private_folder(self._root)
            for path, spare in zip(paths, self.paths, strict=True):
                path.rename(spare)

    def take(self, paths: Sequence[Path], *, only_unused: bool) -> bool:
        """Move it to these paths, and return whether there was one. Raises OSError.

        Used folders are first rid of everything that a command has made, changed or moved.
        """
        if not self.is_unused:
            if only_unused or not (self._root.exists() and self._listing.exists()):
                return False
            listed = set(os.fsdecode(self._listing.read_bytes()).split("\0"))
            for number, spare in enumerate(self.paths):
                _remove_unlisted(str(spare), f"{number}", listed)
        self._unused.unlink(missing_ok=True)
        for path, spare in zip(paths, self.paths, strict=True):
            remove_path(path)
            private_folder(spare).rename(path)
        self._root.rmdir()
        return True

    def discard(self) -> None:
        for path in self._unused, self._listing, self._root:
            remove_path(path)


def _signature(name: str, status: os.stat_result) -> str:
    """For a file, it changes with every write: a command can set the mtime, but not the ctime."""
    version = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return f"{status.st_mode} {'' if stat.S_ISDIR(status.st_mode) else version} {name}"


def _signatures(path: str, name: str) -> Iterator[str]:
    yield _signature(name, status := os.lstat(path))
    for inner in os.listdir(path) if stat.S_ISDIR(status.st_mode) else ():  # noqa: PTH208
        yield from _signatures(f"{path}/{inner}", f"{name}/{inner}")


def _remove_unlisted(path: str, name: str, listed: Collection[str]) -> bool:
    """Return whether anything is left. An empty folder goes too, as it may be another commit's."""
    is_left = _signature(name, status := os.lstat(path)) in listed
    if is_left and stat.S_ISDIR(status.st_mode):
        names = os.listdir(path)  # noqa: PTH208
        is_left = sum(_remove_unlisted(f"{path}/{n}", f"{name}/{n}", listed) for n in names) > 0
    if not is_left:
        remove_path(Path(path))
        if os.path.lexists(path):
            raise OSError(f"{path} cannot be removed")
    return is_left
