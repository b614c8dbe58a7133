"""Whether the disks have room for runs, and whether an error is the host's fault."""

import os
from pathlib import Path

from workrail_actors.errors import DISK_FULL, PATIENCE_S, HostFault, ProgramFailed, as_host_fault
from workrail_actors.settings import Settings

_MB = 1 << 20
# Unless minFreeDiskMb is set, the reserve is the smaller of these.
_RESERVE_MB, _RESERVE_SHARE = 1024, 0.05
_RESERVE_INODES = 10_000
# Runs that have started may use most of the reserve, as a run that ends frees its space.
_PARK_AT = 0.25
# For the model, after a tool's result.
DISK_WAS_FULL = (
    "[The host's disk was full during this call. That is not yours to fix, and the run waits for "
    "space whenever it needs to. Check what the call wrote, and repeat it if it failed.]"
)


def low_disk(settings: Settings, *more: Path, share: float = 1) -> HostFault | None:
    """The fault, if a disk of the daemon's or of `more` has less than `share` of its reserve."""
    for folder in settings.home, settings.data_dir, *more:
        try:
            disk = os.statvfs(folder)
        except OSError:
            continue
        free_mb, size_mb = (n * disk.f_frsize / _MB for n in (disk.f_bavail, disk.f_blocks))
        reserve_mb = settings.number("minFreeDiskMb", min(_RESERVE_MB, size_mb * _RESERVE_SHARE))
        inodes = min(_RESERVE_INODES, disk.f_files * _RESERVE_SHARE) if reserve_mb else 0
        if size_mb and free_mb < reserve_mb * share:
            left = f"{free_mb:,.0f} MB is free, and runs need {reserve_mb:,.0f} (minFreeDiskMb)"
        elif disk.f_favail < inodes * share:
            left = f"it has room for only {disk.f_favail:,} more files"
        else:
            continue
        message = f"The disk of {folder} is nearly full: {left}. Free some space, and runs go on."
        return HostFault(message, topic=DISK_FULL)
    return None


def full_disk(settings: Settings, *more: Path, output: str = "") -> HostFault | None:
    """The fault, if a disk is too full for a run to go on.

    `output` is that of a command that has just failed. It may have freed what it had written.
    """
    return low_disk(settings, *more, share=1 if DISK_FULL in output else _PARK_AT)


def fault_behind(error: Exception, settings: Settings) -> HostFault | None:
    """Whose fault is an error that would end a run or fail a delivery? None if not the host's."""
    # On a full disk, programs fail in many ways that do not name the cause.
    if fault := as_host_fault(error) or full_disk(settings):
        return fault
    # Such as a folder removed under git, a wrong permission, or a sandbox that cannot start.
    if isinstance(error, OSError | ProgramFailed):
        return HostFault(f"The host failed: {error}", topic="unexplained", patience_s=PATIENCE_S)
    return None
