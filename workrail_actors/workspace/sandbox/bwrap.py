"""Bubblewrap: each command gets its own mounts, processes and network."""

import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from workrail_actors.workspace.sandbox.bounds import ROOT, Access, Bounds, PathRule
from workrail_actors.workspace.sandbox.launcher import Launch

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--die-with-parent", "--as-pid-1"),
    *("--cap-drop", "ALL"),  # or root keeps them
    "--disable-userns",  # from a namespace of its own, a command could rename a read-only mount
)
# Process 1 reaps orphans, and the kernel ends every other process before it reports this one's
# exit. The `echo` fails if the daemon died before --die-with-parent took hold. The last `exit`
# keeps the shell from replacing itself with the command.
_INIT = ("/bin/sh", "-c", 'echo >&0 || exit; exec </dev/null; "$@"; exit', "sh")


@dataclass(frozen=True, slots=True)
class Bubblewrap:
    program: str
    name = "bwrap"
    mounts = True

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        network = ["--share-net"] if bounds.network else []
        options = [*_ISOLATION, *network, *_file_system(bounds), "--chdir", str(cwd)]
        return Launch([self.program, *options, "--", *_INIT, *argv], signal.SIGKILL)


def _file_system(bounds: Bounds) -> Iterator[str]:
    yield from ("--proc", "/proc", "--dev", "/dev")
    frames = [ROOT]
    mounted: set[Path] = set()
    for rule in bounds.rules:
        outer = bounds.rule_for(rule.path.parent)
        alike = rule.access is outer.access and not rule.stand_in and not outer.stand_in
        if alike or not os.path.lexists(rule.path):
            continue
        # A mount point cannot be renamed, but the folders above it could be, and it with them.
        loose = list(
            takewhile(
                lambda folder: folder not in mounted and bounds.access(folder) is Access.WRITE,
                rule.path.parents,
            )
        )
        for folder in reversed(loose):
            yield from _bind(PathRule(folder, Access.WRITE))
        mounted.update([rule.path, *loose])
        if rule.access:
            yield from _bind(rule)
        elif rule.path.is_dir():
            frames.append(rule.path)
            yield from ("--tmpfs", str(rule.path))
        else:
            yield from ("--ro-bind", os.devnull, str(rule.path))
    for link in bounds.aliases:
        if not bounds.access(link):
            yield from ("--symlink", str(link.readlink()), str(link))
    for frame in frames:
        yield from ("--remount-ro", str(frame))


def _bind(rule: PathRule) -> tuple[str, str, str]:
    option = "--bind" if rule.access is Access.WRITE else "--ro-bind"
    return option, str(rule.stand_in or rule.path), str(rule.path)
