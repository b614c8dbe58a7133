"""What we write to a forge. Neither takes an idempotency key, so each write looks first."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from workrail_actors.forges.connection import Connection
from workrail_actors.forges.marker import marked, marker
from workrail_actors.triggers.origin import ItemKind

# GitHub takes 65,536 characters. GitLab takes more, but nobody reads them.
LONGEST_BODY = 64_000


@dataclass(frozen=True, slots=True)
class Pull:
    number: int
    url: str
    open: bool
    ours: bool  # this very run opened it


@dataclass(frozen=True, slots=True)
class Remark:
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

    def __init__(self, connection: Connection, run_id: str, login: str | None) -> None:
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
        self, number: int, head: str | None, body: str, remarks: Sequence[Remark], *, draft: bool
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


def with_strays(body: str, strays: Iterable[Remark]) -> str:
    return "\n\n".join([body, *(remark.in_body for remark in strays)])
