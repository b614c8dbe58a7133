"""Reaching the daemon's control API; or, with no daemon, doing the same work in this process."""

import http.client
import json
import queue
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from workrail_actors.domain.orders import Order, Resume, Retry
from workrail_actors.errors import UserError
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


def call(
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


def dispatch_on(
    settings: Settings, daemon: dict[str, Any], workflow_id: str, goal: str, workspace: Path
) -> str:
    """Queue a run on the daemon, and give its id."""
    require_serving(daemon)
    body = {"workflowId": workflow_id, "goal": goal, "workspacePath": str(workspace)}
    return str(call(settings, daemon, "/api/v2/auto/dispatch", body)["sessionHandle"])


def give_order(
    settings: Settings, prefix: str, order: Order, config_path: Path | None = None
) -> str:
    """Carry out the order, and give a sentence that says what became of it."""
    name = type(order).__name__.lower()
    if daemon := running_daemon(settings):
        path = f"/api/v2/sessions/{quote(prefix or '-', safe='', errors='replace')}/{name}"
        return str(call(settings, daemon, path, asdict(order))["message"])

    from workrail_actors.daemon import Daemon
    from workrail_actors.service.orders import carry_out

    triggers = isinstance(order, Resume | Retry)  # these take up a trigger's mended settings
    with Daemon(
        f"worktrain session {name}", queue.SimpleQueue(), config_path, triggers=triggers
    ) as own:
        done = carry_out(own.service, prefix, order)
    waits = "" if name == "kill" else " No daemon is running: start one with `worktrain daemon`."
    return done.message + waits
