"""Locks on the folders that several of the daemon's threads use: mirrors and workspaces."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from weakref import WeakSet, WeakValueDictionary

from workrail_actors.cancel import Cancel

_CANCEL_CHECK_S = 0.1


class FolderLock:
    """A reentrant lock that can wait until no command runs in its folder.

    The host reads a run's files only then: a running command could swap a folder for a link.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._commands: set[object] = set()
        self._command_ended = threading.Event()
        self.users: WeakSet[object] = WeakSet()  # the runs that have the folder open

    @property
    def in_use(self) -> bool:
        return bool(self._commands)

    @contextmanager
    def held(self, cancel: Cancel) -> Iterator[None]:
        """Hold the lock, once every running command has ended. Raises Cancelled."""
        with self._acquired(cancel):
            while self._commands:
                cancel.check()
                self._command_ended.wait(_CANCEL_CHECK_S)
                self._command_ended.clear()
            yield

    @contextmanager
    def shared(self, cancel: Cancel) -> Iterator[None]:
        """Mark a command as running. Any number may, but none starts while the lock is held."""
        with self._acquired(cancel):
            self._commands.add(token := object())
        try:
            yield
        finally:
            self._commands.remove(token)
            self._command_ended.set()

    @contextmanager
    def _acquired(self, cancel: Cancel) -> Iterator[None]:
        while not self._lock.acquire(timeout=_CANCEL_CHECK_S):
            cancel.check()
        try:
            yield
        finally:
            self._lock.release()


_locks: WeakValueDictionary[Path, FolderLock] = WeakValueDictionary()
_creating = threading.Lock()


def lock_for(folder: Path) -> FolderLock:
    """The one lock for this folder, for as long as anybody has it."""
    with _creating:
        return _locks.setdefault(folder, FolderLock())
