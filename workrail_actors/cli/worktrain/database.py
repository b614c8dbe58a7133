"""Reading the database from a command. No daemon is needed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from workrail_actors.settings import Settings
from workrail_actors.store.database import Database, Db


@contextmanager
def read_database(settings: Settings) -> Iterator[Db]:
    """A read-only connection. Raises UserError if the file is damaged."""
    with closing(Database(settings.database)) as store, store.reading() as db:
        yield db
