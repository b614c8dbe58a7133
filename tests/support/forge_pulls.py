"""The fake forges' routes for an open pull request: its head, CI, reviews and merging."""

import subprocess
from dataclasses import dataclass
from functools import cached_property

from tests.support.forge import MAINTAINER, Answer, NotFound, atomic, route
from tests.support.gitlab import stamp
from tests.support.repository import git
from workrail_actors.demo.server import LoopbackServer, Response
from workrail_actors.forges.api import iso


@dataclass
class CiJob:
    id: int
    sha: str
    name: str
    state: str  # pending, success or failure
    log: str


class LogStorage(LoopbackServer):
    """Serves logs to anyone who has the address, and refuses a request that carries a token."""

    def __init__(self):
        super().__init__()
        self.logs = []

    def put(self, log):
        self.logs.append(log)
        return f"{self.url}/{len(self.logs) - 1}"

    def answer(self, method, path, headers, body):
        if "authorization" in headers:
            return Response(400, b"")
        return Response(200, self.logs[int(path[1:])].encode())


class Tended:
    """Tests call `report_ci`, `submit_review` and `merge`, which the real Gitea has too."""

    def __init__(self, *args):
        super().__init__(*args)
        self.jobs = {}

    @atomic
    def report_ci(self, ref, name, state, log=""):
        sha = self.repo.tip(ref)
        self.jobs[sha, name] = CiJob(next(self.ids), sha, name, state, log)

    def add_bot(self):
        """Give a bot write permission, and return its login."""
        self.writers.add(self.bots[0])
        return self.bots[0]

    def jobs_at(self, ref):
        sha = self.repo.tip(ref)
        return [job for job in self.jobs.values() if job.sha == sha]

    @atomic
    def merge(self, pull):
        self.follow_branch(pull)
        self.update(pull, open=False, merged=self.now())

    def replies(self, pull):
        """The path, line and text of each of WorkTrain's replies in a thread."""
        posts = (post for post in self.posts(pull, "reply") if post.stream == "inline")
        return [(*self.place_of(post), post.body) for post in posts]

    def job(self, id_):
        return next(job for job in self.jobs.values() if job.id == int(id_))

    def follow_branch(self, pull):
        """Show the branch's tip as the head, and whether it conflicts with the base."""
        if pull.open and pull.follows_branch and pull.branch in self.repo.branches():
            pull.head = self.repo.tip(pull.branch)
            command = ["git", "merge-tree", "--write-tree", pull.base, pull.head]
            merged = subprocess.run(command, cwd=self.repo.bare, capture_output=True)
            pull.conflicts = merged.returncode == 1


class GitHubPulls(Tended):
    bots = ("rabbit-bot",)  # an App's `[bot]` is never a collaborator

    @atomic
    def submit_review(self, pull, verdict, body="", inline=(), by=MAINTAINER):
        """`verdict` is approve, request_changes or comment. `inline` has paths, lines and texts."""
        state = {"approve": "APPROVED", "request_changes": "CHANGES_REQUESTED"}.get(verdict)
        review = self.comment(pull, body, by, "review", state=state or "COMMENTED")
        for path, line, text in inline:
            fields = {"path": path, "line": line, "pull_request_review_id": review.id}
            self.comment(pull, text, by, "inline", **fields)

    def get_pull(self, call, number):
        self.follow_branch(pull := self.find(number, pull=True))
        merged = {"merged": bool(pull.merged), "merged_at": pull.merged and iso(pull.merged)}
        return self.pull_json(pull) | merged | {"mergeable": not pull.conflicts}

    @route("GET", "{repo}/commits/([^/]+)/check-runs")
    def list_check_runs(self, call, ref):
        def shape(job):
            done = job.state != "pending"
            output = dict.fromkeys(["title", "summary", "text"])
            app = {"slug": "github-actions", "name": "GitHub Actions", "description": None}
            app |= {"id": 1, "node_id": "app", "owner": self.user_json("github"), "events": []}
            app |= {"external_url": self.url, "html_url": self.url, "permissions": {}}
            return (
                self.node(job.id, "check-run")
                | {"name": job.name, "head_sha": job.sha, "pull_requests": []}
                | {"status": "completed" if done else "in_progress"}
                | {"conclusion": job.state if done else None, "check_suite": {"id": 1}}
                | {"output": output | {"annotations_count": 0, "annotations_url": self.url}}
                | {"app": app | dict.fromkeys(["created_at", "updated_at"], iso(0))}
                | dict.fromkeys(["external_id", "html_url", "details_url"])
                | dict.fromkeys(["started_at", "completed_at"])
            )

        jobs = self.jobs_at(ref)
        return {"total_count": len(jobs), "check_runs": self.page(call, jobs, shape).json}

    @route("GET", r"{repo}/actions/jobs/(\d+)/logs")
    def get_log(self, call, id_):
        """As on GitHub, the log is on another host."""
        return Answer(302, None, {"Location": self.storage.put(self.job(id_).log)})

    @route("PATCH", r"{repo}/pulls/(\d+)")
    def update_pull(self, call, number):
        self.edit(pull := self.find(number, pull=True), call.user, **call.json)
        return self.pull_json(pull)

    @route("POST", r"{repo}/pulls/(\d+)/comments/(\d+)/replies")
    def create_reply(self, call, number, id_):
        pull = self.find(number, pull=True)
        first = next(comment for comment in pull.comments if comment.id == int(id_))
        assert "in_reply_to_id" not in first.extra, "GitHub takes no reply to a reply"
        fields = first.extra | {"in_reply_to_id": first.id, "pull_request_review_id": None}
        reply = self.comment(pull, call.json["body"], call.user, "inline", **fields)
        return Answer(201, self.comment_json(pull, reply))

    def place_of(self, comment):
        return comment.extra["path"], comment.extra["line"]

    @cached_property
    def storage(self):
        return LogStorage().__enter__()

    def __exit__(self, *error):
        if "storage" in vars(self):
            self.storage.__exit__()
        super().__exit__(*error)

    @route("GET", "{repo}/commits/([^/]+)/status")
    def get_status(self, call, ref):
        """With no commit status, GitHub calls the whole `pending`."""
        links = {"url": self.url, "commit_url": self.url, "repository": self.repository_json()}
        return links | {"state": "pending", "statuses": [], "total_count": 0, "sha": ref}


