"""A stand-in for GitHub on loopback, with only the routes that the demo uses."""

import json
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from workrail_actors.demo.server import Json, LoopbackServer, Response
from workrail_actors.forges.api import iso

REPOSITORY = "demo/shop"
LABEL = "worktrain"
_MAINTAINER, _BOT = {"login": "maintainer"}, {"login": "worktrain-bot"}


class DemoGitHub(LoopbackServer):
    """One repository, with its issues, pull requests and comments in memory."""

    def __init__(self) -> None:
        super().__init__()
        self.issues: list[Json] = []
        self.pulls: list[Json] = []
        self.comments: list[Json] = []

    def label_issue(self, title: str, body: str) -> Json:
        """Open issue 1 and label it, as a maintainer would. Returns the webhook's payload."""
        fields = {"node_id": "issue", "title": title, "body": body, "labels": [{"name": LABEL}]}
        self.issues.append(self._item("issues/1", 1, _MAINTAINER) | fields)
        return {"action": "labeled", "repository": {"id": 1}, "issue": self.issues[0]}

    def _item(self, path: str, number: int, author: Json) -> Json:
        times = dict.fromkeys(["created_at", "updated_at"], iso(time.time()))
        link = {"html_url": f"{self.url}/{REPOSITORY}/{path}"}
        return {"id": number, "number": number, "state": "open", "user": author} | link | times

    def answer(self, method: str, path: str, headers: Mapping[str, str], body: bytes) -> Response:
        found = self._route(method, urlsplit(path).path, json.loads(body or "{}"))
        return Response(404 if found is None else 200, json.dumps(found).encode())

    def _route(self, method: str, path: str, sent: Json) -> Any:
        """The JSON answer, or None for an unknown route."""
        match method, *path.removeprefix(f"/repos/{REPOSITORY}").split("/")[1:]:
            case ("GET",):
                clone_url = f"{self.url}/{REPOSITORY}.git"
                return {"id": 1, "full_name": REPOSITORY, "clone_url": clone_url}
            case "GET", "user":
                return _BOT
            case "GET", "collaborators", _, "permission":
                return {"permission": "write"}
            case "POST", "graphql":
                return {"data": {"node": {"lastEditedAt": None}}}
            case "GET", "issues":
                return self.issues
            case "GET", "issues", "1":
                return self.issues[0]
            case "GET", "issues", "1", "events":
                event = {"id": 1, "event": "labeled", "label": {"name": LABEL}}
                return [event | {"actor": _MAINTAINER, "created_at": self.issues[0]["created_at"]}]
            case "GET", "issues", "1", "comments":
                return self.comments
            case "POST", "issues", "1", "comments":
                self.comments.append(self._item("issues/1#status", 1, _BOT) | sent)
                return self.comments[-1]
            case "PATCH", "issues", "comments", "1":
                self.comments[0] |= sent
                return self.comments[0]
            case "GET", "pulls":
                return self.pulls
            case "POST", "pulls":
                tip = {"sha": "0" * 40, "repo": {"id": 1}}
                branches = {side: {"ref": sent[side]} | tip for side in ("head", "base")}
                self.pulls.append(self._item("pull/2", 2, _BOT) | sent | branches)
                return self.pulls[-1]
            case "GET", "pulls", "2":
                return self.pulls[0]
            case "GET", "pulls", "2", "reviews":
                return []
            case "GET", "commits", _, "check-runs" | "status":
                return {"check_runs": [], "statuses": []}
            case "POST", "pulls", "2", "requested_reviewers":
                return {"requested_reviewers": [{"login": name} for name in sent["reviewers"]]}
            case _:
                return None
