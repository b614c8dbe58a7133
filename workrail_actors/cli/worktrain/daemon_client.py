"""Reaching the daemon's control API; or, with no daemon, doing the same work in this process."""

import http.client
import json
import os
import queue
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from workrail_actors.clock import utc_day
from workrail_actors.domain.orders import Order, Resume, Retry
from workrail_actors.errors import UserError
from workrail_actors.events.files import Tail, event_waiter
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, read_text

STARTING_S = 15
TIMEOUT_S = 60
QUESTION_TIMEOUT_S = 10


def running_daemon(settings: Settings) -> dict[str, Any] | None:
    """What the lock's holder says of itself, once its control API is up. None if there is none."""
    deadline = time.monotonic() + STARTING_S
    while (facts := holder(settings.daemon_lock)) is not None and "consolePort" not in facts:
        if time.monotonic() > deadline:
            raise UserError(
                f"Process {facts.get('pid', '?')} holds {settings.daemon_lock}, and is not ready. "
                "Try again, or look at its output."
            )
        time.sleep(0.05)
    return facts


def require_serving(daemon: dict[str, Any]) -> None:
    """`worktrain run` takes the lock too."""
    if "port" not in daemon:
        raise UserError(
            f"`{daemon['command']}` (pid {daemon['pid']}) is at work, and runs only its own "
            "request. Wait for it. `worktrain daemon` can run several at once."
        )


def call_api(
    settings: Settings, daemon: dict[str, Any], path: str, body: dict[str, Any] | None = None
) -> Any:
    """The `data` of the answer to a POST or, with no body, a GET."""
    # Not through `requests`, which would use a proxy for loopback.
    timeout_s = QUESTION_TIMEOUT_S if body is None else TIMEOUT_S
    connection = http.client.HTTPConnection("127.0.0.1", daemon["consolePort"], timeout=timeout_s)
    try:
        headers = {"Authorization": f"Bearer {read_text(settings.token_file).strip()}"}
        if body is None:
            connection.request("GET", path, headers=headers)
        else:
            connection.request("POST", path, json.dumps(body), headers)
        answer = json.load(connection.getresponse())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(
            f"The daemon (pid {daemon['pid']}) gave no answer: {error}. Look at its output."
        ) from error
    finally:
        connection.close()
    if not answer.get("success"):
        raise UserError(answer["error"])
    return answer["data"]


def queue_run(
    settings: Settings, daemon: dict[str, Any], workflow_id: str, goal: str, workspace: Path
) -> str:
    """Queue a run on the daemon, and give its id."""
    require_serving(daemon)
    body = {"workflowId": workflow_id, "goal": goal, "workspacePath": str(workspace)}
    return str(call_api(settings, daemon, "/api/v2/auto/dispatch", body)["sessionHandle"])


def give_order(
    settings: Settings, prefix: str, order: Order, config_path: Path | None = None
) -> str:
    """Carry out the order, and give a sentence that says what became of it."""
    name = type(order).__name__.lower()
    if daemon := running_daemon(settings):
        path = f"/api/v2/sessions/{quote(prefix or '-', safe='', errors='replace')}/{name}"
        return str(call_api(settings, daemon, path, asdict(order))["message"])

    from workrail_actors.daemon import Daemon
    from workrail_actors.service.orders import carry_out

    triggers = isinstance(order, Resume | Retry)  # these take up a trigger's mended settings
    with Daemon(
        f"worktrain session {name}", queue.SimpleQueue(), config_path, triggers=triggers
    ) as own:
        done = carry_out(own.service, prefix, order)
    waits = "" if name == "kill" else " No daemon is running: start one with `worktrain daemon`."
    return done.message + waits


# Stopping and reloading whichever daemon holds the lock.


START_S = 30
STOP_S = 20
# A reload may have to fetch workflows from git.
RELOAD_S = 80


def serving_daemon(settings: Settings) -> dict[str, Any] | None:
    """The daemon's facts. Raises if another command has the lock: a signal would end its run."""
    if daemon := running_daemon(settings):
        require_serving(daemon)
    return daemon


def wait_until_serving(settings: Settings) -> dict[str, Any] | None:
    _wait(lambda: "port" in (holder(settings.daemon_lock) or {}), START_S)
    return serving_daemon(settings)


def stop_daemon(settings: Settings, pid: int) -> None:
    def gone() -> bool:
        return (facts := holder(settings.daemon_lock)) is None or facts.get("pid", pid) != pid

    if not gone():
        _signal(pid, signal.SIGTERM)
    if not _wait(gone, STOP_S):
        raise UserError(
            f"The daemon has not stopped after {STOP_S} s. No run is lost by: kill -9 {pid}"
        )


def reload_daemon(settings: Settings, pid: int) -> tuple[int, list[str]]:
    """How many triggers are now in force, and the warnings. Raises if the old ones still are."""
    tail, warnings = Tail(settings.events_dir, utc_day(time.time())), []
    deadline = time.monotonic() + RELOAD_S
    with event_waiter(settings.events_dir) as wait:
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
