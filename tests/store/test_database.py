import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tests.support.waiting import eventually
from workrail_actors.errors import UserError
from workrail_actors.lock import Lock, LockHeld, holder
from workrail_actors.store import database, inbox
from workrail_actors.store.database import Database, StoreUnavailable
from workrail_actors.store.file import MIGRATIONS, connect, prepare


def messages(store):
    with store.reading() as db:
        return sorted(notice.message for notice in inbox.listing(db, unread_only=False))


def test_waiting_writes_share_one_commit_and_a_failing_one_affects_no_other(tmp_path):
    wakes, statements = [], []
    store = Database(tmp_path / "db", lambda: wakes.append(None))

    def change(name):
        def apply(db):
            inbox.add(db, name, 0)
            return 1 / (name != "bad")

        return store.write(apply)

    with ThreadPoolExecutor(3) as pool, closing(connect(store.path)) as db:
        a, bad, b = (pool.submit(change, name) for name in ("a", "bad", "b"))
        eventually(lambda: len(wakes) == 3)
        db.set_trace_callback(statements.append)
        store.commit_waiting(db)

    assert (a.result(), b.result(), type(bad.exception())) == (1, 1, ZeroDivisionError)
    assert messages(store) == ["a", "b"]
    assert statements.count("COMMIT") == 1


def test_a_write_that_was_reported_as_failed_is_never_made_later(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WRITE_TIMEOUT_S", 0.01)
    store = Database(tmp_path / "db")

    with pytest.raises(StoreUnavailable):
        store.write(lambda db: inbox.add(db, "late", 0))
    with closing(connect(store.path)) as db:
        store.commit_waiting(db)

    assert messages(store) == []


def test_migrations_keep_the_data_and_one_that_fails_changes_nothing(tmp_path):
    path, steps = tmp_path / "db", tmp_path
    (steps / "001_first.sql").write_text("CREATE TABLE t (a); INSERT INTO t VALUES ('kept');")
    prepare(path, steps)
    (steps / "002_second.sql").write_text("ALTER TABLE t ADD COLUMN b DEFAULT 'added';")
    (steps / "003_third.sql").write_text("DELETE FROM t; SELECT * FROM missing;")

    with pytest.raises(UserError, match="no such table: missing"):
        prepare(path, steps)
    (steps / "003_third.sql").unlink()
    prepare(path, steps)

    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT * FROM t").fetchall() == [("kept", "added")]
        assert db.execute("PRAGMA user_version").fetchone() == (2,)


def test_many_may_open_a_new_database_at_once_and_it_is_private_and_durable(tmp_path):
    path = tmp_path / "data" / "db"

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(prepare, [path] * 8))

    with closing(connect(path)) as db:
        pragmas = [
            db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("journal_mode", "synchronous")
        ]
        assert pragmas == ["wal", 2]
        assert {stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()} == {0o600}


def test_only_the_kernel_lock_says_whether_there_is_a_holder(tmp_path):
    lock = Lock(tmp_path / "lock", "first")
    lock.publish({"port": 1})

    with pytest.raises(LockHeld, match="`first`"):
        Lock(tmp_path / "lock", "second")
    assert holder(tmp_path / "lock")["port"] == 1
    lock.release()

    assert holder(tmp_path / "lock") is None


def test_many_threads_share_a_few_connections_to_read(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "READER_WAIT_S", 60)

    def read(_):
        with store.reading() as db:
            time.sleep(0.001)  # lets the other threads in
            return db

    with closing(Database(tmp_path / "db")) as store, ThreadPoolExecutor(50) as pool:
        assert len(set(pool.map(read, range(200)))) <= database.READERS


def test_readers_that_never_finish_block_no_other_reader(tmp_path):
    with closing(Database(tmp_path / "db")) as store, ExitStack() as held:
        for _ in range(database.READERS):
            held.enter_context(store.reading())

        assert messages(store) == []


def test_the_migrations_are_numbered_without_a_gap_or_a_repeat():
    numbers = sorted(int(file.name[:3]) for file in MIGRATIONS.glob("*.sql"))

    assert numbers == list(range(1, len(numbers) + 1))
