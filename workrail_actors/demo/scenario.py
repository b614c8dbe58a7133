"""Running the demo: its repository, its stand-ins and a daemon, in a temporary folder."""

import hashlib
import hmac
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import requests

from workrail_actors.demo.cluster import DemoCluster, start_cluster
from workrail_actors.demo.github import LABEL, REPOSITORY, DemoGitHub
from workrail_actors.demo.model import ScriptedModel
from workrail_actors.demo.script import (
    BODY,
    FILES,
    REVIEW,
    TEST_COMMAND,
    TITLE,
    script,
    script_that_waits,
)
from workrail_actors.demo.server import Json
from workrail_actors.errors import UserError
from workrail_actors.git import Git
from workrail_actors.llm.models import TIERS, require_credentials
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import deliveries, placements, runs, workers
from workrail_actors.store.database import Database
from workrail_actors.workspace.sandbox.probe import NoSandbox, find_backend

T = TypeVar("T")
START_TIMEOUT_S = 60
_TRIGGER = "fix-issues"
_MODEL_SETTINGS = ("ANTHROPIC_", "AWS_", "CLOUD_ML_", "GOOGLE_APPLICATION_", "models")
_OWN_SETTINGS = ("WORKRAIL_", "WORKTRAIN_", "WORKFLOW_", "TEMPORAL_")


def git(repository: Path, *arguments: str) -> str:
    """Run git without the user's configuration, which might sign commits or run hooks."""
    environment = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ("user.name", "Demo"), ("user.email", "demo@example.invalid")
    return Git(repository, environment, identity)(*arguments)


def make_repository(path: Path, remote: Path) -> None:
    """Create the sample checkout, and the bare repository that is its `origin`."""
    path.mkdir()
    for name, text in FILES.items():
        (path / name).write_text(text, encoding="utf-8")
    git(path, "init", "--quiet", "--initial-branch=main")
    git(path, "add", ".")
    git(path, "commit", "--quiet", "--message", "Split a bill")
    git(path, "clone", "--quiet", "--bare", ".", str(remote))
    git(path, "remote", "add", "origin", str(remote))


@dataclass(frozen=True, slots=True)
class Scenario:
    """The running demo: its daemon, its repository and the stand-in GitHub."""

    settings: Settings
    forge: DemoGitHub
    remote: Path
    sandbox: str | None
    daemon: subprocess.Popen[bytes]
    output: Path
    secret: str
    cluster: DemoCluster | None
    killed: threading.Event  # set once a worker has been killed

    def check_daemon(self) -> None:
        if self.daemon.poll() is not None:
            raise UserError(f"The demo's daemon stopped:\n{self.output.read_text('utf-8')}")
        if self.cluster:
            self.cluster.check()

    def wait_for_workers(self) -> list[str]:
        """Wait until every worker is ready, and return their names."""
        names = [*self.cluster.workers] if self.cluster else []

        def is_ready(name: str) -> bool:
            worker = self._read(workers.get, name)
            return bool(worker and worker.status(time.time()) == "ready")

        self.webhook_url()  # by then the database exists
        self._wait_for("hear from its workers", lambda: all(map(is_ready, names)))
        return names

    def worker_of(self, run_id: str) -> str | None:
        placement = self._read(placements.get, run_id)
        return placement.worker if placement and placement.is_claimed else None

    def steps_done(self, run_id: str) -> int:
        return self._read(runs.get, run_id).steps_done

    def kill_worker(self, name: str) -> None:
        if self.cluster:
            self.cluster.kill(name)
        self.killed.set()

    def webhook_url(self) -> str:
        lock = self.settings.daemon_lock
        port = self._wait_for("start", lambda: (holder(lock) or {}).get("port"))
        return f"http://127.0.0.1:{port}/webhook/{_TRIGGER}"

    def label_issue(self) -> str:
        """Label an issue, send the forge's webhook for it, and return the id of the run."""
        self.webhook_url()  # what was labelled before the daemon's start fires nothing
        return self._send_webhook("issues", self.forge.label_issue(TITLE, BODY), earlier=0)

    def request_changes(self) -> str:
        """Review the pull request, and return the id of the follow-up run that this starts."""
        payload = self.forge.request_changes("bill.py", REVIEW)
        return self._send_webhook("pull_request_review", payload, earlier=1)

    def _send_webhook(self, event: str, payload: Json, earlier: int) -> str:
        """Returns the id of the run that comes after the `earlier` ones."""
        body = json.dumps(payload).encode()
        digest = hmac.new(self.secret.encode(), body, hashlib.sha256).hexdigest()
        headers = {"X-GitHub-Event": event, "X-Hub-Signature-256": f"sha256={digest}"}
        with requests.Session() as session:
            session.trust_env = False  # no proxy for loopback
            session.post(self.webhook_url(), data=body, headers=headers, timeout=START_TIMEOUT_S)

        def later_runs() -> list[runs.Run]:
            roots = (run for run in self._read(runs.starting_with, "", 100) if not run.parent_id)
            return sorted(roots, key=lambda run: run.seq)[earlier:]

        return self._wait_for("start a run", later_runs)[0].id

    def wait_for_deliveries(self, run_id: str) -> None:
        """Wait until all is delivered: the status comment is edited after the run ends."""

        def all_sent() -> bool:
            of_run = self._read(deliveries.of_run, run_id)
            return all(delivery.state in ("delivered", "failed") for delivery in of_run)

        self._wait_for("finish its deliveries", all_sent)

    def _read(self, query: Callable[..., T], *arguments: object) -> T:
        with closing(Database(self.settings.database)) as store, store.reading() as db:
            return query(db, *arguments)

    def _wait_for(self, what: str, condition: Callable[[], T]) -> T:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not (found := condition()):
            self.check_daemon()
            if time.monotonic() > deadline:
                output = self.output.read_text("utf-8")
                raise UserError(f"The demo's daemon did not {what}:\n{output}")
            time.sleep(0.05)
        return found


