"""What the forges' clients for an open pull request share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from workrail_actors.domain.items import Comment, Item, Person
from workrail_actors.domain.pulls import Job, JobState, Pull, PullState, Review, ReviewState
from workrail_actors.forges.api import parse_time, parsing_response
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.base import ForgeReader

_STATUS_STATES: dict[str, JobState] = {
    **dict.fromkeys(("success", "skipped", "warning"), "passed"),
    **dict.fromkeys(("failure", "error"), "failed"),
    "pending": "pending",
}


class PullReader(ABC):
    """Reads a pull request's state, CI and reviews. Methods raise HttpError.

    Every request is a conditional GET, so one that finds no change costs no GitHub quota.
    """

    def __init__(self, connection: ForgeConnection, reader: ForgeReader) -> None:
        self._api, self._path, self.items = connection.api, connection.path, reader

    @parsing_response()
    def pull(self, number: int) -> Pull | None:
        """None if it has no commit."""
        if not ((item := self.items.item("pull", number)) and item.head):
            return None
        json = item.json
        merged = json.get("merged") or json["state"] == "merged"
        # GitLab locks a merge request while it merges it.
        is_open = item.open or json["state"] == "locked"
        state: PullState = "merged" if merged else "open" if is_open else "closed"
        stamp = json.get("merged_at") or json.get("closed_at")
        ended_at = None if is_open else parse_time(stamp) if stamp else item.updated_at
        conflicts = json.get("mergeable") is False or bool(json.get("has_conflicts"))
        return Pull(item, item.head, state, ended_at, conflicts)

    def jobs(self, pull: Pull) -> list[Job]:
        """The CI jobs of its head."""
        return self.jobs_at(pull.head.sha)

    @abstractmethod
    def jobs_at(self, ref: str) -> list[Job]:
        """The CI jobs of a commit, or of a branch's tip."""

    @abstractmethod
    def reviews(self, item: Item) -> list[Review]:
        """At most one for each reviewer."""

    @abstractmethod
    def log(self, pull: Pull, job: Job) -> str:
        """What a job printed. It is empty for another CI service's job."""

    def comments(self, item: Item) -> list[Comment]:
        """Oldest first, each with its thread."""
        return [*self.items.comments(item)]

    def comments_of(self, item: Item, review: Review) -> list[Comment]:
        """What the reviewer wrote in this review, and in their earlier ones."""
        theirs = (comment for comment in self.comments(item) if comment.author == review.author)
        return [comment for comment in theirs if 0 < (comment.review or 0) <= int(review.id)]

    def _wrapped_list(self, path: str, key: str, **query: str | int) -> list[Any]:
        """Every entry of a paginated list that comes inside an object."""
        size = int(query.get("per_page") or query["limit"])
        entries: dict[object, Any] = {}
        for page in range(1, 100):
            batch = self._api.get(path, page=page, **query)[key] or ()
            known = len(entries)
            entries |= {(entry["id"], entry.get("context")): entry for entry in batch}
            if len(entries) - known < size:
                break
        return list(entries.values())


def status_job(name: str, state: str, status: Any) -> Job:
    """A commit status, which is how a CI service reports to GitHub or Gitea."""
    summary = "\n".join(filter(None, (status.get("description"), status.get("target_url"))))
    return Job(name, _STATUS_STATES.get(state, "incomplete"), summary)


def latest_reviews(
    reviews: Iterable[Any], states: Mapping[str, ReviewState | None]
) -> list[Review]:
    """Each reviewer's last review in one of these states. A state of None withdraws the earlier."""
    latest = {
        json["user"]["login"]: json
        for json in sorted(reviews, key=lambda json: json["id"])
        if json["state"] in states and json.get("user")
    }
    return [
        Review(str(json["id"]), Person(login), state)
        for login, json in latest.items()
        if (state := states[json["state"]]) and not json.get("dismissed")
    ]
