"""Gitea and Forgejo: reading items, posting pull requests, comments and reviews, and webhooks."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import count
from json import loads
from typing import Any, Literal
from urllib.parse import quote

from workrail_actors.domain import items
from workrail_actors.forges.api import ForgeApi, iso, parse_time, parsing_response
from workrail_actors.forges.base import ForgeReader, InlineComment, PullRequest, Right, location_of
from workrail_actors.forges.github_style import FOLDERS, GitHubStyleWriter, parse_hint, parse_item
from workrail_actors.forges.markers import marked_run
from workrail_actors.http import Gone, HttpRefused

PAGE_SIZE = 50  # the most that a server with default settings gives
_WRITE_LEVELS = ("write", "admin", "owner")
_EVENT_HEADERS = ("x-gitea-event", "x-forgejo-event")


def whole_list(api: ForgeApi, path: str) -> list[Any]:
    """Fetch a list that has no `Link` header.

    Without `page`, one server gives the whole list and another its first page. Hidden entries are
    removed after paging, so a short page is not the last, and one empty page may not be either.
    """
    entries = {entry["id"]: entry for entry in api.get(path) or ()}
    empty_pages = 0
    for page in count(2):
        batch = {entry["id"]: entry for entry in api.get(path, page=page) or ()}
        empty_pages = 0 if batch else empty_pages + 1
        if empty_pages == 2 or (batch and batch.keys() <= entries.keys()):
            break
        entries |= batch
    return list(entries.values())


class GiteaReader(ForgeReader):
    comment_lag_s = 5  # times are in whole seconds

    def _list_items(self, kind: items.ItemKind, since: float | None) -> Iterator[items.Item]:
        """Issues cannot be sorted by their last change, so the server filters them instead."""
        query = {"state": "open" if since is None else "all"}
        if kind == "pull":
            query["sort"] = "recentupdate"
        else:
            query |= {"type": "issues"} | ({} if since is None else {"since": iso(since)})
        for json in self._api.pages(f"{self._path}/{FOLDERS[kind]}", limit=PAGE_SIZE, **query):
            if kind == "pull" and since is not None and parse_time(json["updated_at"]) < since:
                return
            if item := _item(kind, json):
                yield self._with_fetchable_head(item)

    @parsing_response()
    def item(self, kind: items.ItemKind, number: int) -> items.Item | None:
        item = _item(kind, self._api.get(f"{self._path}/{FOLDERS[kind]}/{number}"))
        return item and self._with_fetchable_head(item)

    def _with_fetchable_head(self, item: items.Item) -> items.Item:
        """A fork's push shows at once, but can be fetched only after a background job has run."""
        if item.open and item.head and item.head.fork:
            with suppress(Gone):
                ref = self._api.get(f"{self._path}/git/refs/pull/{item.number}/head")[0]
                head = item.head.model_copy(update={"sha": ref["object"]["sha"]})
                return replace(item, head=head)
        return item

    def _can_write(self, person: items.Person) -> bool:
        """No one endpoint says: `permission` is only for administrators, and ignores most teams."""
        path = f"{self._path}/collaborators/{quote(person.login, safe='')}/permission"
        try:
            level = self._api.get(path)["permission"]
        except HttpRefused as error:
            if error.status != 403:
                raise
            level = None
        if level in _WRITE_LEVELS:
            return True
        # The assignees are the writers, and the members of teams that can only read.
        if not _has_user(self._api.get(f"{self._path}/assignees"), person):
            return False
        teams = self._teams()
        reading = [team for team in teams if not _team_writes(team)]
        if all(self._in_team(team, person) is False for team in reading):
            return True
        if any(self._in_team(team, person) for team in teams if _team_writes(team)):
            return True
        if level:
            return False
        raise HttpRefused(
            f"Gitea does not show this token whether {person.login} can write, because the team "
            f"{reading[0]['name']} can only read. Make the token's account an administrator of "
            "the repository, or list the person in allowAuthors",
            403,
        )

    def _teams(self) -> list[Any]:
        try:
            return list(self._api.get(f"{self._path}/teams"))
        except HttpRefused as error:
            if error.status != 405:  # a user's repository has no teams
                raise
            return []

    def _in_team(self, team: Any, person: items.Person) -> bool | None:
        """None if the token cannot see the team's members."""
        with suppress(HttpRefused):
            return _has_user(whole_list(self._api, f"/teams/{team['id']}/members"), person)
        return None

    def _fetch_list(self, path: str, query: Mapping[str, str]) -> list[Any]:
        return whole_list(self._api, path)

    def _timeline(self, item: items.Item) -> list[Any]:
        events = self._list(item, f"{self._path}/issues/{item.number}/timeline")
        return sorted(events, key=lambda event: event["id"])

    @parsing_response()
    def comments(self, item: items.Item) -> list[items.Comment]:
        # Not from the timeline, which shows an imported comment as the importer's own.
        posts = self._list(item, f"{self._path}/issues/{item.number}/comments")
        comments = [_comment(item, json) for json in posts if json["body"]]
        if item.kind == "pull":
            comments += self._review_comments(item)
        return sorted(comments, key=lambda comment: comment.created_at)

    def _review_comments(self, item: items.Item) -> Iterator[items.Comment]:
        path = f"{self._path}/pulls/{item.number}/reviews"
        # A review's own time is when it was started. The timeline has when it was submitted.
        events = {e["review_id"]: e for e in self._timeline(item) if e["type"] == "review"}
        for review in self._list(item, path):
            if review["state"] == "PENDING" or not (event := events.get(review["id"])):
                continue
            if event["body"]:
                yield _comment(item, event)
            if not review["comments_count"]:
                continue
            submitted = parse_time(event["created_at"])
            for json in self._api.get(f"{path}/{review['id']}/comments"):
                comment = _comment(item, json)
                yield replace(
                    comment,
                    created_at=max(comment.created_at, submitted),
                    updated_at=max(comment.updated_at or 0, submitted),
                )

    @parsing_response()
    def changes(
        self, item: items.Item, what: Literal["label", "reviewer", "text"]
    ) -> list[items.Change]:
        if what == "text":  # the API has no history of a description
            raise items.EditsUnknown
        return [c for c in map(_change, self._timeline(item)) if c and c.what == what]

    @parsing_response()
    def head_since(self, item: items.Item) -> float | None:
        assert item.head
        if not (pushes := [e for e in self._timeline(item) if e["type"] == "pull_push"]):
            return None
        push = loads(pushes[-1]["body"])
        commits = push["commit_ids"] or []
        # A forced push lists the old head and the new one. The timeline learns of a push after
        # the pull request shows it, so a head that is not in it is newer than everything.
        listed = item.head.sha in (commits[-1:] if push["is_force_push"] else commits)
        return parse_time(pushes[-1]["created_at"]) if listed else math.inf


