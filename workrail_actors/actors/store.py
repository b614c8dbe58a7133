"""The Store: this process's only writer of SQLite."""

from workrail_actors.store.database import Database, Db
from workrail_actors.store.file import connect
from workrail_actors.supervision.actor import Incarnation, SupervisedActor, Wake


class Store(SupervisedActor[Wake]):
    def __init__(self, incarnation: Incarnation, database: Database) -> None:
        super().__init__(incarnation)
        self._database = database
        self._db: Db | None = None

    def begin(self) -> None:
        self.handle(Wake())

    def handle(self, message: Wake) -> None:
        self._db = self._db or connect(self._database.path)
        while self._database.commit_waiting(self._db):
            self.touch()

    def end(self) -> None:
        if self._db:
            self._database.close_writer(self._db)
