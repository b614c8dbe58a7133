"""Creating state files that only their owner can read.

A process-wide umask would do it too, but the agent's files in the workspace would inherit it.
"""

import os
from pathlib import Path


def private_folder(path: Path) -> Path:
    """The folder, created if need be, as are its missing parents."""
    if not path.is_dir():
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path


def private_opener(path: str | Path, flags: int) -> int:
    """For `open(..., opener=)`."""
    private_folder(Path(path).parent)
    return os.open(path, flags, 0o600)
