"""How a bridge and a primary find and recognise each other: port, lock, settings and user."""

import json
import os
import socket
import struct
import sys
import zlib
from contextlib import suppress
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
# Long, because an agent's calls are minutes apart, and checking a new connection's user is slow.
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


Address = tuple[str, int]

# Each table, with the prefix that it puts before an IPv4 address.
_SOCKET_TABLES = {"/proc/net/tcp": b"", "/proc/net/tcp6": bytes(10) + b"\xff\xff"}
# The kernel returns a table in chunks, and can skip a row while sockets open and close.
_TABLE_READS = 3


def is_own_user(theirs: Address, ours: Address) -> bool:
    """Whether this user owns the other end of a loopback connection. Always true outside Linux."""
    if sys.platform != "linux":
        return True
    for _ in range(_TABLE_READS):
        for table, prefix in _SOCKET_TABLES.items():
            ends = f" {_table_address(prefix, theirs)} {_table_address(prefix, ours)} "
            with suppress(OSError), Path(table).open(encoding="ascii") as rows:
                for row in rows:
                    # A socket that was closed has no inode, and is listed as root's.
                    if ends in row and (columns := row.split())[9] != "0":
                        return int(columns[7]) == os.geteuid()
    return False


def _table_address(prefix: bytes, address: Address) -> str:
    words = struct.iter_unpack("=I", prefix + socket.inet_aton(address[0]))
    return f"{''.join(f'{word:08X}' for (word,) in words)}:{address[1]:04X}"
