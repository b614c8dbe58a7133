"""`Site`: an operator's machine in a temporary folder, with a home, a workspace and a daemon."""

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
    """Writes the configuration, starts the daemon, sends it requests and reads its state."""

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
            "PIP_NO_INDEX": "1",  # or `init` would ask the machine's index where its files are
        }
        self.triggers = {}
        self.image = None  # the default for `sandbox.image`
        self.cleanup = ExitStack()
        self.http = self.cleanup.enter_context(requests.Session())
        self.http.trust_env = False
        self.workflow("two-steps", "First step.", "Second step.")

    # Files

    def workflow(self, workflow_id, *steps, **fields):
        """Write a workflow. A step is a prompt or a dict. Ids default to step-1, step-2, ..."""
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
        """Add a trigger to triggers.yml, or replace the one with this id."""
        if self.image and fields.get("sandbox") != "off":
            fields["sandbox"] = {"image": self.image} | fields.get("sandbox", {})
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
        """Start a `worktrain` process, which is killed when the test ends."""
        options = {"cwd": self.root, "env": self.env, "stdin": subprocess.DEVNULL} | options
        process = subprocess.Popen([*command, *arguments], **options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def start(self, command=WORKTRAIN):
        """Start `worktrain daemon` as a real process, and wait until it accepts webhooks."""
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
        """Start the daemon inside the test's process. That is faster, and allows a fake clock."""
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

    # Sending requests and commands

    def post(self, payload, trigger_id="hook", **options):
        return self.http.post(f"{self.url}/webhook/{trigger_id}", json=payload, **options)

    def submit(self, goal, *moves, trigger_id="hook", **options):
        """Plan the model's moves, send a webhook, and return the run's id."""
        self.model.plan(goal, *moves)
        response = self.post({"goal": goal}, trigger_id, **options)
        assert response.status_code == 202, response.text
        return response.json()["sessionId"]

    def cli(self, *arguments, **options):
        options = {"cwd": self.root, "env": self.env, "timeout": 120} | options
        return subprocess.run([*WORKTRAIN, *arguments], capture_output=True, text=True, **options)

    def order(self, run_id, order, **body):
        """Send an order, such as `approve`, through the control API."""
        headers = {"Authorization": f"Bearer {self.settings.token_file.read_text()}"}
        url = f"{self.console_url}/api/v2/sessions/{run_id}/{order}"
        return self.http.post(url, json=body, headers=headers)

    # Reading state

    @property
    def settings(self):
        return load_settings(self.env)

    def query(self, question, *arguments):
        """Call a store function on the database, as in `site.query(runs.get, run_id)`."""
        with closing(Database(self.settings.database)) as store, store.reading() as db:
            return question(db, *arguments)

    def run(self, run_id):
        return self.query(runs.get, run_id)

    def all_runs(self):
        rows = self.query(lambda db: db.execute("SELECT * FROM runs ORDER BY seq").fetchall())
        return [runs.from_row(row) for row in rows]

    def events(self, kind=None, run_id=None):
        """The logged events, optionally only those of one kind or one run."""
        found = (entry.event for entry in Tail(self.settings.events_dir, "").read())
        return [
            e for e in found if kind in (None, e["kind"]) and run_id in (None, e.get("sessionId"))
        ]

    def event(self, kind, run_id=None):
        """Wait for the first matching event, and return it."""
        return eventually(lambda: self.events(kind, run_id))[0]

    def ended(self, run_id):
        """Wait for the run's `session_completed` event, and return the run."""
        self.event("session_completed", run_id)
        return self.run(run_id)

    def parked(self, run_id):
        return eventually(lambda: (run := self.run(run_id)).state == "parked" and run)

    def finish(self, goal, *moves, **options):
        """Start a run by webhook, wait until it ends, and return it."""
        return self.ended(self.submit(goal, *moves, **options))
