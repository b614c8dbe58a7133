"""For `worktrain init`: questions to this machine's package managers."""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from workrail_actors.settings import Settings
from workrail_actors.trusted_path import trusted_path

_TIMEOUT_S = 30
_MISMATCH = re.compile(r'(\S+)\nRequired:.*"node":"(.*?)".*\nActual:.*"node":"(.*?)"')


def ask_tool(settings: Settings, folder: Path, program: str, *arguments: str) -> str:
    """A package manager's standard output, or nothing if it is not installed."""
    path = trusted_path(settings)
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(
            [shutil.which(program, path=path) or "", *arguments],
            cwd=folder,
            env={**settings.values, "PATH": path, "COLUMNS": "1000"}
            | {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_S,
            check=False,
        ).stdout
    return ""


def node_mismatch(settings: Settings, manifest: Mapping[str, object]) -> str | None:
    """Why this machine's Node cannot run a package.json or its dependencies, as npm judges it.

    None also if npm cannot tell, as when its registry is out of reach.
    """
    resolve_only = ("--dry-run", "--package-lock-only", "--ignore-scripts", "--no-audit")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "package.json").write_text(json.dumps(manifest), encoding="utf-8")
        options = (*resolve_only, "--engine-strict", "--fetch-retries=0", "--json")
        answer = ask_tool(settings, Path(folder), "npm", "install", *options)
    with suppress(ValueError, KeyError, TypeError):
        if found := _MISMATCH.search(json.loads(answer)["error"]["detail"]):
            package = "The project" if found[1] == "undefined" else found[1]
            return f"{package} needs Node {found[2]}, and this machine has {found[3]}"
    return None
