"""A repository on the real Gitea, which a test drives with the same calls as a fake forge.

For anything else, such as a commit status, call `api` with a path under the repository.
"""

import re
from contextlib import ExitStack
from dataclasses import dataclass

import requests

from tests.support.forge import MAINTAINER, OPERATOR, STRANGER, Answer, FakeForge
from tests.support.gitea_server import ADMIN
from tests.support.repository import Repository, git
from tests.support.waiting import eventually
from workrail_actors.triggers.sources import GiteaAccess

# What docs/forges.md tells the operator to give the token.
SCOPES = ("write:repository", "write:issue", "read:user", "read:organization")


@dataclass(frozen=True)
class Item:
    """An issue or pull request, as it was when it was read."""

    number: int
    title: str
    body: str
    head: str | None = None
    branch: str | None = None
    base: str | None = None
    source: str | None = None  # the `owner/name` that has the branch

    @classmethod
    def of(cls, json):
        known = json["number"], json["title"], json["body"]
        if not (head := json.get("head")):
            return cls(*known)
        branches = head["label"], json["base"]["ref"]
        return cls(*known, head["sha"], *branches, head["repo"]["full_name"])


@dataclass(frozen=True)
class Post:
    id: int
    author: str
    body: str
    place: tuple[str, int] | None  # the path and line of an inline comment

    @classmethod
    def of(cls, json):
        place = (json["path"], json["position"]) if "path" in json else None
        return cls(json["id"], json["user"]["login"], json["body"], place)


class Gitea(ExitStack):
    """A private repository in a new organisation. The stranger can read, and the others write."""

    def __init__(self, server, root, clone, files=None):
        super().__init__()
        self.server, self.url = server, server.url
        self.owner = f"acme{next(server.serials)}"
        self.token = server.new_token(OPERATOR, SCOPES)
        server.api("POST", "/orgs", username=self.owner)
        self.name = self.add_repository("shop")
        self.repo = GiteaRepository(self, self.name, root, files or {"app.py": "old\n"})
        self.repo.clone_for_operator(clone)
        self._labels, self._fork = {}, None

    def add_repository(self, name):
        fields = {"name": name, "private": True, "default_branch": "main"}
        name = self.server.api("POST", f"/orgs/{self.owner}/repos", **fields)["full_name"]
        for login, level in {MAINTAINER: "write", OPERATOR: "write", STRANGER: "read"}.items():
            self.server.api("PUT", f"/repos/{name}/collaborators/{login}", permission=level)
        return name

    def api(self, method, path, by=ADMIN, query=None, **fields):
        return self.server.api(method, f"/repos/{self.name}{path}", by, query, **fields)

    def git_url(self, name, by=None):
        """A repository's address, with a user's credentials if one is named."""
        login = f"{by}:{self.server.tokens[by]}@" if by else ""
        return f"{self.server.url.replace('//', f'//{login}')}/{name}.git"

    # What a trigger needs.

    def provider(self, pulls=False):
        return "gitea_prs_poll" if pulls else "gitea_issues_poll"

    def event(self, name, pulls=False):
        return name if name == "comment" else f"{'pull_request' if pulls else 'issues'}.{name}"

    def source(self):
        return {"baseUrl": self.url, "repo": self.name, "token": self.token}

    def access(self):
        return GiteaAccess.model_validate(self.source())

    def send_webhooks(self, url, secret, events=("issues", "issue_comment", "pull_request")):
        config = {"url": url, "content_type": "json", "secret": secret}
        self.api("POST", "/hooks", type="gitea", config=config, events=events, active=True)

    def relay(self):
        """Put a relay in front of the API, for triggers made from now on. It has `fail`."""
        relay = self.enter_context(Relay(self.server.url))
        self.url = relay.url
        return relay

    # Actions of the forge's users.

    def open_issue(self, title="It breaks", body="Like so.", by=MAINTAINER, labels=()):
        ids = [self.label_id(name) for name in labels]
        return Item.of(self.api("POST", "/issues", by, title=title, body=body, labels=ids))

    def propose(self, files, title="Mend it", by=MAINTAINER, branch=None, fork=False, draft=False):
        """Push a branch, and open a pull request from it. Only one user can have a fork."""
        branch = branch or f"topic-{next(self.server.serials)}"
        if fork and not self._fork:
            self._fork = self.api("POST", "/forks", by, name=self.owner)["full_name"]
        source = self._fork if fork else self.name
        self.repo.push(branch, files, to=self.git_url(source, by))
        eventually(lambda: branch in self.branches(source))
        fields = {"title": f"WIP: {title}" if draft else title, "body": "Like so.", "base": "main"}
        head = f"{by}:{branch}" if fork else branch
        return Item.of(self.api("POST", "/pulls", by, **fields, head=head))

    def amend(self, pull, files, by=MAINTAINER):
        """Push to a pull request, and wait until its history shows that."""
        url = self.git_url(pull.source, by)
        sha = self.repo.push(pull.branch, files, onto=f"refs/pull/{pull.number}/head", to=url)
        path = f"/issues/{pull.number}/timeline"
        eventually(lambda: any(sha in event["body"] for event in self.api("GET", path)))
        return sha

    def label_id(self, name):
        """The id of a label, which is created if it is new."""
        if name not in self._labels:
            self._labels[name] = self.api("POST", "/labels", name=name, color="#ffffff")["id"]
        return self._labels[name]

    def label(self, item, *names, by=MAINTAINER):
        self.api("POST", f"/issues/{item.number}/labels", by, labels=[*map(self.label_id, names)])

    def unlabel(self, item, name, by=MAINTAINER):
        self.api("DELETE", f"/issues/{item.number}/labels/{self.label_id(name)}", by)

    def edit(self, item, by=MAINTAINER, **title_or_body):
        self.api("PATCH", f"/issues/{item.number}", by, **title_or_body)

    def update(self, item, open):
        self.edit(item, state="open" if open else "closed")

    def request_review(self, item, login, by=MAINTAINER):
        self.api("POST", f"/pulls/{item.number}/requested_reviewers", by, reviewers=[login])

    def comment(self, item, body, by=MAINTAINER, stream="conversation", path="app.py", line=1):
        """`stream` may also be `review`, or `inline` for a review with one comment on a line."""
        if stream == "conversation":
            return Post.of(self.api("POST", f"/issues/{item.number}/comments", by, body=body))
        inline = [{"path": path, "new_position": line, "body": body}]
        fields = {"comments": inline} if stream == "inline" else {"body": body}
        return self.review(item, by, "COMMENT", **fields)

    def review(self, pull, by, event, **fields):
        return Post.of(self.api("POST", f"/pulls/{pull.number}/reviews", by, event=event, **fields))

    def submit_review(self, pull, verdict, body="", inline=(), by=MAINTAINER):
        comments = [{"path": path, "new_position": n, "body": text} for path, n, text in inline]
        event = "APPROVED" if verdict == "approve" else verdict.upper()
        self.review(pull, by, event, body=body, comments=comments)

    def add_bot(self):
        login = self.server.add_user(f"{self.owner}-bot")
        self.api("PUT", f"/collaborators/{login}", permission="write")
        return login

    def report_ci(self, ref, name, state, log=""):
        path = f"/statuses/{self.repo.tip(ref)}"
        self.api("POST", path, context=name, state=state, description=log)

    def merge(self, pull, by=MAINTAINER, style="merge"):
        """Merge it, once Gitea's check for conflicts has finished."""
        eventually(lambda: self.api("GET", f"/pulls/{pull.number}")["mergeable"])
        self.api("POST", f"/pulls/{pull.number}/merge", by, Do=style)

    def rename(self, name):
        self.name = self.api("PATCH", "", name=name.partition("/")[2])["full_name"]

    # What is on the forge now.

    def branches(self, name=None):
        found = self._pages(f"/repos/{name or self.name}/branches")
        return sorted(branch["name"] for branch in found)

    @property
    def pulls(self):
        found = self._pages(f"/repos/{self.name}/pulls", state="all", sort="oldest")
        return [Item.of(json) for json in found]

    def _pages(self, path, page=1, **query):
        found = self.server.api("GET", path, query=query | {"page": page})
        return [*found, *self._pages(path, page + 1, **query)] if found else []

    def posts(self, item, purpose):
        """WorkTrain's comments, reviews and inline comments whose marker names this purpose."""
        found = self.api("GET", f"/issues/{item.number}/comments")
        for review in self.api("GET", f"/pulls/{item.number}/reviews") if item.head else ():
            inline = self.api("GET", f"/pulls/{item.number}/reviews/{review['id']}/comments")
            found += [review, *inline]
        return [Post.of(p) for p in found if re.search(f"worktrain:[^:]+:{purpose}", p["body"])]

    def replies(self, pull):
        return [(*post.place, post.body) for post in self.posts(pull, "reply") if post.place]

    def inline(self, pull):
        return sorted(post.place for post in self.posts(pull, "finding"))

    def html_url(self, item):
        return f"{self.server.url}/{self.name}/{'pulls' if item.head else 'issues'}/{item.number}"


