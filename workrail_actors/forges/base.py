"""The hidden line in everything that we post.

It tells our posts from the operator's own when both use one account, and shows after a lost
reply whether a post was made. Anyone can type one, so it proves nothing about the author.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, ClassVar

from workrail_actors.domain.items import Item, ItemKind, Lookups, Person
from workrail_actors.forges.api import parsing_response
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.http import HttpRefused

# A whole line: a reply that quotes one of our posts has "> " in front, and is not ours.
_MARKER = re.compile(r"^<!-- worktrain:([\w-]+):[\w.:-]+ -->\r?$", re.MULTILINE | re.ASCII)


def marker(run_id: str, purpose: str) -> str:
    """`purpose`, such as `status` or `finding:3`, is letters, digits and `_.:-`."""
    return f"<!-- worktrain:{run_id}:{purpose} -->"


def marked(body: str, run_id: str, purpose: str) -> str:
    return f"{body.rstrip()}\n\n{marker(run_id, purpose)}"


def marked_run(body: str) -> str | None:
    """The run that posted this. The last marker counts, as the model wrote what is above it."""
    runs: list[str] = _MARKER.findall(body)
    return runs[-1] if runs else None


# What reading GitHub and reading GitLab have in common.


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


class Reader(Lookups, ABC):
    """It asks nothing twice, so make a new one for each poll."""

    def __init__(self, connection: ForgeConnection) -> None:
        self._api, self._path = connection.api, connection.path
        self._writers: dict[Person, bool] = {}
        self._lists: dict[str, list[Any]] = {}
        self._listed_item: Item | None = None

    @parsing_response()
    def open_items(self, kind: ItemKind, most: int | None = None) -> list[Item]:
        return list(islice(self._walk(kind, None), most))

    @parsing_response()
    def changed_items(self, kind: ItemKind, since: float) -> list[Item]:
        """Oldest change first. They are read newest first, as then none can slip between pages."""
        found = {item.number: item for item in self._walk(kind, since)}
        return sorted(found.values(), key=lambda item: (item.updated_at, item.number))

    @parsing_response()
    def can_write(self, person: Person) -> bool:
        if person not in self._writers:
            try:
                self._writers[person] = self._can_write(person)
            except HttpRefused as error:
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
        except HttpRefused as error:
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


# What we write to a forge. Neither takes an idempotency key, so each write looks first.


# GitHub takes 65,536 characters. GitLab takes more, but nobody reads them.
LONGEST_BODY = 64_000


@dataclass(frozen=True, slots=True)
class Pull:
    number: int
    url: str
    open: bool
    ours: bool  # this very run opened it


@dataclass(frozen=True, slots=True)
class InlineComment:
    """A comment on a line of the new version, which the diff must show."""

    body: str
    path: str
    old_path: str
    line: int
    old_line: int | None  # None for an added line
    in_body: str  # what the review itself says instead, should the forge refuse the line


class Writer(ABC):
    """Writes for one run. Any call may be repeated after any failure. They raise ForgeError."""

    author: ClassVar[tuple[str, str]]  # where a post's JSON has its author's login

    def __init__(self, connection: ForgeConnection, run_id: str, login: str | None) -> None:
        """`login` is the token's account, if known: some tokens cannot ask for it."""
        self.connection, self._run_id, self._login = connection, run_id, login
        self._api, self._path = connection.api, connection.path

    @abstractmethod
    def pulls_from(self, branch: str) -> list[Pull]:
        """Open or not, and never from a fork."""

    @abstractmethod
    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull: ...

    @abstractmethod
    def put_comment(self, kind: ItemKind, number: int, purpose: str, body: str) -> str:
        """Post the run's one comment for this purpose, or edit it. Gives its URL."""

    @abstractmethod
    def review(
        self,
        number: int,
        head: str | None,
        body: str,
        remarks: Sequence[InlineComment],
        *,
        draft: bool,
    ) -> str:
        """It neither approves nor asks for changes. Gives its URL."""

    def _signed(self, body: str, purpose: str) -> str:
        cut = body if len(body) <= LONGEST_BODY else f"{body[:LONGEST_BODY]}…"
        return marked(cut, self._run_id, purpose)

    def _has_marker(self, body: str | None, purpose: str) -> bool:
        return marker(self._run_id, purpose) in (body or "")

    def _ours(self, posts: Iterable[Any], purpose: str) -> Any:
        """The author counts too: anyone who has seen one marker can type the others."""
        person, login = self.author
        for post in posts:
            if self._has_marker(post.get("body"), purpose):
                author = (post.get(person) or {}).get(login, "").casefold()
                we = self._login or self.connection.login
                # Only an App that the repository has let in can post as a bot.
                if author == we.casefold() if we else author.endswith("[bot]"):
                    return post
        return None


def with_strays(body: str, strays: Iterable[InlineComment]) -> str:
    return "\n\n".join([body, *(remark.in_body for remark in strays)])


def repository_id(repository: Any) -> Any:
    return repository.get("id") if isinstance(repository, dict) else None
