"""A copy of what every user can read in a folder, shared by all sandboxes until that changes."""

import fcntl
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from workrail_actors.private_files import remove_path


@contextmanager
def public_copy(source: Path, store: Path) -> Iterator[Path]:
    """Yield an up-to-date copy, in which private entries are empty. Raises OSError.

    It stays as it is during the block. Outdated copies in `store` that nobody uses are deleted.
    """
    entries = list(_entries(str(source)))
    versions = [(path, s.st_ino, s.st_mode, s.st_size, s.st_ctime_ns) for path, s in entries]
    copy = store / hashlib.sha256(ascii(versions).encode()).hexdigest()[:32]
    store.mkdir(mode=0o700, exist_ok=True)
    with ExitStack() as in_use:
        with _locked(store, fcntl.LOCK_EX):
            if not copy.exists():
                for old in store.iterdir():
                    with suppress(BlockingIOError), _locked(old, fcntl.LOCK_EX | fcntl.LOCK_NB):
                        remove_path(old)
                (draft := store / "draft").mkdir(mode=0o755)
                for path, status in entries:
                    with suppress(FileNotFoundError):
                        _copy(Path(path), status, draft / os.path.relpath(path, source))
                draft.rename(copy)
            in_use.enter_context(_locked(copy, fcntl.LOCK_SH))
        yield copy


def _entries(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """The entries below a folder, parents first, without the contents of private folders."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        with suppress(FileNotFoundError):
            status = entry.stat(follow_symlinks=False)
            yield entry.path, status
            if stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_IROTH:
                yield from _entries(entry.path)


def _copy(path: Path, status: os.stat_result, target: Path) -> None:
    if stat.S_ISLNK(status.st_mode):
        target.symlink_to(path.readlink())
    elif stat.S_ISDIR(status.st_mode):
        target.mkdir(mode=0o755)
    elif stat.S_ISREG(status.st_mode) and status.st_mode & stat.S_IROTH:
        with path.open("rb") as file, target.open("wb") as copied:
            if os.fstat(file.fileno()).st_mode & stat.S_IROTH:  # it may have been replaced
                shutil.copyfileobj(file, copied)
        target.chmod(status.st_mode & 0o755)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
    else:
        target.touch(mode=0)


@contextmanager
def _locked(folder: Path, operation: int) -> Iterator[None]:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(fd, operation)
        yield
    finally:
        os.close(fd)
