"""What GitHub and Gitea share, since Gitea's API and webhooks are modelled on GitHub's."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from workrail_actors.domain.items import Head, Hint, Item, ItemKind, Person
from workrail_actors.forges.api import parse_time, parsing_response, repository_id
from workrail_actors.forges.base import ForgeWriter, PullRequest

FOLDERS = {"issue": "issues", "pull": "pulls"}


def parse_item(kind: ItemKind, json: Any, author: Person | None, head: Head | None) -> Item:
    return Item(
        kind=kind,
        id=json["id"],
        number=json["number"],
        title=json["title"],
        body=json.get("body") or "",
        url=json["html_url"],
        author=author,
        labels=tuple(x if isinstance(x, str) else x["name"] for x in json.get("labels") or ()),
        open=json["state"] == "open",
        created_at=parse_time(json["created_at"]),
        updated_at=parse_time(json["updated_at"]),
        head=head,
        draft=kind == "pull" and bool(json.get("draft")),
        reviewers=tuple(u["login"] for u in json.get("requested_reviewers") or () if u),
        json=json,
    )


def parse_hint(
    payload: Mapping[str, Any], item_event: str | None, person: Callable[[Any], Person | None]
) -> Hint | None:
    """Raises ValueError if the headers name an `item_event`, and the payload no item."""
    hint = partial(Hint, repository=repository_id(payload.get("repository")))
    match payload:
        case {
            "action": "synchronize" | "synchronized",
            "pull_request": {"number": number, "head": {"sha": head}},
            "sender": {"login": str()} as sender,
        }:
            return hint(kind="pull", number=number, head=head, pusher=person(sender))
        case {"pull_request": {"number": number}} | {
            "issue": {"number": number, "pull_request": {}}
        }:
            return hint(kind="pull", number=number)
        case {"issue": {"number": number}}:
            return hint(kind="issue", number=number)
        case _ if item_event:
            raise ValueError(f"a payload of {item_event} must name its item")
        case _:
            return None


class GitHubStyleWriter(ForgeWriter):
    author = ("user", "login")
    description_route = ("PATCH", "pulls", "body")

    @abstractmethod
    def _list(self, path: str) -> Iterable[Any]:
        """Every entry of a list of comments or reviews."""

    def _pull(self, json: Any) -> PullRequest:
        ours = self._has_marker(json.get("body"), "pull")
        return PullRequest(json["number"], json["html_url"], json["state"] == "open", ours)

    def _request_review(self, number: int, name: str) -> Any:
        team = name.partition("/")[2]
        fields = {"team_reviewers": [team]} if team else {"reviewers": [name]}
        return self._api.send("POST", f"{self._path}/pulls/{number}/requested_reviewers", fields)

    def _own_comment(self, number: int, purpose: str) -> Any:
        return self._find_own_post(self._list(f"{self._path}/issues/{number}/comments"), purpose)

    @parsing_response()
    def put_comment(self, kind: ItemKind, number: int, purpose: str, body: str) -> str:
        fields = {"body": self._with_marker(body, purpose)}
        if not (comment := self._own_comment(number, purpose)):
            comment = self._api.send("POST", f"{self._path}/issues/{number}/comments", fields)
        elif comment["body"] != fields["body"]:
            self._api.send("PATCH", f"{self._path}/issues/comments/{comment['id']}", fields)
        return str(comment["html_url"])
