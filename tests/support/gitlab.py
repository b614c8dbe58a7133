"""A GitLab server on loopback, with one project."""

import json
import re
import uuid
from datetime import UTC, datetime

from tests.support.forge import Answer, Comment, FakeForge, NotFound, atomic, route
from workrail_actors.triggers.sources import GitLabAccess

ITEM = r"{repo}/(issues|merge_requests)/(\d+)"
SYSTEM_NOTES = {
    "renamed": "changed title from **a** to **{}**",
    "edited": "changed the description",
    "review_requested": "requested review from @{}",
}


def stamp(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


class FakeGitLab(FakeForge):
    prefix = "/api/v4"
    repo_pattern = "/projects/([^/]+)"
    default_page_size = 20
    bots = ()

    def provider(self, pulls=False):
        return "gitlab_poll" if pulls else "gitlab_issues_poll"

    def event(self, name, pulls=False):
        return name if name == "comment" else f"{'merge_request' if pulls else 'issues'}.{name}"

    def source(self):
        """The keys of a trigger's `source` block that point at this server."""
        return {"baseUrl": self.url, "projectId": self.name, "token": self.token}

    def access(self):
        return GitLabAccess.model_validate(self.source())

    @atomic
    def webhook(self, item, action, by, secret=None, comment=None):
        """The headers and body of a webhook. `action` is GitHub's, so one test fits both forges."""
        kind = "merge_request" if item.is_pull else "issue"
        attributes = {"id": item.id, "iid": item.number, "title": item.title}
        if item.is_pull:
            attributes["last_commit"] = {"id": item.head}
        if action == "synchronize":
            attributes["oldrev"] = item.changed("pushed")[-2].name
        attributes["action"] = {"opened": "open", "closed": "close"}.get(action, "update")
        payload = {"object_kind": kind, "object_attributes": attributes}
        if comment:
            note = {"id": comment.id, "note": comment.body}
            note["noteable_type"] = "MergeRequest" if item.is_pull else "Issue"
            payload = {"object_kind": "note", "object_attributes": note, kind: attributes}
        payload |= {"user": self.user_json(by), "project": self.get_project(None)}
        headers = {
            "Content-Type": "application/json",
            "X-Gitlab-Event": f"{payload['object_kind'].replace('_', ' ').title()} Hook",
            "Idempotency-Key": str(uuid.uuid4()),
        }
        return headers | ({"X-Gitlab-Token": secret} if secret else {}), json.dumps(
            payload
        ).encode()

    def next_number(self, fields):
        """Issues and merge requests are numbered separately."""
        return 1 + sum(item.is_pull == ("head" in fields) for item in self.items)

    def touch(self, item):
        """As on GitLab, a note does not change an `updated_at` that is under a minute old."""
        if self.now() - item.updated >= 60:
            item.updated = self.now()

    def by_id(self, path):
        return re.sub("/projects/[^/]+", f"/projects/{self.repository_id}", path)

    def moved_write(self, location):
        return Answer(405, {"message": "Non GET methods are not allowed for moved projects"})

    def authenticate(self, call):
        return self.tokens.get(call.headers.get("PRIVATE-TOKEN"))

    def quota_headers(self):
        return {
            "RateLimit-Limit": 5000,
            "RateLimit-Remaining": self.remaining,
            "RateLimit-Reset": self.reset,
        }

    def exhausted(self):
        return Answer(429, b"Retry later\n", {"Retry-After": int(self.reset - self.now()) + 1})

    def item_at(self, folder, number):
        return self.find(number, pull=folder == "merge_requests")

    def user_json(self, login):
        return login and {"id": self.user_id(login), "username": login, "state": "active"}

    def html_url(self, item):
        folder = "merge_requests" if item.is_pull else "issues"
        return f"{self.url}/{self.name}/-/{folder}/{item.number}"

    def item_json(self, item):
        shape = {
            "id": item.id,
            "iid": item.number,
            "project_id": self.repository_id,
            "title": item.title,
            "description": item.body,
            "state": "opened" if item.open else "closed",
            "labels": list(item.labels),
            "author": self.user_json(item.author),
            "created_at": stamp(item.created),
            "updated_at": stamp(item.updated),
            "web_url": self.html_url(item),
            **({} if item.is_pull else {"confidential": item.confidential}),
        }
        if item.is_pull:
            shape |= {
                "sha": item.head,
                "draft": item.draft,
                "source_branch": item.branch,
                "target_branch": item.base,
                "source_project_id": self.repository_id + item.fork,
                "target_project_id": self.repository_id,
                "reviewers": [self.user_json(login) for login in item.reviewers],
            }
        return shape

    def note_json(self, note):
        shape = {
            "id": note.id,
            "body": note.body,
            "author": self.user_json(note.author),
            "created_at": stamp(note.created),
            "updated_at": stamp(note.updated),
            "system": note.stream == "system",
            "internal": False,
        }
        if note.stream == "inline":
            shape |= {"type": "DiffNote", "position": {"new_path": "README.md", "new_line": 1}}
        return shape | note.extra

    @route("GET", "/user")
    def get_user(self, call):
        return self.user_json(call.user)

    @route("GET", r"/users/(\d+)")
    def get_account(self, call, id_):
        login = next(login for login, known in self.user_ids.items() if known == int(id_))
        return self.user_json(login) | {"bot": login in self.bots}

    @route("GET", "/users")
    def list_users(self, call):
        known = {*self.writers, *self.user_ids}
        return [self.user_json(login) for login in known if login == call.query["username"].lower()]

    @route("GET", "/personal_access_tokens/self")
    def get_token(self, call):
        return {"id": 1, "active": True, "scopes": ["api"] if self.scopes is None else self.scopes}

    @route("GET", "{repo}")
    def get_project(self, call):
        return {
            "id": self.repository_id,
            "path_with_namespace": self.name,
            "http_url_to_repo": self.clone_url,
            "web_url": f"{self.url}/{self.name}",
            "default_branch": self.default_branch,
        }

    @route("GET", r"{repo}/members/all/(\d+)")
    def get_member(self, call, user_id):
        for login in self.writers:
            if self.user_id(login) == int(user_id):
                return self.user_json(login) | {"access_level": 30}
        raise NotFound

    @route("GET", "{repo}/(issues|merge_requests)")
    def list_items(self, call, folder):
        query = call.query
        after = datetime.fromisoformat(query.get("updated_after", stamp(0))).timestamp()
        items = [
            item
            for item in self.items
            if item.is_pull == (folder == "merge_requests")
            and query.get("state", "all") in ("all", "opened" if item.open else "closed")
            and query.get("source_branch", item.branch) == item.branch
            and item.updated >= after
        ]
        order = query.get("order_by", "created_at").removesuffix("_at")
        items.sort(key=lambda i: (getattr(i, order), i.id), reverse=query.get("sort") != "asc")
        return self.page(call, items, self.item_json)

    @route("GET", ITEM)
    def get_item(self, call, folder, number):
        return self.item_json(self.item_at(folder, number))

    @route("GET", f"{ITEM}/notes")
    def list_notes(self, call, folder, number):
        item = self.item_at(folder, number)
        notes = item.comments + [
            Comment(c.id, c.actor, SYSTEM_NOTES[c.kind].format(c.name), c.at, c.at, "system")
            for c in item.changed(*SYSTEM_NOTES)
        ]
        notes.sort(key=lambda note: note.id, reverse=call.query.get("sort") != "asc")
        return self.page(call, notes, self.note_json)

    @route("GET", f"{ITEM}/resource_label_events")
    def list_label_events(self, call, folder, number):
        events = [
            {
                "id": change.id,
                "user": self.user_json(change.actor),
                "created_at": stamp(change.at),
                "label": {"name": change.name},
                "action": "add" if change.kind == "labeled" else "remove",
            }
            for change in self.item_at(folder, number).changed("labeled", "unlabeled")
        ]
        return self.page(call, events)

    @route("GET", r"{repo}/merge_requests/(\d+)/versions")
    def list_versions(self, call, number):
        versions = [
            {"id": push.id, "head_commit_sha": push.name, "created_at": stamp(push.at)}
            for push in reversed(self.find(number, pull=True).changed("pushed"))
        ]
        return self.page(call, versions)
