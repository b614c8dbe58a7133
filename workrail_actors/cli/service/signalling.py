"""Stopping and reloading whichever daemon holds the lock."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from workrail_actors.cli.control import require_serving, running_daemon
from workrail_actors.clock import utc_day
from workrail_actors.errors import UserError
from workrail_actors.events.files import Tail, doorbell
from workrail_actors.lock import holder
from workrail_actors.settings import Settings

START_S = 30
STOP_S = 20
# A reload may have to fetch workflows from git.
RELOAD_S = 80


def serving(settings: Settings) -> dict[str, Any] | None:
    """The daemon's facts. Raises if another command has the lock: a signal would end its run."""
    if daemon := running_daemon(settings):
        require_serving(daemon)
    return daemon


def wait_until_serving(settings: Settings) -> dict[str, Any] | None:
    _wait(lambda: "port" in (holder(settings.daemon_lock) or {}), START_S)
    return serving(settings)


def stop(settings: Settings, pid: int) -> None:
    def gone() -> bool:
        return (facts := holder(settings.daemon_lock)) is None or facts.get("pid", pid) != pid

    if not gone():
        _signal(pid, signal.SIGTERM)
    if not _wait(gone, STOP_S):
        raise UserError(
            f"The daemon has not stopped after {STOP_S} s. No run is lost by: kill -9 {pid}"
        )


def reload(settings: Settings, pid: int) -> tuple[int, list[str]]:
    """How many triggers are now in force, and the warnings. Raises if the old ones still are."""
    tail, warnings = Tail(settings.events_dir, utc_day(time.time())), []
    deadline = time.monotonic() + RELOAD_S
    with doorbell(settings.events_dir) as wait:
        tail.skip_to_end()
        _signal(pid, signal.SIGHUP)
        while time.monotonic() < deadline and holder(settings.daemon_lock) is not None:
            wait()
            for entry in tail.read():
                match entry.event:
                    case {"kind": "config_warning", "message": message}:
                        warnings.append(message)
                    case {"kind": "config_reloaded", "triggers": count}:
                        return count, warnings
                    case {"kind": "config_rejected", "reason": reason}:
                        raise UserError(f"Not reloaded: the old configuration stays.\n{reason}")
    raise UserError("The daemon did not say whether it reloaded. See `worktrain status`.")


def _signal(pid: int, number: signal.Signals) -> None:
    try:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
    except PermissionError as error:
        raise UserError(f"The daemon (pid {pid}) belongs to another user. Ask as them.") from error


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
