"""The daemon as a systemd user unit."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from workrail_actors.cli.service.manager import WORKTRAIN, Manager, ask
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings

_UNIT = """\
# Written by `worktrain daemon install`, which replaces it. Make your own changes with
# `systemctl --user edit`. Secrets belong in WORKRAIL_HOME/.env, and never here.
[Unit]
Description=WorkTrain, which runs Claude agents through workflows

[Service]
Type=notify
ExecStart={start}
ExecReload={reload}
Environment={environment}
Restart=on-failure
RestartSec=5
# The daemon's pings stop while one of its core actors hangs.
WatchdogSec=60
# The daemon gets SIGTERM alone, so that it parks its runs before their commands die.
KillMode=mixed
TimeoutStopSec=15
# A run's test that runs out of memory must not take the daemon with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


class Systemd(Manager):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._unit = f"worktrain{self.suffix}.service"
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.file = config / "systemd" / "user" / self._unit
        self.where_output_is = f"journalctl --user -u {self._unit}"

    def definition(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes:
        unit = _UNIT.format(
            start=_command_line(command),
            reload=_command_line([*WORKTRAIN, "daemon", "reload"]),
            environment=" ".join(_quoted(f"{name}={text}") for name, text in environment.items()),
        )
        return os.fsencode(unit)

    def enable(self) -> list[str]:
        _systemctl("daemon-reload")
        _systemctl("enable", self._unit)
        with suppress(UserError):
            if "Linger=yes" in ask("loginctl", "show-user", str(os.getuid()), "-p", "Linger"):
                return []
        return ["It will stop when you log out. To keep it running: loginctl enable-linger"]

    def remove(self) -> None:
        _systemctl("disable", self._unit)
        self.file.unlink()
        _systemctl("daemon-reload")

    def start(self) -> None:
        _systemctl("start", self._unit)

    def stop(self) -> None:
        _systemctl("stop", self._unit)


def _systemctl(*arguments: str) -> None:
    ask("systemctl", "--user", *arguments)


def _command_line(command: Sequence[str]) -> str:
    # The colon keeps systemd from expanding $NAME.
    return " ".join(map(_quoted, [f":{command[0]}", *command[1:]]))


def _quoted(word: str) -> str:
    """systemd reads JSON's escapes, and its own specifiers start with %."""
    return json.dumps(word, ensure_ascii=False).replace("%", "%%")
