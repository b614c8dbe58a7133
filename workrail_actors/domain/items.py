"""Where on a forge a request came from. It is stored with the run, so it holds no secret."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

ForgeName = Literal["github", "gitlab"]
# A merge request is a "pull" too.
ItemKind = Literal["issue", "pull"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Head(Record):
    """The code that a pull request proposes."""

    sha: str
    branch: str  # in the fork, if there is one, and named by whoever owns that
    base_branch: str
    fork: bool


class Origin(Record):
    forge: ForgeName
    repository: str  # `owner/name` or `group/project`
    repository_id: int
    kind: ItemKind
    number: int  # GitLab's `iid`
    url: str
    actor: str  # the login of the person who asked
    head: Head | None = None  # of a pull
    mention_url: str | None = None  # the comment that asked, if one did
    follow_up: bool = False  # a mention on a pull that this trigger opened

    @property
    def pull_ref(self) -> str:
        """The ref under which the base repository serves a pull's head, a fork's included."""
        folder = "pull" if self.forge == "github" else "merge-requests"
        return f"refs/{folder}/{self.number}/head"


def item_name(forge: ForgeName, kind: ItemKind, number: int) -> str:
    """As the forge's users write it."""
    return f"{'!' if (forge, kind) == ('gitlab', 'pull') else '#'}{number}"


# Issues and pull requests as triggers see them, alike on every forge. Times are the forge's.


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


class Cause(StrEnum):
    OPENED = "opened"
    PUSHED = "pushed"
    EDITED = "edited"
    LABELED = "labeled"
    REQUESTED = "review_requested"
    MENTIONED = "mentioned"


class ItemSnapshot(Record):
    """The parts of an item whose change can matter."""

    updated_at: float
    text: str  # a digest
    head: str | None
    labels: frozenset[str]
    reviewers: frozenset[str]
    draft: bool
    open: bool


class ItemMemory(Record):
    """What a trigger remembers of an item."""

    look: ItemSnapshot
    read_at: float
    admitted_at: float = 0  # the newest label or review request that was counted
    held: frozenset[Cause] = frozenset()  # acts that wait for a draft or a label to go
    mentions: frozenset[str] = frozenset()  # the comments that were decided on
    runs: int = 0
