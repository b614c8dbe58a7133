"""What reading GitHub and reading GitLab have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

from workrail_actors.forges.connection import Connection
from workrail_actors.forges.failures import Refused, understood
from workrail_actors.triggers.items import Item, Lookups, Person
from workrail_actors.triggers.origin import ItemKind


def moment(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


class Reader(Lookups, ABC):
    """It asks nothing twice, so make a new one for each poll."""

    def __init__(self, connection: Connection) -> None:
        self._api, self._path = connection.api, connection.path
        self._writers: dict[Person, bool] = {}
        self._lists: dict[str, list[Any]] = {}
        self._listed_item: Item | None = None

    @understood()
    def open_items(self, kind: ItemKind, most: int | None = None) -> list[Item]:
        return list(islice(self._walk(kind, None), most))

    @understood()
    def changed_items(self, kind: ItemKind, since: float) -> list[Item]:
        """Oldest change first. They are read newest first, as then none can slip between pages."""
        found = {item.number: item for item in self._walk(kind, since)}
        return sorted(found.values(), key=lambda item: (item.updated_at, item.number))

    @understood()
    def can_write(self, person: Person) -> bool:
        if person not in self._writers:
            try:
                self._writers[person] = self._can_write(person)
            except Refused as error:
                if not error.gone:
                    raise
                self._writers[person] = False
        return self._writers[person]

    def _list(self, item: Item, path: str, **query: str) -> list[Any]:
        """One of an item's lists, read after the item was, so that it is no older."""
        if item is not self._listed_item:
            self._lists, self._listed_item = {}, item
        if path not in self._lists:
            self._lists[path] = list(self._api.pages(path, **query))
        return self._lists[path]

    def _list_if_any(self, item: Item, path: str) -> list[Any]:
        """A list that a decision can safely do without, should the forge not have it."""
        try:
            return self._list(item, path)
        except Refused as error:
            if not error.gone:
                raise
            return []

    @abstractmethod
    def item(self, kind: ItemKind, number: int) -> Item | None:
        """None if the number now belongs to another kind of item, or another repository."""

    @abstractmethod
    def comments_unannounced_s(self) -> float:
        """For how long after an item's `updated_at` a new comment can leave that unchanged."""

    @abstractmethod
    def _walk(self, kind: ItemKind, since: float | None) -> Iterator[Item]:
        """Newest change first. With `since`, closed ones too, lest one that closes shift pages."""

    @abstractmethod
    def _can_write(self, person: Person) -> bool: ...
