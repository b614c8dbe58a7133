"""Using SQLite from any thread: direct reads, batched writes."""

import os
import sqlite3
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from workrail_actors.cancel import Cancel
from workrail_actors.errors import DISK_FULL, HostFault
from workrail_actors.private_files import private_folder
from workrail_actors.store.file import connect, prepare

T = TypeVar("T")
Db = sqlite3.Connection
_Write = tuple[Callable[[Db], Any], Future[Any]]
_Identity = tuple[int, int] | None

WRITE_TIMEOUT_S = 20
MAX_BATCH = 500
READERS = 4
READER_WAIT_S = 0.5
RETRY_S = 2
SMALL_BYTES = 64 << 20  # `verify` reads this much in about a tenth of a second
RESCUED = "rescued-"  # how the name of a deleted database's copy begins
# Failures of the disk, a lock or the file, as opposed to a bug in one query.
_OUTAGES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_RESTORE = "Stop the daemon, and run `worktrain restore FILE` with a backup or a daily copy."


class StoreUnavailable(HostFault):
    """Nothing was written: the disk or the file has failed, or the writer is down."""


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

    def __init__(
        self,
        path: Path,
        wake_writer: Callable[[], None] = lambda: None,
        on_fault: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_fault` is called when writes begin to fail."""
        prepare(path)
        self.path = path
        self._wake_writer, self._on_fault = wake_writer, on_fault
        self._writes: deque[_Write] = deque()
        self._readers: deque[Db] = deque()
        self._reader_slots = threading.Semaphore(READERS)
        self._file = _identity(path)
        self._wal = Path(f"{path}-wal")
        self._writer: tuple[Db, _Identity] | None = None  # with the log that it has open
        self._damage: str | None = None  # lasts until the process ends
        self._outage: StoreUnavailable | None = None  # lasts until a trial write succeeds
        self._rescue = ""  # what became of the data, once the file is found to be gone
        self._rescued: Path | None = None
        self._verified = False
        self._damage_mark = path.with_suffix(".damaged")  # tells the next process
        # Whether runs wait for `verify`. Otherwise it is left to the Janitor.
        self.verifies_first = path.stat().st_size <= SMALL_BYTES or self._damage_mark.exists()

    @property
    def fault(self) -> StoreUnavailable | None:
        """What is known to keep a write from lasting. It makes no query."""
        return self._file_fault() or self._outage

    def require_writable(self) -> None:
        """Raise StoreUnavailable if writes have been failing, and still do."""
        if self.fault:
            self.write(_rewrite_header)
            self._outage = None

    def verify(self, cancel: Cancel | None = None) -> None:
        """Read every page, the first time that it is called. Raises StoreUnavailable on damage."""
        if not self._verified:
            cancel = cancel or Cancel()
            try:
                with self.reading() as db, cancel.interrupting(db.interrupt):
                    problems = db.execute("PRAGMA quick_check(1)").fetchone()[0]
            finally:
                cancel.check()  # an interrupted check may report damage that is not there
            self._verified = True
            if problems != "ok":
                raise self._damaged(problems.splitlines()[-1])
            if not self._damage:
                with suppress(OSError):
                    self._damage_mark.unlink()

    def _damaged(self, cause: object) -> StoreUnavailable:
        if not self._damage:
            with suppress(OSError):
                self._damage_mark.touch(0o600)
        self._damage = self._damage or f"The database {self.path} is damaged ({cause}). {_RESTORE}"
        return StoreUnavailable(self._damage, topic="database")

    def _file_fault(self) -> StoreUnavailable | None:
        if self._damage:
            return self._damaged(None)
        # SQLite would go on writing to a deleted file, and all of it would be lost at the exit.
        writer = self._writer
        if _identity(self.path) != self._file or (writer and _identity(self._wal) != writer[1]):
            return self._gone()
        return None

    def _gone(self) -> StoreUnavailable:
        cause = f"The database {self.path} was deleted or replaced, so nothing is accepted."
        return StoreUnavailable(f"{cause} {self._rescue}".strip(), topic="database")

    def _save_from_open_file(self, db: Db) -> None:
        """Copy a deleted database, which can be read for as long as it is open."""
        self._rescue = _RESTORE
        if not self._writer:  # this connection was opened too late
            return
        with suppress(OSError, sqlite3.Error):
            folder = private_folder(self.path.parent)
            handle, name = tempfile.mkstemp(".sqlite3", RESCUED, folder)
            os.close(handle)
            with closing(sqlite3.connect(name)) as copy:
                db.backup(copy)
            self._rescued = Path(name)
            self._rescue = f"Its data is saved. Stop the daemon, and run: worktrain restore {name}"

    @contextmanager
    def reading(self) -> Iterator[Db]:
        """Borrow a read-only connection that sees one consistent snapshot."""
        # Limit the readers, as opening a connection costs far more than a read. The wait times out,
        # so that slow or nested readers cannot block the others forever.
        with ExitStack() as cleanup:
            if self._reader_slots.acquire(timeout=READER_WAIT_S):
                cleanup.callback(self._reader_slots.release)
            cleanup.enter_context(self._noticing_faults())
            try:
                db = self._readers.pop()
            except IndexError:
                if _identity(self.path) != self._file:  # connecting would make an empty one
                    raise self._gone() from None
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

    @contextmanager
    def _noticing_faults(self) -> Iterator[None]:
        """Turn a failure of the disk or the file into StoreUnavailable, and remember it."""
        try:
            yield
        except sqlite3.Error as error:
            if _code(error) in _DAMAGE:
                raise self._damaged(error) from error
            if _code(error) not in _OUTAGES:
                raise
            message = f"The database cannot be used: {error}. Check the disk that it is on."
            topic = DISK_FULL if _code(error) == sqlite3.SQLITE_FULL else "database outage"
            self._outage = StoreUnavailable(message, topic=topic)
            raise StoreUnavailable(message, topic=topic) from error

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
            self._commit(db, [write for write in taken if write[1].set_running_or_notify_cancel()])
        return bool(taken)

    def _commit(self, db: Db, batch: list[_Write]) -> None:
        was_failing = bool(self._outage or self._damage or self._rescue)
        try:
            with self._noticing_faults():
                self._require_file(db)
                db.execute("BEGIN IMMEDIATE")
                if not (self._writer and self._writer[0] is db):
                    self._writer = db, _identity(self._wal)
                outcomes = [_apply(db, change) for change, _ in batch]
                db.execute("COMMIT")
        except Exception as error:
            known = isinstance(error, StoreUnavailable)
            message = str(error) if known else f"The database cannot be written: {error}."
            for _, future in batch:
                future.set_exception(StoreUnavailable(message, topic=getattr(error, "topic", None)))
            with suppress(sqlite3.Error):
                db.rollback()
            if not known:
                raise
            if not was_failing:
                self._on_fault()
        else:
            for (_, future), (result, failure) in zip(batch, outcomes, strict=True):
                if failure:
                    future.set_exception(failure)
                else:
                    future.set_result(result)

    def _require_file(self, db: Db) -> None:
        if not self._file_fault():
            if self._rescued:  # the file was moved back, so the copy is about to be out of date
                self._rescued.unlink(missing_ok=True)
            self._rescue, self._rescued = "", None
            return
        if not (self._damage or self._rescue):
            self._save_from_open_file(db)
        raise self._file_fault() or self._gone()

    def close_writer(self, db: Db) -> None:
        with suppress(StoreUnavailable):
            self._require_file(db)  # the last chance to save a deleted one
        self._writer = None  # SQLite removes the log along with the last connection
        db.close()

    def close(self) -> None:
        while self._readers:
            self._readers.pop().close()


def _apply(db: Db, change: Callable[[Db], Any]) -> tuple[Any, Exception | None]:
    outcome: tuple[Any, Exception | None]
    db.execute("SAVEPOINT change")
    try:
        outcome = change(db), None
    except Exception as error:
        if _code(error) in (*_OUTAGES, *_DAMAGE):
            raise
        db.execute("ROLLBACK TO change")
        outcome = None, error
    db.execute("RELEASE change")
    return outcome


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _identity(path: Path) -> _Identity:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _rewrite_header(db: Db) -> None:
    """A write that changes nothing, and that SQLite cannot skip."""
    db.execute(f"PRAGMA user_version = {db.execute('PRAGMA user_version').fetchone()[0]}")


def insert(db: Db, table: str, row: dict[str, object]) -> int:
    """Insert a row, given by column name, and return its rowid."""
    query = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
    return db.execute(query, [*row.values()]).lastrowid or 0
