"""Stores sets of paths on disk: attached directories and remembered workspaces."""

import hashlib
import json
import os
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.private_files import private_folder
from workrail_actors.workflows.sources.files import StatCache


@dataclass(frozen=True, slots=True)
class SavedPath:
    path: Path
    saved_at: float
    repository: str | None


class SavedPaths:
    """A set of paths. Each has its own file, written by rename, so processes need no lock."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._read = StatCache(_read_all, max_entries=1)

    def all(self) -> tuple[SavedPath, ...]:
        """Oldest first."""
        return self._read(self._directory)

    def save(self, path: Path, repository: str | None = None) -> None:
        record = {"path": str(path), "savedAt": time.time(), "repository": repository}
        try:
            private_folder(self._directory)
            with tempfile.NamedTemporaryFile("w", dir=self._directory, delete=False) as file:
                json.dump(record, file)
                file.flush()
                os.fsync(file.fileno())
            Path(file.name).replace(self._file_of(path))
        except OSError as error:
            raise self._unwritable(error) from error

    def forget(self, path: Path) -> None:
        try:
            self._file_of(path).unlink(missing_ok=True)
        except OSError as error:
            raise self._unwritable(error) from error

    def _file_of(self, path: Path) -> Path:
        return self._directory / f"{hashlib.sha256(bytes(path)).hexdigest()[:24]}.json"

    def _unwritable(self, error: OSError) -> UserError:
        return UserError(
            f"{self._directory}: cannot be written: {error.strerror}. "
            "Make it writable, or set WORKRAIL_DATA_DIR to a directory that is."
        )


def _read_all(directory: Path, _inside: Path | None) -> tuple[SavedPath, ...]:
    saved = []
    # Another process may remove a file meanwhile, and a damaged one must not hide the rest.
    with suppress(OSError):
        for file in directory.glob("*.json"):
            with suppress(OSError, ValueError):
                match json.loads(file.read_bytes()):
                    case {"path": str(path), "savedAt": float(at), "repository": repository}:
                        saved.append(SavedPath(Path(path), at, repository))
    return tuple(sorted(saved, key=lambda entry: entry.saved_at))
