"""Setting the demo's stage: a repository and a real daemon, in a temporary folder."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import requests

from workrail_actors.agent.models import require_credentials
from workrail_actors.demo import sample
from workrail_actors.demo.model import ScriptedModel
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store.lock import holder
from workrail_actors.workspace.probe import NoSandbox, find_backend

START_TIMEOUT_S = 60
_MODEL_SETTINGS = ("ANTHROPIC_", "AWS_")
_OWN_SETTINGS = ("WORKRAIL_", "WORKTRAIN_", "WORKFLOW_")


@dataclass(frozen=True, slots=True)
class Stage:
    settings: Settings
    repository: Path
    sandbox: str | None
    daemon: subprocess.Popen[bytes]
    output: Path
    secret: str

    def check_daemon(self) -> None:
        if self.daemon.poll() is not None:
            raise UserError(f"The demo's daemon stopped:\n{self.output.read_text('utf-8')}")

    def webhook_url(self) -> str:
        deadline = time.monotonic() + START_TIMEOUT_S
        while "port" not in (facts := holder(self.settings.daemon_lock) or {}):
            self.check_daemon()
            if time.monotonic() > deadline:
                raise UserError(
                    f"The demo's daemon did not start:\n{self.output.read_text('utf-8')}"
                )
            time.sleep(0.05)
        return f"http://127.0.0.1:{facts['port']}/webhook/fix-bug"

    def report_bug(self) -> str:
        """Send the webhook, and give the id of the run."""
        with requests.Session() as session:
            session.trust_env = False  # no proxy for loopback
            response = session.post(
                self.webhook_url(),
                json={"title": sample.TITLE, "body": sample.BODY},
                headers={"X-Gitlab-Token": self.secret},
                timeout=START_TIMEOUT_S,
            )
        if response.status_code != 202:
            raise UserError(
                f"The demo's webhook got {response.text}\n{self.output.read_text('utf-8')}"
            )
        return str(response.json()["sessionId"])


@contextmanager
def set_stage(*, live: bool) -> Iterator[Stage]:
    """Nothing of the user's is touched. With `live`, only their model settings are used."""
    if not shutil.which("git"):
        raise UserError("The demo needs git. Install it, and try again.")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="worktrain-demo-")))
        repository, secret = folder.resolve() / "shop", secrets.token_hex(16)
        sample.make_repository(repository)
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
        (folder / "triggers.yml").write_text(_triggers(repository, bool(sandbox)), encoding="utf-8")
        with (output := folder / "daemon.log").open("wb") as log:
            command = [sys.executable, "-m", "workrail_actors", "daemon"]
            daemon = subprocess.Popen(command, cwd=folder, env=environ, stdout=log, stderr=log)
        stack.callback(daemon.wait)
        stack.callback(daemon.terminate)
        yield Stage(settings, repository, sandbox, daemon, output, secret)


def _environment(home: Path, secret: str) -> dict[str, str]:
    kept = {
        k: v for k, v in os.environ.items() if not k.startswith(_MODEL_SETTINGS + _OWN_SETTINGS)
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
    }


def _triggers(repository: Path, sandboxed: bool) -> str:
    trigger = {
        "id": "fix-bug",
        "provider": "generic",
        "workflowId": "wr.coding-task",
        "workspacePath": str(repository),
        "goalTemplate": "Fix this bug: {{$.title}}",
        "hmacSecret": "$DEMO_WEBHOOK_SECRET",
        "checks": [sample.TEST_COMMAND],
        "agentConfig": {"maxCostUsd": 1},
        "sandbox": {} if sandboxed else "off",
    }
    return json.dumps({"triggers": [trigger]})
