"""GitLab: a merge request's pipeline and reviews."""

from typing import Any
from urllib.parse import quote

from workrail_actors.domain.items import Item
from workrail_actors.domain.pulls import Job, JobState, Pull, Review
from workrail_actors.forges.api import parsing_response
from workrail_actors.forges.gitlab import gitlab_person
from workrail_actors.forges.pulls.base import PullReader

# Not `created`: a job stays so for good behind a manual one.
_UNFINISHED = ("pending", "running", "preparing", "waiting_for_resource")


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


def _job(json: Any) -> Job:
    failed = json["status"] == "failed" and not json.get("allow_failure")
    state: JobState = (
        "pending" if json["status"] in _UNFINISHED else "failed" if failed else "passed"
    )
    summary = "\n".join(filter(None, (json.get("description"), json.get("target_url"))))
    return Job(json["name"], state, summary, json["id"])
