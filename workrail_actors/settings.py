"""Where files live, and the settings from the environment, `.env` and `config.json`."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.text import did_you_mean, nearest

# Other programs keep keys in config.json too, so only a near miss of these causes a warning.
CONFIG_KEYS = (
    "consoleUrl",
    "maxConcurrentSessions",
    "maxDailyCostUsd",
    "minFreeDiskMb",
    "models",
    "retentionDays",
    "setupCacheMb",
    "workspaces",
    "TEMPORAL_ADDRESS",
    "WORKFLOW_GIT_REPOS",
    "WORKFLOW_STORAGE_PATH",
    "WORKRAIL_CLEAN_RESPONSE_FORMAT",
    "WORKRAIL_CLUSTER_TIMEOUT_SECONDS",
    "WORKRAIL_CLUSTER_URL",
    "WORKRAIL_CONSOLE_HOST",
    "WORKRAIL_CONSOLE_PORT",
    "WORKRAIL_DATA_DIR",
    "WORKRAIL_DEFAULT_WORKSPACE",
    "WORKRAIL_HTTP_PORT",
    "WORKRAIL_IDLE_SECONDS",
    "WORKRAIL_JSON_RESPONSES",
    "WORKRAIL_SANDBOX",
    "WORKRAIL_TRIGGER_HOST",
    "WORKRAIL_TRIGGER_PORT",
    "WORKTRAIN_NOTIFY_WEBHOOK",
)
# A workspace that can hold no files, and so has only the operator's workflows.
NO_WORKSPACE = Path(os.devnull)
ANY_WORKER = "any"  # the label that every worker has
DEFAULT_PORTS = {
    "WORKRAIL_TRIGGER_PORT": 3200,
    "WORKRAIL_CONSOLE_PORT": 3456,
    "WORKRAIL_HTTP_PORT": 3100,
}
# The addresses that mean "listen everywhere", and the loopback address that reaches each.
ALL_ADDRESSES = {"0.0.0.0": "127.0.0.1", "::": "::1"}
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_ENV_FILE = ".env"
_TRUE, _FALSE = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
_ORIGIN = re.compile(r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")


@dataclass(frozen=True, slots=True)
class Settings:
    """All settings by name. The environment overrides `.env`, which overrides `config.json`."""

    home: Path
    values: Mapping[str, str] = field(default_factory=dict, repr=False)
    workspaces: Mapping[str, object] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()

    @property
    def config_file(self) -> Path:
        return self.home / "config.json"

    @property
    def env_file(self) -> Path:
        return self.home / _ENV_FILE

    @property
    def data_dir(self) -> Path:
        return self.path("WORKRAIL_DATA_DIR") or self.home / "data"

    @property
    def database(self) -> Path:
        return self.data_dir / "workrail.sqlite3"

    @property
    def daemon_lock(self) -> Path:
        """Next to the database, because each database may have only one daemon."""
        return self.data_dir / "daemon.lock"

    @property
    def worker_lock(self) -> Path:
        return self.home / "worker" / "lock"

    @property
    def console_lock(self) -> Path:
        """Held by `worktrain console` while it serves the console without a daemon."""
        return self.data_dir / "console.lock"

    @property
    def token_file(self) -> Path:
        return self.home / "control.token"

    @property
    def scratch_dir(self) -> Path:
        """Holds the scratch folder of each unfinished root run, named by its id."""
        return self.home / "runs"

    @property
    def events_dir(self) -> Path:
        return self.home / "events" / "daemon"

    @property
    def max_daily_cost_usd(self) -> float:
        return self.number("maxDailyCostUsd", 100)

    @property
    def setup_cache_mb(self) -> float:
        return self.number("setupCacheMb", 10_240)

    @property
    def console_host(self) -> str:
        """The address that the console listens on."""
        return self.get("WORKRAIL_CONSOLE_HOST").strip().strip("[]") or "127.0.0.1"

    @property
    def console_url(self) -> str | None:
        """The console's public address, written as a browser writes it in `Origin`."""
        if not (value := self.get("consoleUrl").strip().lower()):
            return None
        if not (match := _ORIGIN.fullmatch(value)) or not 0 < int(match[3] or 1) <= 65535:
            wanted = "an address with no path, such as https://worktrain.example.com"
            raise self._invalid("consoleUrl", wanted)
        scheme, host, port = match.groups()
        is_default = not port or int(port) == (443 if scheme == "https" else 80)
        return f"{scheme}://{host}" if is_default else f"{scheme}://{host}:{int(port)}"

    def get(self, name: str, default: str = "") -> str:
        return self.values.get(name) or default

    def path(self, name: str) -> Path | None:
        value = self.get(name)
        try:
            return Path(value).expanduser().absolute() if value else None
        except RuntimeError:
            raise self._invalid(name, "a full path, or one that starts with ~/") from None

    def flag(self, name: str, default: bool) -> bool:
        value = self.get(name).strip().lower()
        if value and value not in _TRUE + _FALSE:
            raise self._invalid(name, "true or false")
        return value in _TRUE if value else default

    def number(self, name: str, default: float) -> float:
        try:
            number = float(self.get(name) or default)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self._invalid(name, f"a plain number, such as {default:g}")
        return number

    def port(self, name: str) -> int:
        """A TCP port. 0 asks for any free one."""
        default = DEFAULT_PORTS[name]
        number = self.number(name, default)
        if number != int(number) or not 0 <= number <= 65535:
            raise self._invalid(name, f"a port from 1 to 65535, such as {default}")
        return int(number)

    def _invalid(self, name: str, wanted: str) -> UserError:
        return UserError(
            f"{name} is {self.get(name)!r}. Set it to {wanted}, "
            f"in the environment or in {self.config_file}."
        )


