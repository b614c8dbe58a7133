"""Real `workrail` processes with a home of their own, and editors that talk to them."""

import http.client
import itertools
import json
import os
import queue
import random
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from tests.support.catalogs import flow, put
from tests.support.waiting import eventually
from workrail_actors.lock import holder

WORKRAIL = str(Path(sys.executable).with_name("workrail"))
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}
ACCEPT = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

# Runs `fault.py` first in each primary that a bridge starts, for as long as the file is there.
_SITECUSTOMIZE = """
import pathlib, sys
fault = pathlib.Path(__file__).with_name("fault.py")
if "-m" in sys.orig_argv and fault.exists():
    exec(fault.read_text())
"""


def line_of_steps(count, workflow_id="team.line"):
    steps = [{"id": f"step-{n}", "title": f"Step {n}", "prompt": "Do it."} for n in range(count)]
    return flow(workflow_id, steps=steps)


_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = itertools.cycle(random.sample(range(20_000 + _WORKER % 24, 32_000, 24), 500))


def free_port():
    """A port that stays free: the kernel picks none so low, and each worker has its own."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


def ps(column, pid):
    command = ["ps", "-o", f"{column}=", "-p", str(pid)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def alive(pid):
    return ps("stat", pid)[:1] not in ("", "Z")


class Desk:
    """One user's machine: a home, a port, a workspace and a three-step workflow."""

    def __init__(self, root):
        self.root, self.port = root, free_port()
        self.home, self.workspace = root / "home", root / "workspace"
        self.workspace.mkdir()
        put(self.home / "workflows/line.json", line_of_steps(3))
        put(root / "faults/sitecustomize.py", _SITECUSTOMIZE)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(root),
            "PYTHONPATH": str(root / "faults"),
            "WORKRAIL_HOME": str(self.home),
            "WORKRAIL_HTTP_PORT": str(self.port),
            "WORKRAIL_JSON_RESPONSES": "true",
            "WORKRAIL_IDLE_SECONDS": "20",
        }
        self.cleanup = ExitStack()
        self.cleanup.callback(self._end_primaries)

    @property
    def logs(self):
        return self.home / "events/mcp"

    def fault(self, code):
        path = self.root / "faults/fault.py"
        return path.unlink() if code is None else put(path, code)

    def run(self, command=(WORKRAIL,), env=None, **options):
        options = {"cwd": self.workspace, "stdin": subprocess.PIPE} | options
        process = subprocess.Popen(command, env=self.env | (env or {}), **options)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return process

    def editor(self, **options):
        return Editor(self, self.run(stdout=subprocess.PIPE, **options))

    def serve(self, **env):
        process = self.run(env={"WORKRAIL_TRANSPORT": "http"} | env)
        eventually(lambda: self.primary() == process.pid)
        return process

    def http(self, method, path, body=None, headers=None):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as link:
            link.request(method, path, body and json.dumps(body), ACCEPT | (headers or {}))
            response = link.getresponse()
            return response.status, response.read()

    def primary(self):
        """The pid of the healthy primary, if there is one."""
        with suppress(OSError, http.client.HTTPException):
            return json.loads(self.http("GET", "/workrail-health")[1])["pid"]
        return None

    def kill_primary(self, with_signal=signal.SIGKILL):
        pid = eventually(self.primary)
        os.kill(pid, with_signal)
        eventually(lambda: not alive(pid))
        return pid

    def logged(self, kind, pid=None):
        lines = []
        for log in self.logs.glob("*.jsonl"):
            with suppress(FileNotFoundError):  # the primary deletes old logs
                lines += log.read_text().split("\n")
        records = (json.loads(line) for line in lines if line.endswith("}"))
        return [r for r in records if r["kind"] == kind and pid in (None, r.get("pid"))]

    def rows(self, query):
        with closing(sqlite3.connect(self.home / "data/workrail.sqlite3")) as db:
            return db.execute(query).fetchall()

    def _end_primaries(self):
        """Kill the primaries that bridges started, which are not children of the test process."""

        def ended():
            facts = holder(self.home / "data/primary.lock")
            if facts and "pid" in facts:
                with suppress(ProcessLookupError):
                    os.kill(facts["pid"], signal.SIGKILL)
            return facts is None

        eventually(ended)


class Editor:
    """An MCP client that talks to a `workrail` process over standard input and output."""

    def __init__(self, desk, process):
        self.desk, self.process = desk, process
        self.answered, self.asked = [], []
        self._ids, self._incoming = itertools.count(1), queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for message in map(json.loads, self.process.stdout):
            self.answered.append(message["id"])
            self._incoming.put(message)

    def write(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, method, params=None):
        self.asked.append(next(self._ids))
        message = {"jsonrpc": "2.0", "id": self.asked[-1], "method": method}
        self.write(json.dumps(message | {"params": params or {}}).encode())
        return self.asked[-1]

    def receive(self):
        return self._incoming.get(timeout=60)

    def request(self, method, params=None):
        number, answer = self.send(method, params), self.receive()
        assert answer["id"] == number
        return answer

    def greet(self):
        """Do the handshake, and wait until the bridge has a server, which that does not need."""
        self.shake_hands()
        eventually(lambda: self.desk.logged("bridge_attached", self.process.pid))
        return self

    def shake_hands(self):
        assert self.request("initialize", HELLO)["result"]["serverInfo"]["name"]
        self.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}')
        return self

    def call(self, name, **arguments):
        """Call a tool. Returns its JSON, or the JSON-RPC error, which has a numeric `code`."""
        answer = self.request("tools/call", {"name": name, "arguments": arguments})
        return answer.get("error") or json.loads(answer["result"]["content"][0]["text"])

    def start(self, workflow_id="team.line", workspace=None):
        where = str(workspace or self.desk.workspace)
        return self.call("start_workflow", workflowId=workflow_id, workspacePath=where, goal="Test")

    def advance(self, step, notes="Done.", **more):
        token = step["continueToken"]
        return self.call("continue_workflow", continueToken=token, notes=notes, **more)

    def finish(self, step=None):
        step = step or self.start()
        while not step["isComplete"]:
            step = self.advance(step)
        return step

    def leave(self):
        self.process.stdin.close()
        status = self.process.wait(60)
        self._reader.join(60)
        return status

    @property
    def serves_itself(self):
        attached = self.desk.logged("bridge_attached", self.process.pid)
        return "in this process" in attached[-1]["reason"]
