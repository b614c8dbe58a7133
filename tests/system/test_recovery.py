"""Signals, crashes and a full disk, against a real daemon process."""

import os
import resource
import signal
import sqlite3
import threading
import uuid
from contextlib import closing

import pytest
import requests

from tests.support.model import Hold, advance, bash, results
from tests.support.sandboxes import processes_with
from tests.support.waiting import eventually

STOPS = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT]


@pytest.mark.parametrize("how", STOPS, ids=lambda how: how.name)
def test_a_stop_during_the_first_of_two_tools_reruns_neither(site, model, how):
    marker = uuid.uuid4().hex
    site.trigger()
    site.start()
    first = bash(f"echo first >> ledger; (trap '' TERM; sleep 300; : {marker}) & wait")
    run_id = site.submit("go", advance(), [first, bash("echo second >> ledger")])
    eventually((site.workspace / "ledger").exists)

    status = site.stop(how)

    eventually(lambda: not processes_with(marker))
    if how != signal.SIGKILL:
        assert (status, site.run(run_id).reason) == (0, "shutdown")
        assert site.event("session_aborted", run_id)["reason"] == "daemon_shutdown"
        assert site.events()[-1] | {"ts": 0} == {
            "kind": "daemon_stopped",
            "reason": "graceful",
            "ts": 0,
        }
    site.start()
    assert site.ended(run_id).state == "success"
    _, interrupted, skipped = results(model.last("go"))
    assert "Its outcome is unknown" in interrupted["content"]
    assert "Not run" in skipped["content"]
    assert (site.workspace / "ledger").read_text() == "first\n"
    assert len(model.requests["go"]) == 3
    assert [event["toolName"] for event in site.events("tool_call_failed")] == ["Bash"]


def test_after_a_crash_runs_go_on_in_order_and_a_repeated_delivery_starts_none(site, model):
    site.trigger(concurrencyMode="serial")
    site.start()
    held = Hold()
    ids = [site.submit("job 0", advance(), held, headers={"X-GitHub-Delivery": "d0"})]
    ids += [site.submit(f"job {n}", headers={"Idempotency-Key": f"d{n}"}) for n in (1, 2)]
    held.wait_until_reached()

    site.stop(signal.SIGKILL)
    site.start()

    repeats = [
        site.post({}, headers={"X-GitHub-Delivery": "d0"}),
        site.post({}, headers={"Idempotency-Key": "d1"}),
    ]
    assert [(r.status_code, r.json()["sessionId"]) for r in repeats] == [
        (202, ids[0]),
        (202, ids[1]),
    ]
    ids.append(site.submit("job 2", headers={"Idempotency-Key": "same goal, new delivery"}))
    site.ended(ids[-1])
    assert [e["sessionId"] for e in site.events("session_completed")] == ids
    assert model.requests["job 0"][1] == model.requests["job 0"][2]


def test_a_stuck_run_and_a_killed_one_stay_stopped_after_a_restart(site, model):
    site.trigger()
    site.start()
    stuck = site.finish("stuck", *(bash("true") for _ in range(3)))
    killed = site.submit("killed", held := Hold())
    held.wait_until_reached()
    site.stop(signal.SIGKILL)

    assert site.cli("session", "kill", killed[:8]).stdout == f"Run {killed[:8]} is killed.\n"
    site.start()
    site.finish("later")

    assert [run.state for run in site.all_runs()] == ["stuck", "killed", "success"]
    assert [len(model.requests[goal]) for goal in ("stuck", "killed")] == [3, 1]
    assert f"({stuck.id[:8]}): It ended as stuck" in site.cli("inbox").stdout
    assert site.cli("inbox").stdout == "No new messages.\n"

    retried = [site.cli("session", "retry", killed) for _ in range(2)]
    assert "starts again" in retried[0].stdout
    assert "was already retried" in retried[1].stdout
    assert site.ended(site.all_runs()[3].id).state == "success"
    refused = site.cli("session", "resume", stuck.id)
    assert (refused.returncode, "has already ended (stuck)" in refused.stderr) == (1, True)


