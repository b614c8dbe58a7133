"""One description for each forge: its names for things, and the headers of its webhooks.

Code outside `forges/` looks a difference up here, and never compares a forge's name.
"""

from dataclasses import dataclass
from typing import Literal

ForgeName = Literal["github", "gitlab", "gitea"]
# The names of an item's facts in a run's context: their prefix, its number and its author.
ITEM_VARIABLES = ("item", "Number", "AuthorLogin")


@dataclass(frozen=True, slots=True, kw_only=True)
class Forge:
    """What tells one forge from another, outside its API. The defaults are GitHub's."""

    name: ForgeName
    title: str
    issues_provider: str
    pulls_provider: str
    aliases: tuple[str, ...] = ()  # other words in a host's name that mean this forge
    pull_noun: str = "pull request"
    pull_sign: str = "#"  # in front of a pull request's number
    pull_refs: str = "refs/pull"
    pull_variables: tuple[str, str, str] = ITEM_VARIABLES
    has_draft_reviews: bool = True
    signature_headers: tuple[str, ...] = ()  # hold a webhook's HMAC-SHA256
    secret_headers: tuple[str, ...] = ()  # hold the webhook's secret itself
    delivery_headers: tuple[str, ...] = ()  # hold an id that a repeated webhook keeps

    @property
    def pull_event(self) -> str:
        """The prefix of its pull requests' events, as in `pull_request.opened`."""
        return self.pull_noun.replace(" ", "_")

    @property
    def token_variable(self) -> str:
        return f"{self.name.upper()}_TOKEN"


FORGES: dict[ForgeName, Forge] = {
    "github": Forge(
        name="github",
        title="GitHub",
        issues_provider="github_issues_poll",
        pulls_provider="github_prs_poll",
        signature_headers=("x-hub-signature-256",),
        delivery_headers=("x-github-delivery",),
    ),
    "gitlab": Forge(
        name="gitlab",
        title="GitLab",
        issues_provider="gitlab_issues_poll",
        pulls_provider="gitlab_poll",
        pull_noun="merge request",
        pull_sign="!",
        pull_refs="refs/merge-requests",
        pull_variables=("mr", "Iid", "AuthorUsername"),
        has_draft_reviews=False,
        secret_headers=("x-gitlab-token",),
    ),
    "gitea": Forge(
        name="gitea",
        title="Gitea",
        issues_provider="gitea_issues_poll",
        pulls_provider="gitea_prs_poll",
        aliases=("forgejo", "codeberg"),
        has_draft_reviews=False,
        signature_headers=("x-gitea-signature", "x-forgejo-signature"),
        delivery_headers=("x-gitea-delivery", "x-forgejo-delivery"),
    ),
}
FORGE_WORDS = {word: f.name for f in FORGES.values() for word in (f.name, *f.aliases)}


def forge_of_host(host: str) -> ForgeName | None:
    """The forge that a host's name suggests, as `gitlab.example.com` does."""
    return next((name for word, name in FORGE_WORDS.items() if word in host), None)
