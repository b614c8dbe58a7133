"""The keys of a trigger that say where a run works, and where its result goes."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import pydantic

from workrail_actors.domain.fields import (
    BareWords,
    BaseUrl,
    ConfigBlock,
    ConfigPath,
    Secret,
    Url,
    YamlFlag,
    YamlText,
    split_words,
)
from workrail_actors.domain.forges import FORGES, ForgeName
from workrail_actors.domain.items import Origin

Strategy = Literal["none", "worktree", "read-only"]
ConfiguredKind = Literal[
    "review",
    "github_draft_review",
    "comment",
    "gitlab_mr_note",
    "slack_webhook",
    "cli_inbox",
    "callback_url",  # accepted and ignored: callbackUrl alone turns callbacks on
]
REVIEWS = ("review", "github_draft_review")
_ON_PULLS = (*REVIEWS, "gitlab_mr_note")
_ON_FORGE = (*_ON_PULLS, "comment")


def is_branch_name(name: str) -> bool:
    """Whether git accepts the name. If so, it is safe in a refspec and cannot be an option."""
    forbidden = r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock(/|$)|^@?$"
    return not re.search(forbidden, name)


def without_credentials(url: str) -> str:
    """The URL without its user, password and query, so that it is safe to store and show."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _branch(name: str) -> str:
    if not is_branch_name(name):
        raise ValueError(f"{name!r} cannot be a git branch. Use letters, digits and . _ / -")
    return name


def _prefix(prefix: str) -> str:
    if not is_branch_name(f"{prefix}1"):
        raise ValueError(f"no git branch can start with {prefix!r}. Write one such as worktrain/")
    return prefix


class OnComplete(ConfigBlock):
    """The `onComplete:` block: a second run to start when the first ends."""

    run_on: Literal["success", "failure", "always"] = "success"
    workflow_id: YamlText | None = None
    goal: YamlText | None = None


class DeliveryTarget(ConfigBlock):
    """The `delivery:` block: where to post the result, and as whom."""

    kind: Annotated[tuple[ConfiguredKind, ...], pydantic.BeforeValidator(split_words)] = ()
    token: Secret | None = None
    login: YamlText | None = None
    forge: ForgeName | None = None
    base_url: BaseUrl | None = None
    url: Secret | None = None

    @pydantic.field_validator("url")
    @classmethod
    def _web_address(
        cls, url: pydantic.SecretStr, info: pydantic.ValidationInfo
    ) -> pydantic.SecretStr:
        # Check only triggers.yml, which is read with a context. In a stored run the URL is masked.
        if info.context and not re.match(r"https?://[^/\s]+\S*$", url.get_secret_value()):
            raise ValueError("must be a URL that starts with https://, or a $VARIABLE with one")
        return url

    @pydantic.model_validator(mode="after")
    def _slack_has_its_url(self) -> Self:
        if "slack_webhook" in self.kind and not self.url:
            raise ValueError("slack_webhook needs its address. Add url: $SLACK_WEBHOOK_URL")
        return self


def _split_commas(value: Any) -> Any:
    """Labels may hold spaces, so only commas separate them."""
    if isinstance(value, list | tuple | dict):
        return value
    return [label.strip() for label in str(value).split(",") if label.strip()]


class PullRequestOptions(ConfigBlock):
    """The `pullRequest:` block: how a new pull request is opened."""

    title_prefix: Annotated[YamlText, pydantic.Field(max_length=100)] = ""
    draft: YamlFlag = False
    labels: Annotated[tuple[YamlText, ...], pydantic.BeforeValidator(_split_commas)] = ()
    # None stands for the person who requested the work.
    reviewers: BareWords | None = None

    @pydantic.field_validator("reviewers", mode="before")
    @classmethod
    def _not_a_flag(cls, reviewers: Any) -> Any:
        if isinstance(reviewers, bool):
            raise ValueError("takes logins. Write [] for nobody, or leave it out for the requester")
        return reviewers


