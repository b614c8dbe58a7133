"""Starts and stops the primary: the one MCP server process that a user's editors share."""

import logging
import math
import os
import queue
import signal
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pykka
from starlette.requests import Request

from workrail_actors import __version__
from workrail_actors.actors import start_tree
from workrail_actors.actors.web import Web, listen
from workrail_actors.errors import UserError
from workrail_actors.events.types import PrimaryStarted, PrimaryStopped
from workrail_actors.lock import Lock
from workrail_actors.masking import log_to_stderr
from workrail_actors.mcp import identity
from workrail_actors.mcp.http_app import Activity, primary_app
from workrail_actors.mcp.logs import PRUNE_EVERY_S, logs_of, prune
from workrail_actors.mcp.server import EmbeddedServer
from workrail_actors.mcp.tools import Tools
from workrail_actors.settings import Settings
from workrail_actors.signals import STOPPING, SignalQueue, forward_signals
from workrail_actors.supervision.actor import ActorSpec, Incarnation
from workrail_actors.web.auth import is_loopback, names_this_machine

log = logging.getLogger(__name__)


def run_primary(settings: Settings, lock: Lock, *, started_by_bridge: bool) -> None:
    """Serve until a signal says to stop. Raises UserError if it cannot start, or has to give up."""
    signals: SignalQueue = queue.SimpleQueue()
    forward_signals(signals.put, *STOPPING)
    port, about, logs = (
        identity.port_of(settings),
        identity.identity_of(settings),
        logs_of(settings),
    )
    idle_limit_s = identity.idle_limit_of(settings) if started_by_bridge else math.inf
    with listen(identity.HOST, port, identity.PORT_SETTING) as listener:
        tree = start_tree(settings.database, logs, lock, signals.put)
        reason = "it could not start"
        try:
            log_to_stderr(tree.masker)
            tools, activity = Tools(settings, tree), Activity()

            def start_web(incarnation: Incarnation) -> pykka.ActorRef[Web]:
                app = primary_app(tools, about, activity, _is_local)
                return Web.start(incarnation, app, listener, identity.KEEP_ALIVE_S)

            tree.start([ActorSpec("web", start_web)])
            tree.log.emit(PrimaryStarted(*_process_info(), port, started_by_bridge))
            log.info("Serving MCP at http://%s:%d/mcp, as pid %d", identity.HOST, port, os.getpid())
            match _wait_for_stop(signals, activity, idle_limit_s, logs):
                case None:
                    reason = f"no bridge and no request for {idle_limit_s:g} s"
                case str(reason):
                    raise UserError(f"The primary gave up: {reason}")
                case received:
                    reason = received.name
        finally:
            # Close the port before the lock is released, so that the next primary finds it free.
            listener.close()
            tree.stop(PrimaryStopped(*_process_info(), reason))


def _wait_for_stop(
    signals: SignalQueue, activity: Activity, idle_limit_s: float, logs: Path
) -> signal.Signals | str | None:
    """Wait for a signal or a fatal failure. None if the idle time ran out first."""
    while (left_s := idle_limit_s - activity.idle_s) > 0:
        prune(logs)
        with suppress(queue.Empty):
            return signals.get(timeout=min(left_s, PRUNE_EVERY_S))
    return None


def embed(settings: Settings) -> EmbeddedServer:
    """Start the server with no port and no lock. Any number of these can share one store."""
    tree = start_tree(settings.database, logs_of(settings), None, _give_up)
    log_to_stderr(tree.masker)
    return EmbeddedServer(Tools(settings, tree), logs_of(settings), tree.stop)


def _give_up(cause: str) -> None:
    log.error("The server gave up: %s", cause)
    os.kill(os.getpid(), signal.SIGTERM)


def _process_info() -> tuple[int, int, str]:
    return os.getpid(), os.getppid(), __version__


def _is_local(request: Request) -> bool:
    """Whether Host and Origin are local. This keeps out web pages, which can reach loopback."""
    try:
        origin = urlsplit(request.headers.get("origin", "//localhost")).hostname
    except ValueError:
        return False
    return names_this_machine(request) and is_loopback(origin)
