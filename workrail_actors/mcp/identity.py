"""How a bridge and a primary find and recognise each other: port, lock and settings."""

import json
import os
import zlib
from pathlib import Path
from typing import Literal

from workrail_actors import __version__
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings, load_settings

HOST = "127.0.0.1"
PORT_SETTING = "WORKRAIL_HTTP_PORT"
MCP_PATH, HEALTH_PATH, ATTACH_PATH = "/mcp", "/workrail-health", "/workrail-attach"
KEY_HEADER = "Idempotency-Key"
MAX_MESSAGE_BYTES = 8 * 1024 * 1024
# Long, because an agent's calls are minutes apart.
KEEP_ALIVE_S = 3600

_EDITION_SETTINGS = ("WORKRAIL_ENABLE_AGENTIC_ROUTINES", "WORKRAIL_ENABLE_LEAN_WORKFLOWS")
_TOKEN_PREFIXES = ("BITBUCKET_", "GIT_", "GITHUB_", "GITLAB_")


def checked_settings() -> Settings:
    """Load the settings. Raises UserError for any value that a primary would refuse."""
    settings = load_settings()
    for read in port_of, idle_limit_of, layout_of:
        read(settings)
    return settings


def port_of(settings: Settings) -> int:
    port = settings.port(PORT_SETTING)
    if port == 0:
        raise UserError(f"{PORT_SETTING} is 0, where no client could find it. Use 1 to 65535.")
    return port


def idle_limit_of(settings: Settings) -> float:
    """How long a primary that a bridge started keeps running after its last client has gone."""
    seconds = settings.number("WORKRAIL_IDLE_SECONDS", 60)
    if seconds < 1:
        raise UserError(f"WORKRAIL_IDLE_SECONDS is {seconds:g}. Set it to 1 or more.")
    return seconds


def lock_of(settings: Settings) -> Path:
    return settings.data_dir / "primary.lock"


def layout_of(settings: Settings) -> Literal["json", "clean", "markdown"]:
    """The format in which steps are returned."""
    clean = settings.flag("WORKRAIL_CLEAN_RESPONSE_FORMAT", False)
    if settings.get("WORKRAIL_JSON_RESPONSES") == "true":
        return "json"
    return "clean" if clean else "markdown"


def absolute_paths(settings: Settings) -> dict[str, str]:
    """The directory settings as absolute paths, for a process with another working directory."""
    folders = filter(None, map(str.strip, settings.get("WORKFLOW_STORAGE_PATH").split(os.pathsep)))
    expanded = map(os.path.expanduser, folders)
    return {
        "WORKRAIL_HOME": str(settings.home),
        "WORKRAIL_DATA_DIR": str(settings.data_dir),
        "WORKRAIL_CACHE_DIR": str(settings.path("WORKRAIL_CACHE_DIR") or ""),
        "WORKFLOW_STORAGE_PATH": os.pathsep.join(str(Path(name).absolute()) for name in expanded),
    }


def identity_of(settings: Settings) -> dict[str, str]:
    """What a bridge compares before it uses a primary. Equal identities give equal answers."""
    uses_git = settings.get("WORKFLOW_GIT_REPOS") or settings.get("WORKFLOW_GIT_REPO_URL")
    values = {
        name: value
        for name, value in settings.values.items()
        if name.startswith("WORKFLOW_")
        or name in _EDITION_SETTINGS
        or (uses_git and name.startswith(_TOKEN_PREFIXES) and name.endswith("_TOKEN"))
    }
    values |= absolute_paths(settings) | {"layout": layout_of(settings)}
    chosen = sorted(item for item in values.items() if item[1])
    return {
        "service": "workrail",
        "version": __version__,
        "dataDir": ascii(str(settings.data_dir))[1:-1],
        # A checksum, because some values are secret. It detects mistakes; it is not a defence.
        "settings": f"{zlib.crc32(json.dumps(chosen).encode()):08x}",
    }