class CommitOptions(ConfigBlock):
    """The `commit:` block: how the run's commit is signed."""

    sign_off: YamlFlag = False
    signing_key: ConfigPath | None = None


class DeliverySettings(ConfigBlock):
    """A trigger's branch and delivery keys. Secrets are not stored, but read from the trigger."""

    branch_strategy: Strategy | None = None
    base_branch: Annotated[YamlText, pydantic.AfterValidator(_branch)] | None = None
    branch_prefix: Annotated[YamlText, pydantic.AfterValidator(_prefix)] = "worktrain/"
    auto_commit: YamlFlag | None = None
    auto_open_pr: YamlFlag = pydantic.Field(default=False, alias="autoOpenPR")
    secret_scan: YamlFlag = True
    commit: CommitOptions = CommitOptions()
    pull_request: PullRequestOptions = PullRequestOptions()
    delivery: DeliveryTarget = DeliveryTarget()
    callback_url: Annotated[Url, pydantic.PlainSerializer(without_credentials)] | None = None
    on_complete: OnComplete | None = None

    @pydantic.model_validator(mode="after")
    def _can_commit(self) -> Self:
        if self.auto_open_pr and self.auto_commit is False:
            raise ValueError("autoOpenPR needs a commit. Remove autoCommit: false")
        if self.commits and self.branch_strategy in ("none", "read-only"):
            raise ValueError(
                f"nothing is committed under branchStrategy: {self.branch_strategy}. "
                "Write branchStrategy: worktree, or remove autoCommit and autoOpenPR"
            )
        return self

    @property
    def commits(self) -> bool:
        """Whether a commit is asked for. A run with a clone also makes one unless told not to."""
        return self.auto_commit or self.auto_open_pr

    @property
    def delivery_kinds(self) -> list[str]:
        return [kind for kind in dict.fromkeys(self.delivery.kind) if kind != "callback_url"]

    def strategy(self, origin: Origin | None) -> Strategy:
        return self._strategy(on_pull=bool(origin and origin.kind == "pull"))

    def _strategy(self, *, on_pull: bool) -> Strategy:
        return self.branch_strategy or ("read-only" if on_pull and not self.commits else "worktree")

    def delivery_warnings(self, provider: str) -> Iterator[tuple[str, str]]:
        """Yield a key and a warning for each delivery that this provider cannot make."""
        kinds = self.delivery.kind
        forge = next((one for one in FORGES.values() if one.pulls_provider == provider), None)
        has_branch = self._strategy(on_pull=bool(forge)) == "worktree"
        if self.commit.model_fields_set and (self.auto_commit is False or not has_branch):
            yield "commit", "commit has no effect. Add autoCommit: true or autoOpenPR: true."
        if self.pull_request.model_fields_set and not self.auto_open_pr:
            yield "pullRequest", "pullRequest has no effect. Add autoOpenPR: true."
        if provider in ("generic", "schedule") and not self.delivery.token:
            fix = "needs a forge's token. Add `delivery: {token: $GITHUB_TOKEN}`."
            if self.auto_open_pr:
                yield "autoOpenPR", f"opening a pull request {fix}"
            yield from (("delivery", f"{kind} {fix}") for kind in kinds if kind in _ON_FORGE)
        if "issues" in provider:
            for kind in (kind for kind in kinds if kind in _ON_PULLS):
                yield "delivery", f"{kind} cannot be posted on an issue. Write kind: comment."
        if forge and not forge.has_draft_reviews and "github_draft_review" in kinds:
            problem = f"{forge.title} does not support github_draft_review."
            yield "delivery", f"{problem} Write kind: review."


def item_number(origin: Origin | None, context: Mapping[str, Any]) -> int | None:
    """The number of the item to post on. A generic trigger can set it in its contextMapping."""
    if origin:
        return origin.number
    named = str(context.get("itemNumber") or context.get("mrIid"))
    return int(named) if re.fullmatch("[0-9]{1,12}", named) else None