class GitLabPulls(Tended):
    bots = ("project_4711_bot_5f3a",)
    merged_results = None  # the commit that the latest pipeline for merged results runs on

    def start_merged_results(self, pull):
        """Merge the head into the base for a pipeline, and return the merge's ref."""
        bare, ref = self.repo.bare, f"refs/merge-requests/{pull.number}/merge"
        tree = git(bare, "merge-tree", "--write-tree", pull.base, pull.branch)
        sha = git(bare, "commit-tree", "-m", "Merge", "-p", pull.base, "-p", pull.branch, tree)
        git(bare, "update-ref", ref, sha)
        self.merged_results = {"id": next(self.ids), "ref": ref, "sha": sha}
        return ref

    @atomic
    def submit_review(self, pull, verdict, body="", inline=(), by=MAINTAINER):
        for path, line, text in inline:
            self.comment(pull, text, by, "inline", position={"new_path": path, "new_line": line})
        if body:
            self.comment(pull, body, by)
        pull.verdicts[by] = {"approve": "approved", "request_changes": "requested_changes"}.get(
            verdict, "reviewed"
        )
        if verdict == "request_changes":
            self.comment(pull, "requested changes", by, "system")

    def get_item(self, call, folder, number):
        item = self.item_at(folder, number)
        if not item.is_pull:
            return self.item_json(item)
        self.follow_branch(item)
        merged = {"state": "merged", "merged_at": stamp(item.merged)} if item.merged else {}
        return (
            self.item_json(item)
            | merged
            | {"has_conflicts": item.conflicts, "head_pipeline": self.merged_results}
        )

    @route("GET", "{repo}/repository/commits/([^/]+)")
    def get_commit(self, call, ref):
        if ref not in (*self.repo.branches(), (self.merged_results or {}).get("sha")):
            raise NotFound
        sha, *parents = git(self.repo.bare, "rev-list", "--parents", "-1", ref).split()
        return {"id": sha, "parent_ids": parents}

    @route("GET", "{repo}/repository/commits/([^/]+)/statuses")
    def list_statuses(self, call, sha):
        def shape(job):
            own = {"failure": "failed", "pending": "running", "cancelled": "canceled"}
            status = own.get(job.state, job.state)
            return {"id": job.id, "sha": sha, "name": job.name, "status": status}

        return self.page(call, self.jobs_at(sha), shape)

    @route("GET", r"{repo}/merge_requests/(\d+)/approvals")
    def get_approvals(self, call, number):
        verdicts = self.find(number, pull=True).verdicts
        approvers = [login for login, state in verdicts.items() if state == "approved"]
        return {"approved_by": [{"user": self.user_json(login)} for login in approvers]}

    @route("GET", r"{repo}/merge_requests/(\d+)/reviewers")
    def list_reviewers(self, call, number):
        verdicts = self.find(number, pull=True).verdicts.items()
        return Answer(200, [{"user": self.user_json(by), "state": state} for by, state in verdicts])

    @route("GET", r"{repo}/jobs/(\d+)/trace")
    def get_trace(self, call, id_):
        return self.job(id_).log

    def discussions(self, number):
        threads = {}
        for note in self.find(number, pull=True).comments:
            threads.setdefault(note.extra.get("thread", f"d{note.id}"), []).append(note)
        return {
            id_: {"id": id_, "individual_note": notes[0].stream != "inline"}
            | {"notes": [*map(self.note_json, notes)]}
            for id_, notes in threads.items()
        }

    @route("GET", r"{repo}/merge_requests/(\d+)/discussions")
    def list_discussions(self, call, number):
        return self.page(call, [*self.discussions(number).values()])

    @route("GET", r"{repo}/merge_requests/(\d+)/discussions/(\w+)")
    def get_discussion(self, call, number, id_):
        return self.discussions(number)[id_]

    @route("POST", r"{repo}/merge_requests/(\d+)/discussions/(\w+)/notes")
    def create_reply(self, call, number, id_):
        fields = {"thread": id_, "position": self.discussions(number)[id_]["notes"][0]["position"]}
        pull = self.find(number, pull=True)
        reply = self.comment(pull, call.json["body"], call.user, "inline", **fields)
        return Answer(201, self.note_json(reply))

    def place_of(self, note):
        return note.extra["position"]["new_path"], note.extra["position"]["new_line"]
