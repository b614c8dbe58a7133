"""Retrying a failed model call: the loop, its back-off, and when to give up for a while."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

from workrail_actors.clock import Clock
from workrail_actors.llm.replies import Transient

T = TypeVar("T")

# After this long the run parks, which frees its slot for other runs.
GIVE_UP_AFTER_S = 120
RETRY_OUTAGE_AFTER_S = 60
RETRY_CREDENTIALS_AFTER_S = 900
_FIRST_DELAY_S = 0.5
_LONGEST_DELAY_S = 20
_LONGEST_RETRY_AFTER_S = 3600


@dataclass(frozen=True, slots=True)
class Outage:
    """The model API kept failing. The caller should try again after `retry_in_s`."""

    message: str
    retry_in_s: float


def call_with_retries(
    attempt: Callable[[], T | Transient], wait: Callable[[str, float], None], clock: Clock
) -> T | Outage:
    """Repeat `attempt` while it fails transiently. `wait` gets each error and the delay."""
    began, failures = None, count(1)
    while isinstance(result := attempt(), Transient):
        # From the first failure, so that one long reply that breaks off is not an outage.
        began = began or clock.monotonic()
        delay_s = retry_delay(next(failures), result.retry_after_s, random.random())
        if clock.monotonic() - began + delay_s > GIVE_UP_AFTER_S:
            return Outage(result.message, max(delay_s, RETRY_OUTAGE_AFTER_S))
        wait(result.message, delay_s)
    return result


def retry_delay(failures: int, retry_after_s: float, jitter: float) -> float:
    """Exponential back-off, or the API's Retry-After if that is longer. `jitter` is 0 to 1."""
    backoff = min(_FIRST_DELAY_S * 2.0 ** min(failures - 1, 10), _LONGEST_DELAY_S)
    return max(backoff * (0.75 + jitter / 2), min(retry_after_s, _LONGEST_RETRY_AFTER_S))
