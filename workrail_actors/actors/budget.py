"""The restart policy, as a pure function."""

from dataclasses import dataclass

RESPAWNS = 3
STABLE_AFTER_S = 30.0
FIRST_DELAY_S = 0.25


@dataclass(frozen=True, slots=True)
class Respawn:
    attempt: int
    delay_s: float


def after_death(attempts: int, lived_s: float, jitter: float) -> Respawn | None:
    """None once the budget is spent. A child that had stayed up starts a new death cycle.

    `attempts` are the respawns of this cycle so far, and `jitter` lies between 0 and 1.
    """
    attempt = 1 if lived_s >= STABLE_AFTER_S else attempts + 1
    if attempt > RESPAWNS:
        return None
    return Respawn(attempt, FIRST_DELAY_S * 2 ** (attempt - 1) * (1 + jitter))
