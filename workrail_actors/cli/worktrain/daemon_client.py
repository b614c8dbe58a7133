"""Talking to the running daemon, through its lock file, its control API and signals."""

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
from workrail_actors.domain.orders import COMMAND_LINE, Order, Resume, Retry
from workrail_actors.errors import UserError
from workrail_actors.events.files import Tail, event_waiter
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, read_text
from workrail_actors.views.config_status import ConfigStatus

READY_TIMEOUT_S = 15
POST_TIMEOUT_S = 60
GET_TIMEOUT_S = 10
START_TIMEOUT_S = 30
STOP_TIMEOUT_S = 20
# A reload may have to fetch workflows from git.
RELOAD_TIMEOUT_S = 80


def running_daemon(settings: Settings) -> dict[str, Any] | None:
    """The contents of the daemon's lock file, once its control API is up. None if none runs."""
    deadline = time.monotonic() + READY_TIMEOUT_S
    while (daemon := holder(settings.daemon_lock)) is not None and "consolePort" not in daemon:
        if time.monotonic() > deadline:
            raise UserError(
                f"Process {daemon.get('pid', '?')} holds {settings.daemon_lock}, and is not ready. "
                "Try again, or look at its output."
            )
        time.sleep(0.05)
    return daemon


def serving_daemon(settings: Settings) -> dict[str, Any] | None:
    """Like `running_daemon`, but raises if another command, such as `worktrain run`, has the lock.

    That command takes no requests, and a signal meant for the daemon would end its run.
    """
    if (daemon := running_daemon(settings)) and "port" not in daemon:
        raise UserError(
            f"`{daemon['command']}` (pid {daemon['pid']}) is running, and takes no other "
            "requests. Wait for it to finish. `worktrain daemon` can run several at once."
        )
    return daemon


def call_api(
    settings: Settings, daemon: dict[str, Any], path: str, body: dict[str, Any] | None = None
) -> Any:
    """Call the control API, and return the `data` of its answer. A POST if there is a body."""
    # Not `requests`, which would use a proxy for loopback. Imported late because it loads ssl.
    import http.client

    timeout_s = GET_TIMEOUT_S if body is None else POST_TIMEOUT_S
    host = daemon.get("consoleHost", "127.0.0.1")
    connection = http.client.HTTPConnection(host, daemon["consolePort"], timeout=timeout_s)
    try:
        headers = {
            "Authorization": f"Bearer {read_text(settings.token_file).strip()}",
            "Host": "localhost",  # it answers to that name on any address
            "User-Agent": "worktrain",
        }
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, data, headers)
        answer = json.load(connection.getresponse())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(
            f"The daemon (pid {daemon['pid']}) did not answer: {error}. Look at its output."
        ) from error
    finally:
        connection.close()
    if not answer.get("success"):
        raise UserError(answer["error"])
    return answer["data"]


def config_in_force(settings: Settings, server: dict[str, Any]) -> ConfigStatus:
    # A daemon of an earlier release, which has not been restarted, leaves these two out.
    older = {"file": server.get("triggersFile"), "maxDailyCostUsd": settings.max_daily_cost_usd}
    return ConfigStatus.from_record(older | call_api(settings, server, "/api/v2/triggers"))


def console_server(settings: Settings) -> dict[str, Any] | None:
    """The lock file of what serves the console: the daemon, or a read-only `worktrain console`."""
    daemon = running_daemon(settings) or {}
    server = daemon if "port" in daemon else holder(settings.console_lock) or {}
    return server if "consolePort" in server else None


def console_addresses(settings: Settings, server: dict[str, Any]) -> list[str]:
    """The addresses at which a browser can open the console: the public one first, if any."""
    public = config_in_force(settings, server).console_url
    local = {"127.0.0.1": "127.0.0.1", "::1": "[::1]"}.get(server.get("consoleHost", "127.0.0.1"))
    return [*filter(None, (public, local and f"http://{local}:{server['consolePort']}"))]


def queue_run(
    settings: Settings, daemon: dict[str, Any], workflow_id: str, goal: str, workspace: Path
) -> str:
    """Queue a run on the daemon, and return its id."""
    body = {"workflowId": workflow_id, "goal": goal, "workspacePath": str(workspace)}
    return str(call_api(settings, daemon, "/api/v2/auto/dispatch", body)["sessionHandle"])


def give_order(
    settings: Settings, prefix: str, order: Order, config_path: Path | None = None
) -> str:
    """Carry out an order on the daemon or, if none runs, in this process.

    Returns a sentence that describes the result.
    """
    name = type(order).__name__.lower()
    if daemon := running_daemon(settings):
        path = f"/api/v2/sessions/{quote(prefix or '-', safe='', errors='replace')}/{name}"
        return str(call_api(settings, daemon, path, asdict(order))["message"])

    from workrail_actors.daemon import Daemon
    from workrail_actors.service.operator_orders import carry_out

    needs_triggers = isinstance(order, Resume | Retry)  # these use the trigger's current settings
    with Daemon(
        f"worktrain session {name}", queue.SimpleQueue(), config_path, triggers=needs_triggers
    ) as local:
        result = carry_out(local.service, prefix, order, COMMAND_LINE)
    hint = "" if name == "kill" else " No daemon is running: start one with `worktrain daemon`."
    return result.message + hint


def wait_until_serving(settings: Settings) -> dict[str, Any] | None:
    _wait(lambda: "port" in (holder(settings.daemon_lock) or {}), START_TIMEOUT_S)
    return serving_daemon(settings)


def stop_daemon(settings: Settings, pid: int) -> None:
    def gone() -> bool:
        return (daemon := holder(settings.daemon_lock)) is None or daemon.get("pid", pid) != pid

    if not gone():
        _signal(pid, signal.SIGTERM)
    if not _wait(gone, STOP_TIMEOUT_S):
        raise UserError(
            f"The daemon has not stopped after {STOP_TIMEOUT_S} s. "
            f"It is safe to force it: kill -9 {pid}"
        )


def reload_daemon(settings: Settings, pid: int) -> tuple[int, list[str]]:
    """Send SIGHUP, and return the number of triggers loaded and any warnings.

    Raises UserError if the daemon rejects the new configuration.
    """
    tail, warnings = Tail(settings.events_dir, utc_day(time.time())), []
    deadline = time.monotonic() + RELOAD_TIMEOUT_S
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
        raise UserError(
            f"The daemon (pid {pid}) belongs to another user. Run this as that user."
        ) from error


def _wait(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True
