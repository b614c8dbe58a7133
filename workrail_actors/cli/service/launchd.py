"""The daemon as a launchd agent."""

import os
import plistlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from workrail_actors.cli.service.manager import Manager, ask
from workrail_actors.errors import UserError
from workrail_actors.private_files import private_folder
from workrail_actors.settings import Settings


class Launchd(Manager):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._label = f"io.worktrain.daemon{self.suffix}"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self._label}"
        self._logs = settings.home / "logs"
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"
        self.where_output_is = str(self._logs / "daemon.stderr.log")

    def definition(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes:
        return plistlib.dumps(
            {
                "Label": self._label,
                "ProgramArguments": [*command],
                "EnvironmentVariables": dict(environment),
                "RunAtLoad": True,
                "KeepAlive": {"SuccessfulExit": False},
                "ExitTimeOut": 15,
                "StandardOutPath": str(self._logs / "daemon.stdout.log"),
                "StandardErrorPath": self.where_output_is,
            }
        )

    def enable(self) -> list[str]:
        private_folder(self._logs)
        ask("launchctl", "enable", self._target)
        return []

    def remove(self) -> None:
        self.file.unlink()

    def start(self) -> None:
        self.stop()  # one that is loaded would keep the definition that it was loaded with
        ask("launchctl", "bootstrap", self._domain, str(self.file))

    def stop(self) -> None:
        try:
            ask("launchctl", "print", self._target)
        except UserError:
            return  # it is not loaded
        ask("launchctl", "bootout", self._target)
