"""GitHub's issues and pull requests, as items."""

from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import quote

from workrail_actors.forges.failures import Refused, TryLater, understood
from workrail_actors.forges.marker import marked_run
from workrail_actors.forges.reader import Reader, moment
from workrail_actors.text import one_line
from workrail_actors.triggers.items import Change, Comment, EditsUnknown, Item, Person
from workrail_actors.triggers.origin import Head, ItemKind

_FOLDERS = {"issue": "issues", "pull": "pulls"}
_LAST_EDIT = """query($id: ID!) {
  node(id: $id) { ... on Comment { lastEditedAt editor { __typename login } } }
}"""


class GitHubReader(Reader):
    def comments_unannounced_s(self) -> float:
        return 5  # times have whole seconds, and the stamp follows the comment

    def _walk(self, kind: ItemKind, since: float | None) -> Iterator[Item]:
        # No `since` is sent: with it the URL would change on every poll, and no ETag would match.
        state = "open" if since is None else "all"
        path = f"{self._path}/{_FOLDERS[kind]}"
        for json in self._api.pages(path, state=state, sort="updated", direction="desc"):
            if since is not None and moment(json["updated_at"]) < since:
                return
            if not json.get("pull_request"):
                yield _item(kind, json)

    @understood()
    def item(self, kind: ItemKind, number: int) -> Item | None:
        json = self._api.get(f"{self._path}/{_FOLDERS[kind]}/{number}")
        return None if json.get("pull_request") or json["number"] != number else _item(kind, json)

    def _can_write(self, person: Person) -> bool:
        path = f"{self._path}/collaborators/{quote(person.login, safe='')}/permission"
        return self._api.get(path)["permission"] in ("admin", "maintain", "write")

    @understood()
    def comments(self, item: Item) -> list[Comment]:
        entries = self._list(item, f"{self._path}/issues/{item.number}/comments")
        comments = [_comment(item, "comment", json) for json in entries if json.get("body")]
        if item.kind == "pull":
            comments += self._review_comments(item)
        return sorted(comments, key=lambda comment: comment.created_at)

    def _review_comments(self, item: Item) -> Iterator[Comment]:
        path = f"{self._path}/pulls/{item.number}"
        inline, reviews = (self._list_if_any(item, f"{path}/{x}") for x in ("comments", "reviews"))
        submitted = {review["id"]: review.get("submitted_at") for review in reviews}
        for json in reviews:
            if json.get("body") and submitted[json["id"]]:
                yield _comment(item, "review", json)
        for json in inline:
            # It is dated when it was drafted, and nobody could read it until it was submitted.
            if at := submitted.get(json.get("pull_request_review_id"), json["created_at"]):
                stamps = json.keys() & {"created_at", "updated_at"}
                times = {key: max(json[key], at, key=moment) for key in stamps}
                yield _comment(item, "inline", json | times)

    @understood()
    def changes(self, item: Item, what: Literal["label", "reviewer", "text"]) -> list[Change]:
        events = self._list(item, f"{self._path}/issues/{item.number}/events")
        events = sorted(events, key=lambda event: event.get("id", 0))
        changes = [change for change in map(_change, events) if change and change.what == what]
        if what == "text":
            changes += self._last_edit(item)
        return sorted(changes, key=lambda change: change.at)

    def _last_edit(self, item: Item) -> list[Change]:
        """The REST API does not show who edited a description, or when."""
        if not (node_id := item.json.get("node_id")):
            raise EditsUnknown
        url = f"{self._api.root.removesuffix('/v3')}/graphql"
        try:
            answer = self._api.send(
                "POST", url, {"query": _LAST_EDIT, "variables": {"id": node_id}}
            )
        except Refused as error:
            if error.gone:  # GraphQL tells of a missing item in an answer of 200
                raise EditsUnknown from error
            raise
        if errors := answer.get("errors"):
            raise TryLater(f"GraphQL refused to show edits: {one_line(str(errors), 200)}", 200)
        node = answer["data"]["node"]
        if not node["lastEditedAt"]:
            return []
        editor = node["editor"]
        # GraphQL leaves out the suffix that tells an App from the user of the same name.
        suffix = "[bot]" if editor and editor.get("__typename") == "Bot" else ""
        actor = editor and github_person({"login": editor["login"] + suffix})
        return [Change("text", actor, moment(node["lastEditedAt"]))]

    @understood()
    def head_since(self, item: Item) -> float | None:
        """GitHub keeps no time for a push to a pull, only for the last one to its repository."""
        pushed_at = (item.json["head"].get("repo") or {}).get("pushed_at")
        return moment(pushed_at) if pushed_at else None


def github_person(json: Any) -> Person | None:
    return Person(json["login"]) if json and json["login"] != "ghost" else None


def _item(kind: ItemKind, json: Any) -> Item:
    return Item(
        kind=kind,
        id=json["id"],
        number=json["number"],
        title=json["title"],
        body=json.get("body") or "",
        url=json["html_url"],
        author=github_person(json.get("user")),
        labels=tuple(x if isinstance(x, str) else x["name"] for x in json.get("labels") or ()),
        open=json["state"] == "open",
        created_at=moment(json["created_at"]),
        updated_at=moment(json["updated_at"]),
        head=_head(json["head"], json["base"]) if kind == "pull" else None,
        draft=kind == "pull" and bool(json.get("draft")),
        reviewers=tuple(u["login"] for u in json.get("requested_reviewers") or () if u),
        json=json,
    )


def _head(head: Any, base: Any) -> Head:
    fork = (head.get("repo") or {}).get("id") != base["repo"]["id"]
    return Head(sha=head["sha"], branch=head["ref"], base_branch=base["ref"], fork=fork)


def _comment(item: Item, stream: str, json: Any) -> Comment:
    line = json.get("line") or json.get("original_line")
    return Comment(
        id=f"{stream}-{json['id']}",  # the three streams are numbered apart
        url=json.get("html_url") or item.url,
        author=github_person(json.get("user")),
        body=json["body"],
        ours=marked_run(json["body"]) is not None,
        created_at=moment(json.get("created_at") or json["submitted_at"]),
        updated_at=moment(json["updated_at"]) if "updated_at" in json else None,
        place=json.get("path") and json["path"] + (f":{line}" if line else ""),
    )


def _change(json: Any) -> Change | None:
    event, actor, at = json["event"], github_person(json.get("actor")), moment(json["created_at"])
    match event:
        case "labeled" | "unlabeled":
            return Change("label", actor, at, json["label"]["name"], event == "unlabeled")
        case "review_requested" | "review_request_removed" if json.get("requested_reviewer"):
            actor = github_person(json.get("review_requester")) or actor
            login = json["requested_reviewer"]["login"]
            return Change("reviewer", actor, at, login, event != "review_requested")
        case "renamed":
            return Change("text", actor, at)
        case _:
            return None
