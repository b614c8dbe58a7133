"""What a delivery works with: the run's stored data, the clients it needs, and its receipt."""

import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

from workrail_actors.cancel import Cancel
from workrail_actors.delivery.sanitize import sanitize, sanitize_line, sanitize_plain
from workrail_actors.domain.delivery_settings import item_number
from workrail_actors.domain.evidence import Evidence
from workrail_actors.domain.request import Request
from workrail_actors.errors import UserError
from workrail_actors.forges import remotes
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.base import ForgeWriter
from workrail_actors.forges.drivers import DRIVERS
from workrail_actors.http import HttpClient
from workrail_actors.masking import Masker
from workrail_actors.repositories.remotes import RunRepository
from workrail_actors.settings import Settings
from workrail_actors.store import (
    clones,
    deliveries,
    intake,
    progress,
    review_findings,
    runs,
    transcripts,
)
from workrail_actors.store.database import Db
from workrail_actors.store.deliveries import Delivery, DeliveryKind
from workrail_actors.text import one_line
from workrail_actors.triggers.sources import ForgeAccess
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.workflows.handoff import Handoff, read_handoff


@dataclass(frozen=True, slots=True)
class Receipt:
    """The record that a delivery arrived."""

    summary: str
    url: str | None = None
    record: Callable[[Db], object] | None = None  # committed together with the receipt
    warning: str | None = None  # for the inbox: a part that did not arrive


@dataclass(frozen=True, slots=True)
class DeliveryContext:
    """A delivery, and the stored data of its run."""

    delivery: Delivery
    run: runs.Run
    request: Request
    checkout: clones.CloneRecord | None
    proposal: clones.Proposal | None
    steps: list[progress.StepRecord]
    checks: list[progress.CheckRecord]
    results: list[Delivery]
    verdict: review_findings.Verdict | None
    unseen_images: tuple[str, ...]
    evidence: Evidence | None
    masker: Masker
    console_url: str | None = None

    @classmethod
    def load(cls, db: Db, delivery: Delivery, masker: Masker, console_url: str | None) -> Self:
        run_id = delivery.run_id
        return cls(
            delivery,
            runs.get(db, run_id),
            intake.request_of(db, run_id),
            clones.get(db, run_id),
            clones.proposal(db, run_id),
            progress.steps(db, run_id),
            progress.checks(db, run_id),
            [other for other in deliveries.of_run(db, run_id) if other.kind.is_result],
            review_findings.verdict(db, run_id),
            transcripts.loop_state(db, run_id).unseen_images,
            progress.evidence(db, run_id),
            masker,
            console_url,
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
        """The URL of the run's first result that has one."""
        return next(filter(None, (result.url for result in self.results)), None)

    @property
    def changed_nothing(self) -> bool:
        """Whether the run was set to commit, but changed no file."""
        return self.request.settings.commits and not (self.checkout and self.checkout.tree)

    @property
    def is_unproved(self) -> bool:
        return bool(self.evidence and self.evidence.unproved)

    def text(self, untrusted: str, limit: int, *, is_comment: bool = False) -> str:
        """Mask, shorten and sanitize text from the model or a request, so it is safe to post."""
        return sanitize(self.masker.text(untrusted), limit, self.issue, is_comment=is_comment)

    def line(self, untrusted: str, limit: int) -> str:
        """Like `text`, but on one line."""
        return sanitize_line(self.plain_line(untrusted, limit), self.issue)

    def plain(self, untrusted: str, limit: int) -> str:
        """Like `text`, for what is not Markdown, such as a commit message."""
        return sanitize_plain(self.masker.text(untrusted), limit, self.issue)

    def plain_line(self, untrusted: str, limit: int) -> str:
        whole = one_line(self.masker.text(untrusted))
        return self.plain(whole if len(whole) <= limit else f"{whole[: limit - 1]}…", limit)

    def code(self, untrusted: str, limit: int) -> str:
        """The text as a code span, in which nothing notifies or acts."""
        line = self.plain_line(untrusted, limit)
        ticks = "`" * (1 + max(map(len, re.findall("`+", line)), default=1))
        return f"{ticks} {line} {ticks}"


class DeliveryClients(ExitStack):
    """Opens the git, HTTP and forge clients for one attempt, and closes them together.

    `trigger` is the currently loaded one, so that a retry uses a corrected token or address.
    """

    def __init__(
        self, ctx: DeliveryContext, trigger: Trigger | None, settings: Settings, cancel: Cancel
    ) -> None:
        super().__init__()
        self.settings, self.known_trigger = settings, trigger
        self._ctx, self._cancel = ctx, cancel
        self.repository = RunRepository(ctx.request.settings, settings, ctx.masker, cancel)

    @property
    def trigger(self) -> Trigger:
        if not self.known_trigger:
            name = self._ctx.run.trigger_id
            raise UserError(f"The trigger {name!r} is not loaded. Restore it, and reload.")
        return self.known_trigger

    def http(self) -> HttpClient:
        return self.enter_context(closing(HttpClient(self.settings, self._cancel)))

    def writer(self) -> ForgeWriter:
        trigger, ctx = self.trigger, self._ctx
        target, has_source = trigger.delivery, isinstance(trigger.source, ForgeAccess)
        access = remotes.access_for(trigger, None if has_source else self.repository.forge_url)
        if not access:
            raise UserError(
                f"The trigger {trigger.id!r} has no token for its forge. "
                "Add `delivery: {token: $GITHUB_TOKEN}` to it, and reload."
            )
        # With both tokens, the source's pushes and posts the status. `delivery.token` posts reviews
        # and comments, since a draft review is visible only to its author.
        kind = ctx.delivery.kind
        is_for_source = kind.is_code or kind in (
            DeliveryKind.STATUS,
            DeliveryKind.WAITING,
            DeliveryKind.ROUND_REPORT,
            DeliveryKind.ROUND_FAILURE,
        )
        use_delivery_token = target.token and not (has_source and is_for_source)
        if use_delivery_token:
            access = remotes.with_token(access, target.token)
        forge = self.enter_context(ForgeConnection(access, self.settings, ctx.masker, self._cancel))
        if ctx.delivery.error:  # a permission may have been added since, which old tokens lack
            forge.renew_token()
        origin = ctx.request.origin
        if origin and origin.repository_id != forge.repository.id:
            raise UserError(f"The trigger's source is no longer {origin.repository}. Restore it.")
        writer = DRIVERS[forge.forge].writer
        return writer(forge, ctx.run.id, target.login if use_delivery_token else None)
