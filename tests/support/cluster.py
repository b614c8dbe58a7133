"""A real Temporal server, and workers that can see neither the daemon's files nor each other's."""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress

from tests.support.editors import free_port
from tests.support.site import WORKTRAIN
from tests.support.waiting import eventually, lacking, tool
from workrail_actors.demo.temporal import DevServer
from workrail_actors.store import placements, workers

# It hides the site's folder, and then shows the worker's own home again.
_HIDE = (
    'cd "$HOME" && mount -t tmpfs none "$0" && mkdir -p "$HOME" && '
    'mount --no-canonicalize --rbind . "$HOME" && cd "$HOME" && exec "$@"'
)


class Temporal(DevServer):
    def __init__(self, folder):
        tool("temporal")
        super().__init__(folder, free_port())


class Relay:
    """Passes connections on to a port. While it is `cut`, nothing passes and nothing is closed."""

    def __init__(self, port):
        self._port, self._open = port, threading.Event()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._open.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._open.clear()

    def restore(self):
        self._open.set()

    def close(self):
        self.restore()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                try:
                    far = socket.create_connection(("127.0.0.1", self._port))
                except OSError:
                    near.close()
                    continue
                for pair in (near, far), (far, near):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, target):
        with source, suppress(OSError):
            try:
                while data := source.recv(1 << 16):
                    self._open.wait()
                    target.sendall(data)
            finally:
                target.shutdown(socket.SHUT_RDWR)


class WorkerProcess:
    def __init__(self, cluster, number, arguments, command, env):
        self._cluster, self._command = cluster, [*command, "worker", *arguments]
        self.home = cluster.site.root / "workers" / str(number)
        self.folder = self.home / ".workrail/worker"
        self.home.mkdir(parents=True, exist_ok=True)
        self._env = {"PATH": os.environ["PATH"], "HOME": str(self.home)} | env
        self.start()

    def start(self):
        site = self._cluster.site
        as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
        hidden = [tool("unshare"), "--mount", *as_user, "sh", "-c", _HIDE, str(site.root)]
        if os.geteuid():  # bubblewrap refuses to start with capabilities
            hidden += [tool("setpriv"), "--inh-caps=-all", "--ambient-caps=-all"]
        with (self.home / "log").open("ab") as log:
            self.process = site.spawn(
                command=[*hidden, *self._command], env=self._env, stdout=log, stderr=log
            )

    @property
    def name(self):
        file = self.folder / "name"
        return eventually(lambda: file.exists() and file.read_text())

    def output(self):
        return (self.home / "log").read_text()

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.output()
            known = self._cluster.site.query(workers.get, self.name)
            return known and known.state == "ready" and not known.problem

        eventually(ready)
        return self

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait(60)

    def workspace(self, run_id):
        return self.folder / "worktrees" / run_id


class Cluster:
    """Gives a site's daemon the settings for workers, and starts those."""

    def __init__(self, site, temporal, timeout_s=30):
        if sys.platform != "linux":
            lacking("hiding the daemon's files from a worker needs Linux")
        self.site, self.temporal, self.workers = site, temporal, []
        self.key = os.urandom(16).hex()
        self.shared = {"TEMPORAL_ADDRESS": temporal.address, "WORKRAIL_CLUSTER_KEY": self.key}
        site.env |= self.shared | {"WORKRAIL_CLUSTER_URL": f"http://127.0.0.1:{free_port()}"}
        self.set_timeout(timeout_s)

    def set_timeout(self, seconds):
        self.site.env["WORKRAIL_CLUSTER_TIMEOUT_SECONDS"] = str(seconds)

    def add_worker(self, *arguments, command=WORKTRAIN, **env):
        worker = WorkerProcess(self, len(self.workers), arguments, command, self.shared | env)
        self.workers.append(worker)
        return worker

    def relay(self):
        """A way to Temporal that can be cut. Give its address to a worker."""
        relay = Relay(self.temporal.port)
        self.site.cleanup.callback(relay.close)
        return relay

    def placement(self, run_id):
        return self.site.query(placements.get, run_id)

    def worker_of(self, run_id):
        """Wait until a worker has the run's lease, and return that worker."""
        name = eventually(lambda: (p := self.placement(run_id)) and p.is_claimed and p.worker)
        return next(worker for worker in self.workers if worker.name == name)


class Blocked:
    """A shell command that counts its starts, and then waits in a clone until it is released."""

    command = "echo >> .git/starts; until [ -e .git/go ]; do sleep 0.05; done; echo released"

    def __init__(self, cluster, run_id):
        """Wait until the command runs."""
        self.worker = cluster.worker_of(run_id)
        self._git = self.worker.workspace(run_id) / ".git"
        eventually((self._git / "starts").exists)

    @property
    def starts(self):
        return len((self._git / "starts").read_text())

    def release(self):
        (self._git / "go").touch()
