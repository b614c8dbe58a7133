"""Creating state files that only their owner can read, and removing them.

A process-wide umask would do it too, but the agent's files in the workspace would inherit it.
"""

import os
import stat
from contextlib import suppress
from itertools import chain
from pathlib import Path


def private_folder(path: Path) -> Path:
    """Create the folder and its missing parents with mode 0700, and return it."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def private_opener(path: str | Path, flags: int) -> int:
    """An `opener` for `open()` that creates the file with mode 0600, in a private folder."""
    private_folder(Path(path).parent)
    return os.open(path, flags, 0o600)


def replace_private_file(path: Path, content: bytes) -> None:
    """Write a file whole or not at all."""
    import tempfile  # imported late, to keep each editor's bridge small

    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
    Path(draft.name).replace(path)


def remove_path(path: Path) -> None:
    """Remove a file, a link or a whole folder, if it is there. No link is followed."""
    import shutil  # as above

    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():  # some tools, such as Go, make their caches read-only
        for inner in chain([path], path.rglob("*")):
            with suppress(OSError):
                if stat.S_ISDIR(inner.lstat().st_mode):
                    inner.chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)
