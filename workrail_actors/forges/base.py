"""What the forges' clients share: the reader and the writer."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, ClassVar, Literal

from workrail_actors.domain.items import Item, ItemKind, Lookups, Person
from workrail_actors.forges.api import parsing_response
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.markers import marked, marker
from workrail_actors.http import Gone, HttpError

# GitHub allows 65,536 characters, and GitLab more.
MAX_BODY_CHARS = 64_000
TokenAction = Literal["push", "open pull requests", "comment", "change workflow files"]
_BOT_LOGIN = re.compile(r"(\[bot\]|[-_.]bot)$", re.IGNORECASE)


class ForgeReader(Lookups, ABC):
    """Reads a repository's items. It caches what it reads, so make a new one for each poll."""

    # Seconds after an item's `updated_at` in which a new comment may not update it.
    comment_lag_s: ClassVar[float]

    def __init__(self, connection: ForgeConnection) -> None:
        self._api, self._path = connection.api, connection.path
        self._writers: dict[Person, bool] = {}
        self._lists: dict[str, list[Any]] = {}
        self._listed_item: Item | None = None

    @parsing_response()
    def open_items(self, kind: ItemKind, limit: int | None = None) -> list[Item]:
        return list(islice(self._list_items(kind, None), limit))

    @parsing_response()
    def changed_items(self, kind: ItemKind, since: float) -> list[Item]:
        """Oldest change first. They are fetched newest first, so that paging skips none."""
        found = {item.number: item for item in self._list_items(kind, since)}
        return sorted(found.values(), key=lambda item: (item.updated_at, item.number))

    @parsing_response()
    def can_write(self, person: Person) -> bool:
        if person not in self._writers:
            try:
                self._writers[person] = self._can_write(person)
            except Gone:
                self._writers[person] = False
        return self._writers[person]

    def is_bot(self, person: Person) -> bool:
        """By its login: many bots have ordinary accounts, and Gitea's API marks none."""
        return bool(_BOT_LOGIN.search(person.login))

    def _list(self, item: Item, path: str, **query: str) -> list[Any]:
        """Fetch an item's comments or events. They are cached for this copy of the item only."""
        if item is not self._listed_item:
            self._lists, self._listed_item = {}, item
        if path not in self._lists:
            self._lists[path] = self._fetch_list(path, query)
        return self._lists[path]

    def _fetch_list(self, path: str, query: Mapping[str, str]) -> list[Any]:
        return list(self._api.pages(path, **query))

    def _list_if_any(self, item: Item, path: str) -> list[Any]:
        """Like `_list`, but empty if the forge lacks the endpoint. Only for optional data."""
        with suppress(Gone):
            return self._list(item, path)
        return []

    @abstractmethod
    def item(self, kind: ItemKind, number: int) -> Item | None:
        """None if the number now belongs to another kind of item, or another repository."""

    @abstractmethod
    def _list_items(self, kind: ItemKind, since: float | None) -> Iterator[Item]:
        """Newest change first. With `since`, closed ones too, so that closing shifts no page."""

    @abstractmethod
    def _can_write(self, person: Person) -> bool: ...


def location_of(path: str | None, line: int | None) -> str | None:
    """A `Comment.location`. A comment on a whole file has no line."""
    return f"{path}:{line}" if path and line else path


@dataclass(frozen=True, slots=True)
class PullRequest:
    number: int
    url: str
    open: bool
    ours: bool  # this run opened it


@dataclass(frozen=True, slots=True)
class InlineComment:
    """A review comment on a line of the new version. The line must be in the diff."""

    body: str
    path: str
    old_path: str
    line: int
    old_line: int | None  # None for an added line
    in_body: str  # added to the review's body instead if the forge refuses the line


@dataclass(frozen=True, slots=True)
class Right:
    """Whether a token may do one thing that a delivery needs."""

    action: TokenAction
    granted: bool | None  # None if the forge does not say
    permission: str  # what to give the token, in the forge's words: "the `api` scope"


