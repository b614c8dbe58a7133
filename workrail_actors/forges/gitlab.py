"""GitLab: reading items, posting merge requests, notes and reviews, and parsing webhooks."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from workrail_actors.domain.items import Change, Comment, Head, Hint, Item, ItemKind, Person
from workrail_actors.forges.api import iso, parse_time, parsing_response, repository_id
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.base import (
    ForgeReader,
    ForgeWriter,
    InlineComment,
    PullRequest,
    Right,
    location_of,
)
from workrail_actors.forges.markers import marked_run
from workrail_actors.http import Gone, HttpRefused, TryLater

_DEVELOPER_LEVEL = 30
_FOLDERS = {"issue": "issues", "pull": "merge_requests"}
# GitLab records edits and review requests only as system notes, in English.
_EDIT = re.compile(r"(<p>|<div>)?changed (the description|title)")


class GitLabReader(ForgeReader):
    comment_lag_s = 65  # GitLab changes `updated_at` at most once a minute

    def _list_items(self, kind: ItemKind, since: float | None) -> Iterator[Item]:
        # Rounded down, so that the URL and its ETag last for an hour.
        hour = None if since is None else iso(since // 3600 * 3600)
        which = {"updated_after": hour} if hour else {"state": "opened"}
        path = f"{self._path}/{_FOLDERS[kind]}"
        for json in self._api.pages(path, order_by="updated_at", sort="desc", **which):
            if since is not None and parse_time(json["updated_at"]) < since:
                return
            if item := _item(kind, json):
                yield item

    @parsing_response()
    def item(self, kind: ItemKind, number: int) -> Item | None:
        return _item(kind, self._api.get(f"{self._path}/{_FOLDERS[kind]}/{number}"))

    def _can_write(self, person: Person) -> bool:
        member = self._api.get(f"{self._path}/members/all/{person.id}")
        return bool(member["access_level"] >= _DEVELOPER_LEVEL)

    @parsing_response()
    def is_bot(self, person: Person) -> bool:
        """Also the accounts of project and group tokens, and service accounts."""
        with suppress(Gone):
            return super().is_bot(person) or bool(self._api.get(f"/users/{person.id}").get("bot"))
        return False

    def _list_path(self, item: Item, name: str) -> str:
        return f"{self._path}/{_FOLDERS[item.kind]}/{item.number}/{name}"

    def _notes(self, item: Item) -> list[Any]:
        return self._list(item, self._list_path(item, "notes"), order_by="created_at", sort="asc")

    @parsing_response()
    def comments(self, item: Item) -> list[Comment]:
        """Without internal notes: what the agent reads may end up in a public post."""
        hidden = ("system", "internal", "confidential")
        return [_comment(item, n) for n in self._notes(item) if not any(map(n.get, hidden))]

    @parsing_response()
    def changes(self, item: Item, what: Literal["label", "reviewer", "text"]) -> list[Change]:
        if what != "label":
            notes = (note for note in self._notes(item) if note.get("system"))
            return [change for note in notes for change in _changes(note) if change.what == what]
        events = self._list(item, self._list_path(item, "resource_label_events"))
        return [
            Change(
                "label",
                gitlab_person(event.get("user")),
                parse_time(event["created_at"]),
                event["label"]["name"],
                removed=event["action"] == "remove",
            )
            for event in sorted(events, key=lambda event: event.get("id", 0))
            if event.get("label")  # a deleted label leaves its events behind
        ]

    @parsing_response()
    def head_since(self, item: Item) -> float | None:
        versions = self._list_if_any(item, self._list_path(item, "versions"))
        times = (v["created_at"] for v in versions if v["head_commit_sha"] == _sha(item.json))
        return min(map(parse_time, times), default=None)


def gitlab_person(json: Any) -> Person | None:
    known = json and json["username"] != "ghost"
    return Person(json["username"], int(json["id"])) if known else None


def _item(kind: ItemKind, json: Any) -> Item | None:
    """None for a merge request that has no commit: GitLab creates one before its diff."""
    if kind == "pull" and not _sha(json):
        return None
    return Item(
        kind=kind,
        id=json["id"],
        number=json["iid"],
        title=json["title"],
        body=json.get("description") or "",
        url=json["web_url"],
        author=gitlab_person(json.get("author")),
        labels=tuple(json.get("labels") or ()),
        open=json["state"] == "opened",
        created_at=parse_time(json["created_at"]),
        updated_at=parse_time(json["updated_at"]),
        head=_head(json) if kind == "pull" else None,
        draft=bool(json.get("draft") or json.get("work_in_progress")),
        reviewers=tuple(user["username"] for user in json.get("reviewers") or ()),
        confidential=bool(json.get("confidential")),
        json=json,
    )


def _sha(json: Any) -> str:
    return str(json.get("sha") or (json.get("diff_refs") or {}).get("head_sha") or "")


def _head(json: Any) -> Head:
    return Head(
        sha=_sha(json),
        branch=json["source_branch"],
        base_branch=json["target_branch"],
        fork=json["source_project_id"] != json["target_project_id"],
    )


def _comment(item: Item, note: Any) -> Comment:
    position = note.get("position") or {}
    line = position.get("new_line") or position.get("old_line")
    return Comment(
        id=str(note["id"]),
        url=f"{item.url}#note_{note['id']}",
        author=gitlab_person(note.get("author")),
        body=note["body"] or "",
        ours=marked_run(note["body"] or "") is not None,
        created_at=parse_time(note["created_at"]),
        updated_at=parse_time(note["updated_at"]) if "updated_at" in note else None,
        location=location_of(position.get("new_path"), line),
    )


def _changes(note: Any) -> Iterator[Change]:
    actor, at = gitlab_person(note.get("author")), parse_time(note["created_at"])
    body = note["body"]
    if _EDIT.match(body):
        yield Change("text", actor, at)
    elif body.startswith(("requested review from", "removed review request for")):
        added, _, removed = body.partition("removed review request for")
        for names, gone in (added, False), (removed, True):
            for login in re.findall(r"@([\w.-]+)", names):
                yield Change("reviewer", actor, at, login, gone)


class GitLabWriter(ForgeWriter):
    author = ("author", "username")
    description_route = ("PUT", "merge_requests", "description")

    def __init__(self, connection: ForgeConnection, run_id: str, login: str | None) -> None:
        super().__init__(connection, run_id, login)
        # After a rename, GitLab redirects reads of the old path but answers writes with 405.
        self._path = f"/projects/{connection.repository.id}"

    @parsing_response()
    def pulls_from(self, branch: str) -> list[PullRequest]:
        found = self._api.pages(f"{self._path}/merge_requests", source_branch=branch, state="all")
        return [
            self._pull(mr)
            for mr in found
            if mr["source_branch"] == branch and mr["source_project_id"] == mr["target_project_id"]
        ]

    @parsing_response()
    def open_pull(
        self, branch: str, base: str, title: str, body: str, *, draft: bool
    ) -> PullRequest:
        # Unlike other forges, GitLab notifies the people whom a title mentions.
        title = re.sub(r"(?<!\w)@(?=[\w.])", "@\N{ZERO WIDTH SPACE}", title)
        title = f"Draft: {title}" if draft else title  # the API has no field for it
        fields = {"source_branch": branch, "target_branch": base, "title": title}
        fields["description"] = self._with_marker(body, "pull")
        try:
            return self._pull(self._api.send("POST", f"{self._path}/merge_requests", fields))
        except HttpRefused as error:
            # The API learns of a push from a background job, which can take a minute.
            if error.status == 400 and re.search(r"source_branch\W+does not exist", str(error)):
                raise TryLater(
                    f"GitLab does not show the pushed branch {branch} yet", 400
                ) from None
            raise

    def _add_label(self, number: int, name: str) -> None:
        pull = self._api.send("PUT", f"{self._path}/merge_requests/{number}", {"add_labels": name})
        if name not in pull["labels"]:
            raise HttpRefused("GitLab ignored it", 400)

    def _add_reviewer(self, number: int, name: str) -> None:
        if not (users := self._api.get("/users", username=name)):
            raise HttpRefused("GitLab has no such user", 404)
        path, new = f"{self._path}/merge_requests/{number}", users[0]["id"]
        # The list replaces the reviewers, and GitLab silently drops any that it does not accept.
        ids = [user["id"] for user in self._api.get(path).get("reviewers") or ()]
        if new not in ids:
            pull = self._api.send("PUT", path, {"reviewer_ids": [*ids, new]})
            if new not in (user["id"] for user in pull["reviewers"]):
                reason = "the user cannot see the project, or the plan allows one reviewer"
                raise HttpRefused(reason, 400)

    @parsing_response()
    def is_confidential(self, issue: int) -> bool:
        return bool(self._api.get(f"{self._path}/issues/{issue}").get("confidential"))

    @parsing_response()
    def rights(self) -> list[Right]:
        try:
            scopes = self._api.get("/personal_access_tokens/self")["scopes"]
        except HttpRefused:  # before GitLab 15.5, or another kind of token
            scopes = None
        writes = None if scopes is None else "api" in scopes
        # The scope is not enough to push: the account's role decides too.
        return [
            Right("push", None, "the `api` scope and the Developer role"),
            Right("open pull requests", writes, "the `api` scope"),
            Right("comment", writes, "the `api` scope"),
        ]

    def _pull(self, json: Any) -> PullRequest:
        ours = self._has_marker(json.get("description"), "pull")
        return PullRequest(json["iid"], json["web_url"], json["state"] == "opened", ours)

    @parsing_response()
    def put_comment(self, kind: ItemKind, number: int, purpose: str, body: str) -> str:
        item = f"{self._path}/{_FOLDERS[kind]}/{number}"
        fields = {"body": self._with_marker(body, purpose)}
        url = self._api.get(item)["web_url"]
        if not (note := self._find_own_post(self._api.pages(f"{item}/notes"), purpose)):
            note = self._api.send("POST", f"{item}/notes", fields)
        elif note["body"] != fields["body"]:
            self._api.send("PUT", f"{item}/notes/{note['id']}", fields)
        return f"{url}#note_{note['id']}"

    @parsing_response()
    def review(
        self, number: int, head: str | None, body: str, inline: list[InlineComment], *, draft: bool
    ) -> str:
        """GitLab has no review object: post a discussion for each inline comment, then a note."""
        if draft:
            message = "GitLab does not support github_draft_review. Write kind: review."
            raise HttpRefused(message, 400)
        item = f"{self._path}/merge_requests/{number}"
        refs = self._api.get(item).get("diff_refs") or {}
        notes = list(self._api.pages(f"{item}/notes"))
        unattached = []
        for index, comment in enumerate(inline):
            purpose = f"finding:{index}"
            if self._find_own_post(notes, purpose):
                continue
            # After a newer push, the line numbers may point at other code.
            if refs.get("head_sha") != head or not self._discuss(item, refs, comment, purpose):
                unattached.append(comment)
        return self.put_comment("pull", number, "review", self._with_unattached(body, unattached))

    @parsing_response()
    def reply(self, number: int, thread: str, purpose: str, body: str) -> None:
        path = f"{self._path}/merge_requests/{number}/discussions/{thread}"
        if not self._find_own_post(self._api.get(path)["notes"], purpose):
            self._api.send("POST", f"{path}/notes", {"body": self._with_marker(body, purpose)})

    def _discuss(self, item: str, refs: Any, inline: InlineComment, purpose: str) -> bool:
        """Start a discussion on a line. Returns False if GitLab refuses the line."""
        position = {name: refs[name] for name in ("base_sha", "start_sha", "head_sha")}
        position |= {"position_type": "text", "old_path": inline.old_path, "new_path": inline.path}
        position |= {"new_line": inline.line}
        if inline.old_line:
            position["old_line"] = inline.old_line
        fields = {"body": self._with_marker(inline.body, purpose), "position": position}
        try:
            self._api.send("POST", f"{item}/discussions", fields)
        except HttpRefused as error:
            if error.status != 400:
                raise
            return False
        return True


def gitlab_hint(payload: Mapping[str, Any]) -> Hint | None:
    """The item that a webhook is about, or None. Raises ValueError for a malformed payload."""
    hint = partial(Hint, repository=repository_id(payload.get("project")))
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
