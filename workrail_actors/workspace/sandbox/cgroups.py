"""Control groups, with which the kernel itself limits a sandbox, where the machine grants them."""

import functools
import itertools
import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from workrail_actors.workspace.sandbox import processes

DELEGATED = "WORKTRAIN_CGROUP_DELEGATED"
Controller = Literal["memory", "pids"]
_CONTROLLERS: tuple[Controller, ...] = ("memory", "pids")
_REFUSALS = {"memory": rb"^oom_kill (\d+)", "pids": rb"^max (\d+)"}
_MARKS = {"user.delegate", "trusted.delegate"}
_MOVE_ATTEMPTS = 5
_numbers = itertools.count()
_finding = threading.Lock()


class Cgroup:
    """The control groups of one sandbox. What the machine does not grant is left out."""

    def __init__(self, parents: Mapping[Controller, Path], most: Mapping[Controller, int]) -> None:
        name = f"worktrain-{os.getpid()}-{next(_numbers)}"
        self._folders = {controller: parent / name for controller, parent in parents.items()}
        self._refusals = dict.fromkeys(self._folders, 0)
        for controller, folder in self._folders.items():
            with suppress(OSError):
                folder.mkdir(exist_ok=True)
                (folder / f"{controller}.max").write_text(str(most[controller]))
                if controller == "memory":
                    (folder / "memory.swap.max").write_text("0")

    def add(self, pid: int) -> None:
        for folder in set(self._folders.values()):
            with suppress(OSError):
                (folder / "cgroup.procs").write_text(str(pid))

    def newly_reached(self) -> Controller | None:
        """The limit for which the kernel has killed or refused a process since the last call."""
        for controller, folder in self._folders.items():
            with suppress(OSError):
                events = (folder / f"{controller}.events").read_bytes()
                found = re.search(_REFUSALS[controller], events, re.MULTILINE)
                if found and int(found[1]) > self._refusals[controller]:
                    self._refusals[controller] = int(found[1])
                    return controller
        return None

    def remove(self) -> None:
        for folder in self._folders.values():
            with suppress(OSError):
                folder.rmdir()


def granted() -> Mapping[Controller, Path]:
    """For each controller that this process may use, the group in which it can make others."""
    with _finding:
        return _granted()


@functools.cache
def _granted() -> Mapping[Controller, Path]:
    return find_groups(processes.read(os.getpid(), "cgroup"), Path("/sys/fs/cgroup"))


def find_groups(membership: bytes, root: Path) -> dict[Controller, Path]:
    """Prepare the groups that /proc/PID/cgroup names. One that cannot be used is left out."""
    found: dict[Controller, Path] = {}
    for line in membership.splitlines():
        with suppress(OSError, ValueError):
            _, controllers, path = os.fsdecode(line).split(":", 2)
            own = root / controllers / path.lstrip("/")
            if controllers == "pids" and os.access(own, os.W_OK):  # cgroup version 1
                found["pids"] = own
            elif not controllers and _is_delegated(own):
                found |= dict.fromkeys(_enable_controllers(own), own)
    for parent in set(found.values()):
        with suppress(OSError):
            _remove_abandoned(parent)
    return found


def _remove_abandoned(parent: Path) -> None:
    """Remove the groups that a daemon left when it was killed."""
    for group in parent.glob("worktrain-*-*"):
        with suppress(OSError):
            if not Path("/proc", group.name.split("-")[1]).exists():
                group.rmdir()


def _is_delegated(own: Path) -> bool:
    """Whether systemd has handed a version 2 group to this process and those that it started."""
    # Only the system's manager marks such a group, so a user's unit says it in a variable.
    if not (os.environ.get(DELEGATED) or _MARKS.intersection(os.listxattr(own))):
        return False
    # A short-lived child may exit between these reads, so only a process in both lists counts.
    members = _members(own) - {os.getpid(), *processes.descendants(os.getpid())}
    return not members & _members(own)


def _enable_controllers(own: Path) -> list[Controller]:
    """Move the daemon into a subgroup: a group that limits its subgroups can hold no process."""
    available = (own / "cgroup.controllers").read_text().split()
    controllers = [name for name in _CONTROLLERS if name in available]
    for _ in range(_MOVE_ATTEMPTS if controllers else 0):
        (own / "daemon").mkdir(exist_ok=True)
        for pid in _members(own):
            with suppress(ProcessLookupError):
                (own / "daemon/cgroup.procs").write_text(str(pid))
        with suppress(OSError):  # a process may have forked before it was moved
            (own / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in controllers))
            return controllers
    return []


def _members(group: Path) -> set[int]:
    return set(map(int, (group / "cgroup.procs").read_text().split()))