def _team_writes(team: Any) -> bool:
    return (team.get("units_map") or {}).get("repo.code", team["permission"]) in _WRITE_LEVELS


def _has_user(users: Any, person: items.Person) -> bool:
    return any(user["login"].casefold() == person.login.casefold() for user in users or ())


def _person(json: Any) -> items.Person | None:
    """A deleted account has the id -1."""
    return items.Person(json["login"]) if json and json.get("id") != -1 else None


def _author(json: Any) -> items.Person | None:
    """An imported post is shown under the importer's account, who did not write it."""
    return None if json.get("original_author") else _person(json.get("user"))


def _item(kind: items.ItemKind, json: Any) -> items.Item | None:
    if json.get("pull_request") or (kind == "pull" and not json["head"]["sha"]):
        return None
    images = tuple(
        f"/attachments/{asset['uuid']}"
        for asset in json.get("assets") or ()
        if asset["name"].lower().endswith((".png", ".jpg", ".jpeg", ".gif", ".webp"))
    )
    item = parse_item(kind, json, _author(json), _head(json) if kind == "pull" else None)
    return replace(item, attached_images=images)


def _head(pull: Any) -> items.Head:
    head, base = pull["head"], pull["base"]
    # `label` keeps the branch's name after the branch is deleted. It is empty for a pull request
    # made by pushing to `refs/for/` (AGit), which needs no write permission, and so is like a fork.
    branchless = not head["label"] or (pull["state"] == "open" and head["ref"] != head["label"])
    fork = head["repo_id"] != base["repo_id"] or branchless
    branch = head["label"] or head["ref"]
    return items.Head(sha=head["sha"], branch=branch, base_branch=base["ref"], fork=fork)


