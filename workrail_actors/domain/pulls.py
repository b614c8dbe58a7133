"""What a forge shows of a pull request that WorkTrain opened: its state, CI and reviews."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from workrail_actors.domain.items import Head, Item, Person

PullState = Literal["open", "merged", "closed"]
JobState = Literal["pending", "passed", "failed", "incomplete"]
ReviewState = Literal["approved", "changes_requested"]


@dataclass(frozen=True, slots=True)
class Pull:
    """A pull request as it is now."""

    item: Item
    head: Head
    state: PullState
    ended_at: float | None
    may_conflict: bool  # forges work this out late, so git has the last word


@dataclass(frozen=True, slots=True)
class Job:
    """The latest attempt at one CI job. One that was skipped, or may fail, has passed."""

    name: str
    state: JobState  # `incomplete` if it was cancelled, or waits for a person
    summary: str = ""
    id: int | None = None  # if the forge itself ran it


@dataclass(frozen=True, slots=True)
class Review:
    """A reviewer's latest approval or request for changes."""

    id: str
    author: Person
    state: ReviewState


def ci_state(jobs: Sequence[Job]) -> JobState | None:
    """The state of a commit's CI as a whole. None if it has none."""
    order: tuple[JobState, ...] = ("pending", "failed", "incomplete", "passed")
    return next((state for state in order if any(job.state == state for job in jobs)), None)
