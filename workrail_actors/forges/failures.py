"""The two ways in which a request to another service fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class ForgeError(Exception):
    """`status` is None if no answer came, in which case a write may still have been applied."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class TryLater(ForgeError):
    """An outage, a rate limit or a rejected token: the same request may work another time."""


class RateLimited(TryLater):
    """Nothing more should be sent before `until`, in seconds since the epoch."""

    def __init__(self, message: str, until: float, status: int | None = None) -> None:
        super().__init__(message, status)
        self.until = until


class Refused(ForgeError):
    """The request itself is at fault, or the token's rights. `body` is the decoded answer."""

    def __init__(self, message: str, status: int, body: Any = None) -> None:
        super().__init__(message, status)
        self.body = body

    @property
    def gone(self) -> bool:
        return self.status in (404, 410)


@contextmanager
def understood() -> Iterator[None]:
    """Around code that picks an answer apart: an odd answer is the forge's failure, not ours."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise TryLater(f"the forge's answer has an unexpected shape: {error!r}", 200) from error
