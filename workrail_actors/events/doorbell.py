"""How the Logger wakes followers: each keeps a named pipe in one folder, and it writes to all.

There is no connection, so nothing has to be mended when either side dies or restarts.
"""

import errno
import os
import select
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from workrail_actors.private import private_folder

POLL_S = 0.5


def _pipes(events_dir: Path) -> Path:
    return events_dir.parent / f"{events_dir.name}-followers"


def ring(events_dir: Path) -> None:
    for pipe in _pipes(events_dir).glob("*.pipe"):
        try:
            descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:  # no reader: its follower was killed
                pipe.unlink(missing_ok=True)
            continue
        with suppress(OSError):  # a full pipe has rung already
            os.write(descriptor, b".")
        os.close(descriptor)


@contextmanager
def doorbell(events_dir: Path, poll_s: float = POLL_S) -> Iterator[Callable[[], bool]]:
    """Gives a function that waits for a ring, or for `poll_s`, and says whether it rang."""
    pipe = _pipes(events_dir) / f"{uuid.uuid4().hex}.pipe"
    poller = select.poll()
    with ExitStack() as cleanup:
        with suppress(OSError):  # on a full or read-only disk, polling still works
            # Named only once it has a reader, or a ring would take it for a dead follower's.
            unnamed = private_folder(pipe.parent) / pipe.stem
            os.mkfifo(unnamed, 0o600)
            descriptor = os.open(unnamed, os.O_RDWR | os.O_NONBLOCK)
            cleanup.callback(os.close, descriptor)
            unnamed.rename(pipe)
            cleanup.callback(pipe.unlink, missing_ok=True)
            poller.register(descriptor, select.POLLIN)

        def wait() -> bool:
            return any(os.read(ready, 65536) for ready, _ in poller.poll(poll_s * 1000))

        yield wait
