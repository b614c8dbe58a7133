"""GitLab's issues and merge requests, as items."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from workrail_actors.forges.api import iso
from workrail_actors.forges.failures import understood
from workrail_actors.forges.marker import marked_run
from workrail_actors.forges.reader import Reader, moment
from workrail_actors.triggers.items import Change, Comment, Item, Person
from workrail_actors.triggers.origin import Head, ItemKind

DEVELOPER = 30
FOLDERS = {"issue": "issues", "pull": "merge_requests"}
# GitLab records edits and review requests only as system notes, in English.
_EDIT = re.compile(r"(<p>|<div>)?changed (the description|title)")


class GitLabReader(Reader):
    def comments_unannounced_s(self) -> float:
        return 65  # it stamps an item at most once a minute

    def _walk(self, kind: ItemKind, since: float | None) -> Iterator[Item]:
        # Rounded down, so that the URL and its ETag last for an hour.
        which = (
            {"state": "opened"} if since is None else {"updated_after": iso(since // 3600 * 3600)}
        )
        path = f"{self._path}/{FOLDERS[kind]}"
        for json in self._api.pages(path, order_by="updated_at", sort="desc", **which):
            if since is not None and moment(json["updated_at"]) < since:
                return
            if item := _item(kind, json):
                yield item

    @understood()
    def item(self, kind: ItemKind, number: int) -> Item | None:
        return _item(kind, self._api.get(f"{self._path}/{FOLDERS[kind]}/{number}"))

    def _can_write(self, person: Person) -> bool:
        member = self._api.get(f"{self._path}/members/all/{person.id}")
        return bool(member["access_level"] >= DEVELOPER)

    def _under(self, item: Item, name: str) -> str:
        return f"{self._path}/{FOLDERS[item.kind]}/{item.number}/{name}"

    def _notes(self, item: Item) -> list[Any]:
        return self._list(item, self._under(item, "notes"), order_by="created_at", sort="asc")

    @understood()
    def comments(self, item: Item) -> list[Comment]:
        """Without internal notes: what the agent reads may end up in a public post."""
        return [
            _comment(item, note)
            for note in self._notes(item)
            if not any(map(note.get, ("system", "internal", "confidential")))
        ]

    @understood()
    def changes(self, item: Item, what: Literal["label", "reviewer", "text"]) -> list[Change]:
        if what != "label":
            notes = (note for note in self._notes(item) if note.get("system"))
            return [change for note in notes for change in _changes(note) if change.what == what]
        events = self._list(item, self._under(item, "resource_label_events"))
        return [
            Change(
                "label",
                gitlab_person(event.get("user")),
                moment(event["created_at"]),
                event["label"]["name"],
                removed=event["action"] == "remove",
            )
            for event in sorted(events, key=lambda event: event.get("id", 0))
            if event.get("label")  # a deleted label leaves its events behind
        ]

    @understood()
    def head_since(self, item: Item) -> float | None:
        versions = self._list_if_any(item, self._under(item, "versions"))
        times = (v["created_at"] for v in versions if v["head_commit_sha"] == _sha(item.json))
        return min(map(moment, times), default=None)


def gitlab_person(json: Any) -> Person | None:
    return (
        Person(json["username"], int(json["id"])) if json and json["username"] != "ghost" else None
    )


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
        created_at=moment(json["created_at"]),
        updated_at=moment(json["updated_at"]),
        head=_head(json) if kind == "pull" else None,
        draft=bool(json.get("draft") or json.get("work_in_progress")),
        reviewers=tuple(user["username"] for user in json.get("reviewers") or ()),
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
        created_at=moment(note["created_at"]),
        updated_at=moment(note["updated_at"]) if "updated_at" in note else None,
        place=position.get("new_path") and position["new_path"] + (f":{line}" if line else ""),
    )


def _changes(note: Any) -> Iterator[Change]:
    actor, at, body = gitlab_person(note.get("author")), moment(note["created_at"]), note["body"]
    if _EDIT.match(body):
        yield Change("text", actor, at)
    elif body.startswith(("requested review from", "removed review request for")):
        added, _, removed = body.partition("removed review request for")
        for names, gone in (added, False), (removed, True):
            for login in re.findall(r"@([\w.-]+)", names):
                yield Change("reviewer", actor, at, login, gone)