class GiteaRepository(Repository):
    """Pushes over HTTP as the maintainer. `bare` is a mirror, which each use brings up to date."""

    def __init__(self, forge, name, root, files):
        self._forge, self._name, self._url = forge, name, forge.git_url(name, MAINTAINER)
        self._other, self._mirror = root / "other" / name, root / "mirror" / name
        git(root, "init", "--initial-branch=main", str(self._other))
        git(root, "init", "--bare", str(self._mirror))
        git(self._other, "remote", "add", "origin", self._url)
        self.push("main", files, onto=None)
        eventually(lambda: not forge.server.api("GET", f"/repos/{name}")["empty"])

    @property
    def folder(self):
        """The maintainer's working copy. The next `push(..., onto=None)` commits what is in it."""
        return self._other

    @property
    def bare(self):
        git(self._mirror, "fetch", "--prune", self._url, "+refs/*:refs/*")
        return self._mirror

    def clone_for_operator(self, folder):
        """Its `origin` has no credentials, so only the trigger's token can fetch and push."""
        self.clone = folder
        git(folder, "clone", str(self._other), ".")
        git(folder, "remote", "set-url", "origin", self._forge.git_url(self._name))


class Relay(FakeForge):
    """Passes API calls on to the real server, so that a test can make them fail or hang."""

    def __init__(self, target):
        super().__init__()
        self._target = target
        self.default_query = {}  # added to each call, to act like another version of the server

    def _answer(self, call):
        with requests.Session() as http:
            http.trust_env = False
            reply = http.request(
                call.method,
                self._target + call.path,
                params=self.default_query | call.query,
                json=call.json,
                headers={"Authorization": call.headers["Authorization"]},
            )
        links = {"Link": reply.headers["Link"]} if "Link" in reply.headers else {}
        return Answer(reply.status_code, reply.content, links)
