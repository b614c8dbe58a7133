"""A GitHub Enterprise server on loopback, with one repository."""

import hashlib
import hmac
import json
import re
import uuid
from types import MappingProxyType
from urllib.parse import urlencode

import jwt

from tests.support.forge import Answer, FakeForge, NotFound, atomic, route
from tests.support.github_shapes import GitHubShapes, links
from workrail_actors.forges.api import iso
from workrail_actors.triggers.sources import GitHubAccess


class FakeGitHub(GitHubShapes, FakeForge):
    prefix = "/api/v3"
    repo_pattern = r"/(?:repos|repositories)/((?<=repos/)[^/]+/[^/]+|(?<=ies/)\d+)"
    app_id = "77"
    app_login = "acme-agent[bot]"
    app_public_key = None  # set it to install the App
    app_permissions = MappingProxyType(
        dict.fromkeys(["contents", "issues", "pull_requests"], "write")
    )

    @property
    def api_url(self):
        return self.url + self.prefix

    def provider(self, pulls=False):
        return "github_prs_poll" if pulls else "github_issues_poll"

    def event(self, name, pulls=False):
        return name if name == "comment" else f"{'pull_request' if pulls else 'issues'}.{name}"

    def source(self):
        """The keys of a trigger's `source` block that point at this server."""
        return {"baseUrl": self.api_url, "repo": self.name, "token": self.token}

    def access(self):
        return GitHubAccess.model_validate(self.source())

    @atomic
    def webhook(self, item, action, by, secret=None, comment=None, form=False):
        """The headers and body of a webhook. `action` is GitHub's, or `created` for a comment."""
        event = "pull_request" if item.is_pull else "issues"
        payload = {"action": action, "repository": self.repository_json()}
        payload["sender"] = self.user_json(by)
        if comment:
            event, payload["comment"] = "issue_comment", self.comment_json(item, comment)
        if event == "pull_request":
            payload["pull_request"] = self.pull_json(item)
        else:
            payload["issue"] = self.issue_json(item)
        return github_delivery(event, payload, secret, form)

    def by_id(self, path):
        return re.sub("/repos/[^/]+/[^/]+", f"/repositories/{self.repository_id}", path)

    def moved_write(self, location):
        return Answer(307, {"message": "Moved"}, location)

    def authenticate(self, call):
        token = call.headers.get("Authorization", "").removeprefix("Bearer ")
        if not re.search("/installation$|/access_tokens$", call.path):
            return self.tokens.get(token)
        try:
            claims = jwt.decode(
                token, self.app_public_key, ["RS256"], issuer=self.app_id, leeway=10**5
            )
        except jwt.PyJWTError:
            return None
        in_time = claims["iat"] <= self.now() < claims["exp"] <= self.now() + 600
        return self.app_login if in_time else None

    def quota_headers(self):
        return {
            "X-RateLimit-Limit": 5000,
            "X-RateLimit-Remaining": self.remaining,
            "X-RateLimit-Reset": self.reset,
            "X-RateLimit-Resource": "core",
        }

    def exhausted(self):
        return Answer(403, {"message": "API rate limit exceeded"})

    @route("GET", "/user")
    def get_user(self, call):
        if call.user == self.app_login:
            return Answer(403, {"message": "Resource not accessible by integration"})
        return (
            self.user_json(call.user)
            | dict.fromkeys(["bio", "blog", "company", "email", "hireable", "location", "name"])
            | dict.fromkeys(["followers", "following", "public_gists", "public_repos"], 0)
            | dict.fromkeys(["created_at", "updated_at"], iso(0))
        )

    @route("GET", "{repo}/installation")
    def get_installation(self, call):
        return (
            {"id": 5, "app_id": int(self.app_id), "app_slug": self.app_login.removesuffix("[bot]")}
            | {"target_id": 1, "target_type": "Organization", "repository_selection": "all"}
            | {"events": [], "permissions": {}, "account": self.user_json("acme")}
            | links(self.url, "access_tokens html repositories")
            | dict.fromkeys(["single_file_name", "suspended_at", "suspended_by"])
            | dict.fromkeys(["created_at", "updated_at"], iso(0))
        )

    @route("POST", "/app/installations/5/access_tokens")
    def grant_token(self, call):
        token = f"dummy-installation-token-{uuid.uuid4().hex}"
        self.tokens[token] = self.app_login
        grant = {"token": token, "expires_at": iso(self.now() + 3600)}
        return Answer(201, grant | {"permissions": dict(self.app_permissions)})

    @route("GET", "{repo}")
    def get_repository(self, call):
        """`permissions` is the account's role. It ignores the token's limits, and any App."""
        role = {"admin": False, "push": call.user in self.writers, "pull": True}
        scopes = {} if self.scopes is None else {"X-OAuth-Scopes": ", ".join(self.scopes)}
        return Answer(200, self.repository_json() | {"permissions": role}, scopes)

    @route("GET", "{repo}/collaborators/([^/]+)/permission")
    def get_permission(self, call, login):
        if login.endswith("[bot]"):
            raise NotFound
        level = "write" if login in self.writers else "read"
        user = self.user_json(login) | {"role_name": level}
        return {"permission": level, "role_name": level, "user": user}

    @route("GET", "{repo}/issues")
    def list_issues(self, call):
        return self.page(call, self._listed(call, self.items, "desc"), self.issue_json)

    @route("GET", "{repo}/pulls")
    def list_pulls(self, call):
        pulls = [item for item in self.items if item.is_pull]
        if head := call.query.get("head"):
            pulls = [pull for pull in pulls if self.pull_json(pull)["head"]["label"] == head]
        direction = "asc" if "sort" in call.query else "desc"
        return self.page(call, self._listed(call, pulls, direction), self.pull_json)

    def _listed(self, call, items, direction):
        state, sort = call.query.get("state", "open"), call.query.get("sort", "created")
        return sorted(
            (item for item in items if state in ("all", "open" if item.open else "closed")),
            key=lambda item: (int(getattr(item, sort)), item.id),
            reverse=call.query.get("direction", direction) == "desc",
        )

    @route("GET", r"{repo}/issues/(\d+)")
    def get_issue(self, call, number):
        return self.issue_json(self.find(number))

    @route("GET", r"{repo}/pulls/(\d+)")
    def get_pull(self, call, number):
        return self.pull_json(self.find(number, pull=True))

    @route("GET", r"{repo}/issues/(\d+)/events")
    def list_events(self, call, number):
        changes = self.find(number).changed("labeled", "unlabeled", "renamed", "review_requested")
        return self.page(call, changes, self.event_json)

    @route("GET", r"{repo}/(issues|pulls)/(\d+)/(comments|reviews)")
    def list_comments(self, call, folder, number, leaf):
        item = self.find(number, pull=folder == "pulls" or None)
        stream = "conversation" if folder == "issues" else "inline"
        stream = "review" if leaf == "reviews" else stream
        comments = [comment for comment in item.comments if comment.stream == stream]
        return self.page(call, comments, lambda comment: self.comment_json(item, comment))

    @route("POST", "/api/graphql")
    def last_edit(self, call):
        """Answer the only GraphQL query that WorkTrain sends: who last edited an item."""
        assert re.search("lastEditedAt.*editor", call.json["query"], re.DOTALL)
        for item in self.items:
            if call.json["variables"]["id"] == f"node{item.id}":
                edit = next(reversed(item.changed("edited")), None)
                editor = edit and edit.actor and {"__typename": "User", "login": edit.actor}
                return {"data": {"node": {"lastEditedAt": edit and iso(edit.at), "editor": editor}}}
        return {"data": {"node": None}, "errors": [{"type": "NOT_FOUND", "message": "No node"}]}


def github_delivery(event, payload, secret=None, form=False):
    text = json.dumps(payload)
    body = (urlencode({"payload": text}) if form else text).encode()
    headers = {
        "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": str(uuid.uuid4()),
    }
    if secret:
        digest = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        headers["X-Hub-Signature-256"] = f"sha256={digest}"
    return headers, body
