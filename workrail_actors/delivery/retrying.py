"""When a delivery that failed is tried again."""

from workrail_actors.forges.failures import RateLimited, TryLater
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.workspace.clone import Unreachable

# With pauses that double from 2 seconds to 15 minutes, these take about five hours.
MOST_ATTEMPTS = 30
LONGEST_PAUSE_S = 900


def retry_at(error: Exception, attempts: int, now: float) -> float | None:
    """None if waiting will not help, or has not."""
    passing = isinstance(error, TryLater | Unreachable | StoreUnavailable)
    if not passing or attempts >= MOST_ATTEMPTS:
        return None
    earliest = error.until if isinstance(error, RateLimited) else now
    return max(now + min(2.0**attempts, LONGEST_PAUSE_S), earliest)
