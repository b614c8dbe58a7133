"""Issues and pull requests ("items"), in one form for every forge. Times are the forge's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

from workrail_actors.domain.forges import FORGES, ForgeName

# A merge request is a "pull" too.
ItemKind = Literal["issue", "pull"]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Head(_Stored):
    """The code that a pull request proposes."""

    sha: str
    branch: str  # for a fork, this is in the fork and its owner chose the name
    base_branch: str
    fork: bool


class Origin(_Stored):
    """Where on a forge a request came from. It is stored with the run, so it holds no secret."""

    forge: ForgeName
    repository: str  # `owner/name` or `group/project`
    repository_id: int
    kind: ItemKind
    number: int  # GitLab's `iid`
    url: str
    actor: str  # the login of the person who asked
    head: Head | None = None  # of a pull request
    mention_url: str | None = None  # the comment that asked, if one did
    follow_up: bool = False  # a mention on a pull request that this trigger opened

    @property
    def pull_ref(self) -> str:
        """The ref of a pull request's head in the base repository. It exists for forks too."""
        return f"{FORGES[self.forge].pull_refs}/{self.number}/head"


def item_name(forge: ForgeName, kind: ItemKind, number: int) -> str:
    """`#12`, or `!12` for a GitLab merge request."""
    return f"{FORGES[forge].pull_sign if kind == 'pull' else '#'}{number}"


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
    confidential: bool = False  # on GitLab
    attached_images: tuple[str, ...] = ()  # on Gitea, which shows them below the text
    json: Mapping[str, Any] = field(default_factory=dict, repr=False)  # for goal templates


@dataclass(frozen=True, slots=True)
class Comment:
    id: str
    url: str
    author: Person | None
    body: str
    ours: bool  # it has WorkTrain's marker
    created_at: float
    updated_at: float | None  # None if the forge does not show edits
    location: str | None = None  # `path:line`, for a comment on the diff
    review: int | None = None  # the review that it was submitted with
    thread: str | None = None  # where a reply goes, for a comment on the diff
    resolved: bool = False


@dataclass(frozen=True, slots=True)
class Change:
    """One entry of an item's history."""

    what: Literal["label", "reviewer", "text"]
    actor: Person | None
    at: float
    name: str = ""  # of the label or the reviewer
    removed: bool = False


class Hint(_Stored):
    """A webhook's report that an item changed, which makes the trigger fetch it.

    Webhooks arrive late, twice and out of order, so only the pusher is taken from the payload:
    the API does not record it.
    """

    repository: int | None = None  # None stands for the trigger's own
    kind: ItemKind
    number: int = Field(gt=0, lt=2**63)
    head: str | None = None
    pusher: Person | None = None  # of that head


class EditsUnknown(Exception):
    """This forge has no way to show who edited an item, or when."""


class Lookups(Protocol):
    """The forge queries that a decision needs. A failed one raises, which delays the decision."""

    def can_write(self, person: Person) -> bool: ...

    def is_bot(self, person: Person) -> bool: ...

    def comments(self, item: Item) -> Sequence[Comment]:
        """Oldest first."""

    def changes(self, item: Item, what: Literal["label", "reviewer", "text"]) -> Sequence[Change]:
        """Oldest first. For `text` it may raise EditsUnknown."""

    def head_since(self, item: Item) -> float | None:
        """A time by which the pull request's head had been pushed, if the forge shows one."""


class Cause(StrEnum):
    """What someone did to an item that can fire a trigger."""

    OPENED = "opened"
    PUSHED = "pushed"
    EDITED = "edited"
    LABELED = "labeled"
    REQUESTED = "review_requested"
    MENTIONED = "mentioned"


class ItemSnapshot(_Stored):
    """The fields of an item that are compared between polls."""

    updated_at: float
    text: str  # a hash of the title and description
    head: str | None
    labels: frozenset[str]
    reviewers: frozenset[str]
    draft: bool
    open: bool


class ItemMemory(_Stored):
    """What a trigger remembers of an item."""

    look: ItemSnapshot  # the item when it was last read
    read_at: float
    admitted_at: float = 0  # time of the newest label or review request already handled
    held: frozenset[Cause] = frozenset()  # postponed by draft status or a filter
    mentions: frozenset[str] = frozenset()  # ids of the comments already handled
    runs: int = 0
