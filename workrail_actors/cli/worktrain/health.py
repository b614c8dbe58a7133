"""`worktrain health`: one probe for a container of either role."""

import http.client
import json
import time
from contextlib import closing
from typing import Any

import click

from workrail_actors.cli.output import say
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings

_ANSWER_TIMEOUT_S = 10
_WORKER_HUNG_AFTER_S = 60  # it touches its lock file every second


@click.command()
@click.option("--ready", is_flag=True, help="Also fail while it is degraded.")
def health(ready: bool) -> None:
    """Check that this machine's daemon or worker is alive.

    The exit status is 1 if neither runs, or one hangs. Being degraded, as by an outage elsewhere,
    is no failure, because a restart would not help.
    """
    settings, problems = load_settings(), {}
    if (daemon := holder(settings.daemon_lock)) is not None:
        problems["daemon"] = _daemon_problem(daemon)
    if (worker := holder(settings.worker_lock)) is not None:
        problems["worker"] = _worker_problem(worker, settings)
    if not problems:
        raise UserError(f"No daemon or worker is running with the state in {settings.home}.")
    for role, problem in problems.items():
        say(f"The {role} is degraded: {problem}" if problem else f"The {role} is ok.")
    if ready and any(problems.values()):
        raise SystemExit(1)


def _daemon_problem(daemon: dict[str, Any]) -> str:
    if "port" not in daemon:
        raise UserError("The daemon is not serving yet.")
    address = daemon.get("host", "127.0.0.1"), daemon["port"]
    try:
        with closing(http.client.HTTPConnection(*address, _ANSWER_TIMEOUT_S)) as connection:
            connection.request("GET", "/health")
            answer = json.load(connection.getresponse())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UserError(f"The daemon (pid {daemon['pid']}) did not answer: {error}.") from error
    if answer["status"] == "hung":
        raise UserError(f"The daemon hangs, in: {', '.join(answer['hung'])}.")
    return ", ".join([*answer.get("faults", ()), *answer.get("givenUp", ())])


def _worker_problem(worker: dict[str, Any], settings: Settings) -> str:
    if (silent_s := time.time() - settings.worker_lock.stat().st_mtime) > _WORKER_HUNG_AFTER_S:
        raise UserError(f"The worker hangs: it has shown no sign of life for {silent_s:.0f} s.")
    return str(worker.get("problem", "It is starting."))
