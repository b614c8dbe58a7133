"""A server's own process: its limit on open files, and sparing its memory and time."""

import gc
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# A sandbox's pipes, the model's and the proxy's sockets, and git's pipes, all at once.
FILES_PER_RUN = 12
_FILES_FOR_DAEMON = 128
# Commands inherit the limit, and some close every possible descriptor as they start.
_MOST_FILES = (65_536, 10_240)  # the second is all that older macOS allows
_M_ARENA_MAX = -8  # from malloc.h


def raise_open_file_limit() -> None:
    """Raise this process's soft limit, which is often only 1,024, toward the hard one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for most in _MOST_FILES:
        wanted = most if hard == resource.RLIM_INFINITY else min(most, hard)
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def share_malloc_arenas() -> None:
    """glibc would give threads arenas of their own, though the GIL has them take turns anyway."""
    import ctypes  # here, so that the MCP bridge starts without it

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 2)


@contextmanager
def loading_for_good() -> Iterator[None]:
    """For large imports. The garbage collector pauses, and never scans what exists afterwards."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()


def runs_within_file_limit(wanted: int) -> int:
    """How many of `wanted` runs this process has enough open files for."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return wanted
    return min(wanted, max((soft - _FILES_FOR_DAEMON) // FILES_PER_RUN, 1))


def file_limit_warning(wanted: int) -> str | None:
    if (possible := runs_within_file_limit(wanted)) == wanted:
        return None
    needed = wanted * FILES_PER_RUN + _FILES_FOR_DAEMON
    return (
        f"The limit on open files allows {possible:,} runs at once, not {wanted:,} "
        f"(maxConcurrentSessions). Raise `ulimit -n`, or the service's LimitNOFILE, to {needed:,}."
    )
