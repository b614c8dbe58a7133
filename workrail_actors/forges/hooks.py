"""What a forge's webhook points at. The item is then read from the forge, as by a poll.

Payloads arrive late, twice and out of order, so the only fact taken from one is the one that the
API does not keep: who pushed.
"""

from collections.abc import Mapping
from typing import Any

from workrail_actors.forges.github_reader import github_person
from workrail_actors.forges.gitlab_reader import gitlab_person
from workrail_actors.triggers.items import Hint

_GITHUB_EVENTS = (
    *("issues", "issue_comment"),
    *("pull_request", "pull_request_review", "pull_request_review_comment"),
)


def github_hint(event: str, payload: Mapping[str, Any]) -> Hint | None:
    """None if it is about no item. Raises ValueError if it claims to be and is malformed."""
    if event not in _GITHUB_EVENTS:
        return None
    match payload:
        case {
            "repository": {"id": repository},
            "action": "synchronize",
            "pull_request": {"number": number, "head": {"sha": head}},
            "sender": {"login": str()} as sender,
        }:
            pusher = github_person(sender)
            return Hint(repository=repository, kind="pull", number=number, head=head, pusher=pusher)
        case {"repository": {"id": repository}, "pull_request": {"number": number}} | {
            "repository": {"id": repository},
            "issue": {"number": number, "pull_request": {}},
        }:
            return Hint(repository=repository, kind="pull", number=number)
        case {"repository": {"id": repository}, "issue": {"number": number}}:
            return Hint(repository=repository, kind="issue", number=number)
        case _:
            raise ValueError(f"a payload of {event} must name its repository and its item")


def gitlab_hint(payload: Mapping[str, Any]) -> Hint | None:
    """None if it is about no item. Raises ValueError if it claims to be and is malformed."""
    match payload:
        case {
            "object_kind": "merge_request",
            "project": {"id": project},
            "object_attributes": {"iid": number, "oldrev": str(), "last_commit": {"id": head}},
            "user": {"username": str(), "id": int()} as user,
        }:
            pusher = gitlab_person(user)
            return Hint(repository=project, kind="pull", number=number, head=head, pusher=pusher)
        case {
            "object_kind": "issue" | "work_item" | "merge_request" as kind,
            "project": {"id": project},
            "object_attributes": {"iid": number},
        }:
            pull = kind == "merge_request"
            return Hint(repository=project, kind="pull" if pull else "issue", number=number)
        case {"object_kind": "note", "project": {"id": project}, "merge_request": {"iid": number}}:
            return Hint(repository=project, kind="pull", number=number)
        case {"object_kind": "note", "project": {"id": project}, "issue": {"iid": number}}:
            return Hint(repository=project, kind="issue", number=number)
        case {"object_kind": "issue" | "merge_request" as kind}:
            raise ValueError(f"a payload of {kind} must name its project and its item")
        case _:
            return None
