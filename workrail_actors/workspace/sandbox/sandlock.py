"""Sandlock: Landlock and seccomp, for where namespaces are not allowed, as in most containers."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.errors import UserError
from workrail_actors.workspace.sandbox.bounds import Access, Bounds
from workrail_actors.workspace.sandbox.launcher import Launch, kept

_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
# Nothing is imported from wherever the daemon's own path leads, which may be a workspace.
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
    installed_in: Path
    name = "sandlock"
    mounts = False

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        _refuse_what_cannot_be_hidden(bounds)
        rules = [rule for rule in bounds.rules if os.path.lexists(rule.path)]
        hidden = {p for rule in rules if not rule.access for p in rule.path.parents}
        guarded = {p for r in bounds.rules if r.access < Access.WRITE for p in r.path.parents}
        readable = [p for rule in rules if rule.access for p in _around(rule.path, hidden, bounds)]
        # The broker does the writing in folders that hold something read-only.
        writable = [r.path for r in rules if r.access is Access.WRITE and r.path not in guarded]
        job = {
            "rules": [(str(rule.path), rule.access) for rule in bounds.rules],
            "readable": ["/proc", *map(str, readable)],
            "writable": [*_DEVICES, *map(str, writable)],
            "network": bounds.network,
        }
        places = (str(self.installed_in), str(Path(__file__).parents[3]))
        python = (sys.executable, "-I", "-S", "-c", _BROKER)
        return kept([*python, *places, json.dumps(job), *argv], cwd)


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


def _around(path: Path, above_hidden: set[Path], bounds: Bounds) -> Iterator[Path]:
    """Paths that together cover this one, but for what is hidden below it."""
    if path not in above_hidden:
        yield path
        return
    with suppress(OSError):
        for child in path.iterdir():
            if bounds.access(child) and not child.is_symlink():
                yield from _around(child, above_hidden, bounds)
