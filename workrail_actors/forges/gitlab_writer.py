"""Merge requests, notes and discussions on GitLab."""

from collections.abc import Sequence
from typing import Any

from workrail_actors.forges.failures import Refused, understood
from workrail_actors.forges.gitlab_reader import FOLDERS
from workrail_actors.forges.writer import Pull, Remark, Writer, with_strays
from workrail_actors.triggers.origin import ItemKind


class GitLabWriter(Writer):
    author = ("author", "username")

    @understood()
    def pulls_from(self, branch: str) -> list[Pull]:
        found = self._api.pages(f"{self._path}/merge_requests", source_branch=branch, state="all")
        return [
            self._pull(mr)
            for mr in found
            if mr["source_branch"] == branch and mr["source_project_id"] == mr["target_project_id"]
        ]

    @understood()
    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"source_branch": branch, "target_branch": base, "title": title}
        fields["description"] = self._signed(body, "pull")
        return self._pull(self._api.send("POST", f"{self._path}/merge_requests", fields))

    def _pull(self, json: Any) -> Pull:
        ours = self._has_marker(json.get("description"), "pull")
        return Pull(json["iid"], json["web_url"], json["state"] == "opened", ours)

    def _item(self, kind: ItemKind, number: int) -> str:
        return f"{self._path}/{FOLDERS[kind]}/{number}"

    @understood()
    def put_comment(self, kind: ItemKind, number: int, purpose: str, body: str) -> str:
        item, fields = self._item(kind, number), {"body": self._signed(body, purpose)}
        url = self._api.get(item)["web_url"]
        if not (note := self._ours(self._api.pages(f"{item}/notes"), purpose)):
            note = self._api.send("POST", f"{item}/notes", fields)
        elif note["body"] != fields["body"]:
            self._api.send("PUT", f"{item}/notes/{note['id']}", fields)
        return f"{url}#note_{note['id']}"

    @understood()
    def review(
        self, number: int, head: str | None, body: str, remarks: Sequence[Remark], *, draft: bool
    ) -> str:
        """GitLab has no review in one piece: each remark is a discussion, and the rest a note."""
        if draft:
            raise Refused("GitLab takes no github_draft_review. Write kind: review.", 400)
        item = self._item("pull", number)
        refs = self._api.get(item).get("diff_refs") or {}
        notes = list(self._api.pages(f"{item}/notes"))
        strays = []
        for index, remark in enumerate(remarks):
            purpose = f"finding:{index}"
            # After a newer push, the line would be another one.
            if not self._ours(notes, purpose) and not (
                refs.get("head_sha") == head and self._discuss(item, refs, remark, purpose)
            ):
                strays.append(remark)
        return self.put_comment("pull", number, "review", with_strays(body, strays))

    def _discuss(self, item: str, refs: Any, remark: Remark, purpose: str) -> bool:
        """False if GitLab does not take the line."""
        position = {name: refs[name] for name in ("base_sha", "start_sha", "head_sha")}
        position |= {"position_type": "text", "old_path": remark.old_path, "new_path": remark.path}
        position |= {"new_line": remark.line}
        if remark.old_line:
            position["old_line"] = remark.old_line
        fields = {"body": self._signed(remark.body, purpose), "position": position}
        try:
            self._api.send("POST", f"{item}/discussions", fields)
        except Refused as error:
            if error.status != 400:
                raise
            return False
        return True
