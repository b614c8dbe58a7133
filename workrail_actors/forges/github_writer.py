"""Pull requests, comments and reviews on GitHub."""

from collections.abc import Sequence
from typing import Any

from workrail_actors.forges.failures import Refused, understood
from workrail_actors.forges.writer import Pull, Remark, Writer, with_strays
from workrail_actors.triggers.origin import ItemKind


class GitHubWriter(Writer):
    author = ("user", "login")

    @understood()
    def pulls_from(self, branch: str) -> list[Pull]:
        owner = self.connection.repository.name.partition("/")[0]
        found = self._api.pages(f"{self._path}/pulls", head=f"{owner}:{branch}", state="all")
        return [self._pull(json) for json in found if json["head"]["ref"] == branch]

    @understood()
    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"title": title, "head": branch, "base": base, "body": self._signed(body, "pull")}
        return self._pull(self._api.send("POST", f"{self._path}/pulls", fields))

    def _pull(self, json: Any) -> Pull:
        ours = self._has_marker(json.get("body"), "pull")
        return Pull(json["number"], json["html_url"], json["state"] == "open", ours)

    @understood()
    def put_comment(self, kind: ItemKind, number: int, purpose: str, body: str) -> str:
        path = f"{self._path}/issues/{number}/comments"
        fields = {"body": self._signed(body, purpose)}
        if not (comment := self._ours(self._api.pages(path), purpose)):
            comment = self._api.send("POST", path, fields)
        elif comment["body"] != fields["body"]:
            self._api.send("PATCH", f"{self._path}/issues/comments/{comment['id']}", fields)
        return str(comment["html_url"])

    @understood()
    def review(
        self, number: int, head: str | None, body: str, remarks: Sequence[Remark], *, draft: bool
    ) -> str:
        path = f"{self._path}/pulls/{number}/reviews"
        if found := self._ours(self._api.pages(path), "review"):
            return str(found["html_url"])
        comments = [
            {"path": remark.path, "line": remark.line, "side": "RIGHT"}
            | {"body": self._signed(remark.body, f"finding:{index}")}
            for index, remark in enumerate(remarks)
        ]
        fields = {"body": self._signed(body, "review"), "comments": comments}
        fields |= ({} if draft else {"event": "COMMENT"}) | ({"commit_id": head} if head else {})
        try:
            return str(self._api.send("POST", path, fields)["html_url"])
        except Refused as error:
            if error.status != 422 or not (remarks or head):
                raise
        # It does not say which line it refused, or whether the commit was pushed away.
        whole = with_strays(body, remarks)
        if left := self._ours(self._api.pages(path), "review"):  # refused, and yet left behind
            self._api.send("PUT", f"{path}/{left['id']}", {"body": self._signed(whole, "review")})
        return self.review(number, None, whole, (), draft=draft)
