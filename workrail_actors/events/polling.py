"""What polling and scheduled triggers report."""

from dataclasses import dataclass

from workrail_actors.events.types import Event


@dataclass(frozen=True, slots=True)
class TriggerDecided(Event):
    outcome: str
    reason: str
    number: int | None = None


@dataclass(frozen=True, slots=True)
class PollFailed(Event):
    reason: str
