"""Finding the toolchains that commands need to read in order to run."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from workrail_actors.workspace.sandbox.bounds import real
from workrail_actors.workspace.sandbox.system_files import is_system

# Version managers' folders that are safe to open whole. `.cargo` and `.local` are not listed,
# because they also hold credentials.
_MANAGERS = frozenset(
    {".asdf", ".goenv", ".jenv", ".linuxbrew", ".nodenv", ".nvm", ".pyenv", ".rbenv", ".rvm"}
    | {".sdkman", ".volta", "fnm", "mise"}
)
_INSTALLATION_MARKERS = ("conda-meta", "go.env", "lib/jvm.cfg")
_SIBLINGS_OF_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")


@lru_cache(maxsize=64)
def toolchains(folders: tuple[Path, ...], home: Path) -> tuple[Path, ...]:
    """The paths that the programs in these `PATH` folders need. Never the whole of `home`."""
    programs = {*folders, *(target for folder in folders for target in _link_targets(folder))}
    needed = {part for folder in programs for part in _installation(folder, home)}
    existing = filter(os.path.exists, needed)
    return tuple(sorted(path for path in existing if not home.is_relative_to(real(path))))


def file_versions(paths: Iterable[Path]) -> Iterator[tuple[str, int, int]]:
    """The path, size and time of these files, and of those directly in these folders."""
    for path in paths:
        with suppress(OSError):
            for file in sorted(e.path for e in os.scandir(path)) if path.is_dir() else [str(path)]:
                with suppress(OSError):
                    status = os.stat(file)  # noqa: PTH116
                    yield file, status.st_size, status.st_mtime_ns


def _link_targets(folder: Path) -> Iterator[Path]:
    """The `bin` folders that symlinks in `folder` point into, as with pipx, uv and venvs."""
    if is_system(real(folder)):
        return
    with suppress(OSError):
        for program in folder.iterdir():
            if program.is_symlink():
                for target in ((folder / program.readlink()).parent, real(program).parent):
                    if target.name == "bin":
                        yield Path(os.path.normpath(target))
                        python = target / "python"
                        if python.is_symlink():
                            yield real(python).parent


def _installation(folder: Path, home: Path) -> list[Path]:
    """The paths that make up the installation which this `PATH` folder belongs to."""
    if manager := next((p for p in (folder, *folder.parents) if p.name in _MANAGERS), None):
        return [manager]
    prefix = folder.parent
    if folder.name != "bin" or home.is_relative_to(real(prefix)) or is_system(folder):
        return [folder]
    has_marker = any(os.path.lexists(prefix / marker) for marker in _INSTALLATION_MARKERS)
    if has_marker and prefix.name != ".local":
        return [prefix]
    return [folder, *(prefix / name for name in _SIBLINGS_OF_BIN)]