def clones_folder(home: Path) -> Path:
    """Holds each root run's clone, named by its id. `home` is the daemon's, or a worker's."""
    return home / "worktrees"


def record_path(home: Path, root_id: str) -> Path:
    """The host's repository with a run's checkpoints and its commit."""
    return home / "checkpoints" / f"{root_id}.git"


def load_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    home = Path(environ.get("WORKRAIL_HOME") or "~/.workrail").expanduser().absolute()
    path = home / "config.json"
    config = _read_config(path)
    workspaces = config.pop("workspaces", None) or {}
    if not isinstance(workspaces, dict):
        raise UserError(f'{path}: write "workspaces" as {{"name": {{"path": "/abs/path"}}}}.')
    values = {
        key: value if isinstance(value, str) else json.dumps(value)
        for key, value in config.items()
        if value is not None
    }
    warnings = tuple(
        f"{path}: unknown key {key!r} is ignored.{did_you_mean(key, CONFIG_KEYS)}"
        for key in values
        if key not in CONFIG_KEYS and nearest(key, CONFIG_KEYS, cutoff=0.85)
    )
    dotenv = _read_dotenv(home / _ENV_FILE)
    values |= dotenv | {name: value for name, value in environ.items() if value}
    return Settings(home, values, workspaces, warnings)


def read_text(path: Path) -> str:
    """Read a UTF-8 file that a user wrote. Raises FileNotFoundError or UserError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from error
    except FileNotFoundError:
        raise
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}.") from error


def _read_config(path: Path) -> dict[str, object]:
    try:
        config = json.loads(read_text(path).strip() or "{}")
    except FileNotFoundError:
        return {}
    except json.JSONDecodeError as error:
        # Ignoring the file would silently lift the spending cap that it may hold.
        raise UserError(
            f"{path}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}. "
            "JSON needs double quotes, and allows no comments or trailing commas."
        ) from error
    if not isinstance(config, dict):
        raise UserError(f'{path}: must hold one object, such as {{"maxConcurrentSessions": 3}}.')
    return config


def _read_dotenv(path: Path) -> dict[str, str]:
    try:
        text = read_text(path)
    except FileNotFoundError:
        return {}
    from dotenv.parser import parse_stream  # imported late: often there is no .env

    bindings = list(parse_stream(StringIO(text)))
    for binding in bindings:
        if binding.error or (binding.key and binding.value is None):
            statement = binding.original.string
            line = binding.original.line + statement.count("\n", 0, -len(statement.lstrip()))
            raise UserError(f"{path}:{line}: not a setting. Write NAME=value, and close any quote.")
    return {binding.key: binding.value for binding in bindings if binding.key and binding.value}
