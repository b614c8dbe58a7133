"""What systemd and launchd have in common."""

import hashlib
import os
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.settings import Settings
from workrail_actors.text import one_line

TIMEOUT_S = 120
# -P: a folder named like one of our modules, in the working directory, is not imported.
WORKTRAIN = (sys.executable, "-P", "-m", "workrail_actors")


class Manager(ABC):
    """One user's service for one WORKRAIL_HOME."""

    file: Path
    where_output_is: str

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # A second home gets a second service, and its `stop` cannot hit the first.
        usual = settings.home == Path.home() / ".workrail"
        self.suffix = "" if usual else "-" + hashlib.sha256(bytes(settings.home)).hexdigest()[:8]

    @property
    def installed(self) -> bool:
        """Not so for a file of the same name that starts something else."""
        return self.file.exists() and WORKTRAIN[-1].encode() in self.file.read_bytes()

    @property
    def environment(self) -> dict[str, str]:
        """All that is recorded. Anything else in the shell may be a secret."""
        folders = dict.fromkeys(filter(os.path.isabs, os.get_exec_path()))
        return {"PATH": os.pathsep.join(folders), "WORKRAIL_HOME": str(self.settings.home)}

    @abstractmethod
    def definition(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes: ...

    @abstractmethod
    def enable(self) -> list[str]:
        """Have the written file start at log-in. Gives what the operator should know."""

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Does nothing if it is not running."""


def ask(*command: str) -> str:
    """What the command prints. Raises UserError if it fails."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT_S,
            check=False,
        )
    except FileNotFoundError:
        raise UserError(f"This machine has no {command[0]}.") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"`{shlex.join(command)}` did not finish.") from None
    if done.returncode:
        raise UserError(f"`{shlex.join(command)}` failed: {one_line(done.stderr or done.stdout)}")
    return done.stdout
