"""All that is known of a run when one of its deliveries is made, and the receipt that it gives."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from workrail_actors.cancel import Cancel
from workrail_actors.delivery.sanitize import sanitize
from workrail_actors.domain.delivery_settings import item_number
from workrail_actors.domain.request import Request
from workrail_actors.errors import UserError
from workrail_actors.forges import remotes
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.base import Writer
from workrail_actors.forges.github import GitHubWriter
from workrail_actors.forges.gitlab import GitLabWriter
from workrail_actors.http import HttpClient
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.store import checkouts, deliveries, intake, progress, reviews, runs
from workrail_actors.store.database import Db
from workrail_actors.store.deliveries import Delivery, DeliveryKind
from workrail_actors.text import one_line
from workrail_actors.triggers.sources import ForgeAccess
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workflows.handoff import Handoff, read_handoff
from workrail_actors.workspace.git.clone import Clone
from workrail_actors.workspace.git.command import Git


@dataclass(frozen=True, slots=True)
class Receipt:
    words: str
    url: str | None = None
    record: Callable[[Db], object] | None = None  # committed together with the receipt


@dataclass(frozen=True, slots=True)
class DeliveryContext:
    delivery: Delivery
    run: runs.Run
    request: Request
    checkout: checkouts.Checkout | None
    proposal: checkouts.Proposal | None
    steps: list[progress.StepRecord]
    checks: list[progress.CheckRecord]
    results: list[Delivery]
    verdict: reviews.Verdict | None
    masker: Masker

    @classmethod
    def load(cls, db: Db, delivery: Delivery, masker: Masker) -> Self:
        run_id = delivery.run_id
        return cls(
            *(delivery, runs.get(db, run_id), intake.request_of(db, run_id)),
            *(checkouts.get(db, run_id), checkouts.proposal(db, run_id)),
            *(progress.steps(db, run_id), progress.checks(db, run_id)),
            [other for other in deliveries.of_run(db, run_id) if other.kind.is_result],
            *(reviews.verdict(db, run_id), masker),
        )

    @property
    def notes(self) -> str:
        return progress.last_notes(self.steps)

    @property
    def handoff(self) -> Handoff:
        return read_handoff(self.notes)

    @property
    def number(self) -> int | None:
        return item_number(self.request.origin, self.request.context)

    @property
    def issue(self) -> int | None:
        origin = self.request.origin
        return origin.number if origin and origin.kind == "issue" else None

    @property
    def link(self) -> str | None:
        """To the first of its results that has one."""
        return next(filter(None, (result.url for result in self.results)), None)

    @property
    def changed_nothing(self) -> bool:
        """Though it was meant to commit."""
        return self.request.settings.commits and not (self.checkout and self.checkout.tree)

    def text(self, theirs: str, limit: int) -> str:
        """Text from the model or from a request, fit to post."""
        return sanitize(self.masker.text(theirs), limit, self.issue)

    def line(self, theirs: str, limit: int) -> str:
        whole = one_line(self.masker.text(theirs))
        cut = whole if len(whole) <= limit else f"{whole[: limit - 1]}…"
        return one_line(self.text(cut, limit))


# The ways out that a delivery may take, each opened on request, and all closed together.


class DeliveryClients(ExitStack):
    """`trigger` is today's, so that a mended token or address is used on the next attempt."""

    def __init__(
        self, ctx: DeliveryContext, trigger: Trigger | None, settings: Settings, cancel: Cancel
    ) -> None:
        super().__init__()
        self.settings, self.known_trigger = settings, trigger
        self._ctx, self._cancel = ctx, cancel

    @property
    def trigger(self) -> Trigger:
        if not self.known_trigger:
            name = self._ctx.run.trigger_id
            raise UserError(f"The trigger {name!r} is not loaded. Restore it, and reload.")
        return self.known_trigger

    def clone(self) -> Clone:
        return Clone(Git.of(Path(self._ctx.run.workspace), self.settings, self._cancel))

    def transport(self) -> HttpClient:
        return self.enter_context(closing(HttpClient(self.settings, self._cancel)))

    def writer(self) -> Writer:
        trigger, ctx = self.trigger, self._ctx
        keys, sourced = trigger.delivery, isinstance(trigger.source, ForgeAccess)
        if not (
            access := remotes.access_for(trigger, None if sourced else self.clone().origin_url())
        ):
            raise UserError(
                f"The trigger {trigger.id!r} has no token for its forge. "
                "Add `delivery: {token: $GITHUB_TOKEN}` to it, and reload."
            )
        # Beside a source, `delivery.token` is who speaks: a draft review shows to its author alone.
        kind = ctx.delivery.kind
        own_voice = keys.token and not (sourced and (kind.is_code or kind is DeliveryKind.STATUS))
        if own_voice:
            access = access.model_copy(update={"token": keys.token, "app_id": None})
        forge = self.enter_context(ForgeConnection(access, self.settings, ctx.masker, self._cancel))
        origin = ctx.request.origin
        if origin and origin.repository_id != forge.repository.id:
            raise UserError(f"The trigger's source is no longer {origin.repository}. Restore it.")
        writer = GitHubWriter if forge.forge == "github" else GitLabWriter
        return writer(forge, ctx.run.id, keys.login if own_voice else None)
