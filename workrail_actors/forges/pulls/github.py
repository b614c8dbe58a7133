"""GitHub: a pull request's check runs, commit statuses and reviews."""

from typing import Any
from urllib.parse import quote

from workrail_actors.domain.items import Item
from workrail_actors.domain.pulls import Job, JobState, Pull, Review, ReviewState
from workrail_actors.forges.api import PAGE_SIZE, parsing_response
from workrail_actors.forges.pulls.base import PullReader, latest_reviews, status_job

_CONCLUSIONS: dict[str, JobState] = {
    "success": "passed",
    "neutral": "passed",
    "skipped": "passed",
    "failure": "failed",
    "timed_out": "failed",
}
_REVIEW_STATES: dict[str, ReviewState | None] = {
    "APPROVED": "approved",
    "CHANGES_REQUESTED": "changes_requested",
    "DISMISSED": None,
}


class GitHubPullReader(PullReader):
    @parsing_response()
    def jobs_at(self, ref: str) -> list[Job]:
        path = f"{self._path}/commits/{quote(ref, safe='')}"
        checks = self._wrapped_list(f"{path}/check-runs", "check_runs", per_page=PAGE_SIZE)
        statuses = self._wrapped_list(f"{path}/status", "statuses", per_page=PAGE_SIZE)
        return [*map(_job, checks), *(status_job(s["context"], s["state"], s) for s in statuses)]

    @parsing_response()
    def reviews(self, item: Item) -> list[Review]:
        found = self._api.pages(f"{self._path}/pulls/{item.number}/reviews")
        return latest_reviews(found, _REVIEW_STATES)

    def log(self, pull: Pull, job: Job) -> str:
        return self._api.download(f"{self._path}/actions/jobs/{job.id}/logs") if job.id else ""


def _job(check: Any) -> Job:
    state = _CONCLUSIONS.get(check["conclusion"], "incomplete")
    output = check.get("output") or {}
    summary = "\n".join(filter(None, map(output.get, ("title", "summary", "text"))))
    by_actions = (check.get("app") or {}).get("slug") == "github-actions"
    return Job(
        check["name"],
        state if check["status"] == "completed" else "pending",
        summary,
        check["id"] if by_actions else None,
    )
