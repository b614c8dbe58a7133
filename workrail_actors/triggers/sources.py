"""The `source:` block of a trigger: which forge or schedule to watch, and for what."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from zoneinfo import ZoneInfo, available_timezones

import pydantic
from cronsim import CronSim, CronSimError

from workrail_actors.domain.fields import (
    BareWords,
    BaseUrl,
    ConfigBlock,
    Count,
    Secret,
    Words,
    YamlFlag,
    YamlText,
)
from workrail_actors.domain.forges import FORGES, Forge, ForgeName
from workrail_actors.domain.items import ItemKind
from workrail_actors.errors import UserError
from workrail_actors.settings import read_text
from workrail_actors.text import did_you_mean

ForgeEvent = Literal["opened", "updated", "labeled", "comment"]


def _check_repo(repo: str) -> str:
    if not re.fullmatch(r"[\w-][\w.-]*/(?!\.\.?$)[\w.-]+", repo, re.ASCII):
        raise ValueError(f"{repo!r} is not a repository. Write owner/name, such as acme/shop")
    return repo.removesuffix(".git")


_Repo = Annotated[YamlText, pydantic.AfterValidator(_check_repo)]


class _PrivateKey(pydantic.SecretStr):
    """A key's text, and the file that it was read from, if any."""

    def __init__(self, text: str, file: Path | None) -> None:
        super().__init__(text)
        self.file = file


class _Access(ConfigBlock):
    """A repository on a forge, and the credential to reach it with."""

    forge: ClassVar[ForgeName]

    @property
    def description(self) -> Forge:
        return FORGES[self.forge]


class GitHubAccess(_Access):
    """A repository on GitHub, and either a token or an App to reach it with."""

    forge: ClassVar[ForgeName] = "github"

    repo: _Repo
    base_url: BaseUrl = "https://api.github.com"
    token: Secret | None = None
    app_id: YamlText | None = None
    private_key: Secret | None = None

    @property
    def repository(self) -> str:
        return self.repo

    @property
    def private_key_file(self) -> Path | None:
        return self.private_key.file if isinstance(self.private_key, _PrivateKey) else None

    @pydantic.field_validator("base_url")
    @classmethod
    def _api_root(cls, url: str) -> str:
        if re.match(r"https?://(www\.)?github\.com(/|$)", url):
            raise ValueError("is only for GitHub Enterprise. Leave it out for github.com")
        return url

    @pydantic.field_validator("private_key")
    @classmethod
    def _pem(cls, key: pydantic.SecretStr, info: pydantic.ValidationInfo) -> pydantic.SecretStr:
        """The key itself, perhaps on one line with `\\n` for its breaks, or its file's path."""
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        text, file = key.get_secret_value().replace("\\n", "\n"), None
        try:
            if "-----" not in text:
                base = (info.context or {}).get("base", Path())
                file = base / Path(text).expanduser()
                text = read_text(file)
            load_pem_private_key(text.encode(), None, unsafe_skip_rsa_key_validation=True)
        except (OSError, UserError, RuntimeError, TypeError, ValueError):
            raise ValueError(
                "is neither a private key nor the path of one. "
                "Give the .pem file that GitHub generated for the App"
            ) from None
        return _PrivateKey(text, file)

    @pydantic.model_validator(mode="after")
    def _one_credential(self) -> Self:
        given = (self.token is not None, self.app_id is not None, self.private_key is not None)
        if given not in ((True, False, False), (False, True, True)):
            raise ValueError(
                "needs either a token (token: $GITHUB_TOKEN) or, for a GitHub App, "
                "both appId and privateKey"
            )
        return self


class GitLabAccess(_Access):
    """A project on GitLab, and a token to reach it with."""

    forge: ClassVar[ForgeName] = "gitlab"

    project_id: YamlText
    base_url: BaseUrl = "https://gitlab.com"
    token: Secret

    @property
    def repository(self) -> str:
        return self.project_id

    @pydantic.field_validator("project_id")
    @classmethod
    def _id_or_path(cls, project: str) -> str:
        project = re.sub("(?i)%2f", "/", project)
        if not re.fullmatch(r"\d+|[\w.+-]+(/[\w.+-]+)+", project, re.ASCII):
            fix = "Write its number, or its path, such as acme/shop"
            raise ValueError(f"{project!r} is not a project. {fix}")
        return project

    @pydantic.field_validator("base_url")
    @classmethod
    def _host(cls, url: str) -> str:
        return url.removesuffix("/api/v4")


class GiteaAccess(_Access):
    """A repository on a Gitea or Forgejo site, and a token to reach it with."""

    forge: ClassVar[ForgeName] = "gitea"

    repo: _Repo
    base_url: BaseUrl
    token: Secret

    @property
    def repository(self) -> str:
        return self.repo

    @pydantic.field_validator("base_url")
    @classmethod
    def _site_root(cls, url: str, info: pydantic.ValidationInfo) -> str:
        if (repo := info.data.get("repo")) and url.removesuffix(".git").endswith(f"/{repo}"):
            site = url.rpartition(f"/{repo}")[0]
            raise ValueError(f"is the repository's address. Write the site's, {site}")
        return url.removesuffix("/api/v1")


