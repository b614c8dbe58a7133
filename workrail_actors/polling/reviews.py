"""Whose reviews of our pull requests count, and what they add up to."""

from collections.abc import Iterable, Sequence

from workrail_actors.domain.items import Person
from workrail_actors.domain.pulls import Review, ReviewState
from workrail_actors.polling.activity import casefolded
from workrail_actors.polling.permissions import Permissions, matches_login


def has_rights(person: Person | None, permissions: Permissions) -> bool:
    """Write permission, or an exact login in `allowAuthors`. A bot needs the latter."""
    filters = permissions.filters
    if not person or matches_login(person, filters.exclude_authors):
        return False
    if person.login.endswith("[bot]"):
        return person.login.casefold() in casefolded(filters.allow_authors)
    return permissions.trusted(person)


def counted_reviews(reviews: Iterable[Review], permissions: Permissions) -> list[Review]:
    return [review for review in reviews if has_rights(review.author, permissions)]


def review_state(reviews: Sequence[Review]) -> ReviewState | None:
    """One approval is enough, as a push could dismiss it."""
    return min((review.state for review in reviews), default=None)