def _comment(item: items.Item, json: Any) -> items.Comment:
    line = json.get("position") or json.get("original_position")
    return items.Comment(
        id=str(json["id"]),
        url=json.get("html_url") or item.url,
        author=_author(json),
        body=json["body"],
        ours=marked_run(json["body"]) is not None,
        created_at=parse_time(json["created_at"]),
        updated_at=parse_time(json["updated_at"]),
        location=location_of(json.get("path"), line),
        review=json.get("pull_request_review_id") or json.get("review_id"),
        # Gitea has no thread ids: the comments on one line of one side form a conversation.
        thread=json.get("path")
        and f"{json['position']}:{json['original_position']}:{json['path']}",
        resolved=bool(json.get("resolver")),
    )


def _change(event: Any) -> items.Change | None:
    actor, at = _person(event.get("user")), parse_time(event["created_at"])
    match event:
        case {"type": "label", "label": {"name": name}}:
            return items.Change("label", actor, at, name, removed=event["body"] != "1")
        case {"type": "review_request", "assignee": {"login": login}}:
            return items.Change("reviewer", actor, at, login, event["removed_assignee"])
        case _:
            return None


class GiteaWriter(GitHubStyleWriter):
    def _list(self, path: str) -> list[Any]:
        return whole_list(self._api, path)

    @parsing_response()
    def pulls_from(self, branch: str) -> list[PullRequest]:
        """Of the closed ones, only the run's own: the API cannot filter by branch."""
        found = list(self._api.pages(f"{self._path}/pulls", state="open", limit=PAGE_SIZE))
        query = {"type": "pulls", "state": "closed", "created_by": self.connection.login or ""}
        found += [
            self._api.get(f"{self._path}/pulls/{closed['number']}")
            for closed in self._api.pages(f"{self._path}/issues", limit=PAGE_SIZE, **query)
            if self._has_marker(closed["body"], "pull")
        ]
        heads = ((json, _head(json)) for json in found)
        return [self._pull(json) for json, head in heads if head.branch == branch and not head.fork]

    @parsing_response()
    def open_pull(
        self, branch: str, base: str, title: str, body: str, *, draft: bool
    ) -> PullRequest:
        title = f"WIP: {title}" if draft else title  # the API has no field for it
        body = self._with_marker(body, "pull")
        fields = {"title": title, "head": branch, "base": base, "body": body}
        return self._pull(self._api.send("POST", f"{self._path}/pulls", fields))

    def _add_label(self, number: int, name: str) -> None:
        labels = self._api.send("POST", f"{self._path}/issues/{number}/labels", {"labels": [name]})
        if name.casefold() not in (label["name"].casefold() for label in labels):
            raise HttpRefused("the repository has no such label", 404)

    def _add_reviewer(self, number: int, name: str) -> None:
        self._request_review(number, name)

    @parsing_response()
    def rights(self) -> list[Right]:
        repository = self._api.get(self._path)
        code, issues = self._may_post("pulls"), self._may_post("issues/0/comments")
        push = Right("push", code, "the `write:repository` scope")
        pulls = replace(push, action="open pull requests")
        if repository["archived"]:
            push = Right("push", False, "a repository that is not archived")
        elif not repository["permissions"]["push"]:
            push = Right("push", False, "an account with write access to the repository")
        if not repository["has_pull_requests"]:
            setting = "pull requests to be enabled in the repository's settings"
            pulls = replace(pulls, granted=False, permission=setting)
        return [push, pulls, Right("comment", issues, "the `write:issue` scope")]

    def _may_post(self, path: str) -> bool | None:
        """A token cannot read its scopes. An empty post makes nothing, and is checked for them."""
        try:
            self._api.send("POST", f"{self._path}/{path}")
        except HttpRefused as error:
            return {403: False, 422: True}.get(error.status or 0)
        return None

    @parsing_response()
    def review(
        self, number: int, head: str | None, body: str, inline: list[InlineComment], *, draft: bool
    ) -> str:
        if draft:  # Gitea would show its summary to everyone
            message = "Gitea does not support github_draft_review. Write kind: review."
            raise HttpRefused(message, 400)
        pull = f"{self._path}/pulls/{number}"
        reviews = self._list(f"{pull}/reviews")
        if found := self._find_own_post(reviews, "review") or self._own_comment(number, "review"):
            return str(found["html_url"])
        if not self._clear_pending(pull, reviews):
            return self.put_comment("pull", number, "review", self._with_unattached(body, inline))
        # Gitea checks no line number, and after a newer push they may point at other code.
        if self._api.get(pull)["head"]["sha"] != head:
            body, inline, head = self._with_unattached(body, inline), [], None
        comments = [
            {"path": comment.path, "new_position": comment.line}
            | {"body": self._with_marker(comment.body, f"finding:{index}")}
            for index, comment in enumerate(inline)
        ]
        fields = {"event": "COMMENT", "body": self._with_marker(body, "review")}
        request = fields | {"commit_id": head or "", "comments": comments}
        return str(self._api.send("POST", f"{pull}/reviews", request)["html_url"])

    @parsing_response()
    def reply(self, number: int, thread: str, purpose: str, body: str) -> None:
        """The API has no replies, so this is a review with one comment on the thread's line."""
        pull = f"{self._path}/pulls/{number}"
        reviews = self._list(f"{pull}/reviews")
        for review in filter(self._is_by_token, reviews):
            if review["state"] != "PENDING" and review["comments_count"]:
                comments = self._api.get(f"{pull}/reviews/{review['id']}/comments")
                if self._find_own_post(comments, purpose):
                    return
        if not self._clear_pending(pull, reviews):
            raise HttpRefused("the token's account has a pending review", 422)
        new, old, path = thread.split(":", 2)
        comment = {"path": path, "new_position": int(new), "old_position": int(old)}
        comment["body"] = self._with_marker(body, purpose)
        self._api.send("POST", f"{pull}/reviews", {"event": "COMMENT", "comments": [comment]})

    def _clear_pending(self, pull: str, reviews: list[Any]) -> bool:
        """Delete a review that a failed request left unfinished. False if a person's is pending.

        A new review would publish everything in the account's pending one.
        """
        for review in reviews:
            if review["state"] == "PENDING" and self._is_by_token(review):
                path = f"{pull}/reviews/{review['id']}"
                comments = self._api.get(f"{path}/comments") or ()
                if review["body"] or not all(marked_run(one["body"]) for one in comments):
                    return False
                self._api.send("DELETE", path)
        return True


def is_gitea_webhook(headers: Mapping[str, str], payload: Mapping[str, Any]) -> bool:
    return any(map(headers.get, _EVENT_HEADERS)) or {"sender", "repository"} <= payload.keys()


def gitea_hint(headers: Mapping[str, str], payload: Mapping[str, Any]) -> items.Hint | None:
    """The item that a webhook is about, or None. Raises ValueError for a malformed payload."""
    event = next(filter(None, map(headers.get, _EVENT_HEADERS)), "")
    is_about_item = event.startswith(("issue", "pull_request"))
    return parse_hint(payload, event if is_about_item else None, _person)
