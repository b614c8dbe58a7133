"""Opening the SQLite file, and bringing its schema up to date."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from workrail_actors.errors import UserError
from workrail_actors.private import private_opener

# NNN_name.sql takes a database from any lower version to version NNN. A released one never changes.
MIGRATIONS = Path(__file__).with_name("schema")
BUSY_TIMEOUT_S = 10


def connect(path: Path) -> sqlite3.Connection:
    """A connection that starts no transaction by itself, for one thread at a time."""
    db = sqlite3.connect(
        path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
    )
    db.row_factory = sqlite3.Row
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA foreign_keys = ON")
    return db


def prepare(path: Path, migrations: Path = MIGRATIONS) -> None:
    """Create or migrate the database. One from a newer release is refused untouched."""
    steps = {int(file.name.partition("_")[0]): file for file in sorted(migrations.glob("*.sql"))}
    try:
        # Not if it exists: closing any descriptor of it drops this process's SQLite locks.
        if not path.exists():
            os.close(private_opener(path, os.O_CREAT))
        with closing(connect(path)) as db:
            if _version(db, path, max(steps)) == max(steps):
                return
            with FileLock(path.with_suffix(".migrating"), mode=0o600):
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript("\n".join(_script(steps, _version(db, path, max(steps)))))
    except (OSError, sqlite3.Error) as error:
        raise UserError(
            f"{path} cannot be opened: {error}. Check the disk and the file's permissions, "
            "or restore it from a backup."
        ) from error


def _version(db: sqlite3.Connection, path: Path, newest: int) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise UserError(
            f"{path} was written by a newer release (schema {version}; this one knows {newest}). "
            "It was left as it is. Upgrade workrail-actors."
        )
    return version


def _script(steps: dict[int, Path], version: int) -> Iterator[str]:
    yield "BEGIN IMMEDIATE;"
    yield from (file.read_text("utf-8") for number, file in steps.items() if number > version)
    yield f"PRAGMA user_version = {max(steps)}; COMMIT;"
