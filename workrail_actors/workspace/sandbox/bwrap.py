"""The bubblewrap backend: each command gets its own mount, process and network namespaces."""

import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from workrail_actors.workspace.sandbox.bounds import ROOT, Access, Bounds, PathRule
from workrail_actors.workspace.sandbox.launcher import Launch

_ISOLATION = (
    "--unshare-all",
    "--unshare-user",
    "--die-with-parent",
    "--as-pid-1",
    "--cap-drop",
    "ALL",  # otherwise a command run by root keeps root's capabilities
    "--disable-userns",  # from a namespace of its own, a command could rename a read-only mount
)
# This shell is process 1: it reaps orphans, and when it exits the kernel first kills every other
# process in the sandbox. The `echo` fails if the daemon died before --die-with-parent took effect.
# The last `exit` stops the shell from replacing itself with the command.
_INIT = ("/bin/sh", "-c", 'echo >&0 || exit; exec </dev/null; "$@"; exit', "sh")


@dataclass(frozen=True, slots=True)
class Bubblewrap:
    """The preferred backend on Linux. `program` is the path of `bwrap`."""

    program: str
    name = "bwrap"
    mounts = True

    def launch(self, bounds: Bounds, argv: list[str], cwd: Path) -> Launch:
        network = ["--share-net"] if bounds.network else []
        options = [*_ISOLATION, *network, *_file_system(bounds), "--chdir", str(cwd)]
        return Launch([self.program, *options, "--", *_INIT, *argv], signal.SIGKILL)


def _file_system(bounds: Bounds) -> Iterator[str]:
    """The `bwrap` options that build the file system which `bounds` describes."""
    yield from ("--proc", "/proc", "--dev", "/dev")
    hidden_folders = [ROOT]
    mounted: set[Path] = set()
    for rule in bounds.rules:
        outer = bounds.rule_for(rule.path.parent)
        same_as_outer = rule.access is outer.access and not rule.stand_in and not outer.stand_in
        if same_as_outer or not os.path.lexists(rule.path):
            continue
        # A command could move a mount by renaming a writable folder above it. Mount points cannot
        # be renamed, so make each of those folders a mount point too.
        unmounted = takewhile(lambda folder: folder not in mounted, rule.path.parents)
        renamable = list(takewhile(lambda folder: bounds.access(folder) is Access.WRITE, unmounted))
        for folder in reversed(renamable):
            yield from _bind(PathRule(folder, Access.WRITE))
        mounted.update([rule.path, *renamable])
        if rule.access:
            yield from _bind(rule)
        elif rule.path.is_dir():
            hidden_folders.append(rule.path)
            yield from ("--tmpfs", str(rule.path))
        else:
            yield from ("--ro-bind", os.devnull, str(rule.path))
    for link in bounds.aliases:
        if not bounds.access(link):
            yield from ("--symlink", str(link.readlink()), str(link))
    for folder in hidden_folders:
        yield from ("--remount-ro", str(folder))


def _bind(rule: PathRule) -> tuple[str, str, str]:
    option = "--bind" if rule.access is Access.WRITE else "--ro-bind"
    return option, str(rule.stand_in or rule.path), str(rule.path)
