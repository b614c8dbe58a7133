"""Copies of the database: one a day, and one before each migration."""

import os
import shutil
import sqlite3
from contextlib import closing
from errno import ENOSPC
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.private_files import private_opener

DAILY_KEPT = 3
BEFORE_MIGRATION_KEPT = 2


def folder_of(database: Path) -> Path:
    return database.with_name("copies")


def write_copy(database: Path, target: Path, cancel: Cancel | None = None) -> None:
    """Copy one consistent state of a database that may be in use, whole or not at all.

    Raises OSError, or sqlite3.Error if the database is damaged.
    """
    draft = target.with_name(f"{target.stem.partition('-')[0]}.partial")
    draft.unlink(missing_ok=True)
    try:
        with (
            open(draft, "xb", opener=private_opener) as file,
            closing(sqlite3.connect(f"{database.absolute().as_uri()}?mode=ro", uri=True)) as db,
            (cancel or Cancel()).interrupting(db.interrupt),
        ):
            # Unlike a copy of the pages, this reads every row and leaves deleted ones behind.
            db.execute("VACUUM INTO ?", [os.fspath(draft)])
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def copy_daily(database: Path, day: str, cancel: Cancel) -> None:
    """Make the day's copy unless it exists, and only then drop the oldest."""
    target = folder_of(database) / f"daily-{day}.sqlite3"
    if target.exists():
        return
    if shutil.disk_usage(database.parent).free < 3 * database.stat().st_size:
        raise OSError(ENOSPC, "The copy would leave too little room on the disk")
    write_copy(database, target, cancel)
    # A copy with a later date was made while the clock was wrong. It must not stay forever.
    found = sorted(target.parent.glob("daily-*.sqlite3"), key=lambda path: (path <= target, path))
    for path in found[:-DAILY_KEPT]:
        path.unlink()


def copy_before_migration(database: Path, version: int) -> None:
    """Keep the database as the release that wrote it can still open it."""
    target = folder_of(database) / f"schema-{version:03}.sqlite3"
    write_copy(database, target)
    with closing(sqlite3.connect(target)) as db:  # so that it can be put in place by hand
        db.execute("PRAGMA journal_mode = WAL")
    others = sorted(set(target.parent.glob("schema-*.sqlite3")) - {target})
    for path in [*others, target][:-BEFORE_MIGRATION_KEPT]:
        path.unlink()
