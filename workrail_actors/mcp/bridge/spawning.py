"""Starting a primary that owes nothing to the editor whose bridge started it."""

import os
import sys
from contextlib import suppress

from workrail_actors.mcp.identity import absolute_paths
from workrail_actors.mcp.logs import logs_of, prune
from workrail_actors.private_files import private_opener
from workrail_actors.settings import Settings

# A spawned primary closes its standard output once the lock is decided. A loser says this first.
OUTVOTED = b"outvoted"
_ELECTION_TIMEOUT_S = 10


def spawn(module: str, settings: Settings) -> bool:
    """Says whether it counts against the budget, which a primary that lost to another does not."""
    import subprocess  # here, as most bridges never start one

    folder = logs_of(settings)
    prune(folder)
    with (
        suppress(OSError, subprocess.TimeoutExpired),
        open(folder / "primary.log", "ab", opener=private_opener) as log,
    ):
        said = subprocess.run(
            # The shell leaves at once, so an editor that ends its whole process tree misses it.
            ["/bin/sh", "-c", '"$@" &', "sh", sys.executable, "-P", "-m", module],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env=os.environ | absolute_paths(settings),
            start_new_session=True,
            timeout=_ELECTION_TIMEOUT_S,
        ).stdout
        return said != OUTVOTED
    return True
