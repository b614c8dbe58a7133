"""Opening and migrating SQLite, and using it from any thread: direct reads, batched writes."""

import os
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock

from workrail_actors.errors import HostFault, UserError
from workrail_actors.private_files import private_opener
from workrail_actors.store import copies

T = TypeVar("T")
Db = sqlite3.Connection
_Write = tuple[Callable[[Db], Any], Future[Any]]

WRITE_TIMEOUT_S = 20
MAX_BATCH = 500
READERS = 4
READER_WAIT_S = 0.5
RETRY_S = 2
# NNN_name.sql takes a database from any lower version to version NNN. A released one never changes.
MIGRATIONS = Path(__file__).with_name("schema")
BUSY_TIMEOUT_S = 10


class StoreUnavailable(HostFault):
    """Nothing was written: the disk is full or failing, or the writer is down."""


def retry_write(write: Callable[[], T], given_up: Callable[[float], bool]) -> T:
    """Repeat a write until it succeeds. `given_up` sleeps, and returns True to stop trying."""
    while True:
        try:
            return write()
        except StoreUnavailable:
            if given_up(RETRY_S):
                raise


class Database:
    """Pools readers, and queues writes for the Store. The queue survives a crash of the Store."""

    def __init__(self, path: Path, wake_writer: Callable[[], None] = lambda: None) -> None:
        prepare(path)
        self.path = path
        self._wake_writer = wake_writer
        self._writes: deque[_Write] = deque()
        self._readers: deque[Db] = deque()
        self._reader_slots = threading.Semaphore(READERS)

    @contextmanager
    def reading(self) -> Iterator[Db]:
        """Borrow a read-only connection that sees one consistent snapshot."""
        # Limit the readers, as opening a connection costs far more than a read. The wait times out,
        # so that slow or nested readers cannot block the others forever.
        with ExitStack() as cleanup:
            if self._reader_slots.acquire(timeout=READER_WAIT_S):
                cleanup.callback(self._reader_slots.release)
            try:
                db = self._readers.pop()
            except IndexError:
                db = connect(self.path)
                db.execute("PRAGMA query_only = ON")
            db.execute("BEGIN")
            try:
                yield db
            finally:
                db.rollback()
                if len(self._readers) < READERS:
                    self._readers.append(db)
                else:
                    db.close()

    def write(self, change: Callable[[Db], T]) -> T:
        """Apply the change on the Store's thread, all or nothing, and return once it is on disk.

        Its exceptions are re-raised here. It must be quick, and use nothing but the database.
        """
        future: Future[T] = Future()
        self._writes.append((change, future))
        self._wake_writer()
        try:
            return future.result(WRITE_TIMEOUT_S)
        except TimeoutError:
            # A write that has started cannot be cancelled, so wait for its outcome.
            if future.cancel():
                raise StoreUnavailable("The database's writer is not answering.") from None
            return future.result()

    def commit_waiting(self, db: Db) -> bool:
        """Commit a batch of queued writes, and return whether there were any. For the Store."""
        taken = [self._writes.popleft() for _ in range(min(len(self._writes), MAX_BATCH))]
        if taken:
            _commit(db, [write for write in taken if write[1].set_running_or_notify_cancel()])
        return bool(taken)

    def close(self) -> None:
        while self._readers:
            self._readers.pop().close()


def _commit(db: Db, batch: list[_Write]) -> None:
    try:
        db.execute("BEGIN IMMEDIATE")
        outcomes = [_apply(db, change) for change, _ in batch]
        db.execute("COMMIT")
    except Exception as error:
        for _, future in batch:
            message = f"The database cannot be written: {error}. Check the disk that it is on."
            future.set_exception(StoreUnavailable(message))
        with suppress(sqlite3.Error):
            db.rollback()
        if not _is_outage(error):
            raise
    else:
        for (_, future), (result, failure) in zip(batch, outcomes, strict=True):
            if failure:
                future.set_exception(failure)
            else:
                future.set_result(result)


def _apply(db: Db, change: Callable[[Db], Any]) -> tuple[Any, Exception | None]:
    outcome: tuple[Any, Exception | None]
    db.execute("SAVEPOINT change")
    try:
        outcome = change(db), None
    except Exception as error:
        if _is_outage(error):
            raise
        db.execute("ROLLBACK TO change")
        outcome = None, error
    db.execute("RELEASE change")
    return outcome


def _is_outage(error: Exception) -> bool:
    """Whether the disk or a lock failed, as opposed to a bug in one write."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in (
        sqlite3.SQLITE_FULL,
        sqlite3.SQLITE_IOERR,
        sqlite3.SQLITE_BUSY,
        sqlite3.SQLITE_READONLY,
        sqlite3.SQLITE_CANTOPEN,
    )


def insert(db: Db, table: str, row: dict[str, object]) -> int:
    """Insert a row, given by column name, and return its rowid."""
    query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return db.execute(query, [*row.values()]).lastrowid or 0


def connect(path: Path) -> sqlite3.Connection:
    """Open a connection in autocommit mode, for use by one thread at a time."""
    db = sqlite3.connect(path, BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
    db.row_factory = sqlite3.Row
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA foreign_keys = ON")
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
            with FileLock(path.with_suffix(".migrating"), mode=0o600):
                db.execute("PRAGMA journal_mode = WAL")
                version = _version(db, path, max(steps))
                if 0 < version < max(steps):
                    _copy_first(path, version)
                sql = [file.read_text("utf-8") for n, file in steps.items() if n > version]
                last = f"PRAGMA user_version = {max(steps)}; COMMIT;"
                db.executescript("\n".join(["BEGIN IMMEDIATE;", *sql, last]))
    except (OSError, sqlite3.Error) as error:
        raise UserError(
            f"{path} cannot be opened: {error}. Check the disk and the file's permissions, "
            "or restore it from a backup."
        ) from error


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
