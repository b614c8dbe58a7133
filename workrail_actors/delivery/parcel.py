"""All that is known of a run when one of its deliveries is made, and the receipt that it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from workrail_actors.delivery.harmless import harmless
from workrail_actors.masking import Masker
from workrail_actors.store import checkouts, deliveries, intake, reviews, runs, work
from workrail_actors.store.database import Db
from workrail_actors.store.deliveries import Delivery
from workrail_actors.text import one_line
from workrail_actors.triggers.delivery import item_number
from workrail_actors.triggers.request import Request
from workrail_actors.workflows.handoff import Handoff, read_handoff


@dataclass(frozen=True, slots=True)
class Receipt:
    words: str
    url: str | None = None
    record: Callable[[Db], object] | None = None  # committed together with the receipt


@dataclass(frozen=True, slots=True)
class Parcel:
    delivery: Delivery
    run: runs.Run
    request: Request
    checkout: checkouts.Checkout | None
    proposal: checkouts.Proposal | None
    steps: list[work.StepRecord]
    checks: list[work.CheckRecord]
    results: list[Delivery]
    verdict: reviews.Verdict | None
    masker: Masker

    @classmethod
    def load(cls, db: Db, delivery: Delivery, masker: Masker) -> Self:
        run_id = delivery.run_id
        return cls(
            *(delivery, runs.get(db, run_id), intake.request_of(db, run_id)),
            *(checkouts.get(db, run_id), checkouts.proposal(db, run_id)),
            *(work.steps(db, run_id), work.checks(db, run_id)),
            [other for other in deliveries.of_run(db, run_id) if other.kind.is_result],
            *(reviews.verdict(db, run_id), masker),
        )

    @property
    def notes(self) -> str:
        return next((step.notes for step in reversed(self.steps) if step.notes), "")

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
        return harmless(self.masker.text(theirs), limit, self.issue)

    def line(self, theirs: str, limit: int) -> str:
        whole = one_line(self.masker.text(theirs))
        cut = whole if len(whole) <= limit else f"{whole[: limit - 1]}…"
        return one_line(self.text(cut, limit))
