"""What a forge's webhook points at. The item is then read from the forge, as by a poll.

Payloads arrive late, twice and out of order, so the only fact taken from one is the one that the
API does not keep: who pushed.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

from workrail_actors.forges.github_reader import github_person
from workrail_actors.forges.gitlab_reader import gitlab_person
from workrail_actors.triggers.items import Hint

_GITHUB_EVENTS = (
    *("issues", "issue_comment"),
    *("pull_request", "pull_request_review", "pull_request_review_comment"),
)


def github_hint(event: str | None, payload: Mapping[str, Any]) -> Hint | None:
    """None if it is about no item. Raises ValueError if it claims to be and is malformed."""
    if event and event not in _GITHUB_EVENTS:
        return None
    hint = partial(Hint, repository=_id_of(payload.get("repository")))
    match payload:
        case {
            "action": "synchronize",
            "pull_request": {"number": number, "head": {"sha": head}},
            "sender": {"login": str()} as sender,
        }:
            return hint(kind="pull", number=number, head=head, pusher=github_person(sender))
        case {"pull_request": {"number": number}} | {
            "issue": {"number": number, "pull_request": {}}
        }:
            return hint(kind="pull", number=number)
        case {"issue": {"number": number}}:
            return hint(kind="issue", number=number)
        case _ if event:
            raise ValueError(f"a payload of {event} must name its item")
        case _:
            return None


def gitlab_hint(payload: Mapping[str, Any]) -> Hint | None:
    """None if it is about no item. Raises ValueError if it claims to be and is malformed."""
    hint = partial(Hint, repository=_id_of(payload.get("project")))
    match payload:
        case {
            "object_kind": "merge_request",
            "object_attributes": {"iid": number, "oldrev": str(), "last_commit": {"id": head}},
            "user": {"username": str(), "id": int()} as user,
        }:
            return hint(kind="pull", number=number, head=head, pusher=gitlab_person(user))
        case {"object_kind": "merge_request", "object_attributes": {"iid": number}}:
            return hint(kind="pull", number=number)
        case {"object_kind": "issue" | "work_item", "object_attributes": {"iid": number}}:
            return hint(kind="issue", number=number)
        case {"object_kind": "note", "merge_request": {"iid": number}}:
            return hint(kind="pull", number=number)
        case {"object_kind": "note", "issue": {"iid": number}}:
            return hint(kind="issue", number=number)
        case {"object_kind": "issue" | "merge_request" as kind}:
            raise ValueError(f"a payload of {kind} must name its item")
        case _:
            return None


def _id_of(repository: Any) -> Any:
    return repository.get("id") if isinstance(repository, dict) else None
