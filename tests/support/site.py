"""An operator's machine in a temporary folder: a home, a workspace, and the daemon on it."""

import json
import os
import queue
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import requests

from tests.support.waiting import eventually
from workrail_actors.daemon import Daemon
from workrail_actors.events.files import Tail
from workrail_actors.lock import holder
from workrail_actors.settings import load_settings
from workrail_actors.store import runs
from workrail_actors.store.database import Database

API_KEY = "dummy-model-key"
WORKTRAIN = [sys.executable, "-m", "workrail_actors"]


class Site:
    def __init__(self, root, model):
        self.root, self.model = root, model
        self.home, self.workspace = root / "home", root / "workspace"
        self.state = self.home / ".workrail"
        self.triggers_file = self.state / "triggers.yml"
        (self.state / "workflows").mkdir(parents=True)
        self.workspace.mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "WORKRAIL_HOME": str(self.state),
            "WORKRAIL_TRIGGER_PORT": "0",
            "WORKRAIL_CONSOLE_PORT": "0",
            "ANTHROPIC_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": model.url,
        }
        self.triggers = {}
        self.cleanup = ExitStack()
        self.http = self.cleanup.enter_context(requests.Session())
        self.http.trust_env = False
        self.workflow("two-steps", "First step.", "Second step.")

    # Files

    def workflow(self, workflow_id, *steps, **fields):
        """A step is its prompt, or its fields. Ids default to step-1, step-2 and so on."""
        steps = [step if isinstance(step, dict) else {"prompt": step} for step in steps]
        document = {
            "id": workflow_id,
            "name": "Test",
            "description": "A test.",
            "version": "1.0.0",
            "steps": [
                {"id": f"step-{n}", "title": f"Step {n}"} | step for n, step in enumerate(steps, 1)
            ],
        }
        path = self.state / "workflows" / f"{workflow_id}.json"
        path.write_text(json.dumps(document | fields))
        return workflow_id

    def trigger(self, trigger_id="hook", **fields):
        self.triggers[trigger_id] = {
            "id": trigger_id,
            "provider": "generic",
            "workflowId": "two-steps",
            "workspacePath": str(self.workspace),
            "concurrencyMode": "parallel",
            **fields,
        }
        self.triggers_file.write_text(json.dumps({"triggers": [*self.triggers.values()]}, indent=1))

    def configure(self, **values):
        (self.state / "config.json").write_text(json.dumps(values))

    # The daemon

    def spawn(self, *arguments, command=WORKTRAIN, **options):
        """A `worktrain` process that is ended with the test."""
        options = {"cwd": self.root, "env": self.env, "stdin": subprocess.DEVNULL} | options
        process = subprocess.Popen([*command, *arguments], **options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def start(self, command=WORKTRAIN):
        """`worktrain daemon` as a real process, ready for webhooks."""
        with (self.root / "daemon.log").open("ab") as log:
            self.process = process = self.spawn("daemon", command=command, stdout=log, stderr=log)

        def ready():
            assert process.poll() is None, self.output()
            facts = holder(self.settings.daemon_lock) or {}
            return facts.get("pid") == process.pid and "port" in facts

        eventually(ready)
        self._note_ports()
        return process

    def start_here(self, clock=None):
        """The same daemon inside this process: quicker, and its clock can be a fake one."""
        daemon = Daemon(
            "worktrain daemon", queue.SimpleQueue(), self.triggers_file, self.env, clock
        )
        self.daemon = self.cleanup.enter_context(daemon)
        daemon.serve()
        self._note_ports()
        return daemon

    def _note_ports(self):
        facts = holder(self.settings.daemon_lock)
        self.url = f"http://127.0.0.1:{facts['port']}"
        self.console_url = f"http://127.0.0.1:{facts['consolePort']}"

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(30)

    def output(self):
        return (self.root / "daemon.log").read_text()

    # Talking to it

    def post(self, payload, trigger_id="hook", **options):
        return self.http.post(f"{self.url}/webhook/{trigger_id}", json=payload, **options)

    def submit(self, goal, *moves, trigger_id="hook", **options):
        """Plan the model's moves, send a webhook, and give the run's id."""
        self.model.plan(goal, *moves)
        response = self.post({"goal": goal}, trigger_id, **options)
        assert response.status_code == 202, response.text
        return response.json()["sessionId"]

    def cli(self, *arguments, **options):
        options = {"cwd": self.root, "env": self.env, "timeout": 120} | options
        return subprocess.run([*WORKTRAIN, *arguments], capture_output=True, text=True, **options)

    def order(self, run_id, order, **body):
        """Through the control API."""
        headers = {"Authorization": f"Bearer {self.settings.token_file.read_text()}"}
        url = f"{self.console_url}/api/v2/sessions/{run_id}/{order}"
        return self.http.post(url, json=body, headers=headers)

    # Looking at it

    @property
    def settings(self):
        return load_settings(self.env)

    def query(self, question, *arguments):
        """For example `site.query(work.steps, run_id)`."""
        with closing(Database(self.settings.database)) as store, store.reading() as db:
            return question(db, *arguments)

    def run(self, run_id):
        return self.query(runs.get, run_id)

    def all_runs(self):
        rows = self.query(lambda db: db.execute("SELECT * FROM runs ORDER BY seq").fetchall())
        return [runs.from_row(row) for row in rows]

    def events(self, kind=None, run_id=None):
        """A run's own events, or everybody's."""
        found = (entry.event for entry in Tail(self.settings.events_dir, "").read())
        return [
            e for e in found if kind in (None, e["kind"]) and run_id in (None, e.get("sessionId"))
        ]

    def event(self, kind, run_id=None):
        """Wait for the first such event."""
        return eventually(lambda: self.events(kind, run_id))[0]

    def ended(self, run_id):
        """Wait until the run has ended and said so, and give it."""
        self.event("session_completed", run_id)
        return self.run(run_id)

    def parked(self, run_id):
        return eventually(lambda: (run := self.run(run_id)).state == "parked" and run)

    def finish(self, goal, *moves, **options):
        """Submit, and wait for the end."""
        return self.ended(self.submit(goal, *moves, **options))
