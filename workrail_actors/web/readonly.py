"""The read-only console, which serves the console's port while no daemon is running."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from workrail_actors.actors.web import listen
from workrail_actors.clock import Clock
from workrail_actors.errors import UserError
from workrail_actors.lock import Lock, holder
from workrail_actors.service.config import Config, file_digests, load_config
from workrail_actors.settings import ALL_ADDRESSES, Settings
from workrail_actors.store.database import Database
from workrail_actors.triggers.file import TriggerFile, TriggerProblem
from workrail_actors.web.api import read_only_app
from workrail_actors.web.auth import control_token
from workrail_actors.web.context import WebContext

_SETTING = "WORKRAIL_CONSOLE_PORT"
_HANDOVER_S, _CHECK_EVERY_S, _RECHECK_S = 5, 0.1, 10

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
    """Serve until a daemon does. `ready` gets the lock file's details, on another thread.

    The port is released as soon as a daemon begins to start, and taken again if that fails.
    """
    config = _CurrentConfig(config_path)
    settings = config().settings
    with closing(Database(settings.database)) as store:
        ctx = WebContext(store, Clock(), config, None)
        app = read_only_app(ctx, control_token(settings.token_file))
        address: tuple[str, int] | None = None
        while True:
            with ExitStack() as cleanup:
                lock = Lock(settings.console_lock, "worktrain console")
                cleanup.callback(lock.release)
                if not (address and _daemon(settings)):  # a service may be retrying already
                    listener = listen(*address, _SETTING) if address else _listen(settings)
                    cleanup.enter_context(listener)
                    lock.publish(details := console_address(listener))
                    if not address:
                        details["pid"] = os.getpid()
                        threading.Thread(target=ready, args=[details], daemon=True).start()
                    address = listener.getsockname()[:2]
                    _serve_until_a_daemon_begins(app, listener, settings)
            while (daemon := _daemon(settings)) and "port" not in daemon:
                time.sleep(_CHECK_EVERY_S)
            if daemon:
                return
            log.warning("A daemon failed to start, so the console stays read-only.")


def _daemon(settings: Settings) -> dict[str, Any] | None:
    """The lock file of a daemon that is starting or running. Other commands take that lock too."""
    details = holder(settings.daemon_lock) or {}
    return details if details.get("command") == "worktrain daemon" else None


def _serve_until_a_daemon_begins(app: ASGIApp, listener: socket.socket, settings: Settings) -> None:
    options = uvicorn.Config(
        app, ws="none", log_level="critical", proxy_headers=False, timeout_graceful_shutdown=0
    )
    server = uvicorn.Server(options)

    def watch() -> None:
        while not _daemon(settings):
            time.sleep(_CHECK_EVERY_S)
        server.should_exit = True

    threading.Thread(target=watch, daemon=True).start()
    server.run([listener])


class _CurrentConfig:
    """Gives the configuration as the files now have it, even if they are broken."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.Lock()
        self._config, self._loaded_at = self._load(), time.monotonic()

    def __call__(self) -> Config:
        with self._lock:
            # A problem may be fixed elsewhere, such as by adding a workflow or a folder.
            is_due = self._config.file.problems and time.monotonic() > self._loaded_at + _RECHECK_S
            if is_due or self._config.changed_files():
                digests = file_digests(self._config.digests)
                try:
                    self._config = self._load()
                except UserError as error:  # not even the settings can be read
                    self._config = replace(_with_problem(self._config, error), digests=digests)
                self._loaded_at = time.monotonic()
            return self._config

    def _load(self) -> Config:
        try:
            return load_config(self._path)
        except UserError as error:  # a broken triggers.yml is often why no daemon runs
            return _with_problem(load_config(self._path, triggers=False), error)


def _with_problem(config: Config, error: UserError) -> Config:
    return replace(config, file=TriggerFile(config.file.path, {}, (TriggerProblem(str(error)),)))
