"""Gitea and Forgejo: a pull request's commit statuses and reviews."""

import re
from typing import Any
from urllib.parse import quote

from workrail_actors.domain.items import Item
from workrail_actors.domain.pulls import Job, Pull, Review, ReviewState
from workrail_actors.forges.api import parsing_response
from workrail_actors.forges.gitea import PAGE_SIZE, whole_list
from workrail_actors.forges.pulls.base import PullReader, latest_reviews, status_job

_REVIEW_STATES: dict[str, ReviewState | None] = {
    "APPROVED": "approved",
    "REQUEST_CHANGES": "changes_requested",
}
# Gitea Actions adds the event to a job's name, which would set it apart from the base's.
_EVENT = re.compile(r" \((push|pull_request\w*)\)$")
# It reports a cancelled job as a failure, with this description in every language.
_CANCELLED = "Has been cancelled"


class GiteaPullReader(PullReader):
    @parsing_response()
    def jobs_at(self, ref: str) -> list[Job]:
        path = f"{self._path}/commits/{quote(ref, safe='')}/status"
        return [_job(status) for status in self._wrapped_list(path, "statuses", limit=PAGE_SIZE)]

    @parsing_response()
    def reviews(self, item: Item) -> list[Review]:
        found = whole_list(self._api, f"{self._path}/pulls/{item.number}/reviews")
        return latest_reviews(found, _REVIEW_STATES)

    @parsing_response()
    def log(self, pull: Pull, job: Job) -> str:
        """A status from Gitea Actions is named `WORKFLOW / JOB`, and does not have the job's id."""
        if "/actions/runs/" not in job.summary:
            return ""
        path = f"{self._path}/actions"
        for run in self._wrapped_list(
            f"{path}/runs", "workflow_runs", head_sha=pull.head.sha, limit=PAGE_SIZE
        ):
            for found in self._wrapped_list(
                f"{path}/runs/{run['id']}/jobs", "jobs", limit=PAGE_SIZE
            ):
                if found.get("conclusion") == "failure" and job.name.endswith(
                    f" / {found['name']}"
                ):
                    return self._api.download(f"{path}/jobs/{found['id']}/logs")
        return ""


def _job(status: Any) -> Job:
    state = "cancelled" if status.get("description") == _CANCELLED else status["status"]
    return status_job(_EVENT.sub("", status["context"]), state, status)
