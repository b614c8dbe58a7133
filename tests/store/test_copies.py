"""The copies of the database that are made each day, and before a migration."""

import shutil
import sqlite3
import stat
from contextlib import closing

import pytest

from workrail_actors.archive.restore import restore_archive
from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings
from workrail_actors.store import copies
from workrail_actors.store.file import MIGRATIONS, prepare


@pytest.fixture
def settings(tmp_path):
    """Those of an installation of the first release."""
    settings, released = Settings(tmp_path / "state", {"PATH": "/usr/bin:/bin"}), tmp_path / "sql"
    released.mkdir()
    for file in MIGRATIONS.glob("00[1-6]_*.sql"):
        shutil.copy(file, released)
    prepare(settings.database, released)
    with closing(sqlite3.connect(settings.database)) as db, db:
        db.execute("INSERT INTO spend VALUES ('2026-01-01', 7, 0, 0, 0, 0)")
    return settings


def ask(path, query):
    with closing(sqlite3.connect(path)) as db:
        return db.execute(query).fetchone()[0]


def names(settings):
    return sorted(path.stem for path in copies.folder_of(settings.database).iterdir())


def test_a_migration_leaves_a_private_copy_that_can_be_restored(settings):
    prepare(settings.database)

    (copy,) = copies.folder_of(settings.database).iterdir()
    assert (copy.name, ask(copy, "PRAGMA user_version")) == ("schema-006.sqlite3", 6)
    assert ask(copy, "PRAGMA journal_mode") == "wal"
    assert stat.S_IMODE(copy.stat().st_mode) == 0o600
    settings.database.unlink()
    restore_archive(copy, settings, {})
    assert ask(settings.database, "SELECT cost_usd FROM spend") == 7
    assert ask(copy, "PRAGMA user_version") == 6


def test_without_its_copy_there_is_no_migration(settings):
    copies.folder_of(settings.database).write_text("in the way")

    with pytest.raises(UserError, match="copies"):
        prepare(settings.database)

    assert ask(settings.database, "PRAGMA user_version") == 6


def test_three_days_are_kept_and_one_from_a_wrong_clock_goes_first(settings):
    for day in "2027-01-01", "2028-01-01", "2027-01-02", "2027-01-03", "2027-01-04":
        copies.copy_daily(settings.database, day, Cancel())

    assert names(settings) == ["daily-2027-01-02", "daily-2027-01-03", "daily-2027-01-04"]


def test_a_damaged_database_does_not_push_out_a_good_copy(settings):
    for day in "123":
        copies.copy_daily(settings.database, f"2027-01-0{day}", Cancel())
    with settings.database.open("r+b") as file:
        file.seek(4096)
        file.write(b"x" * 4096)

    with pytest.raises(sqlite3.DatabaseError):
        copies.copy_daily(settings.database, "2027-01-04", Cancel())

    assert names(settings) == ["daily-2027-01-01", "daily-2027-01-02", "daily-2027-01-03"]
