"""A sandbox's limits on memory, processes and disk.

The host measures all three a few times a second. Where it can, it also has the kernel hold the
line between two measurements. Address space is never limited: Node and Java reserve far more of it
than they use.
"""

import os
import re
import resource
import shutil
import stat
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.domain.run_settings import SandboxOptions
from workrail_actors.errors import UserError
from workrail_actors.workspace.sandbox import cgroups, processes

MB = 1 << 20
DEFAULT_PROCESSES = 4096
DEFAULT_DISK_MB = 20_480
# The kernel's limit is this much higher, for the shell and so that a measurement sees the excess.
_SPARE_PROCESSES = 32
_RESIDENT = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s+(\d+)", re.MULTILINE)
_PROPORTIONAL = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)
_THREADS = re.compile(rb"^Threads:\s+(\d+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Breach:
    """A limit that was passed. `tag` is that of the command that uses the most, if it is known."""

    reason: str
    tag: int | None = None


def default_memory_mb() -> int:
    """Half of the machine's memory, or of its container's."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(sizes) // 2 // MB


def describe_enforcement(*, own_user_namespace: bool) -> str:
    """How each limit is enforced for this process, for `doctor`."""
    granted = cgroups.granted()
    measured = "measuring" if processes.HAS_PROC else "nothing"
    memory = "a cgroup" if "memory" in granted else measured
    by_rlimit = "a resource limit" if _can_limit_processes(own_user_namespace) else measured
    count = "a cgroup" if "pids" in granted else by_rlimit
    return (
        f"Default limits: {default_memory_mb():,} MB of memory, enforced by {memory}; "
        f"{DEFAULT_PROCESSES:,} processes, by {count}; "
        f"up to {DEFAULT_DISK_MB:,} MB of disk, by measuring."
    )


def refuse_unenforced(options: SandboxOptions) -> None:
    """Raise UserError if the trigger sets a limit that this machine cannot enforce."""
    for key, value in ("memoryMb", options.memory_mb), ("maxProcesses", options.max_processes):
        if value and not processes.HAS_PROC:
            raise UserError(
                f"sandbox.{key} cannot be enforced on this machine, which has no /proc to measure "
                "commands with. Remove it, or run the daemon on Linux."
            )


class DiskLimit:
    """Limits the size of the files in `folders` that have changed since `since_ns`."""

    def __init__(self, limit_mb: int | None, folders: Sequence[Path], since_ns: int) -> None:
        self._folders, self._since_ns = folders, since_ns
        self._free = self._free_bytes()
        self._limit_mb = limit_mb or min(DEFAULT_DISK_MB, min(self._free, default=0) // 2 // MB)
        self._used = self._maybe_added = 0

    def check(self) -> Breach | None:
        """A breach, if the files are over the limit and growing. Deleting some stays possible."""
        # Adding up the files is slow, so wait until the disk has lost enough space to matter.
        before, self._free = self._free, self._free_bytes()
        lost = (old - new for old, new in zip(before, self._free, strict=False))
        self._maybe_added += max(0, *lost, 0)
        if self._maybe_added <= max(self._limit_mb * MB - self._used, MB):
            return None
        used_before, self._used, self._maybe_added = self._used, self._measure(), 0
        if self._used <= max(self._limit_mb * MB, used_before + MB):
            return None
        return Breach(
            f"The run's files passed the limit of {self._limit_mb:,} MB of disk (sandbox.diskMb). "
            "Delete what you do not need."
        )

    def _free_bytes(self) -> list[int]:
        try:
            return [shutil.disk_usage(folder).free for folder in self._folders]
        except OSError:
            return []

    def _measure(self) -> int:
        sizes, pending = {}, list(map(str, self._folders))
        while pending:
            with suppress(OSError), os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        if status.st_ctime_ns >= self._since_ns:
                            sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
                        if stat.S_ISDIR(status.st_mode):
                            pending.append(entry.path)
        return sum(sizes.values())


class Limits:
    """The limits of one started sandbox. `remove` it once that has ended."""

    def __init__(self, options: SandboxOptions, disk: DiskLimit) -> None:
        self._memory_mb = options.memory_mb or default_memory_mb()
        self._processes = options.max_processes or DEFAULT_PROCESSES
        self._disk = disk
        self._cgroup = cgroups.Cgroup(
            cgroups.granted(),
            {"memory": self._memory_mb * MB, "pids": self._processes + _SPARE_PROCESSES},
        )
        self.remove = self._cgroup.remove

    def apply(self, shell: int, *, own_user_namespace: bool) -> None:
        """Have the kernel limit the shell, and so all that it starts."""
        self._cgroup.add(shell)
        if _can_limit_processes(own_user_namespace):
            most = self._processes + _SPARE_PROCESSES
            with suppress(OSError, ValueError, OverflowError):  # the user's own limit is lower
                resource.prlimit(shell, resource.RLIMIT_NPROC, (most, most))

    def check(self, launcher: int | None) -> Breach | None:
        """Find a limit that was passed. With `launcher`, also measure the processes below it."""
        reached = self._cgroup.newly_reached()
        measured = self._measure(launcher) if launcher else None
        return measured or (self._breach(reached) if reached else self._disk.check())

    def _measure(self, launcher: int) -> Breach | None:
        statuses: dict[int | None, dict[int, bytes]] = defaultdict(dict)
        for top, tag in processes.tagged(launcher):
            for pid in (top, *processes.descendants(top)):
                statuses[tag][pid] = processes.read(pid, "status")
        threads: Counter[int | None] = Counter()
        kilobytes: Counter[int | None] = Counter()
        for tag, of_tag in statuses.items():
            threads[tag] = sum(_total(_THREADS, status) for status in of_tag.values())
            kilobytes[tag] = sum(_total(_RESIDENT, status) for status in of_tag.values())
        if threads.total() > self._processes:
            return self._breach("pids", threads.most_common(1)[0][0])
        if kilobytes.total() <= self._memory_mb * 1024:
            return None
        # That counted a shared page once for each process. The exact figure is slower to get.
        for tag, of_tag in statuses.items():
            kilobytes[tag] = sum(
                _total(_PROPORTIONAL, processes.read(pid, "smaps_rollup"))
                or _total(_RESIDENT, processes.read(pid, "status"))
                for pid in of_tag
            )
        over = kilobytes.total() > self._memory_mb * 1024
        return self._breach("memory", kilobytes.most_common(1)[0][0]) if over else None

    def _breach(self, controller: cgroups.Controller, tag: int | None = None) -> Breach:
        limit = (
            f"{self._memory_mb:,} MB of memory (sandbox.memoryMb)"
            if controller == "memory"
            else f"{self._processes:,} processes and threads (sandbox.maxProcesses)"
        )
        return Breach(f"The sandbox passed its limit of {limit}.", tag)


def _can_limit_processes(own_user_namespace: bool) -> bool:
    """Since Linux 5.14, RLIMIT_NPROC counts within a user namespace. It never binds root."""
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return own_user_namespace and sys.platform == "linux" and kernel >= (5, 14) and os.geteuid() > 0


def _total(fields: re.Pattern[bytes], text: bytes) -> int:
    return sum(map(int, fields.findall(text)))
