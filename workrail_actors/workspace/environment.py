"""The environment: a copy of all that setup left, taken before the agent could change it."""

import json
import mmap
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from workrail_actors.errors import ProgramFailed
from workrail_actors.private_files import private_folder, remove_path
from workrail_actors.text import one_line
from workrail_actors.workspace.git.snapshot import TrackedFolder, is_folder_in
from workrail_actors.workspace.sandbox.scratch import Scratch, short_link

# Never hard links: a write through one would change both copies.
_COPY = ("/bin/cp", "-a", "--reflink=auto") if sys.platform == "linux" else ("/bin/cp", "-a")
FOLDER_NAME = "environment"
_IN_CACHE_FOLDER = (
    "pip",
    "uv",
    "pipenv",
    "pdm",
    "pypoetry/cache",
    "pypoetry/artifacts",
    "yarn",
    "node/corepack",
    "node-gyp",
    "ms-playwright",
    "composer",
)
# Package managers' downloads, under the home folder. Unlike what is installed from them, these
# work at any path and for any commit.
_DOWNLOADS = (
    *(f"{caches}/{tool}" for caches in (".cache", "Library/Caches") for tool in _IN_CACHE_FOLDER),
    ".npm/_cacache",
    ".local/share/pnpm/store",
    "Library/pnpm/store",
    ".yarn/berry/cache",
    ".bun/install/cache",
    ".cargo/registry",
    ".cargo/git",
    "go/pkg/mod",
    ".m2/repository",
    ".gradle/caches/modules-2",
    ".gradle/wrapper",
    ".nuget/packages",
    ".bundle/cache",
)
_NPM_INDEX = ".npm/_cacache/index-v5"
_NPM_PACKAGE = re.compile(rb'"key":"[^"]*/-/[^"]*\.tgz"')
_MADE_BY_UV = re.compile(rb"^uv *=", re.MULTILINE)
# Logs, and compilers' caches that are keyed by path. They name the workspace, and do no harm.
_HARMLESS = ("home/.npm/_logs", "tmp/node-compile-cache", "tmp/tsx-")


