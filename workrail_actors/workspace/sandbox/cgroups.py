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

Controller = Literal["memory", "pids"]
_CONTROLLERS: tuple[Controller, ...] = ("memory", "pids")
_REFUSALS = {"memory": rb"^oom_kill (\d+)", "pids": rb"^max (\d+)"}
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
    found: dict[Controller, Path] = {}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path("/sys/fs/cgroup", controllers, path.lstrip("/"))
            if controllers == "pids" and os.access(own, os.W_OK):  # cgroup version 1
                found["pids"] = own
            elif not controllers:
                found |= dict.fromkeys(_take_delegated(own), own)
    for parent in set(found.values()):
        for group in parent.glob("worktrain-*-*"):
            if not Path("/proc", group.name.split("-")[1]).exists():  # left by `kill -9`
                with suppress(OSError):
                    group.rmdir()
    return found


def _take_delegated(own: Path) -> list[Controller]:
    """Enable the controllers of a version 2 group that systemd has delegated to this process."""
    try:
        alone = (own / "cgroup.procs").read_text().split() == [str(os.getpid())]
        if not (alone and {"user.delegate", "trusted.delegate"} & set(os.listxattr(own))):
            return []
        available = (own / "cgroup.controllers").read_text().split()
        controllers = [name for name in _CONTROLLERS if name in available]
        # A group that limits its subgroups can hold no process itself.
        (own / "daemon").mkdir(exist_ok=True)
        (own / "daemon/cgroup.procs").write_text(str(os.getpid()))
        (own / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
    except OSError:
        return []
    return controllers
