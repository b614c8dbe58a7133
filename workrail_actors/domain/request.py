"""A request for a run, from a webhook, a poll, a schedule, a command or a parent run."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field

from workrail_actors.domain.delivery_settings import REVIEWS
from workrail_actors.domain.follow_up import Round
from workrail_actors.domain.items import Origin
from workrail_actors.domain.run_settings import RunSettings, Tier
from workrail_actors.masking import Masker


class Request(BaseModel):
    """What to run. It is stored with the run, so later edits to the trigger do not affect it."""

    model_config = ConfigDict(frozen=True)

    workflow_id: str
    goal: str
    settings: RunSettings
    trigger_id: str | None = None
    context: dict[str, Any] = Field(default_factory=dict)
    origin: Origin | None = None
    round: Round | None = None  # of a follow-up to a pull request that is watched
    # Long texts by file name, which the agent gets as files.
    material: dict[str, str] = Field(default_factory=dict)
    # The images in the item's text, as it links to them.
    image_links: tuple[str, ...] = ()
    # A second request with this key, for the same trigger, starts no second run.
    dedupe_key: str | None = None
    # Runs that share a lane, or an item, go one at a time.
    lane: str | None = None
    item: str | None = None
    queue_limit: int | None = None
    # For a child run.
    parent_id: str | None = None
    model_tier: Tier | None = None
    allowed_tools: tuple[str, ...] | None = None

    @property
    def location(self) -> str:
        """What the run works on, to show: the user's folder, or else the repository."""
        repository = self.settings.repository or (self.origin and self.origin.repository)
        return str(self.settings.workspace_path or repository or "")

    @property
    def in_place_folder(self) -> Path | None:
        """The user's folder, if the run works there and not in a clone."""
        in_place = self.settings.strategy(self.origin) == "none"
        return self.settings.workspace_path if in_place else None

    @property
    def is_review(self) -> bool:
        """Whether the run judges somebody else's change, and commits none of its own."""
        strategy = self.settings.strategy(self.origin)
        on_pull = (self.origin and self.origin.kind == "pull") or self.context.get("prBranch")
        posts_review = any(kind in REVIEWS for kind in self.settings.delivery.kind)
        return strategy != "worktree" and (posts_review or bool(on_pull and strategy != "none"))

    @property
    def required_checks(self) -> tuple[str, ...]:
        """What has to pass. A review is only told the checks, as a broken change needs one most."""
        return () if self.is_review else self.settings.checks

    def masked(self, masker: Masker) -> Self:
        """A copy that is safe to store: no secrets, and no characters that UTF-8 cannot encode."""
        untrusted = {"goal": self.goal, "context": self.context, "material": self.material}
        links = tuple(masker.json(self.image_links))
        return self.model_copy(update=masker.json(untrusted) | {"image_links": links})
