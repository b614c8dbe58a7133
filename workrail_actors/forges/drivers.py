"""The code for each forge, by its name: the reader, the writer and the webhook parser."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from workrail_actors.domain.forges import ForgeName
from workrail_actors.domain.items import Hint
from workrail_actors.forges import gitea, github, gitlab
from workrail_actors.forges.base import ForgeReader, ForgeWriter
from workrail_actors.forges.pulls.base import PullReader
from workrail_actors.forges.pulls.gitea import GiteaPullReader
from workrail_actors.forges.pulls.github import GitHubPullReader
from workrail_actors.forges.pulls.gitlab import GitLabPullReader

_Headers = Mapping[str, str]
_Payload = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Driver:
    """How to talk to one forge."""

    reader: type[ForgeReader]
    writer: type[ForgeWriter]
    pull_reader: type[PullReader]
    # Whether a webhook is this forge's. Headers are not signed, so the payload alone is enough.
    sent: Callable[[_Headers, _Payload], bool]
    # The item that a webhook is about, or None. Raises ValueError for a malformed payload.
    hint: Callable[[_Headers, _Payload], Hint | None]


DRIVERS: dict[ForgeName, Driver] = {
    "github": Driver(
        github.GitHubReader,
        github.GitHubWriter,
        GitHubPullReader,
        lambda headers, body: "x-github-event" in headers or {"sender", "repository"} <= {*body},
        lambda headers, body: github.github_hint(headers.get("x-github-event"), body),
    ),
    "gitlab": Driver(
        gitlab.GitLabReader,
        gitlab.GitLabWriter,
        GitLabPullReader,
        lambda headers, body: "x-gitlab-event" in headers or "object_kind" in body,
        lambda _headers, body: gitlab.gitlab_hint(body),
    ),
    "gitea": Driver(
        gitea.GiteaReader,
        gitea.GiteaWriter,
        GiteaPullReader,
        gitea.is_gitea_webhook,
        gitea.gitea_hint,
    ),
}
