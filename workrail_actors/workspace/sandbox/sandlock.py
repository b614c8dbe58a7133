"""The sandlock backend, which uses Landlock and seccomp and so needs no namespaces."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.workspace.sandbox.bounds import Access, Bounds
from workrail_actors.workspace.sandbox.launcher import Launch, under_keeper

_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
# Starts the broker without the daemon's import path, which may include a workspace.
_BROKER = """
import sys
sys.path += [sys.argv.pop(1), sys.argv.pop(1)]
import workrail_actors
sys.path.pop()
from workrail_actors.workspace.sandbox.broker.main import main
sys.exit(main())
"""


@dataclass(frozen=True, slots=True)
class Sandlock:
    """The fallback on Linux where namespaces are forbidden, as in most containers.

    The sandbox runs under a `broker` process. `installed_in` is the folder that holds the
    `sandlock` package.
    """

    installed_in: Path
    name = "sandlock"
    mounts = False

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        _refuse_what_cannot_be_hidden(bounds)
        rules = [rule for rule in bounds.rules if os.path.lexists(rule.path)]
        hidden = {p for rule in bounds.rules if not rule.access for p in rule.path.parents}
        guarded = {p for r in bounds.rules if r.access < Access.WRITE for p in r.path.parents}
        granted = (rule.path for rule in rules if rule.access)
        readable = [p for path in granted for p in _paths_except_hidden(path, hidden, bounds)]
        # Landlock cannot grant a folder that holds a read-only path, so the broker writes there.
        writable = [r.path for r in rules if r.access is Access.WRITE and r.path not in guarded]
        job = {
            "rules": [(str(rule.path), rule.access) for rule in bounds.rules],
            "readable": ["/proc", *map(str, readable)],
            "writable": [*_DEVICES, *map(str, writable)],
            "network": bounds.network,
            "proxy_port": bounds.proxy_port,
            "pipes": str(bounds.pipes),
        }
        import_paths = (str(self.installed_in), str(Path(__file__).parents[3]))
        python = (sys.executable, "-I", "-S", "-c", _BROKER)
        return under_keeper([*python, *import_paths, json.dumps(job), *argv], cwd)


def _refuse_what_cannot_be_hidden(bounds: Bounds) -> None:
    for rule in bounds.rules:
        if rule.stand_in:
            raise UserError(
                f"{rule.path} holds a credential, and sandlock cannot keep it from the agent. "
                "Take the credential out of that file, or install bubblewrap."
            )
        if not rule.access and bounds.access(rule.path.parent) is Access.WRITE:
            raise UserError(
                f"{rule.path} lies in a folder that the agent can write, where sandlock cannot "
                "hide it. Move it out of that folder, or install bubblewrap."
            )


def _paths_except_hidden(path: Path, above_hidden: set[Path], bounds: Bounds) -> Iterator[Path]:
    """Yield paths that cover everything in `path` except the hidden paths below it.

    Landlock cannot exclude part of a folder, so such a folder is granted child by child.
    """
    if path not in above_hidden:
        yield path
        return
    with suppress(OSError):
        for child in path.iterdir():
            if bounds.access(child) and not child.is_symlink():
                yield from _paths_except_hidden(child, above_hidden, bounds)
