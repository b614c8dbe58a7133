"""The Store: this process's only writer of SQLite."""

from dataclasses import dataclass

from workrail_actors.actors.child import Child, Life
from workrail_actors.store.database import Database, Db
from workrail_actors.store.file import connect


@dataclass(frozen=True, slots=True)
class Commit:
    """Writes are waiting. All that gather during one sync share the next."""


class Store(Child[Commit]):
    def __init__(self, life: Life, database: Database) -> None:
        super().__init__(life)
        self._database = database
        self._db: Db | None = None

    def begin(self) -> None:
        self.handle(Commit())

    def handle(self, message: Commit) -> None:
        self._db = self._db or connect(self._database.path)
        while self._database.commit_waiting(self._db):
            self.touch()

    def end(self) -> None:
        if self._db:
            self._db.close()
