"""What the fake GitHub and the fake GitLab share: a repository's state, and an HTTP server.

A test acts as the forge's users (`open_issue`, `label`, `comment`, ...) and injects failures
(`fail`). To serve more of an API, subclass a fake and mark the new methods with `@route`.
"""

import hashlib
import itertools
import json
import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import formatdate
from functools import wraps
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

MAINTAINER = "maria"
STRANGER = "sam"
OPERATOR = "olga"  # owns the token


@dataclass
class Comment:
    id: int
    author: str | None
    body: str
    created: float
    updated: float
    stream: str = "conversation"  # or "inline", or "review"
    extra: dict = field(default_factory=dict)  # more keys for its JSON


@dataclass
class Change:
    id: int
    kind: str  # labeled, unlabeled, renamed, edited, review_requested, pushed
    name: str
    actor: str | None
    at: float


@dataclass
class Item:
    id: int
    number: int
    title: str
    body: str | None
    author: str | None
    created: float
    updated: float
    head: str | None = None  # a pull request's head commit
    branch: str = "topic"
    base: str = "main"
    fork: bool = False
    draft: bool = False
    open: bool = True
    confidential: bool = False  # on GitLab
    follows_branch: bool = False  # its head is the tip of a real branch
    conflicts: bool = False
    merged: float | None = None
    verdicts: dict = field(default_factory=dict)  # GitLab's state for each reviewer
    labels: list = field(default_factory=list)
    reviewers: list = field(default_factory=list)
    comments: list = field(default_factory=list)
    changes: list = field(default_factory=list)

    @property
    def is_pull(self):
        return self.head is not None

    def changed(self, *kinds):
        return [change for change in self.changes if change.kind in kinds]


@dataclass
class Answer:
    status: int
    json: object = None  # bytes are sent as they are
    headers: dict = field(default_factory=dict)


@dataclass
class Call:
    method: str
    path: str
    query: dict
    headers: object
    json: object
    user: str | None = None  # whose token it carried
    answer: Answer | None = None


@dataclass
class Fault:
    method: str
    pattern: str
    answer: Answer | None  # None drops the connection
    times: float
    applied: bool  # the request takes effect first
    hold: threading.Event | None


class NotFound(Exception):
    pass


def route(method, pattern):
    """Serve `pattern`, a regular expression in which `{repo}` is the repository's own path.

    The method gets the Call and the groups. It returns an Answer, or the JSON of a 200.
    """

    def mark(function):
        function.route = (method, pattern)
        return function

    return mark


def atomic(method):
    @wraps(method)
    def locked(self, *args, **kwargs):
        with self.lock:
            return method(self, *args, **kwargs)

    return locked


