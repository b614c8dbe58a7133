"""One entry of triggers.yml."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from workrail_actors.domain.delivery_settings import REVIEWS
from workrail_actors.domain.fields import ConfigBlock, Count, Secret, YamlText
from workrail_actors.domain.follow_up import FollowUp
from workrail_actors.domain.mcp_servers import McpServers
from workrail_actors.domain.run_settings import RunSettings
from workrail_actors.triggers.sources import ForgeSource, TriggerSource

DEFAULT_GOAL = "Autonomous task"
DEFAULT_QUEUE_DEPTH = 10

Provider = Literal[
    "generic",
    "github_issues_poll",
    "github_prs_poll",
    "gitlab_issues_poll",
    "gitlab_poll",
    "gitea_issues_poll",
    "gitea_prs_poll",
    "schedule",
]


def _path_segment(name: str) -> str:
    if not name.isprintable() or name in (".", "..") or any(mark in name for mark in "/?#"):
        raise ValueError("is part of the webhook's URL. Use letters, digits, - and _")
    return name


class DispatchCondition(ConfigBlock):
    payload_path: YamlText
    equals: YamlText


class Trigger(RunSettings):
    id: Annotated[YamlText, AfterValidator(_path_segment)]
    provider: Provider
    source: TriggerSource | None = None
    workflow_id: YamlText
    workspace_name: YamlText | None = None
    goal: YamlText | None = None
    goal_template: YamlText | None = None
    hmac_secret: Secret | None = None
    context_mapping: dict[YamlText, YamlText] = Field(default_factory=dict)
    dispatch_condition: DispatchCondition | None = None
    concurrency_mode: Literal["serial", "parallel"] = "serial"
    max_queue_depth: Count | None = None
    follow_up: FollowUp = FollowUp()
    mcp_servers: McpServers = Field(default_factory=dict, repr=False)

    @model_validator(mode="after")
    def _names_its_repository(self) -> Self:
        if self.workspace_path and self.repository:
            raise ValueError("workspacePath and repository both say what to work on. Remove one")
        if not self.workspace_path and self.branch_strategy == "none":
            raise ValueError("branchStrategy: none works in a folder. Add workspacePath")
        if not (self.workspace_path or self.repository or isinstance(self.source, ForgeSource)):
            raise ValueError("workspacePath is missing. Add it, or `repository: URL`")
        return self

    @property
    def run_settings(self) -> RunSettings:
        fields = {name: getattr(self, name) for name in RunSettings.model_fields}
        return RunSettings.model_construct(**fields)

    @property
    def rounds_cap_usd(self) -> float:
        """What all the follow-up rounds of one pull request may cost together."""
        return self.follow_up.max_cost_usd or self.agent_config.max_cost_usd

    def round_settings(self, spent_usd: float = 0) -> RunSettings:
        """A round starts no chained run, which its cap would not cover, and writes no review."""
        cap = min(self.agent_config.max_cost_usd, self.rounds_cap_usd - spent_usd)
        kinds = tuple(kind for kind in self.delivery.kind if kind not in REVIEWS)
        changes = {
            "agent_config": self.agent_config.model_copy(update={"max_cost_usd": cap}),
            "delivery": self.delivery.model_copy(update={"kind": kinds}),
            "on_complete": None,
        }
        return self.run_settings.model_copy(update=changes)

    @property
    def lane(self) -> str | None:
        """The lane that its requests ask for. `intake.with_lane` may make it their folder."""
        return self.id if self.concurrency_mode == "serial" else None

    @property
    def queue_limit(self) -> int | None:
        """How many of its runs may be unfinished at once."""
        bounded = self.provider == "generic" and self.concurrency_mode == "serial"
        return self.max_queue_depth or (DEFAULT_QUEUE_DEPTH if bounded else None)