@contextmanager
def start_scenario(*, live: bool, worker_count: int = 0) -> Iterator[Scenario]:
    """Start the demo in a temporary folder. With `live`, it uses the user's model settings."""
    if not shutil.which("git"):
        raise UserError("The demo needs git. Install it, and try again.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="worktrain-demo-")))
        repository, secret = folder.resolve() / "shop", secrets.token_hex(16)
        make_repository(repository, remote := folder.resolve() / "shop.git")
        forge = stack.enter_context(DemoGitHub(partial(git, remote, "rev-parse")))
        environ = _environment(folder.resolve() / "state")
        try:
            sandbox = find_backend(load_settings(environ)).name
        except NoSandbox:
            if live or worker_count:  # a worker does not start without one
                raise
            sandbox = None  # safe, because the script runs only known commands
        cluster, killed = None, threading.Event()
        if worker_count:  # before the secrets are added, which a worker does not get
            cluster = stack.enter_context(start_cluster(folder.resolve(), worker_count, environ))
            environ |= cluster.variables
        environ["DEMO_WEBHOOK_SECRET"] = secret
        if live:
            require_credentials(own := load_settings())
            environ |= {k: v for k, v in own.values.items() if k.startswith(_MODEL_SETTINGS)}
        else:
            replies = partial(script_that_waits, killed, START_TIMEOUT_S) if cluster else script
            model = stack.enter_context(ScriptedModel(replies))
            stack.callback(killed.set)
            environ |= {"ANTHROPIC_API_KEY": "scripted-model", "ANTHROPIC_BASE_URL": model.url}
            free = {"prices": {"input": 0, "output": 0}}
            environ["models"] = json.dumps({f"anthropic/{name}": free for name in TIERS.values()})
        settings = load_settings(environ)
        triggers = _triggers(repository, forge.url, bool(sandbox), bool(cluster))
        (folder / "triggers.yml").write_text(triggers, encoding="utf-8")
        with (output := folder / "daemon.log").open("wb") as log:
            command = [sys.executable, "-m", "workrail_actors", "daemon"]
            daemon = subprocess.Popen(command, cwd=folder, env=environ, stdout=log, stderr=log)
        stack.callback(daemon.wait)
        stack.callback(daemon.terminate)
        yield Scenario(settings, forge, remote, sandbox, daemon, output, secret, cluster, killed)


def _environment(home: Path) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "WORKRAIL_SANDBOX" or not name.startswith(_MODEL_SETTINGS + _OWN_SETTINGS)
    }
    python = Path(sys.executable).resolve().parent
    no_proxy = kept.get("no_proxy", kept.get("NO_PROXY"))
    return kept | {
        "PATH": f"{python}{os.pathsep}{kept.get('PATH', os.defpath)}",
        "no_proxy": f"127.0.0.1,{no_proxy}" if no_proxy else "127.0.0.1",
        "WORKRAIL_HOME": str(home),
        "WORKRAIL_TRIGGER_PORT": "0",
        "WORKRAIL_CONSOLE_PORT": "0",
        "GIT_CONFIG_GLOBAL": os.devnull,
    }


def _triggers(repository: Path, forge_url: str, sandboxed: bool, on_workers: bool) -> str:
    trigger = {
        "id": _TRIGGER,
        "provider": "github_issues_poll",
        "source": {"baseUrl": forge_url, "repo": REPOSITORY, "token": "stand-in-token"}
        | {"events": "issues.labeled", "labelFilter": LABEL},
        "autoOpenPR": True,
        "workflowId": "wr.coding-task",
        "workspacePath": str(repository),
        "goalTemplate": "Fix this bug: {{$.title}}",
        "hmacSecret": "$DEMO_WEBHOOK_SECRET",
        "checks": [TEST_COMMAND],
        "agentConfig": {"maxCostUsd": 1},
        "followUp": {"maxCostUsd": 0.5},
        "sandbox": {} if sandboxed else "off",
    }
    return json.dumps({"triggers": [trigger | ({"runsOn": "any"} if on_workers else {})]})
