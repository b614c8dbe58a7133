"""GitLab: a merge request's pipeline and reviews."""

from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from workrail_actors.domain.items import Comment, Item
from workrail_actors.domain.pulls import Job, JobState, Pull, Review
from workrail_actors.forges.api import parse_time, parsing_response
from workrail_actors.forges.gitlab import gitlab_person
from workrail_actors.forges.pulls.base import PullReader
from workrail_actors.http import Gone

# Not `created`: a job stays so for good behind a manual one.
_JOB_STATES: dict[str, JobState] = {
    **dict.fromkeys(("pending", "running", "preparing", "waiting_for_resource"), "pending"),
    **dict.fromkeys(("canceled", "canceling", "manual"), "incomplete"),
    "failed": "failed",
}
# The notes of one review are published within this many seconds.
_REVIEW_S = 10


class GitLabPullReader(PullReader):
    @parsing_response()
    def jobs(self, pull: Pull) -> list[Job]:
        """A pipeline for merged results runs on a merge of the head, and not on the head."""
        sha, pipeline = pull.head.sha, pull.item.json.get("head_pipeline")
        if pipeline and pipeline["ref"].endswith("/merge"):
            merge = self._api.get(f"{self._path}/repository/commits/{pipeline['sha']}")
            sha = merge["id"] if sha in merge["parent_ids"] else sha
        return self._statuses(sha)

    @parsing_response()
    def jobs_at(self, ref: str) -> list[Job]:
        commit = self._api.get(f"{self._path}/repository/commits/{quote(ref, safe='')}")
        return self._statuses(commit["id"])

    def _statuses(self, sha: str) -> list[Job]:
        """They include both GitLab's own jobs and those of other CI services."""
        found = self._api.pages(f"{self._path}/repository/commits/{sha}/statuses")
        latest = {json["name"]: json for json in sorted(found, key=lambda json: json["id"])}
        return [*map(_job, latest.values())]

    @parsing_response()
    def reviews(self, item: Item) -> list[Review]:
        path = f"{self._path}/merge_requests/{item.number}"
        approvals = self._api.get(f"{path}/approvals").get("approved_by") or ()
        approvers = filter(None, (gitlab_person(json["user"]) for json in approvals))
        reviews = [Review(person.login, person, "approved") for person in approvers]
        for json in self._api.pages(f"{path}/reviewers"):
            if json["state"] == "requested_changes" and (person := gitlab_person(json["user"])):
                reviews.append(Review(person.login, person, "changes_requested"))
        return reviews

    def log(self, pull: Pull, job: Job) -> str:
        with suppress(Gone):
            return self._api.download(f"{self._path}/jobs/{job.id}/trace")
        return ""

    def _discussions(self, item: Item) -> list[Any]:
        return list(self._api.pages(f"{self._path}/merge_requests/{item.number}/discussions"))

    @parsing_response()
    def comments(self, item: Item) -> list[Comment]:
        threads = {
            str(note["id"]): {"thread": discussion["id"], "resolved": bool(note.get("resolved"))}
            for discussion in self._discussions(item)
            if not discussion["individual_note"]
            for note in discussion["notes"]
        }
        return [replace(c, **threads.get(c.id, {})) for c in self.items.comments(item)]

    @parsing_response()
    def comments_of(self, item: Item, review: Review) -> list[Comment]:
        """GitLab has no review object, so a system note gives the time of the request.

        The review is the reviewer's threads until then, and the notes that came with it.
        """
        times = [
            parse_time(note["created_at"])
            for discussion in self._discussions(item)
            for note in discussion["notes"]
            if note.get("system") and note["body"].startswith("requested changes")
            if gitlab_person(note["author"]) == review.author
        ]

        def belongs(comment: Comment) -> bool:
            delay_s = comment.created_at - max(times, default=comment.created_at)
            return (delay_s if comment.thread else abs(delay_s)) <= _REVIEW_S

        return [c for c in self.comments(item) if c.author == review.author and belongs(c)]


def _job(json: Any) -> Job:
    state = _JOB_STATES.get(json["status"], "passed")
    if state != "pending" and json.get("allow_failure"):
        state = "passed"
    summary = "\n".join(filter(None, (json.get("description"), json.get("target_url"))))
    return Job(json["name"], state, summary, json["id"])
