"""The demo's cluster: Temporal and some workers, as processes on this machine."""

import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from workrail_actors.cluster.settings import KEY, TIMEOUT, URL, ClusterSettings
from workrail_actors.demo.temporal import DevServer
from workrail_actors.errors import UserError
from workrail_actors.private_files import private_folder
from workrail_actors.settings import load_settings

LOST_AFTER_S = 8


@dataclass(frozen=True, slots=True)
class DemoCluster:
    folder: Path
    variables: dict[str, str]  # the daemon needs these too
    workers: dict[str, subprocess.Popen[bytes]] = field(default_factory=dict)  # the living ones

    def check(self) -> None:
        for name, process in self.workers.items():
            if process.poll() is not None:
                output = (self.folder / f"{name}.log").read_text("utf-8")
                raise UserError(f"The demo's {name} stopped:\n{output}")

    def kill(self, name: str) -> None:
        process = self.workers.pop(name)
        process.kill()
        process.wait()


@contextmanager
def start_cluster(folder: Path, size: int, environ: Mapping[str, str]) -> Iterator[DemoCluster]:
    """Start Temporal and `size` workers, each with a home of its own in `folder`."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        temporal_port, daemon_port = a.getsockname()[1], b.getsockname()[1]
    temporal = DevServer(folder, temporal_port)
    variables = {
        "TEMPORAL_ADDRESS": temporal.address,
        "TEMPORAL_CONFIG_FILE": str(folder / "temporal.toml"),  # not the user's own profiles
        KEY: secrets.token_hex(32),
        URL: f"http://127.0.0.1:{daemon_port}",
        TIMEOUT: str(LOST_AFTER_S),
    }
    ClusterSettings.load(load_settings({**environ, **variables}))  # says if the extra is missing
    cluster = DemoCluster(folder, variables)
    with temporal, ExitStack() as stack:
        for name in (f"worker-{number + 1}" for number in range(size)):
            own = {**environ, **variables, "WORKRAIL_HOME": str(folder / name)}
            (private_folder(folder / name / "worker") / "name").write_text(name, "utf-8")
            with (folder / f"{name}.log").open("wb") as log:
                command = [sys.executable, "-m", "workrail_actors", "worker"]
                process = subprocess.Popen(command, cwd=folder, env=own, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.kill)
            cluster.workers[name] = process
        yield cluster
