"""Creating state files that only their owner can read.

A process-wide umask would do it too, but the agent's files in the workspace would inherit it.
"""

import os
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
