"""Fake forges that also accept writes, each backed by a real bare repository."""

import re

from tests.support.forge import Answer, NotFound, route
from tests.support.forge_pulls import GitHubPulls, GitLabPulls
from tests.support.github import FakeGitHub
from tests.support.gitlab import ITEM, FakeGitLab
from tests.support.repository import git


class Writable:
    repo = None  # the test's Repository

    @property
    def pulls(self):
        return [item for item in self.items if item.is_pull]

    def posts(self, item, purpose):
        """WorkTrain's comments on the item whose hidden marker names this purpose."""
        return [c for c in item.comments if re.search(f"worktrain:[^:]+:{purpose}", c.body)]

    def propose(self, files, onto="main", **fields):
        """Open a pull request whose head exists only under the forge's pull request ref."""
        with self.lock:
            ref = self.pull_ref.format(self.next_number({"head": ""}))
            return self.open_pull(head=self.repo.push(ref, files, onto), **fields)

    def amend(self, pull, files, by=None):
        ref = self.pull_ref.format(pull.number)
        self.push(pull, self.repo.push(ref, files, onto=ref), by)

    def shown_lines(self, pull, path):
        """Map each new line number that the diff shows to whether that line was added."""
        patch = git(self.repo.bare, "diff", f"{pull.base}...{pull.head}", "--", path)
        shown = {}
        for start, hunk in re.findall(r"^@@ \S+ \+(\d+).*\n((?:[ +-].*\n?)*)", patch, re.MULTILINE):
            kept = [line for line in hunk.splitlines() if line[0] != "-"]
            shown |= {number: line[0] == "+" for number, line in enumerate(kept, int(start))}
        return shown

    def open_from(self, call, branch, base, title, body):
        """Open a pull request from a branch. Returns None if the branch already has an open one."""
        assert len(title) <= 255
        if any(pull.open and not pull.fork and pull.branch == branch for pull in self.pulls):
            return None
        return self.open_pull(
            title,
            body,
            call.user,
            self.repo.tip(branch),
            branch=branch,
            base=base,
            follows_branch=True,
        )

    def edit_comment(self, call, id_):
        for item in self.items:
            for comment in item.comments:
                if comment.id == int(id_):
                    comment.body, comment.updated = call.json["body"], self.now()
                    return item, comment
        raise NotFound


def _invalid(message):
    return Answer(422, {"message": "Validation Failed", "errors": [message]})


class WritableGitHub(Writable, GitHubPulls, FakeGitHub):
    pull_ref = "refs/pull/{}/head"
    has_drafts = True

    @route("POST", "{repo}/pulls")
    def create_pull(self, call):
        fields = [call.json[key] for key in ("head", "base", "title", "body")]
        if call.json.get("draft") and not self.has_drafts:
            return _invalid("Draft pull requests are not supported in this repository.")
        if not (pull := self.open_from(call, *fields)):
            return _invalid("It already exists")
        pull.draft = call.json.get("draft", False)
        return Answer(201, self.pull_json(pull))

    @route("POST", r"{repo}/issues/(\d+)/labels")
    def add_labels(self, call, number):
        item, names = self.find(number), call.json["labels"]
        if any(len(name) > 50 for name in names):
            return _invalid("name is too long (maximum is 50 characters)")
        self.label(item, *(name for name in names if name not in item.labels), by=call.user)
        return [self.label_json(name) for name in item.labels]

    @route("POST", r"{repo}/pulls/(\d+)/requested_reviewers")
    def add_reviewers(self, call, number):
        pull, logins = self.find(number, pull=True), call.json.get("reviewers", [])
        if pull.author in logins:
            return _invalid("Review cannot be requested from pull request author.")
        if not self.writers.issuperset(logins):
            return _invalid("Reviews may only be requested from collaborators.")
        for login in set(logins) - set(pull.reviewers):
            self.request_review(pull, login, call.user)
        return Answer(201, self.pull_json(pull))

    @route("POST", r"{repo}/issues/(\d+)/comments")
    def create_comment(self, call, number):
        if len(call.json["body"]) > 65_536:
            return _invalid("Body is too long")
        item = self.find(number)
        return Answer(
            201, self.comment_json(item, self.comment(item, call.json["body"], call.user))
        )

    @route("PATCH", r"{repo}/issues/comments/(\d+)")
    def update_comment(self, call, id_):
        return self.comment_json(*self.edit_comment(call, id_))

    @route("POST", r"{repo}/pulls/(\d+)/reviews")
    def create_review(self, call, number):
        pull, fields = self.find(number, pull=True), call.json
        assert fields.get("event") in (None, "COMMENT")
        if any(c.author == call.user and c.extra.get("state") == "PENDING" for c in pull.comments):
            return _invalid("User can only have one pending review per pull request")
        if any(c["line"] not in self.shown_lines(pull, c["path"]) for c in fields["comments"]):
            return _invalid("Line could not be resolved")
        for c in fields["comments"]:
            self.comment(pull, c["body"], call.user, "inline", path=c["path"], line=c["line"])
        state = "COMMENTED" if "event" in fields else "PENDING"
        review = self.comment(pull, fields["body"], call.user, "review", state=state)
        return self.comment_json(pull, review)

    @route("PUT", r"{repo}/pulls/\d+/reviews/(\d+)")
    def update_review(self, call, id_):
        return self.comment_json(*self.edit_comment(call, id_))

    def inline(self, pull):
        return [(c.extra["path"], c.extra["line"]) for c in self.posts(pull, "finding")]


