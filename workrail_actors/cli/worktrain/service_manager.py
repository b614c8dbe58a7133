"""Running the daemon as a service: a systemd user unit, or a launchd agent on macOS."""

import hashlib
import json
import os
import plistlib
import shlex
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.private_files import private_folder
from workrail_actors.settings import Settings, load_settings
from workrail_actors.text import one_line

TIMEOUT_S = 120
# -P keeps Python from importing a folder in the working directory instead of our modules.
WORKTRAIN = (sys.executable, "-P", "-m", "workrail_actors")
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
# The daemon makes a control group for each sandbox, to limit its memory and processes.
Delegate=yes
Environment=WORKTRAIN_CGROUP_DELEGATED=1

[Install]
WantedBy=default.target
"""
# Variables that change what the daemon does, other than those that triggers.yml names.
_SETTINGS = (
    "ANTHROPIC_",
    "AWS_",
    "CLOUD_ML_",
    "GOOGLE_APPLICATION_",
    "TEMPORAL_",
    "WORKFLOW_",
    "WORKRAIL_",
    "WORKTRAIN_",
)
_NETWORK = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY", "SSL_CERT_", "REQUESTS_CA_BUNDLE")


class ServiceManager(ABC):
    """One user's service for one WORKRAIL_HOME."""

    file: Path
    log_location: str

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Each WORKRAIL_HOME has its own service name, so that `stop` cannot stop another's daemon.
        is_default = settings.home == Path.home() / ".workrail"
        digest = hashlib.sha256(bytes(settings.home)).hexdigest()[:8]
        self.suffix = "" if is_default else f"-{digest}"

    @property
    def installed(self) -> bool:
        """Whether the service file exists and starts this program, not some other one."""
        return self.file.exists() and WORKTRAIN[-1].encode() in self.file.read_bytes()

    @property
    def environment(self) -> dict[str, str]:
        """The service's variables. No others are copied from the shell: they may be secrets."""
        folders = dict.fromkeys(filter(os.path.isabs, os.get_exec_path()))
        return {"PATH": os.pathsep.join(folders), "WORKRAIL_HOME": str(self.settings.home)}

    @abstractmethod
    def definition(self, command: Sequence[str], environment: Mapping[str, str]) -> bytes: ...

    @abstractmethod
    def enable(self) -> list[str]:
        """Make the service start at log-in. Returns warnings for the operator."""

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Does nothing if it is not running."""


def _run(*command: str) -> str:
    """Run a command and return its output. Raises UserError if it fails."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT_S,
        )
    except FileNotFoundError:
        raise UserError(f"This machine has no {command[0]}.") from None
    except subprocess.TimeoutExpired:
        raise UserError(f"`{shlex.join(command)}` did not finish.") from None
    if done.returncode:
        raise UserError(f"`{shlex.join(command)}` failed: {one_line(done.stderr or done.stdout)}")
    return done.stdout


class Systemd(ServiceManager):
    """The daemon as a systemd user unit."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._unit = f"worktrain{self.suffix}.service"
        config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.file = config / "systemd" / "user" / self._unit
        self.log_location = f"journalctl --user -u {self._unit}"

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
            if "Linger=yes" in _run("loginctl", "show-user", str(os.getuid()), "-p", "Linger"):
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
    _run("systemctl", "--user", *arguments)


def _command_line(command: Sequence[str]) -> str:
    # The colon keeps systemd from expanding $NAME.
    return " ".join(map(_quoted, [f":{command[0]}", *command[1:]]))


def _quoted(word: str) -> str:
    """Quote a word for a unit file. systemd accepts JSON's escapes, and treats % specially."""
    return json.dumps(word, ensure_ascii=False).replace("%", "%%")


class Launchd(ServiceManager):
    """The daemon as a launchd agent."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._label = f"io.worktrain.daemon{self.suffix}"
        self._domain = f"gui/{os.getuid()}"
        self._target = f"{self._domain}/{self._label}"
        self._logs = settings.home / "logs"
        self.file = Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"
        self.log_location = str(self._logs / "daemon.stderr.log")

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
                "StandardErrorPath": self.log_location,
            }
        )

    def enable(self) -> list[str]:
        private_folder(self._logs)
        _run("launchctl", "enable", self._target)
        return []

    def remove(self) -> None:
        self.file.unlink()

    def start(self) -> None:
        self.stop()  # an agent that is already loaded would keep its old definition
        _run("launchctl", "bootstrap", self._domain, str(self.file))

    def stop(self) -> None:
        try:
            _run("launchctl", "print", self._target)
        except UserError:
            return  # it is not loaded
        _run("launchctl", "bootout", self._target)


def platform_manager(settings: Settings) -> ServiceManager:
    return Launchd(settings) if sys.platform == "darwin" else Systemd(settings)


def install(manager: ServiceManager, config_path: Path | None) -> tuple[Path, list[str]]:
    """Write and enable the service. Returns the triggers.yml that it will use, and warnings."""
    from workrail_actors.triggers.file import search_path

    triggers_file = search_path(manager.settings, config_path)[-1]
    if not triggers_file.exists():
        raise UserError("There is no triggers.yml yet. Run `worktrain init` in a repository.")
    if manager.file.exists() and not manager.installed:
        raise UserError(
            f"{manager.file} starts another program. Stop that, and move the file away. "
            f"Any secrets in it belong in {manager.settings.home / '.env'}."
        )
    warnings = [*_environment_warnings(manager, triggers_file)]
    command = [*WORKTRAIN, "daemon", "--config", str(triggers_file)]
    was_installed = manager.installed
    manager.file.parent.mkdir(parents=True, exist_ok=True)
    manager.file.write_bytes(manager.definition(command, manager.environment))
    try:
        return triggers_file, warnings + manager.enable()
    except UserError as error:
        if not was_installed:
            manager.file.unlink()
        raise UserError(
            f"{error}\nWithout a service manager, run `worktrain daemon`, which stays in the "
            "foreground. Over ssh or sudo, log in as this user first."
        ) from error


def _environment_warnings(manager: ServiceManager, triggers_file: Path) -> Iterator[str]:
    """Load the configuration as the service will, without this shell's variables."""
    from workrail_actors.service.config import load_config

    service_settings, dotenv = load_settings(manager.environment), manager.settings.env_file
    if missing := [
        name
        for name, value in sorted(os.environ.items())
        if name.upper().startswith(_SETTINGS + _NETWORK)
        and name not in manager.environment
        and value != service_settings.get(name)
    ]:
        yield f"The service will not get {', '.join(missing)} from this shell. Use {dotenv}."
    yield from load_config(triggers_file, manager.environment).warnings


def require_key(manager: ServiceManager) -> None:
    """Raise UserError if the service would have no credentials for the model."""
    from workrail_actors.llm.models import require_credentials

    try:
        require_credentials(load_settings(manager.environment))
    except UserError as error:
        raise UserError(
            "The service has no model key, as it does not get this shell's variables. "
            f"Put ANTHROPIC_API_KEY, or AWS_PROFILE, in {manager.settings.home / '.env'}"
        ) from error
