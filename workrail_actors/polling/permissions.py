"""Who may start a run, and whose words may reach it."""

from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from glob import escape

from workrail_actors.domain.items import (
    Cause,
    Comment,
    EditsUnknown,
    Item,
    ItemSnapshot,
    Lookups,
    Person,
)
from workrail_actors.polling.activity import (
    MOMENT_S,
    Act,
    DecisionInputs,
    await_history,
    folded,
    snapshot_of,
)
from workrail_actors.triggers.sources import ForgeFilters


def listed(person: Person, patterns: Iterable[str]) -> bool:
    """`*` is the only wildcard, so that `dependabot[bot]` means itself."""
    login = person.login.casefold()
    return any(fnmatchcase(login, "*".join(map(escape, p.split("*")))) for p in folded(patterns))


def named(person: Person | None) -> str:
    return person.login if person else "a deleted or unknown user"


@dataclass(frozen=True, slots=True)
class Permissions:
    rules: ForgeFilters
    forge: Lookups

    def trusted(self, person: Person) -> bool:
        """A writer, or someone whom `allowAuthors` names in full."""
        by_name = person.login.casefold() in folded(self.rules.allow_authors)
        return by_name or self.forge.can_write(person)

    def allowed(self, person: Person | None) -> bool:
        """One who is allowed and not trusted is a guest, let in by a wildcard."""
        return person is not None and (
            listed(person, self.rules.allow_authors) or self.trusted(person)
        )

    def changed_after(self, act: Act, item: Item, inputs: DecisionInputs) -> str | None:
        """How a stranger changed their item after the act, which vouched only for what it saw."""
        if self.allowed(item.author):
            return None
        return self._edited_after(act, item, inputs) or self._pushed_after(act, item, inputs)

    def _edited_after(self, act: Act, item: Item, inputs: DecisionInputs) -> str | None:
        seen, text = inputs.seen, snapshot_of(item).text
        try:
            edits = self.forge.changes(item, "text")
        except EditsUnknown:
            before = _look_before(act, inputs)
            unchanged = item.updated_at <= act.at or (before and before.text == text)
            return None if unchanged else "somebody may have edited it"
        if (
            seen
            and seen.look.text != text
            and not any(edit.at >= seen.look.updated_at - MOMENT_S for edit in edits)
        ):
            await_history(item, inputs, "edited it")
            return "somebody may have edited it"
        for edit in edits:
            if edit.at >= act.at and not self.allowed(edit.actor):
                return f"{named(edit.actor)} edited it"
        return None

    def _pushed_after(self, act: Act, item: Item, inputs: DecisionInputs) -> str | None:
        if not (item.head and item.head.fork) or act.cause is Cause.PUSHED:
            return None
        if (before := _look_before(act, inputs)) and before.head == item.head.sha:
            return None
        if (since := self.forge.head_since(item)) is None:
            # Any later change may have been a push. So may one in the same second, if we saw one.
            moved = inputs.seen and inputs.seen.look.head != item.head.sha
            doubt = item.updated_at > act.at or (moved and item.updated_at == act.at)
            return "its fork may have been pushed to" if doubt else None
        return "its fork was pushed to" if since >= act.at and since > item.created_at else None

    def comments_for(self, act: Act, item: Item) -> tuple[Comment, ...]:
        """A wildcard lets a stranger ask for a run, and not add to one that another asked for."""
        return tuple(
            comment
            for comment in self.forge.comments(item)
            if (comment.updated_at is not None and comment.updated_at < act.at)
            or (comment.author and (comment.author == act.actor or self.trusted(comment.author)))
        )


def _look_before(act: Act, inputs: DecisionInputs) -> ItemSnapshot | None:
    """Our last look, if it came before the act. Within one second it did, unless it saw the act."""
    if not (seen := inputs.seen):
        return None
    stamped = seen.look.updated_at
    earlier = stamped < act.at or (stamped == act.at and act.cause not in seen.held)
    return seen.look if earlier else None
