"""GitHub: reading items, posting pull requests, comments and reviews, and parsing webhooks."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal
from urllib.parse import quote

from workrail_actors.domain import items
from workrail_actors.forges.api import parse_time, parsing_response
from workrail_actors.forges.base import (
    ForgeReader,
    InlineComment,
    PullRequest,
    Right,
    TokenAction,
    location_of,
)
from workrail_actors.forges.github_style import FOLDERS, GitHubStyleWriter, parse_hint, parse_item
from workrail_actors.forges.markers import marked_run
from workrail_actors.http import Gone, HttpRefused, TryLater
from workrail_actors.text import one_line

_ISSUE_EVENTS = ("issues", "issue_comment")
_PULL_EVENTS = ("pull_request", "pull_request_review", "pull_request_review_comment")
_LAST_EDIT = """query($id: ID!) {
  node(id: $id) { ... on Comment { lastEditedAt editor { __typename login } } }
}"""
# For each action, the keys of an App's permissions that allow it, and the name in GitHub's form.
_PERMISSIONS: dict[TokenAction, tuple[tuple[str, ...], str]] = {
    "push": (("contents",), "the Contents permission (read and write)"),
    "open pull requests": (("pull_requests",), "the Pull requests permission (read and write)"),
    "comment": (("issues", "pull_requests"), "the Issues permission (read and write)"),
    "change workflow files": (("workflows",), "the Workflows permission (read and write)"),
}


class GitHubReader(ForgeReader):
    comment_lag_s = 5  # times are in whole seconds, and the item is updated just after the comment

    def _list_items(self, kind: items.ItemKind, since: float | None) -> Iterator[items.Item]:
        # No `since` is sent: with it the URL would change on every poll, and no ETag would match.
        state = "open" if since is None else "all"
        path = f"{self._path}/{FOLDERS[kind]}"
        for json in self._api.pages(path, state=state, sort="updated", direction="desc"):
            if since is not None and parse_time(json["updated_at"]) < since:
                return
            if not json.get("pull_request"):
                yield _item(kind, json)

    @parsing_response()
    def item(self, kind: items.ItemKind, number: int) -> items.Item | None:
        json = self._api.get(f"{self._path}/{FOLDERS[kind]}/{number}")
        return None if json.get("pull_request") or json["number"] != number else _item(kind, json)

    def _can_write(self, person: items.Person) -> bool:
        path = f"{self._path}/collaborators/{quote(person.login, safe='')}/permission"
        return self._api.get(path)["permission"] in ("admin", "maintain", "write")

    @parsing_response()
    def comments(self, item: items.Item) -> list[items.Comment]:
        entries = self._list(item, f"{self._path}/issues/{item.number}/comments")
        comments = [_comment(item, "comment", json) for json in entries if json.get("body")]
        if item.kind == "pull":
            comments += self._review_comments(item)
        return sorted(comments, key=lambda comment: comment.created_at)

    def _review_comments(self, item: items.Item) -> Iterator[items.Comment]:
        path = f"{self._path}/pulls/{item.number}"
        inline = self._list_if_any(item, f"{path}/comments")
        reviews = self._list_if_any(item, f"{path}/reviews")
        submitted = {review["id"]: review.get("submitted_at") for review in reviews}
        for json in reviews:
            if json.get("body") and submitted[json["id"]]:
                yield _comment(item, "review", json)
        for json in inline:
            # Use the review's submission time: until then the comment was a private draft.
            if at := submitted.get(json.get("pull_request_review_id"), json["created_at"]):
                stamps = json.keys() & {"created_at", "updated_at"}
                times = {key: max(json[key], at, key=parse_time) for key in stamps}
                yield _comment(item, "inline", json | times)

    @parsing_response()
    def changes(
        self, item: items.Item, what: Literal["label", "reviewer", "text"]
    ) -> list[items.Change]:
        events = self._list(item, f"{self._path}/issues/{item.number}/events")
        events = sorted(events, key=lambda event: event.get("id", 0))
        changes = [change for change in map(_change, events) if change and change.what == what]
        if what == "text":
            changes += self._last_edit(item)
        return sorted(changes, key=lambda change: change.at)

    def _last_edit(self, item: items.Item) -> list[items.Change]:
        """The REST API does not show who edited a description, or when."""
        if not (node_id := item.json.get("node_id")):
            raise items.EditsUnknown
        url = f"{self._api.root.removesuffix('/v3')}/graphql"
        query = {"query": _LAST_EDIT, "variables": {"id": node_id}}
        try:
            answer = self._api.send("POST", url, query)
        except Gone as error:  # no GraphQL endpoint: a missing item would get a 200
            raise items.EditsUnknown from error
        if errors := answer.get("errors"):
            raise TryLater(f"GraphQL refused to show edits: {one_line(str(errors), 200)}", 200)
        node = answer["data"]["node"]
        if not node["lastEditedAt"]:
            return []
        editor = node["editor"]
        # GraphQL leaves out the suffix that tells an App from the user of the same name.
        suffix = "[bot]" if editor and editor.get("__typename") == "Bot" else ""
        actor = editor and github_person({"login": editor["login"] + suffix})
        return [items.Change("text", actor, parse_time(node["lastEditedAt"]))]

    @parsing_response()
    def head_since(self, item: items.Item) -> float | None:
        """GitHub has no time for a pull request's push, so use its repository's last push."""
        pushed_at = (item.json["head"].get("repo") or {}).get("pushed_at")
        return parse_time(pushed_at) if pushed_at else None


def github_person(json: Any) -> items.Person | None:
    return items.Person(json["login"]) if json and json["login"] != "ghost" else None


def _item(kind: items.ItemKind, json: Any) -> items.Item:
    head = _head(json["head"], json["base"]) if kind == "pull" else None
    return parse_item(kind, json, github_person(json.get("user")), head)


def _head(head: Any, base: Any) -> items.Head:
    fork = (head.get("repo") or {}).get("id") != base["repo"]["id"]
    return items.Head(sha=head["sha"], branch=head["ref"], base_branch=base["ref"], fork=fork)


def _comment(item: items.Item, stream: str, json: Any) -> items.Comment:
    return items.Comment(
        id=f"{stream}-{json['id']}",  # each kind of comment has its own ids
        url=json.get("html_url") or item.url,
        author=github_person(json.get("user")),
        body=json["body"],
        ours=marked_run(json["body"]) is not None,
        created_at=parse_time(json.get("created_at") or json["submitted_at"]),
        updated_at=parse_time(json["updated_at"]) if "updated_at" in json else None,
        location=location_of(json.get("path"), json.get("line") or json.get("original_line")),
        review=json["id"] if stream == "review" else json.get("pull_request_review_id"),
        thread=str(json.get("in_reply_to_id") or json["id"]) if stream == "inline" else None,
    )


def _change(json: Any) -> items.Change | None:
    event, at = json["event"], parse_time(json["created_at"])
    actor = github_person(json.get("actor"))
    match event:
        case "labeled" | "unlabeled":
            return items.Change("label", actor, at, json["label"]["name"], event == "unlabeled")
        case "review_requested" | "review_request_removed" if json.get("requested_reviewer"):
            actor = github_person(json.get("review_requester")) or actor
            login = json["requested_reviewer"]["login"]
            return items.Change("reviewer", actor, at, login, event != "review_requested")
        case "renamed":
            return items.Change("text", actor, at)
        case _:
            return None


class GitHubWriter(GitHubStyleWriter):
    def _list(self, path: str) -> Iterator[Any]:
        return self._api.pages(path)

    @parsing_response()
    def pulls_from(self, branch: str) -> list[PullRequest]:
        owner = self.connection.repository.name.partition("/")[0]
        found = self._api.pages(f"{self._path}/pulls", head=f"{owner}:{branch}", state="all")
        return [self._pull(json) for json in found if json["head"]["ref"] == branch]

    @parsing_response()
    def open_pull(
        self, branch: str, base: str, title: str, body: str, *, draft: bool
    ) -> PullRequest:
        fields = {"title": title, "head": branch, "base": base, "draft": draft}
        fields["body"] = self._with_marker(body, "pull")
        try:
            return self._pull(self._api.send("POST", f"{self._path}/pulls", fields))
        except HttpRefused as error:
            # Some plans have no drafts in private repositories.
            if not (draft and "Draft pull requests are not supported" in str(error.body)):
                raise
        return self.open_pull(branch, base, f"Draft: {title}", body, draft=False)

    def _add_label(self, number: int, name: str) -> None:
        self._api.send("POST", f"{self._path}/issues/{number}/labels", {"labels": [name]})

    def _add_reviewer(self, number: int, name: str) -> None:
        pull = self._request_review(number, name)
        asked = [user["login"].casefold() for user in pull["requested_reviewers"]]
        if "/" not in name and name.casefold() not in asked:
            raise HttpRefused("GitHub ignored the name", 422)

    def fix_for_push(self, refusal: str) -> str | None:
        if "to create or update workflow" not in refusal:
            return None
        return (
            "To change files in .github/workflows, a fine-grained token or an App needs the "
            "Workflows permission (read and write), and a classic token the `workflow` scope. "
            "Add it, and retry."
        )

    @parsing_response()
    def rights(self) -> list[Right]:
        if (granted := self.connection.app_permissions) is not None:
            return [
                Right(action, any(granted.get(key) == "write" for key in keys), permission)
                for action, (keys, permission) in _PERMISSIONS.items()
            ]
        # `permissions` is the account's role, whatever the token is limited to. With an App's
        # token, which has no login, it is all false.
        repository = self._api.get(self._path)
        rights = self._token_rights(private=repository["private"])
        if self.connection.login and repository.get("permissions", {}).get("push") is False:
            role = Right("push", False, "an account with the Write role in the repository")
            return [role if right.action == "push" else right for right in rights]
        return rights

    def _token_rights(self, *, private: bool) -> list[Right]:
        # Only a classic token has scopes. A fine-grained one cannot read its own permissions.
        if (header := self._api.header(self._path, "X-OAuth-Scopes")) is None:
            return [Right(action, None, name) for action, (_, name) in _PERMISSIONS.items()]
        scopes = header.replace(",", " ").split()
        writes = "repo" in scopes or ("public_repo" in scopes and not private)
        return [
            Right("push", writes, "the `repo` scope"),
            Right("open pull requests", writes, "the `repo` scope"),
            Right("comment", writes, "the `repo` scope"),
            Right("change workflow files", "workflow" in scopes, "the `workflow` scope"),
        ]

    @parsing_response()
    def review(
        self, number: int, head: str | None, body: str, inline: list[InlineComment], *, draft: bool
    ) -> str:
        path = f"{self._path}/pulls/{number}/reviews"
        reviews = list(self._api.pages(path))
        if found := self._find_own_post(reviews, "review") or self._own_comment(number, "review"):
            return str(found["html_url"])
        for review in reviews:
            if review["state"] == "PENDING" and self._is_by_token(review):
                whole = self._with_unattached(body, inline)
                return self._despite_pending(number, review, whole, draft=draft)
        comments = [
            {"path": comment.path, "line": comment.line, "side": "RIGHT"}
            | {"body": self._with_marker(comment.body, f"finding:{index}")}
            for index, comment in enumerate(inline)
        ]
        fields = {"body": self._with_marker(body, "review"), "comments": comments}
        fields |= ({} if draft else {"event": "COMMENT"}) | ({"commit_id": head} if head else {})
        try:
            return str(self._api.send("POST", path, fields)["html_url"])
        except HttpRefused as error:
            if "one pending review" in str(error.body):  # somebody has only just started it
                return self.put_comment(
                    "pull", number, "review", self._with_unattached(body, inline)
                )
            if error.status != 422 or not (inline or head):
                raise
        # GitHub does not say which line or commit it refused, so retry without any of them.
        body = self._with_unattached(body, inline)
        # A refused review is sometimes created anyway.
        if stray := self._find_own_post(self._api.pages(path), "review"):
            edit = {"body": self._with_marker(body, "review")}
            self._api.send("PUT", f"{path}/{stray['id']}", edit)
        return self.review(number, None, body, [], draft=draft)

    @parsing_response()
    def reply(self, number: int, thread: str, purpose: str, body: str) -> None:
        path = f"{self._path}/pulls/{number}/comments"
        if not self._find_own_post(self._api.pages(path), purpose):
            fields = {"body": self._with_marker(body, purpose)}
            self._api.send("POST", f"{path}/{thread}/replies", fields)

    def _despite_pending(self, number: int, pending: Any, body: str, *, draft: bool) -> str:
        """Deliver a review for an account that has a pending one: GitHub then refuses any other.

        A draft is added to an earlier run's. Anything else becomes a comment, since only a person
        may submit a draft, or change one that they started.
        """
        if not (draft and marked_run(pending["body"] or "")):
            return self.put_comment("pull", number, "review", body)
        both = self._with_marker(f"{body}\n\n---\n\n{pending['body']}", "review")
        self._api.send(
            "PUT", f"{self._path}/pulls/{number}/reviews/{pending['id']}", {"body": both}
        )
        return str(pending["html_url"])


def github_hint(event: str | None, payload: Mapping[str, Any]) -> items.Hint | None:
    """The item that a webhook is about, or None. Raises ValueError for a malformed payload."""
    if event and event not in _ISSUE_EVENTS + _PULL_EVENTS:
        return None
    return parse_hint(payload, event, github_person)
