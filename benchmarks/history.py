"""Benchmarks of the commands and the console, with 100,000 stored runs."""

import json
import subprocess
import time
import uuid
from itertools import groupby

from benchmarks.measurements import Figure, median_ms, post, settle, start_warm, timed
from tests.support.console import ask
from tests.support.history import add_run, open_db
from tests.support.long_history import add_history
from tests.support.model import bash
from tests.support.shop import Shop
from tests.support.site import Site
from workrail_actors.clock import DAY_S, utc_day
from workrail_actors.events.files import day_file
from workrail_actors.events.types import ToolCallCompleted
from workrail_actors.store import run_search, runs
from workrail_actors.store.runs import Ended, RunState

RUNS, EVENT_BYTES, DAYS = 100_000, 10**9, 28


def history(site):
    site.trigger()
    now = time.time()
    times = {str(uuid.uuid4()): now - DAYS * DAY_S * n / RUNS for n in range(RUNS, 0, -1)}
    _store_runs(site, times)
    _write_events(site, times)
    oldest, *_, newest = times
    start_warm(site)

    yield Figure("worktrain --help", _command_time(site, "--help"), "150 ms")
    yield Figure("100,000 runs: status", _command_time(site, "status"), "500 ms")
    for age, run_id in ("newest", newest), ("oldest", oldest):
        measured = _command_time(site, f"logs --session {run_id[:8]}")
        yield Figure(f"100,000 runs: logs --session, the {age}", measured, "500 ms")
    lists = "/", "/runs", "/runs?q=99999", "/runs?q=orders", "/runs?state=failed"
    for path in *lists, "/runs/ID", "/start", "/triggers", "/tree", "/spend":
        measured = _page_time(site, path.replace("ID", oldest))
        yield Figure(f"100,000 runs: console {path}", measured, "500 ms")


def interfaces(site):
    """Commands, pages and the API, with a short history and change, and with long ones."""
    for count, lines in (100, 10), (RUNS, 60_000):
        own = Site(site.root / str(count), site.model)
        with own.cleanup:
            add_history(open_db(own), count, ("hook", "other"), time.time())
            shop = Shop(own)
            shop.on_webhooks(autoCommit=True, checks="true")
            start_warm(own)
            run_id = shop.settled(own.submit("Write", bash(f"seq {lines} > new.txt"))).id
            settle(own.process.pid)
            commands = "status ID", "session diff ID", "session list --search mend", "stats"
            for command in *commands, "trigger why hook 1003", "user list", "health":
                measured = _command_time(own, command.replace("ID", run_id))
                yield Figure(f"{count:,} runs: {command}", measured, "500 ms")
            pages = "/runs/ID?tab=changes", "/stats", "/triggers/hook?q=1003", "/metrics"
            for path in *pages, "/api/v2/sessions?q=mend", "/api/v2/sessions/ID":
                measured = _page_time(own, path.replace("ID", run_id))
                yield Figure(f"{count:,} runs: {path}", measured, "500 ms")
            yield Figure(f"{count:,} runs: backup", _command_time(own, "backup backup.zip", 1))
            own.stop()
            for command in "doctor", "doctor --checks", "restore backup.zip":
                yield Figure(f"{count:,} runs: {command}", _command_time(own, command, 1))


def _command_time(site, command, repeats=5):
    def run():
        done = site.cli(*command.split())
        assert done.returncode == 0, done.stderr

    return median_ms([timed(run) for _ in range(repeats)])


def _page_time(site, path):
    def get():
        assert ask(site, path).status_code == 200

    return median_ms([timed(get) for _ in range(5)])


def _store_runs(site, times):
    """Fill the database with copies of one real run."""
    db = open_db(site)
    db.execute("BEGIN")
    real = add_run(
        db, at=min(times.values()), then=Ended(RunState.SUCCESS, "end"), trigger_id="hook"
    )
    row = dict(db.execute("SELECT * FROM runs").fetchone())
    copies = (
        row
        | {"seq": n, "rank": n, "id": run_id, "root_id": run_id, "cost_usd": 0.3}
        | {"goal": f"Fix crash {n} " + "in the orders page " * 5}
        | {"state": "success" if n % 5 else "error"}
        | dict.fromkeys(["created_at", "started_at", "ended_at"], at)
        for n, (run_id, at) in enumerate(times.items(), 2)
    )
    db.executemany(f"INSERT INTO runs VALUES (:{', :'.join(row)})", copies)
    db.execute(
        """INSERT INTO requests SELECT id, body FROM runs, requests
           WHERE run_id = ?1 AND id != ?1""",
        [real.id],
    )
    for run in db.execute("SELECT * FROM runs WHERE seq > 1").fetchall():
        run_search.add(db, runs.from_row(run), run["goal"])
    db.execute("COMMIT")


def _write_events(site, times):
    event = ToolCallCompleted("Bash", 12, "tests/test_orders.py::test_total PASSED " * 3).record()
    site.settings.events_dir.mkdir(parents=True)
    for day, run_ids in groupby(times, key=lambda run_id: utc_day(times[run_id])):
        with day_file(site.settings.events_dir, day).open("w") as file:
            for run_id in run_ids:
                scope = {"sessionId": run_id, "triggerId": "hook", "ts": int(times[run_id] * 1000)}
                line = json.dumps(event | scope, separators=(",", ":")) + "\n"
                file.write(line * (EVENT_BYTES // RUNS // len(line) + 1))


def follow(site):
    site.trigger()
    start_warm(site)
    follower = site.spawn("logs", "--follow", "--json", stdout=subprocess.PIPE)
    settle(follower.pid)
    delays, began = [], time.time()
    for number in range(20):
        post(site.url, f"Job {number}")
        for event in map(json.loads, follower.stdout):
            if (at := event["ts"] / 1000) >= began:
                delays.append(time.time() - at)
            if event["kind"] == "session_completed":
                break
    yield Figure("An event to its line in logs --follow", median_ms(delays), "20 ms")
