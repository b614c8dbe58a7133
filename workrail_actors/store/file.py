"""Opening the database's file: connecting to it, and first creating or migrating it."""

import fcntl
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.private_files import private_opener
from workrail_actors.store import copies

# NNN_name.sql takes a database from any lower version to version NNN. A released one never changes.
MIGRATIONS = Path(__file__).with_name("schema")
BUSY_TIMEOUT_S = 10
# For each connection. The system caches the file too, and each commit empties the readers' caches.
CACHE_KB = 512


def connect(path: Path) -> sqlite3.Connection:
    """Open a connection in autocommit mode, for use by one thread at a time."""
    db = sqlite3.connect(path, BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
    db.row_factory = sqlite3.Row
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA foreign_keys = ON")
    db.execute(f"PRAGMA cache_size = -{CACHE_KB}")
    db.create_function("real_path", 1, os.path.realpath)  # for migrations
    return db


def prepare(path: Path, migrations: Path = MIGRATIONS) -> None:
    """Create or migrate the database. One from a newer release is refused untouched."""
    steps = {int(file.name.partition("_")[0]): file for file in sorted(migrations.glob("*.sql"))}
    try:
        # Only if it is missing: closing any descriptor of it drops this process's SQLite locks.
        if not path.exists():
            os.close(private_opener(path, os.O_CREAT))
        with closing(connect(path)) as db:
            if _version(db, path, max(steps)) == max(steps):
                return
            with open(path.with_suffix(".migrating"), "ab", opener=private_opener) as turn:
                fcntl.flock(turn, fcntl.LOCK_EX)
                db.execute("PRAGMA journal_mode = WAL")
                version = _version(db, path, max(steps))
                if 0 < version < max(steps):
                    _refuse_under_older_daemon(path)
                    _copy_first(path, version)
                sql = [file.read_text("utf-8") for n, file in steps.items() if n > version]
                last = f"PRAGMA user_version = {max(steps)}; COMMIT;"
                db.executescript("\n".join(["BEGIN IMMEDIATE;", *sql, last]))
    except (OSError, sqlite3.Error) as error:
        raise UserError(
            f"{path} cannot be opened: {error}. Check the disk and the file's permissions, "
            "or put a backup in its place with `worktrain restore FILE`."
        ) from error


def _refuse_under_older_daemon(path: Path) -> None:
    """It would fail at every write. A daemon has a port only once it has migrated its database."""
    daemon = holder(path.with_name("daemon.lock")) or {}
    if "consolePort" in daemon:
        raise UserError(
            f"An older release is still running (pid {daemon['pid']}), so its database cannot be "
            "upgraded. Stop it first: `worktrain daemon stop`, or end that process."
        )


def _copy_first(path: Path, version: int) -> None:
    try:
        copies.copy_before_migration(path, version)
    except (OSError, sqlite3.Error) as error:
        raise UserError(
            f"{path} was not migrated, as it cannot first be copied to {copies.folder_of(path)}: "
            f"{error}. Check that folder, and the free space on its disk."
        ) from error


def _version(db: sqlite3.Connection, path: Path, newest: int) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > newest:
        raise UserError(
            f"{path} was written by a newer release (schema {version}; this one knows {newest}). "
            "It was left as it is. Upgrade workrail-actors."
        )
    return version
