"""Issues and pull requests as triggers see them, alike on every forge. Times are the forge's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import Field

from workrail_actors.triggers.origin import Head, ItemKind, Record


@dataclass(frozen=True, slots=True)
class Person:
    login: str
    id: int | None = None  # GitLab looks people up by it


@dataclass(frozen=True, slots=True)
class Item:
    kind: ItemKind
    id: int
    number: int
    title: str
    body: str
    url: str
    author: Person | None  # None for a deleted account
    labels: tuple[str, ...]
    open: bool
    created_at: float
    updated_at: float
    head: Head | None = None
    draft: bool = False
    reviewers: tuple[str, ...] = ()
    json: Mapping[str, Any] = field(default_factory=dict, repr=False)  # for goal templates


@dataclass(frozen=True, slots=True)
class Comment:
    id: str
    url: str
    author: Person | None
    body: str
    ours: bool
    created_at: float
    updated_at: float | None  # None if the forge does not show edits
    place: str | None = None  # `path:line`, for one on the diff


@dataclass(frozen=True, slots=True)
class Change:
    """One entry of an item's history."""

    what: Literal["label", "reviewer", "text"]
    actor: Person | None
    at: float
    name: str = ""  # of the label or the reviewer
    removed: bool = False


class Hint(Record):
    """A webhook's word that an item is worth a look."""

    repository: int | None = None  # None stands for the trigger's own
    kind: ItemKind
    number: int = Field(gt=0, lt=2**63)
    head: str | None = None
    pusher: Person | None = None  # of that head


class EditsUnknown(Exception):
    """This forge has no way to show who edited an item, or when."""


class Lookups(Protocol):
    """What a decision may ask of the forge. A failed lookup raises, and so decides nothing."""

    def can_write(self, person: Person) -> bool: ...

    def comments(self, item: Item) -> Sequence[Comment]:
        """Oldest first."""

    def changes(self, item: Item, what: Literal["label", "reviewer", "text"]) -> Sequence[Change]:
        """Oldest first. For `text` it may raise EditsUnknown."""

    def head_since(self, item: Item) -> float | None:
        """A time by which the pull's head had been pushed, if the forge shows one."""
