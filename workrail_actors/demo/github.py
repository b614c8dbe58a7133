"""A stand-in for GitHub on loopback, with only the routes that the demo uses."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from workrail_actors.demo.server import Json, LoopbackServer, Response
from workrail_actors.forges.api import iso

REPOSITORY = "demo/shop"
LABEL = "worktrain"
_MAINTAINER, _BOT = {"login": "maintainer"}, {"login": "worktrain-bot"}


class DemoGitHub(LoopbackServer):
    """One repository, with its issues, pull requests and comments in memory."""

    def __init__(self, tip_of: Callable[[str], str]) -> None:
        """`tip_of` gives the commit that a branch is at."""
        super().__init__()
        self._tip_of = tip_of
        self.issues: list[Json] = []
        self.pulls: list[Json] = []
        self.comments: dict[str, list[Json]] = {"1": [], "2": []}  # by the item's number
        self.reviews: list[Json] = []
        self.thread: list[Json] = []  # the review's comment on a line, and the replies to it

    def label_issue(self, title: str, body: str) -> Json:
        """Open issue 1 and label it, as a maintainer would. Returns the webhook's payload."""
        fields = {"node_id": "issue", "title": title, "body": body, "labels": [{"name": LABEL}]}
        self.issues.append(self._item("issues/1", 1, _MAINTAINER) | fields)
        return {"action": "labeled", "repository": {"id": 1}, "issue": self.issues[0]}

    def request_changes(self, path: str, body: str) -> Json:
        """Review the pull request, with one comment on a file. Returns the webhook's payload."""
        comment = {"body": body, "path": path, "line": 1, "pull_request_review_id": 1}
        self.thread.append(self._item("pull/2#thread", 1, _MAINTAINER) | comment)
        review = {"state": "CHANGES_REQUESTED", "submitted_at": iso(time.time())}
        self.reviews.append(self._item("pull/2#review", 1, _MAINTAINER) | review)
        return {"action": "submitted", "repository": {"id": 1}, "pull_request": self.pulls[0]}

    def _item(self, path: str, number: int, author: Json) -> Json:
        times = dict.fromkeys(["created_at", "updated_at"], iso(time.time()))
        link = {"html_url": f"{self.url}/{REPOSITORY}/{path}"}
        return {"id": number, "number": number, "state": "open", "user": author} | link | times

    def _at_tips(self, pull: Json) -> Json:
        return pull | {
            side: pull[side] | {"sha": self._tip_of(pull[side]["ref"]), "repo": {"id": 1}}
            for side in ("head", "base")
        }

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
            case "GET", "issues", "1" | "2" as number, "comments":
                return self.comments[number]
            case "POST", "issues", "1" | "2" as number, "comments":
                # An item gets one comment, its status, so that can have the item's number.
                status = self._item(f"issues/{number}#status", int(number), _BOT) | sent
                self.comments[number].append(status)
                return status
            case "PATCH", "issues", "comments", "1" | "2" as number:
                self.comments[number][0] |= sent
                return self.comments[number][0]
            case "GET", "pulls":
                return [*map(self._at_tips, self.pulls)]
            case "POST", "pulls":
                branches = {side: {"ref": sent[side]} for side in ("head", "base")}
                self.pulls.append(self._item("pull/2", 2, _BOT) | sent | branches)
                return self._at_tips(self.pulls[-1])
            case "GET" | "PATCH", "pulls", "2":
                self.pulls[0].update(sent)
                return self._at_tips(self.pulls[0])
            case "GET", "pulls", "2", "reviews":
                return self.reviews
            case "GET", "pulls", "2", "comments":
                return self.thread
            case "POST", "pulls", "2", "comments", "1", "replies":
                place = {"path": self.thread[0]["path"], "line": 1, "in_reply_to_id": 1}
                self.thread.append(self._item("pull/2#reply", 2, _BOT) | place | sent)
                return self.thread[-1]
            case "GET", "commits", _, "check-runs" | "status":
                return {"check_runs": [], "statuses": []}
            case "POST", "pulls", "2", "requested_reviewers":
                return {"requested_reviewers": [{"login": name} for name in sent["reviewers"]]}
            case _:
                return None
