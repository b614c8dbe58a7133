"""The read-only console, which serves the console's port while no daemon is running."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import uvicorn

from workrail_actors.actors.web import listen
from workrail_actors.clock import Clock
from workrail_actors.errors import UserError
from workrail_actors.lock import Lock, holder
from workrail_actors.service.config import Config, load_config
from workrail_actors.settings import ALL_ADDRESSES, Settings
from workrail_actors.store.database import Database
from workrail_actors.triggers.file import TriggerProblem
from workrail_actors.web.api import read_only_app
from workrail_actors.web.auth import control_token
from workrail_actors.web.context import WebContext

_SETTING = "WORKRAIL_CONSOLE_PORT"
_HANDOVER_S, _CHECK_EVERY_S = 5, 0.1

log = logging.getLogger(__name__)


def take_console_port(settings: Settings) -> socket.socket:
    """Open the console's port for the daemon, after any read-only console has released it."""
    deadline = time.monotonic() + _HANDOVER_S
    while holder(settings.console_lock) is not None and time.monotonic() < deadline:
        time.sleep(_CHECK_EVERY_S)
    return _listen(settings)


def console_address(listener: socket.socket) -> dict[str, Any]:
    """Where commands on this machine reach the console, for the lock file."""
    host, port = listener.getsockname()[:2]
    return {"consoleHost": ALL_ADDRESSES.get(host, host), "consolePort": port}


def _listen(settings: Settings) -> socket.socket:
    port = settings.port(_SETTING)
    try:
        return listen(settings.console_host, port, _SETTING)
    except UserError as error:
        if settings.get(_SETTING):
            raise
        # The user did not choose this port, and commands find the actual one in the lock file.
        log.warning("%s A free port is used for now.", error)
        return listen(settings.console_host, 0, _SETTING)


def serve_read_only(config_path: Path | None, ready: Callable[[dict[str, Any]], None]) -> None:
    """Serve until a daemon starts. `ready` gets the lock file's details, on another thread."""
    config = _config(config_path)
    settings = config.settings
    with ExitStack() as cleanup:
        lock = Lock(settings.console_lock, "worktrain console")
        cleanup.callback(lock.release)
        listener = cleanup.enter_context(_listen(settings))
        store = cleanup.enter_context(closing(Database(settings.database)))
        ctx = WebContext(store, Clock(), lambda: config, None)
        app = read_only_app(ctx, control_token(settings.token_file))
        options = uvicorn.Config(
            app, ws="none", log_level="critical", proxy_headers=False, timeout_graceful_shutdown=0
        )
        server = uvicorn.Server(options)

        def stop_when_daemon_starts() -> None:
            while (holder(settings.daemon_lock) or {}).get("command") != "worktrain daemon":
                time.sleep(_CHECK_EVERY_S)
            server.should_exit = True

        lock.publish(console_address(listener))
        threading.Thread(target=ready, args=[holder(settings.console_lock)], daemon=True).start()
        threading.Thread(target=stop_when_daemon_starts, daemon=True).start()
        server.run([listener])


def _config(config_path: Path | None) -> Config:
    """Load the configuration, even if triggers.yml is broken: that is often why no daemon runs."""
    try:
        return load_config(config_path)
    except UserError as error:
        config = load_config(config_path, triggers=False)
        return replace(config, file=replace(config.file, problems=(TriggerProblem(str(error)),)))
