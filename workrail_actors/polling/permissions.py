"""Who may start a run, and whose comments the agent may read."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape

from workrail_actors.domain import items
from workrail_actors.polling.activity import (
    TIMESTAMP_SLACK_S,
    Action,
    DecisionInputs,
    await_history,
    casefolded,
    snapshot_of,
)
from workrail_actors.triggers.sources import ForgeFilters


def matches_login(person: items.Person, patterns: Iterable[str]) -> bool:
    """Whether a pattern matches the login. Only `*` is special, so `dependabot[bot]` is literal."""
    globs = ("*".join(map(escape, pattern.split("*"))) for pattern in casefolded(patterns))
    return any(fnmatchcase(person.login.casefold(), glob) for glob in globs)


def display_name(person: items.Person | None) -> str:
    return person.login if person else "a deleted or unknown user"


@dataclass(frozen=True, slots=True)
class Permissions:
    """A trigger's permission checks, from `allowAuthors` and write access to the repository."""

    filters: ForgeFilters
    forge: items.Lookups

    def trusted(self, person: items.Person) -> bool:
        """Whether they have write permission, or `allowAuthors` lists their exact login."""
        return self._is_named(person) or self.forge.can_write(person)

    def has_rights(self, person: items.Person | None) -> bool:
        """Whether they may steer a run, and their review counts. A bot has to be named."""
        if not person or matches_login(person, self.filters.exclude_authors):
            return False
        # A bot's permission is not asked for: on GitHub that is a 404, which costs quota.
        return self._is_named(person) or (not self.forge.is_bot(person) and self.trusted(person))

    def _is_named(self, person: items.Person) -> bool:
        return person.login.casefold() in casefolded(self.filters.allow_authors)

    def allowed(self, person: items.Person | None) -> bool:
        """Whether they may start a run. Someone allowed only by a wildcard is a guest."""
        return person is not None and (
            matches_login(person, self.filters.allow_authors) or self.trusted(person)
        )

    def changed_after(self, action: Action, item: items.Item, inputs: DecisionInputs) -> str | None:
        """Describe any untrusted edit or push since the action, which did not approve it."""
        if self.allowed(item.author):
            return None
        return self._edited_after(action, item, inputs) or self._pushed_after(action, item, inputs)

    def _edited_after(self, action: Action, item: items.Item, inputs: DecisionInputs) -> str | None:
        seen, text = inputs.seen, snapshot_of(item).text
        try:
            edits = self.forge.changes(item, "text")
        except items.EditsUnknown:
            before = _snapshot_before(action, inputs)
            unchanged = item.updated_at <= action.at or (before and before.text == text)
            return None if unchanged else "somebody may have edited it"
        if seen and seen.look.text != text:
            earliest = seen.look.updated_at - TIMESTAMP_SLACK_S
            if not any(edit.at >= earliest for edit in edits):
                await_history(item, inputs, "edited it")
                return "somebody may have edited it"
        for edit in edits:
            if edit.at >= action.at and not self.allowed(edit.actor):
                return f"{display_name(edit.actor)} edited it"
        return None

    def _pushed_after(self, action: Action, item: items.Item, inputs: DecisionInputs) -> str | None:
        if not (item.head and item.head.fork) or action.cause is items.Cause.PUSHED:
            return None
        if (before := _snapshot_before(action, inputs)) and before.head == item.head.sha:
            return None
        if (since := self.forge.head_since(item)) is None:
            # Any later change may have been a push. If the head moved, the same second counts too.
            moved = inputs.seen and inputs.seen.look.head != item.head.sha
            doubt = item.updated_at > action.at or (moved and item.updated_at == action.at)
            return "its fork may have been pushed to" if doubt else None
        return "its fork was pushed to" if since >= action.at and since > item.created_at else None

    def comments_for(self, action: Action, item: items.Item) -> tuple[items.Comment, ...]:
        """The comments that the agent may read: earlier ones, the actor's and trusted users'."""
        return tuple(
            comment
            for comment in self.forge.comments(item)
            if (comment.updated_at is not None and comment.updated_at < action.at)
            or (comment.author and (comment.author == action.actor or self.trusted(comment.author)))
        )


def _snapshot_before(action: Action, inputs: DecisionInputs) -> items.ItemSnapshot | None:
    """The last snapshot, if it predates the action. On a tie it does, unless it recorded it."""
    if not (seen := inputs.seen):
        return None
    updated_at = seen.look.updated_at
    earlier = updated_at < action.at or (updated_at == action.at and action.cause not in seen.held)
    return seen.look if earlier else None
