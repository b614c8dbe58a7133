"""The bridge as a process: its threads, its signals and its one way out."""

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from workrail_actors.errors import UserError
from workrail_actors.mcp.bridge.connection import Connection
from workrail_actors.mcp.bridge.relay import Relay
from workrail_actors.mcp.bridge.state import Upstream
from workrail_actors.mcp.logs import logs_of, note
from workrail_actors.settings import Settings
from workrail_actors.signals import STOPPING, forward_signals
from workrail_actors.text import printable

# For the answers still owed to a script that closed its end after its last request.
DRAIN_S = 3.0
_LAST_WORDS_S = 0.5


def run_bridge(
    settings: Settings, primary_module: str, embed: Callable[[Settings], Upstream]
) -> NoReturn:
    """`python -m primary_module` starts a primary, and `embed` a server in this process."""
    # Why to stop. The other threads only put into it, and this thread acts on the first.
    mail: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()
    forward_signals(lambda received: mail.put(received.name), *STOPPING)
    threading.excepthook = lambda crash: mail.put(_fatal(crash.exc_value))
    logs = logs_of(settings)
    note(logs, "bridge_started", "a client ran workrail")
    connection = Connection(settings, primary_module, embed)
    relay = Relay(connection, os.fdopen(1, "wb", closefd=False), logs, mail.put)

    def read() -> None:
        with suppress(ConnectionResetError):  # some clients give a socket, not a pipe
            relay.read(os.fdopen(0, "rb", closefd=False))
        relay.drain(DRAIN_S)
        mail.put("standard input closed")

    for work in connection.keep, read:
        threading.Thread(target=work, daemon=True).start()
    reason = mail.get()
    note(logs, "bridge_stopped", str(reason))
    _shut_down(connection, relay, reason)


def complain(message: str) -> None:
    """To standard error, which the client may have closed."""
    with suppress(OSError):
        os.write(2, printable(f"workrail: {message}\n").encode())


def _fatal(error: BaseException | None) -> UserError:
    return error if isinstance(error, UserError) else UserError(f"the bridge crashed: {error!r}")


def _shut_down(connection: Connection, relay: Relay, reason: str | Exception) -> NoReturn:
    connection.close()
    relay.drain(_LAST_WORDS_S)
    if isinstance(reason, Exception):
        complain(str(reason))
    # An orderly exit would wait for the streams' locks, which a thread on a dead pipe may hold.
    os._exit(isinstance(reason, Exception))