class ForgeFilters(ConfigBlock):
    """The `source:` keys that choose which events, items and people fire a trigger."""

    kind: ClassVar[ItemKind]
    event_prefix: ClassVar[str]

    events: BareWords
    poll_interval_seconds: Count = 60
    label_filter: Words = ()
    not_labels: Words = ()
    exclude_authors: BareWords = ()
    allow_authors: BareWords = ()
    reviewer_login: YamlText | None = None
    mention: YamlText = "@worktrain"
    allow_confidential: YamlFlag = False
    allow_approvals: YamlFlag = False
    # The label keys whose value was several words, not a list.
    _split_keys: tuple[str, ...] = ()

    @classmethod
    def event_names(cls) -> dict[str, ForgeEvent]:
        return {
            event if event == "comment" else f"{cls.event_prefix}.{event}": event
            for event in get_args(ForgeEvent)
        }

    @property
    def wanted(self) -> frozenset[ForgeEvent]:
        return frozenset(event for name, event in self.event_names().items() if name in self.events)

    @pydantic.field_validator("mention")
    @classmethod
    def _not_blank(cls, mention: str) -> str:
        if not mention.strip():
            raise ValueError('is blank. Write one such as "@worktrain"')
        return mention.strip()

    @pydantic.field_validator("reviewer_login")
    @classmethod
    def _login(cls, login: str) -> str:
        if cls.kind == "issue":
            raise ValueError("has no meaning for issues, which have no reviewers. Remove it")
        return login.removeprefix("@")

    @pydantic.model_validator(mode="after")
    def _can_fire(self) -> Self:
        if not self.wanted:
            fix = f"Choose from {', '.join(self.event_names())}"
            raise ValueError(f"events has no event that this provider supports. {fix}")
        if "labeled" in self.wanted and not self.label_filter:
            fix = "Add it, such as labelFilter: worktrain"
            raise ValueError(f"{self.event_prefix}.labeled needs to know the label. {fix}")
        return self

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _note_split_labels(
        cls, block: Any, build: pydantic.ModelWrapValidatorHandler[Self]
    ) -> Self:
        filters = build(block)
        if isinstance(block, dict):
            texts = {key: value for key, value in block.items() if isinstance(value, str)}
            filters._split_keys = tuple(key for key, text in texts.items() if len(text.split()) > 1)
        return filters

    def warnings(self) -> list[tuple[str, str]]:
        """A key and a warning for each value that is valid but probably a mistake."""
        known = self.event_names()
        unknown = [
            ("events", f"{name!r} never fires for this provider.{did_you_mean(name, known)}")
            for name in self.events
            if name not in known
        ]
        return unknown + [
            (key, warning)
            for key, labels in (("labelFilter", self.label_filter), ("notLabels", self.not_labels))
            for warning in _label_warnings(labels, was_split=key in self._split_keys)
        ]


def _label_warnings(labels: tuple[str, ...], *, was_split: bool) -> list[str]:
    fix = "is read as one label, comma included. For several, write [a, b]."
    if with_commas := [f"{label!r} {fix}" for label in labels if "," in label]:
        return with_commas
    if not was_split:
        return []
    one, several = (json.dumps(x, ensure_ascii=False) for x in ([" ".join(labels)], labels))
    return [f"is read as {len(labels)} labels. Did you mean one? Write {one}, or else {several}."]


class GitHubIssues(GitHubAccess, ForgeFilters):
    provider: Literal["github_issues_poll"]
    kind: ClassVar[ItemKind] = "issue"
    event_prefix = "issues"


class GitHubPulls(GitHubAccess, ForgeFilters):
    provider: Literal["github_prs_poll"]
    kind: ClassVar[ItemKind] = "pull"
    event_prefix = "pull_request"


class GitLabIssues(GitLabAccess, ForgeFilters):
    provider: Literal["gitlab_issues_poll"]
    kind: ClassVar[ItemKind] = "issue"
    event_prefix = "issues"


class GitLabPulls(GitLabAccess, ForgeFilters):
    provider: Literal["gitlab_poll"]
    kind: ClassVar[ItemKind] = "pull"
    event_prefix = "merge_request"


class GiteaIssues(GiteaAccess, ForgeFilters):
    provider: Literal["gitea_issues_poll"]
    kind: ClassVar[ItemKind] = "issue"
    event_prefix = "issues"


class GiteaPulls(GiteaAccess, ForgeFilters):
    provider: Literal["gitea_prs_poll"]
    kind: ClassVar[ItemKind] = "pull"
    event_prefix = "pull_request"


class Schedule(ConfigBlock):
    provider: Literal["schedule"]
    cron: YamlText
    timezone: YamlText = "UTC"

    @pydantic.field_validator("cron")
    @classmethod
    def _ticks(cls, cron: str) -> str:
        try:
            next(CronSim(cron, datetime.now(UTC)))
        except (CronSimError, StopIteration) as error:
            raise ValueError(
                f"{cron!r} is not a schedule ({str(error).lower() or 'it is never due'}). "
                'Write minute, hour, day, month and weekday, such as "30 2 * * 1-5"'
            ) from None
        return cron

    @pydantic.field_validator("timezone")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, OSError, ValueError):
            fix = f"{did_you_mean(name, available_timezones())} Write a name such as Europe/Berlin"
            raise ValueError(f"{name!r} is not a time zone.{fix}") from None
        return name


ForgeAccess = GitHubAccess | GitLabAccess | GiteaAccess
ForgeSource = GitHubIssues | GitHubPulls | GitLabIssues | GitLabPulls | GiteaIssues | GiteaPulls
TriggerSource = Annotated[ForgeSource | Schedule, pydantic.Field(discriminator="provider")]
SOURCES: dict[str, type[ConfigBlock]] = {
    get_args(model.model_fields["provider"].annotation)[0]: model
    for model in get_args(ForgeSource | Schedule)
}