class ForgeWriter(ABC):
    """Posts one run's pull request, comments and review. Methods raise HttpError.

    Each is safe to repeat: forges take no idempotency key, so it first looks for its marker.
    """

    author: ClassVar[tuple[str, str]]  # where a post's JSON has its author's login
    description_route: ClassVar[tuple[str, str, str]]  # the method, folder and key that edit one

    def __init__(self, connection: ForgeConnection, run_id: str, login: str | None) -> None:
        """`login` is the token's account, if known: some tokens cannot ask for it."""
        self.connection, self._run_id, self._login = connection, run_id, login
        self._api, self._path = connection.api, connection.path

    @abstractmethod
    def pulls_from(self, branch: str) -> list[PullRequest]:
        """The branch's open pull requests, and at least the run's closed ones. None from forks."""

    @abstractmethod
    def open_pull(
        self, branch: str, base: str, title: str, body: str, *, draft: bool
    ) -> PullRequest: ...

    def label_and_request_reviews(
        self, number: int, labels: Iterable[str], reviewers: Iterable[str]
    ) -> list[str]:
        """Add labels and reviewers to a pull request. Returns a sentence for each that failed.

        They are sent one by one, since a forge refuses a whole list for one bad name.
        """
        additions = [("label", name, self._add_label) for name in labels]
        additions += [("reviewer", name, self._add_reviewer) for name in reviewers]
        failures = []
        for noun, name, add in additions:
            try:
                with parsing_response():
                    add(number, name)
            except HttpError as error:
                failures.append(f"The {noun} {name} was not added: {str(error).rstrip('.')}.")
        return failures

    @abstractmethod
    def _add_label(self, number: int, name: str) -> None:
        """Raises HttpError unless the pull request then has the label."""

    @abstractmethod
    def _add_reviewer(self, number: int, name: str) -> None:
        """Raises HttpError unless the user, or the `org/team`, is then asked to review."""

    def is_confidential(self, issue: int) -> bool:
        """Whether the issue is hidden from people who can see the repository's pull requests."""
        return False

    def fix_for_push(self, refusal: str) -> str | None:
        """What to do about git's message, if it is one that only this forge gives."""
        return None

    @abstractmethod
    def rights(self) -> list[Right]:
        """What the API says that the token may do. It writes nothing."""

    @abstractmethod
    def put_comment(self, kind: ItemKind, number: int, purpose: str, body: str) -> str:
        """Post the run's one comment for this purpose, or edit it. Returns its URL."""

    @abstractmethod
    def review(
        self, number: int, head: str | None, body: str, inline: list[InlineComment], *, draft: bool
    ) -> str:
        """Post a review that neither approves nor requests changes. Returns its URL."""

    @abstractmethod
    def reply(self, number: int, thread: str, purpose: str, body: str) -> None:
        """Post the run's one reply for this purpose in a `Comment.thread`."""

    @parsing_response()
    def edit_pull(self, number: int, edit: Callable[[str, str], tuple[str, str]]) -> None:
        """Change a pull request's title and description, unless the latter would be too long."""
        method, folder, key = self.description_route
        path = f"{self._path}/{folder}/{number}"
        old = self._api.get(path)
        title, body = edit(old["title"], old[key] or "")
        fields = {"title": title} | ({key: body} if len(body) <= MAX_BODY_CHARS else {})
        if changed := {name: new for name, new in fields.items() if new != (old[name] or "")}:
            self._api.send(method, path, changed)

    def _with_marker(self, body: str, purpose: str) -> str:
        cut = body if len(body) <= MAX_BODY_CHARS else f"{body[:MAX_BODY_CHARS]}…"
        return marked(cut, self._run_id, purpose)

    def _has_marker(self, body: str | None, purpose: str) -> bool:
        return marker(self._run_id, purpose) in (body or "").replace("\r", "").split("\n")

    def _find_own_post(self, posts: Iterable[Any], purpose: str) -> Any:
        """Find the run's post. The author must match too, since a marker can be forged."""
        marked_posts = (post for post in posts if self._has_marker(post.get("body"), purpose))
        return next(filter(self._is_by_token, marked_posts), None)

    def _is_by_token(self, post: Any) -> bool:
        person, login = self.author
        author: str = (post.get(person) or {}).get(login, "").casefold()
        return author == self._login.casefold() if self._login else self.connection.posts_as(author)

    def _with_unattached(self, body: str, unattached: Iterable[InlineComment]) -> str:
        """A review's body, followed by the comments that could not be attached to their lines."""
        return "\n\n".join([body, *(comment.in_body for comment in unattached)])