def test_a_reload_refuses_no_webhook_and_leaves_running_runs_their_settings(site):
    site.trigger(checks="echo old >> checked")
    site.trigger("other")
    site.start()
    running = site.submit("running", held := Hold(advance()))
    held.wait_until_reached()
    statuses, done = [], threading.Event()

    def knock():
        with requests.Session() as http:
            http.trust_env = False
            while not done.is_set() and len(statuses) < 200:
                statuses.append(http.post(f"{site.url}/webhook/other", json={}).status_code)

    site.trigger(checks="echo new >> checked")
    site.trigger("added")
    knocker = threading.Thread(target=knock)
    knocker.start()
    site.process.send_signal(signal.SIGHUP)
    site.event("config_reloaded")
    done.set()
    knocker.join()
    held.release()

    assert set(statuses) == {202}
    assert site.ended(running).state == site.finish("later").state == "success"
    assert (site.workspace / "checked").read_text() == "old\nnew\n"
    assert site.post({}, "added").status_code == 202


def test_a_broken_file_leaves_the_old_configuration_in_force(site):
    site.trigger()
    daemon = site.start_here()
    good = site.triggers_file.read_text()
    breakages = [
        lambda: site.triggers_file.write_text("triggers:\n  - id: hook\n    goal: Fix: this\n"),
        lambda: site.triggers_file.write_text(good.replace("two-steps", "too-steps")),
        lambda: site.triggers_file.write_text(good.replace('"id"', '"di"')),
        lambda: (site.triggers_file.write_text(good), site.configure(maxDailyCostUsd="lots")),
        lambda: (site.configure(), site.triggers_file.unlink()),
    ]

    for breakage in breakages:
        breakage()
        daemon.reload()
        assert site.finish("go").state == "success"

    reasons = [event["reason"] for event in site.events("config_rejected")]
    causes = ["triggers.yml:3", "too-steps", "id is missing", "maxDailyCostUsd", "does not exist"]
    assert [cause in reason for cause, reason in zip(causes, reasons, strict=True)] == [True] * 5


def test_a_stop_does_not_wait_for_a_slow_reload(site):
    site.trigger()
    site.start()
    os.mkfifo(pipe := site.state / "config.json")

    site.process.send_signal(signal.SIGHUP)

    with pipe.open("w"):  # opens once the daemon is reading, and then gives it nothing
        assert site.stop() == 0


def test_the_heartbeat_counts_the_active_sessions(site, monkeypatch):
    monkeypatch.setattr("workrail_actors.daemon.HEARTBEAT_S", 0.01)
    site.trigger()
    daemon = site.start_here()
    site.submit("go", held := Hold())
    held.wait_until_reached()

    threading.Thread(target=daemon.run_until_stopped, daemon=True).start()

    assert site.event("daemon_heartbeat")["activeSessions"] == 1
    daemon.signals.put(signal.SIGTERM)


def test_sigusr1_logs_every_actors_state_and_stack(site):
    site.trigger()
    site.start()
    run_id = site.submit("go", held := Hold())
    held.wait_until_reached()

    site.process.send_signal(signal.SIGUSR1)

    def states():
        return {event["actor"]: event for event in site.events("actor_state")}

    session = eventually(lambda: states().get(f"session:{run_id}"))
    assert states().keys() >= {"logger", "store", "router", "web"}
    assert session["state"] == "busy"
    assert "client.py" in session["stack"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_a_full_disk_gives_503_and_loses_neither_a_run_nor_its_paid_reply(site, model):
    site.trigger()
    site.start()
    run_id = site.submit("running", held := Hold(advance()))
    held.wait_until_reached()
    site.event("llm_turn_started")

    # No file of the daemon's can grow, or be written past its first byte.
    before = resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, (1, before[1]))
    held.release()
    refused = site.post({"goal": "refused"})
    resource.prlimit(site.process.pid, resource.RLIMIT_FSIZE, before)

    assert refused.status_code == 503
    assert "Check the disk" in refused.json()["error"]
    assert site.ended(run_id).state == site.finish("later").state == "success"
    assert [run.goal for run in site.all_runs()] == ["running", "later"]
    assert len(model.requests["running"]) == 2


def test_a_database_from_a_newer_release_is_refused_untouched(site):
    site.trigger()
    database = site.settings.database
    database.parent.mkdir()
    with closing(sqlite3.connect(database)) as db:
        db.executescript("CREATE TABLE future (x); PRAGMA user_version = 9999")
    before = database.read_bytes()

    refused = site.cli("daemon")

    assert refused.returncode == 1
    assert "was written by a newer release" in refused.stderr
    assert database.read_bytes() == before
