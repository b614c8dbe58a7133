"""Temporal's development server on loopback, for the demo and the tests."""

import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

from workrail_actors.errors import UserError

_START_TIMEOUT_S = 60


class DevServer:
    """`temporal server start-dev`, with its state in a file, so that it can be restarted."""

    process: subprocess.Popen[bytes]

    def __init__(self, folder: Path, port: int) -> None:
        if not (program := shutil.which("temporal")):
            raise UserError(
                "Workers need Temporal's command line, and `temporal` is not on the PATH. Install "
                "it with `brew install temporal` or `conda install -c conda-forge temporalio-cli`."
            )
        self._program, self._folder, self.port = program, folder, port
        self.address = f"127.0.0.1:{port}"
        self.database = folder / "temporal.db"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Returns once it takes connections."""
        command = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self.port), "--db-filename", str(self.database)]
        with (output := self._folder / "temporal.log").open("ab") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env={"HOME": str(self._folder)}
            )
        deadline = time.monotonic() + _START_TIMEOUT_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        self.kill()
        raise UserError(f"Temporal did not start:\n{output.read_text('utf-8', 'replace')}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
