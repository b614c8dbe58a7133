"""Whose reviews of our pull requests count, and what they add up to."""

from collections.abc import Iterable, Sequence

from workrail_actors.domain.pulls import Review, ReviewState
from workrail_actors.polling.permissions import Permissions


def counted_reviews(reviews: Iterable[Review], permissions: Permissions) -> list[Review]:
    return [review for review in reviews if permissions.has_rights(review.author)]


def review_state(reviews: Sequence[Review]) -> ReviewState | None:
    """One approval is enough, as a push could dismiss it."""
    return min((review.state for review in reviews), default=None)
