"""Setting the demo's stage: a repository, a stand-in forge and a real daemon."""

import hashlib
import hmac
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import requests

from workrail_actors.demo import sample
from workrail_actors.demo.forge import LABEL, REPOSITORY, StandInForge
from workrail_actors.demo.model import ScriptedModel
from workrail_actors.errors import UserError
from workrail_actors.llm.models import require_credentials
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store import deliveries, runs
from workrail_actors.store.database import Database
from workrail_actors.store.runs import Run
from workrail_actors.workspace.sandbox.probe import NoSandbox, find_backend

T = TypeVar("T")

START_TIMEOUT_S = 60
_TRIGGER = "fix-issues"
_MODEL_SETTINGS = ("ANTHROPIC_", "AWS_")
_OWN_SETTINGS = ("WORKRAIL_", "WORKTRAIN_", "WORKFLOW_")


@dataclass(frozen=True, slots=True)
class Stage:
    settings: Settings
    forge: StandInForge
    remote: Path
    sandbox: str | None
    daemon: subprocess.Popen[bytes]
    output: Path
    secret: str

    def check_daemon(self) -> None:
        if self.daemon.poll() is not None:
            raise UserError(f"The demo's daemon stopped:\n{self.output.read_text('utf-8')}")

    def webhook_url(self) -> str:
        lock = self.settings.daemon_lock
        port = self._wait_for("start", lambda: (holder(lock) or {}).get("port"))
        return f"http://127.0.0.1:{port}/webhook/{_TRIGGER}"

    def label_issue(self) -> str:
        """Label an issue, send the forge's webhook for it, and give the id of the run."""
        url = self.webhook_url()
        body = json.dumps(self.forge.label_issue(sample.TITLE, sample.BODY)).encode()
        digest = hmac.new(self.secret.encode(), body, hashlib.sha256).hexdigest()
        headers = {"X-GitHub-Event": "issues", "X-Hub-Signature-256": f"sha256={digest}"}
        with requests.Session() as session:
            session.trust_env = False  # no proxy for loopback
            session.post(url, data=body, headers=headers, timeout=START_TIMEOUT_S)
        with closing(Database(self.settings.database)) as store:

            def first_run() -> list[Run]:
                with store.reading() as db:
                    return runs.starting_with(db, "", 1)

            return self._wait_for("start a run", first_run)[0].id

    def wait_for_last_word(self, run_id: str) -> None:
        """The status comment is edited a moment after the run has ended."""
        with closing(Database(self.settings.database)) as store:

            def all_sent() -> bool:
                with store.reading() as db:
                    owed = deliveries.of_run(db, run_id)
                return all(delivery.state in ("delivered", "failed") for delivery in owed)

            self._wait_for("finish its deliveries", all_sent)

    def _wait_for(self, what: str, look: Callable[[], T]) -> T:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not (found := look()):
            self.check_daemon()
            if time.monotonic() > deadline:
                output = self.output.read_text("utf-8")
                raise UserError(f"The demo's daemon did not {what}:\n{output}")
            time.sleep(0.05)
        return found


@contextmanager
def set_stage(*, live: bool) -> Iterator[Stage]:
    """Nothing of the user's is touched. With `live`, only their model settings are used."""
    if not shutil.which("git"):
        raise UserError("The demo needs git. Install it, and try again.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="worktrain-demo-")))
        repository, secret = folder.resolve() / "shop", secrets.token_hex(16)
        sample.make_repository(repository, remote := folder.resolve() / "shop.git")
        forge = stack.enter_context(StandInForge())
        environ = _environment(folder.resolve() / "state", secret)
        if live:
            require_credentials(own := load_settings())
            environ |= {k: v for k, v in own.values.items() if k.startswith(_MODEL_SETTINGS)}
        else:
            model = stack.enter_context(ScriptedModel(sample.script))
            environ |= {"ANTHROPIC_API_KEY": "scripted-model", "ANTHROPIC_BASE_URL": model.url}
        settings = load_settings(environ)
        try:
            sandbox = find_backend(settings).name
        except NoSandbox:
            if live:
                raise
            sandbox = None  # every command that the script runs is known
        triggers = _triggers(repository, forge.url, bool(sandbox))
        (folder / "triggers.yml").write_text(triggers, encoding="utf-8")
        with (output := folder / "daemon.log").open("wb") as log:
            command = [sys.executable, "-m", "workrail_actors", "daemon"]
            daemon = subprocess.Popen(command, cwd=folder, env=environ, stdout=log, stderr=log)
        stack.callback(daemon.wait)
        stack.callback(daemon.terminate)
        yield Stage(settings, forge, remote, sandbox, daemon, output, secret)


def _environment(home: Path, secret: str) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name == "WORKRAIL_SANDBOX" or not name.startswith(_MODEL_SETTINGS + _OWN_SETTINGS)
    }
    python = Path(sys.executable).resolve().parent
    return kept | {
        "PATH": f"{python}{os.pathsep}{kept.get('PATH', os.defpath)}",
        "no_proxy": ",".join(
            filter(None, ["127.0.0.1", kept.get("no_proxy", kept.get("NO_PROXY"))])
        ),
        "WORKRAIL_HOME": str(home),
        "WORKRAIL_TRIGGER_PORT": "0",
        "WORKRAIL_CONSOLE_PORT": "0",
        "DEMO_WEBHOOK_SECRET": secret,
        "GIT_CONFIG_GLOBAL": os.devnull,
    }


def _triggers(repository: Path, forge_url: str, sandboxed: bool) -> str:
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
        "checks": [sample.TEST_COMMAND],
        "agentConfig": {"maxCostUsd": 1},
        "sandbox": {} if sandboxed else "off",
    }
    return json.dumps({"triggers": [trigger]})