class FakeForge:
    """The base of both fake forges, used as a context manager. Subclasses add the API."""

    prefix = ""
    repo_pattern = ""
    default_page_size = 30

    def __init__(self, name="acme/shop"):
        self.name = name
        self.old_names = []
        self.repository_id = 4711
        self.default_branch = "main"
        self.token = "dummy-forge-token"
        self.tokens = {self.token: OPERATOR}
        self.writers = {MAINTAINER, OPERATOR}
        self.scopes = None  # of the token, where the forge shows them
        self.items = []
        self.calls = []
        self.faults = []
        self.remaining = 5000
        self.reset = int(time.time()) + 3600
        self.skew = 0  # how far this forge's clock is ahead
        self.frozen_at = None  # set it to make things happen within one second
        self.lock = threading.RLock()
        self.ids = itertools.count(1000)
        self.user_ids = {}
        self._routes = [
            (*function.route, name)
            for kind in type(self).__mro__
            for name, function in vars(kind).items()
            if hasattr(function, "route")
        ]
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.forge = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.clone_url = f"{self.url}/{name}.git"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.mend()
        self._server.shutdown()
        self._server.server_close()

    def use_tls(self, context):
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")

    def now(self):
        return self.frozen_at or time.time() + self.skew

    def user_id(self, login):
        return self.user_ids.setdefault(login, len(self.user_ids) + 1)

    # Actions of the forge's users.

    @atomic
    def open_issue(self, title="It breaks", body="Like so.", by=MAINTAINER, labels=(), **more):
        """`age=SECONDS` opens it in the past. Other keywords are fields of Item."""
        at = self.now() - more.pop("age", 0)
        item = Item(next(self.ids), self.next_number(more), title, body, by, at, at, **more)
        item.labels = list(labels)
        item.changes = [Change(next(self.ids), "labeled", name, by, at) for name in labels]
        if item.is_pull:
            item.changes.append(Change(next(self.ids), "pushed", item.head, by, at))
        self.items.append(item)
        return item

    def open_pull(self, title="Mend it", body="Like so.", by=MAINTAINER, head=None, **more):
        return self.open_issue(title, body, by, head=head or self.new_sha(), **more)

    def next_number(self, fields):
        return len(self.items) + 1

    def new_sha(self):
        return hashlib.sha1(str(next(self.ids)).encode()).hexdigest()

    @atomic
    def record(self, item, kind, name, by):
        item.updated = self.now()
        item.changes.append(Change(next(self.ids), kind, name, by, item.updated))

    @atomic
    def label(self, item, *names, by=MAINTAINER):
        for name in names:
            item.labels.append(name)
            self.record(item, "labeled", name, by)

    @atomic
    def unlabel(self, item, name, by=MAINTAINER):
        item.labels.remove(name)
        self.record(item, "unlabeled", name, by)

    @atomic
    def edit(self, item, by=MAINTAINER, title=None, body=None):
        if title is not None:
            item.title = title
            self.record(item, "renamed", title, by)
        if body is not None:
            item.body = body
            self.record(item, "edited", "", by)

    @atomic
    def push(self, item, head=None, by=None):
        item.head = head or self.new_sha()
        self.record(item, "pushed", item.head, by or item.author)

    @atomic
    def request_review(self, item, login, by=MAINTAINER):
        item.reviewers.append(login)
        self.record(item, "review_requested", login, by)

    @atomic
    def update(self, item, **fields):
        """Set fields of an item, such as `draft=False` or `open=False`."""
        vars(item).update(fields, updated=self.now())

    @atomic
    def comment(self, item, body, by=MAINTAINER, stream="conversation", **extra):
        comment = Comment(next(self.ids), by, body, self.now(), self.now(), stream, extra)
        item.comments.append(comment)
        self.touch(item)
        return comment

    def touch(self, item):
        item.updated = self.now()

    @atomic
    def rename(self, name):
        self.old_names.append(self.name)
        self.name = name

    # Injected failures.

    @atomic
    def fail(self, method, pattern, answer=None, times=1, applied=False, hold=None):
        """Make the next requests whose path matches `pattern` fail.

        They get `answer`, or a dropped connection if it is None. With `applied` they take effect
        anyway. With `hold` the response waits for that event.
        """
        self.faults.append(Fault(method, pattern, answer, times, applied, hold))

    @atomic
    def mend(self):
        """Remove all injected failures, and release the requests that they hold."""
        for fault in self.faults:
            if fault.hold:
                fault.hold.set()
        self.faults.clear()

    @atomic
    def called(self, method, pattern):
        return [c for c in self.calls if c.method == method and re.search(pattern, c.path)]

    # The HTTP API.

    def find(self, number, pull=None):
        """The item with this number. `pull=True` or `False` accepts only that kind of item."""
        for item in self.items:
            if item.number == int(number) and pull in (None, item.is_pull):
                return item
        raise NotFound

    def page(self, call, entries, shape=lambda entry: entry):
        size = min(int(call.query.get("per_page", self.default_page_size)), 100)
        number = int(call.query.get("page", 1))
        answer = Answer(200, [shape(e) for e in entries[(number - 1) * size : number * size]])
        if number * size < len(entries):
            query = urlencode(call.query | {"page": number + 1})
            answer.headers["Link"] = f'<{self.url}{self.by_id(call.path)}?{query}>; rel="next"'
        return answer

    def serve(self, call):
        """Return the response to a call, or None to drop the connection."""
        with self.lock:
            fault = next((f for f in self.faults if _applies(f, call)), None)
            if fault:
                fault.times -= 1
            answer = self._answer(call) if fault is None or fault.applied else None
            call.answer = None if fault else answer
            self.calls.append(call)
        if fault and fault.hold:
            fault.hold.wait()
        return fault.answer if fault else answer

    def _answer(self, call):
        call.user = self.authenticate(call)
        if call.user is None:
            return Answer(401, {"message": "Bad credentials"})
        if self.now() >= self.reset:
            self.remaining, self.reset = 5000, int(self.now()) + 3600
        answer = self._route(call) if self.remaining else self.exhausted()
        if call.method == "GET" and answer.status == 200:
            digest = hashlib.sha1(json.dumps(answer.json).encode()).hexdigest()
            answer.headers["ETag"] = f'W/"{digest}"'
            if call.headers.get("If-None-Match") == answer.headers["ETag"]:
                answer = Answer(304)
        if answer.status != 304 and self.remaining:
            self.remaining -= 1
        answer.headers |= self.quota_headers()
        return answer

    def _route(self, call):
        for method, pattern, name in self._routes:
            whole = pattern.replace("{repo}", self.repo_pattern)
            match = re.fullmatch(f"(?:{self.prefix})?{whole}", call.path)
            if method != call.method or not match:
                continue
            groups = [group and unquote(group) for group in match.groups()]
            if "{repo}" in pattern:
                repository = groups.pop(0)
                if repository in self.old_names:
                    query = f"?{urlencode(call.query)}" if call.query else ""
                    location = {"Location": self.url + self.by_id(call.path) + query}
                    if method != "GET":
                        return self.moved_write(location)
                    return Answer(301, {"message": "Moved"}, location)
                if repository not in (self.name, str(self.repository_id)):
                    break
            try:
                answer = getattr(self, name)(call, *groups)
            except NotFound:
                break
            return answer if isinstance(answer, Answer) else Answer(200, answer)
        return Answer(404, {"message": "Not Found"})


def _applies(fault, call):
    return fault.times > 0 and fault.method == call.method and re.search(fault.pattern, call.path)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = dict(parse_qsl(url.query))
        call = Call(self.command, url.path, query, self.headers, json.loads(sent or "null"))
        answer = self.server.forge.serve(call)
        if answer is None:
            self.close_connection = True
            return
        body = b"" if answer.json is None else answer.json
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(answer.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        for name, value in (headers | answer.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def handle(self):
        with suppress(ConnectionError):  # tests kill the daemon in mid-request
            super().handle()

    def date_time_string(self, timestamp=None):
        return formatdate(self.server.forge.now(), usegmt=True)

    def log_message(self, *_):
        pass