class Environment:
    """A run's own, or a link to one in the `SetupCache`. It may hold absolute paths."""

    def __init__(self, scratch_root: Path, folder: Path) -> None:
        scratch = Scratch.open(scratch_root, folder)
        self.path = scratch.root / FOLDER_NAME
        self._names = {folder.name, scratch.root.name, short_link(scratch.root).name}
        self._folders = {"files": folder, "home": scratch.home, "tmp": scratch.tmp}

    @property
    def exists(self) -> bool:
        return (self.path / "written.json").exists()

    @property
    def is_lost(self) -> bool:
        """Whether there was one, as before the cache was deleted."""
        return os.path.lexists(self.path) and not self.exists

    def discard(self) -> None:
        remove_path(self.path)

    def capture(self, tracked: TrackedFolder) -> list[str]:
        """Copy what setup created in the workspace, and its home and temporary folder.

        Returns the tracked files that it changed.
        """
        rewritten, created = tracked.all_rewritten(), tracked.all_untracked_roots()
        self.discard()
        for name in "home", "tmp":
            _copy_missing(self._folders[name], private_folder(self.path / name))
        files = private_folder(self.path / "files")
        for root in created:
            (files / root).parent.mkdir(parents=True, exist_ok=True)
            _copy(self._folders["files"] / root, files / root)
        written = json.dumps([*created, *rewritten])
        (self.path / "written.json").write_text(written, encoding="utf-8")
        return rewritten

    def apply(self) -> None:
        """Copy it into the run's folders. A file that the workspace has already stays as it is."""
        for name in "home", "tmp":
            remove_path(self._folders[name])
        self.copy_into([*self._folders.values()])

    def copy_into(self, paths: Sequence[Path]) -> None:
        """Add what is missing to a workspace, a home and a temporary folder."""
        for name, path in zip(self._folders, paths, strict=True):
            _copy_missing(self.path / name, private_folder(path))

    def apply_downloads(self) -> None:
        """Copy only the package managers' caches, for setup to run over."""
        home = self._folders["home"]
        for name in _DOWNLOADS:
            if is_folder_in(self.path / "home", name):
                private_folder((home / name).parent)
                _copy(self.path / "home" / name, home / name)
        # Setup's npm takes whatever its cache has, so leave it no outdated list of versions.
        for entry in _walk(home / _NPM_INDEX) if is_folder_in(home, _NPM_INDEX) else ():
            file = Path(entry)
            if entry.is_file(follow_symlinks=False) and not _NPM_PACKAGE.search(file.read_bytes()):
                file.unlink()

    def apply_venvs(self) -> bool:
        """Copy only pip's virtual environments, and return whether there were any.

        pip caches a download only if the index's headers allow it, but skips what is installed.
        """
        in_home = [path.name for path in (self.path / "home").iterdir()]
        copied = False
        for part, names in ("files", self._written()), ("home", in_home):
            source, target = self.path / part, self._folders[part]
            for name in names:
                is_free = not os.path.lexists(target / name)
                if is_free and _is_venv(source, name) and is_folder_in(target, Path(name).parent):
                    _copy(source / name, target / name)
                    copied = True
        return copied

    def size(self) -> int:
        return sum(entry.stat(follow_symlinks=False).st_size for entry in _walk(self.path))

    def names_its_folders(self) -> bool:
        """Whether any file, link or name in it refers to this run's folders, as a venv's do."""
        names = [os.fsencode(name) for name in self._names]
        skip = tuple(str(self.path / name) for name in _HARMLESS)
        entries = (entry for entry in _walk(self.path) if not entry.path.startswith(skip))
        try:
            return any(_mentions(entry, names) for entry in entries)
        except OSError:
            return True

    def left_alone(self, paths: Collection[str]) -> list[str]:
        """Those of these files that setup did not write when it built this environment."""
        written = self._written()
        folders = tuple(path for path in written if path.endswith("/"))
        return [path for path in paths if path not in written and not path.startswith(folders)]

    def _written(self) -> list[str]:
        return json.loads((self.path / "written.json").read_bytes()) if self.exists else []


def _is_venv(top: Path, name: str) -> bool:
    """One of uv's does not count: `uv venv` refuses a folder that exists."""
    config = top / name / "pyvenv.cfg"
    is_there = is_folder_in(top, name) and config.is_file() and not config.is_symlink()
    return is_there and not _MADE_BY_UV.search(config.read_bytes())


def _walk(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    for entry in list(os.scandir(folder)):
        yield entry
        if entry.is_dir(follow_symlinks=False):
            yield from _walk(entry.path)


def _mentions(entry: os.DirEntry[str], names: Collection[bytes]) -> bool:
    label = os.fsencode(f"{entry.name}/{Path(entry).readlink() if entry.is_symlink() else ''}")
    if any(name in label for name in names):
        return True
    if not (entry.is_file(follow_symlinks=False) and entry.stat().st_size):
        return False
    with Path(entry).open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return any(data.find(name) >= 0 for name in names)


def _copy_missing(source: Path, target: Path) -> None:
    """Merge one folder into another. No link is followed, as a commit may have put it there."""
    present = {entry.name for entry in os.scandir(target)}
    for entry in list(os.scandir(source)):
        # The name may be there in another letter case.
        if entry.name not in present and not os.path.lexists(target / entry.name):
            _copy(Path(entry), target / entry.name)
        elif entry.is_dir(follow_symlinks=False) and _is_folder(target / entry.name):
            _copy_missing(Path(entry), target / entry.name)


def _copy(source: Path, target: Path) -> None:
    if source.is_file() and not source.is_symlink():
        shutil.copy2(source, target)
        return
    # By a relative path: a `cp` that outlives the daemon must not reach the agent's folder.
    argv = [*_COPY, str(source), f"./{target.name}"]
    copied = subprocess.run(argv, cwd=target.parent, capture_output=True, errors="replace")
    if copied.returncode:
        raise ProgramFailed(
            f"What setup installed could not be copied: {one_line(copied.stderr, 300)}"
        )


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