class WritableGitLab(Writable, GitLabPulls, FakeGitLab):
    pull_ref = "refs/merge-requests/{}/head"
    branch_lag = 0  # how many times a pushed branch is still unknown to the API

    def item_json(self, item):
        refs = {"base_sha": "b" * 40, "start_sha": "b" * 40, "head_sha": item.head}
        return super().item_json(item) | ({"diff_refs": refs} if item.is_pull else {})

    def run_quick_actions(self, item, body):
        if re.search(r"^/close\b", body.replace("\r", ""), re.MULTILINE):
            item.open = False

    @route("POST", "{repo}/merge_requests")
    def create_pull(self, call):
        if self.branch_lag:
            self.branch_lag -= 1
            return Answer(400, {"message": {"source_branch": ["does not exist"]}})
        keys = "source_branch", "target_branch", "title", "description"
        if not (pull := self.open_from(call, *(call.json[key] for key in keys))):
            return Answer(409, {"message": ["Another open merge request already exists"]})
        pull.draft = pull.title.startswith("Draft:")
        self.run_quick_actions(pull, pull.body)
        return Answer(201, self.item_json(pull))

    @route("PUT", r"{repo}/merge_requests/(\d+)")
    def update_pull(self, call, number):
        """As on GitLab, what is not accepted is dropped without an error."""
        pull = self.find(number, pull=True)
        names = [name for name in call.json.get("add_labels", "").split(",") if 0 < len(name) < 256]
        self.label(pull, *(name for name in names if name not in pull.labels), by=call.user)
        pull.body = call.json.get("description", pull.body)
        pull.title = call.json.get("title", pull.title)
        if "reviewer_ids" in call.json:
            members = {self.user_id(login): login for login in self.writers}
            pull.reviewers = [members[id_] for id_ in call.json["reviewer_ids"] if id_ in members]
        return self.item_json(pull)

    @route("POST", f"{ITEM}/notes")
    def create_note(self, call, folder, number):
        item = self.item_at(folder, number)
        self.run_quick_actions(item, call.json["body"])
        return Answer(201, self.note_json(self.comment(item, call.json["body"], call.user)))

    @route("PUT", rf"{ITEM}/notes/(\d+)")
    def update_note(self, call, folder, number, id_):
        item, note = self.edit_comment(call, id_)
        self.run_quick_actions(item, note.body)
        return self.note_json(note)

    @route("POST", r"{repo}/merge_requests/(\d+)/discussions")
    def create_discussion(self, call, number):
        pull, at = self.find(number, pull=True), call.json["position"]
        added = self.shown_lines(pull, at["new_path"]).get(at["new_line"])
        if added is None or added == ("old_line" in at) or at["head_sha"] != pull.head:
            return Answer(400, {"message": '400 Bad request - {:line_code=>["is invalid"]}'})
        note = self.comment(pull, call.json["body"], call.user, "inline", position=at)
        return Answer(201, {"id": f"d{note.id}", "notes": [self.note_json(note)]})

    def inline(self, pull):
        places = [c.extra["position"] for c in self.posts(pull, "finding")]
        return [(place["new_path"], place["new_line"]) for place in places]
