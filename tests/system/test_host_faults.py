"""Faults of the machine, each made for real: runs wait, go on by themselves, and lose nothing."""

import json
import re
import resource
import shutil
import threading
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import pytest
from pykka import ActorRegistry

from tests.support.clock import FakeClock
from tests.support.disk import SmallDisk, damage_table
from tests.support.model import Hold, advance, bash, said
from tests.support.shop import committed, hand_off
from tests.support.site import WORKTRAIN
from tests.support.waiting import eventually, next_second
from workrail_actors.actors.cron import Cron
from workrail_actors.actors.janitor import PRUNE_EVERY_S, Janitor
from workrail_actors.actors.router import Router
from workrail_actors.agent.loop import Agent
from workrail_actors.archive.restore import restore_archive
from workrail_actors.cancel import Cancel
from workrail_actors.clock import DAY_S, SETTLE_S
from workrail_actors.demo.model import error
from workrail_actors.errors import PATIENCE_S, HostFault, ProgramFailed, UserError
from workrail_actors.process_limits import FILES_PER_RUN
from workrail_actors.store import copies, inbox, runs, transcripts, trigger_state, usage_totals
from workrail_actors.store.database import Database, StoreUnavailable
from workrail_actors.store.usage_totals import Usage
from workrail_actors.supervision.actor import Wake
from workrail_actors.workspace.git.candidate import take_files
from workrail_actors.workspace.sandbox.shell import Shell

FIX = bash("echo new > app.py")
YEAR_S = 365 * DAY_S


def told(site):
    return [one.message for one in site.query(lambda db: inbox.listing(db, unread_only=True))]


def health(site):
    return site.http.get(f"{site.url}/health").json()


def metrics(site):
    headers = {"Authorization": f"Bearer {site.settings.token_file.read_text()}"}
    return site.http.get(f"{site.console_url}/metrics", headers=headers).text.splitlines()


def after_retries(site, clock, run_ids):
    """Let the pauses between tries pass, and return how the runs end."""
    eventually(lambda: clock.advance(1) or all(site.run(i).state != "parked" for i in run_ids))
    return [site.ended(run_id).state for run_id in run_ids]


@pytest.mark.parametrize("fault", ["workspace away", "workflow half saved"])
def test_queued_runs_wait_out_a_fault_and_the_operator_is_told_once(site, fault):
    site.trigger()
    site.start_here(clock := FakeClock())
    workflow = site.state / "workflows/two-steps.json"
    whole = workflow.read_text()
    if fault == "workspace away":
        site.workspace.rename(site.root / "away")
    else:
        workflow.write_text(whole[:40])
    ids = [site.submit(f"job {n}") for n in range(9)]

    assert {site.parked(run_id).reason for run_id in ids} == {"host_fault"}
    assert health(site) == {"status": "degraded", "givenUp": [], "faults": ["host_fault"]}
    assert "worktrain_degraded 1.0" in metrics(site)
    assert "degraded" in (shown := site.cli("status").stdout)
    assert "(9 runs waiting)" in " ".join(shown.split())
    if fault == "workspace away":
        (site.root / "away").rename(site.workspace)
    else:
        workflow.write_text(whole)

    assert after_retries(site, clock, ids) == ["success"] * 9
    [message] = told(site)
    assert ("is gone" if fault == "workspace away" else "two-steps.json") in message
    assert health(site) == {"status": "ok"}
    assert "worktrain_degraded 0.0" in metrics(site)
    assert json.loads(site.cli("status", "--json").stdout)["faults"] == []


def test_a_run_whose_workflow_never_comes_back_ends_with_the_cause(site):
    site.trigger()
    site.start_here(clock := FakeClock())
    (site.state / "workflows/two-steps.json").unlink()
    site.parked(run_id := site.submit("go"))

    clock.advance(PATIENCE_S)

    eventually(lambda: clock.advance(1) or site.run(run_id).ended_at)
    assert site.ended(run_id).reason == "cannot_run"
    assert "No workflow has the id 'two-steps'" in site.run(run_id).detail
    assert health(site) == {"status": "ok"}


def test_a_quiet_fault_parks_the_run_and_troubles_nobody(site, monkeypatch):
    def busy(_agent):
        raise HostFault("Every machine is busy.", tell_operator=False)

    site.trigger()
    site.start_here(clock := FakeClock())
    with monkeypatch.context() as patch:
        patch.setattr(Agent, "turn", busy)
        run = site.parked(site.submit("go"))
        assert (run.reason, run.detail) == ("host_busy", "Every machine is busy.")
        assert health(site) == {"status": "ok"}

    assert after_retries(site, clock, [run.id]) == ["success"]
    assert told(site) == []


@pytest.mark.parametrize("during", ["setup", "checks"])
def test_a_command_whose_folder_is_removed_under_it_is_run_again(shop, site, model, during):
    (signals := site.root / "signals").mkdir()
    waits = f"touch {signals}/begun; until test -e {signals}/removed; do sleep 0.01; done"
    keys = {during: f"{waits}; cat app.py"}
    shop.on_webhooks(autoCommit=True, sandbox={"write": [str(signals)]}, **keys)
    site.start_here()
    run_id = site.submit("go", FIX, hand_off())
    eventually((signals / "begun").exists)
    shutil.rmtree(shop.checkout(run_id).path)
    (signals / "removed").touch()

    assert shop.settled(run_id).state == "success"
    assert "was removed" in site.event("session_parked")["detail"]
    assert (committed(site, run_id), len(model.requests["go"])) == (["M\tapp.py"], 2)


def test_a_folder_that_is_removed_as_its_files_are_taken_blocks_no_step(shop, site, monkeypatch):
    def remove_first(clone, *arguments):
        monkeypatch.undo()
        shutil.rmtree(clone.spec.folder)
        return take_files(clone, *arguments)

    monkeypatch.setattr("workrail_actors.workspace.local.take_files", remove_first)
    shop.on_webhooks(autoCommit=True)
    site.start_here()

    again = bash("echo new > app.py"), hand_off()
    run = shop.settled(site.submit("go", FIX, hand_off(), *again))

    assert (run.state, committed(site, run.id)) == ("success", ["M\tapp.py"])
    assert "The workspace was removed" in said(site.model.last("go"))
    assert not site.events("step_blocked")


@pytest.mark.parametrize("fault", ["no sandbox starts", "the mirror is away"])
def test_a_step_that_the_host_cannot_check_is_not_sent_back(shop, site, model, monkeypatch, fault):
    def refuse(*_, **__):
        raise ProgramFailed("bwrap: setting up uid map: Permission denied")

    shop.on_webhooks(autoCommit=True, checks="grep -q new app.py")
    site.start_here(clock := FakeClock())
    run_id = site.submit("go", FIX, held := Hold(hand_off()))
    held.wait_until_reached()
    with monkeypatch.context() as patch, ExitStack() as mend:
        if fault == "no sandbox starts":
            patch.setattr(Shell, "__init__", refuse)
        else:
            mirrors = site.state / "mirrors"
            mend.callback(mirrors.rename(site.root / "away").rename, mirrors)
        held.release()
        assert ("uid map" if "sandbox" in fault else "is gone") in site.parked(run_id).detail

    assert after_retries(site, clock, [run_id]) == ["success"]
    assert (committed(site, run_id), len(model.requests["go"])) == (["M\tapp.py"], 2)


@pytest.mark.parametrize("made_anew", [False, True], ids=["gone", "made anew by another run"])
def test_a_mirror_that_is_deleted_under_a_run_is_fetched_again(shop, site, model, made_anew):
    shop.on_webhooks(autoCommit=True)
    site.start_here(clock := FakeClock())
    run_id = site.submit("go", FIX, held := Hold(bash("true")), bash("git diff"), hand_off())
    held.wait_until_reached()
    shutil.rmtree(site.state / "mirrors")
    shop.repo.push("main", {"news": "Main has moved.\n"})
    if made_anew:
        shop.settled(site.submit("other", FIX, hand_off()))
    held.release()

    assert "is gone" in site.parked(run_id).detail
    assert after_retries(site, clock, [run_id]) == ["success"]
    assert committed(site, run_id) == ["M\tapp.py"]
    assert "-old" in said(model.last("go"))


def test_a_delivery_that_finds_the_checkout_locked_is_tried_again(shop, site):
    shop.on_webhooks(autoCommit=True)
    site.start_here()
    run_id = site.submit("go", FIX, held := Hold(hand_off()))
    (lock := site.workspace / f".git/refs/heads/worktrain/{run_id}.lock").parent.mkdir()
    lock.touch()
    held.release()

    assert site.event("delivery_failed")["retryInSeconds"]
    lock.unlink()

    assert shop.settled(run_id).state == "success"
    assert committed(site, run_id) == ["M\tapp.py"]


@pytest.mark.mounts
def test_no_run_starts_on_a_disk_that_is_nearly_full(site, model):
    disk = SmallDisk(site)
    site.configure(minFreeDiskMb=20)
    site.trigger()
    site.start_here(clock := FakeClock())
    disk.fill(leave_mb=15)

    ids = [site.submit(f"job {n}") for n in range(3)]

    assert "is nearly full" in eventually(lambda: told(site))[0]
    assert health(site)["faults"] == ["host_fault"]
    assert "is nearly full" in " ".join(site.cli("doctor").stdout.split())
    assert {site.run(run_id).state for run_id in ids} == {"queued"}
    disk.free()
    clock.advance(3)
    assert [site.ended(run_id).state for run_id in ids] == ["success"] * 3
    assert (len(told(site)), health(site)) == (1, {"status": "ok"})


@pytest.mark.mounts
def test_folders_whose_work_is_delivered_make_room_and_others_stay(shop, site):
    disk = SmallDisk(site)
    site.configure(minFreeDiskMb=20)
    shop.repo.push("main", {".gitignore": "build\n"})
    shop.on_webhooks(autoCommit=True)
    site.start_here()
    build = bash("echo new > app.py; head -c 10M /dev/zero > build")
    delivered = shop.settled(site.submit("delivered", build, hand_off()))
    failed = shop.settled(site.submit("failed", build, error(400, "invalid_request_error", "No")))
    disk.fill(leave_mb=16)

    assert shop.settled(site.submit("next", FIX, hand_off())).state == "success"

    assert not shop.checkout(delivered.id).path.exists()
    assert committed(site, delivered.id) == ["M\tapp.py"]
    assert (shop.checkout(failed.id).path / "app.py").read_text() == "new\n"


@pytest.mark.parametrize("during", ["setup", "a command", "the checks"])
@pytest.mark.mounts
def test_a_disk_that_fills_is_not_blamed_on_the_run(shop, site, model, during):
    disk = SmallDisk(site)
    site.configure(minFreeDiskMb=20)
    # Once it has begun, the command waits for the disk to be filled, and then needs 8 MB of it.
    (signals := site.root / "signals").mkdir()
    needy = (
        f"touch {signals}/begun; until test -e {signals}/filled; do sleep 0.01; done; "
        "head -c 8M /dev/zero > $TMPDIR/big || { rm $TMPDIR/big; exit 1; }; rm $TMPDIR/big"
    )
    keys = {"setup": {"setup": needy}, "the checks": {"checks": needy}}.get(during, {})
    sandbox = {"write": [str(signals)], "diskMb": 100}
    shop.on_webhooks(autoCommit=True, sandbox=sandbox, **keys)
    site.start_here(clock := FakeClock())
    moves = [FIX, bash(needy)] if during == "a command" else [FIX]
    run_id = site.submit("go", *moves, hand_off())
    eventually((signals / "begun").exists)
    disk.fill(leave_mb=4)
    asked = len(model.requests["go"])
    (signals / "filled").touch()

    assert "is nearly full" in site.parked(run_id).detail
    assert len(model.requests["go"]) == asked
    disk.free()

    assert after_retries(site, clock, [run_id]) == ["success"]
    assert committed(site, run_id) == ["M\tapp.py"]
    heard = said(model.last("go"))
    assert ("No space left" in heard) == ("not yours to fix" in heard) == (during == "a command")
    assert not site.events("step_blocked")
    assert len(told(site)) == 1


@pytest.mark.mounts
def test_a_disk_with_no_byte_left_refuses_webhooks_and_loses_no_paid_reply(shop, site, model):
    disk = SmallDisk(site)
    shop.on_webhooks(autoCommit=True)
    site.start()
    run_id = site.submit("go", held := Hold(FIX), hand_off())
    held.wait_until_reached()
    disk.fill()
    held.release()

    assert site.post({"goal": "refused " * 100_000}).status_code == 503
    assert health(site)["status"] == "degraded"
    eventually(lambda: "Runs are held up" in site.output())
    disk.free()

    assert shop.settled(run_id).state == "success"
    assert (committed(site, run_id), len(model.requests["go"])) == (["M\tapp.py"], 2)
    eventually(lambda: health(site) == {"status": "ok"})


def with_file_limit(soft, hard):
    return ["bash", "-c", f'ulimit -Sn {soft} && ulimit -Hn {hard} && exec "$@"', "-", *WORKTRAIN]


def test_the_daemon_raises_its_file_limit_and_starts_no_more_runs_than_fit(site, model):
    site.configure(maxConcurrentSessions=1000)
    site.trigger()
    process = site.start(with_file_limit(100, 200))
    held = Hold(advance())
    site.cleanup.callback(held.release)

    ids = [site.submit(f"job {n}", bash("true"), held) for n in range(30)]

    assert resource.prlimit(process.pid, resource.RLIMIT_NOFILE) == (200, 200)
    fit = (200 - 128) // FILES_PER_RUN
    assert f"allows {fit} runs at once, not 1,000" in site.event("config_warning")["message"]
    eventually(lambda: sum(len(asked) == 2 for asked in [*model.requests.values()]) == fit)
    assert [run.state for run in site.all_runs()].count("running") == fit
    held.release()
    assert {site.ended(run_id).state for run_id in ids} == {"success"}
    assert site.events("session_parked") == site.events("tool_error") == []


def test_a_run_that_finds_no_file_descriptor_waits_for_one(shop, site, model):
    shop.on_webhooks(autoCommit=True, checks="grep -q new app.py")
    process = site.start()
    run_id = site.submit("go", FIX, held := Hold(hand_off()))
    held.wait_until_reached()
    limit = resource.prlimit(process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, (3, limit[1]))
    held.release()

    assert "Too many open files" in site.parked(run_id).detail
    resource.prlimit(process.pid, resource.RLIMIT_NOFILE, limit)

    assert shop.settled(run_id).state == "success"
    assert (committed(site, run_id), len(model.requests["go"])) == (["M\tapp.py"], 2)


def test_a_damaged_database_gets_no_paid_call_and_doctor_says_how_to_restore(site, model):
    site.trigger()
    site.start()
    site.submit("go", held := Hold())
    held.wait_until_reached()
    site.stop()
    held.release()
    damage_table(site.settings.database, "messages")

    site.start()

    eventually(lambda: health(site)["status"] == "degraded")
    assert site.post({"goal": "more"}).status_code == 503
    eventually(lambda: "is damaged" in site.output())
    assert site.stop() == 0
    assert "is damaged" in site.cli("run", "two-steps", "-g", "go", "-w", site.workspace).stderr
    assert {goal: len(asked) for goal, asked in model.requests.items()} == {"go": 1}
    doctor = site.cli("doctor")
    assert doctor.returncode == 1
    assert re.search("is damaged .* `worktrain restore FILE`", " ".join(doctor.stdout.split()))


def test_runs_wait_for_the_check_of_a_large_database_only_once_it_was_damaged(site, monkeypatch):
    def slow_verify(*arguments):
        go_on.wait(60)
        verify(*arguments)

    go_on, verify = threading.Event(), Database.verify
    monkeypatch.setattr("workrail_actors.store.database.SMALL_BYTES", 0)
    monkeypatch.setattr(Database, "verify", slow_verify)
    site.trigger()
    assert site.all_runs() == []
    damage_table(site.settings.database, "mcp_contexts")  # which no run of the daemon reads

    with site.start_here():
        assert site.finish("before the check").state == "success"
        go_on.set()
        eventually(lambda: health(site)["status"] == "degraded")
        assert "is damaged" in site.event("operator_notified")["message"]

    with closing(Database(site.settings.database)) as store:
        assert store.verifies_first


def test_a_large_database_that_cannot_be_read_is_checked_again_only_after_a_pause(
    site, monkeypatch
):
    def unreadable(*_arguments):
        checked_at.append(clock.monotonic())
        raise StoreUnavailable("The database cannot be used: disk I/O error.")

    checked_at, clock = [], FakeClock()
    monkeypatch.setattr("workrail_actors.store.database.SMALL_BYTES", 0)
    monkeypatch.setattr(Database, "verify", unreadable)
    site.trigger()

    with site.start_here(clock):
        eventually(lambda: clock.advance(0.25) or len(checked_at) >= 3)

    assert checked_at[2] - checked_at[1] >= 1


@pytest.mark.parametrize("deleted", ["workrail.sqlite3", "workrail.sqlite3-wal"])
def test_a_database_that_is_deleted_accepts_nothing_and_its_data_is_saved(site, deleted):
    site.trigger()
    site.start()
    before = site.finish("before")
    for file in site.settings.data_dir.glob(deleted):
        file.unlink()

    assert health(site)["status"] == "degraded"
    refused = site.post({"goal": "after"})

    assert refused.status_code == 503
    assert "was deleted or replaced" in refused.json()["error"]
    copy = Path(refused.json()["error"].split()[-1])
    with closing(Database(copy)) as saved, saved.reading() as db:
        assert runs.get(db, before.id) == before
    if deleted == "workrail.sqlite3":
        assert f"worktrain restore {copy}" in " ".join(site.cli("doctor").stdout.split())
        assert not site.settings.database.exists()


@pytest.mark.parametrize("when", ["just before a stop", "while stopped"])
def test_no_daemon_starts_empty_beside_a_copy_of_its_deleted_database(site, when):
    def delete():
        for file in site.settings.data_dir.glob("workrail.sqlite3*"):
            file.unlink()

    site.trigger()
    with site.start_here():
        before = site.finish("before")
        copies.copy_daily(site.settings.database, "2027-01-01", Cancel())
        if when == "just before a stop":
            delete()
    delete()
    next_second()
    assert site.all_runs() == []  # like any command, this makes an empty database

    with pytest.raises(UserError, match="was deleted or replaced") as refusal:
        site.start_here()

    copy = Path(re.search("worktrain restore (.*)", str(refusal.value))[1])
    assert copy.name.startswith("daily-" if when == "while stopped" else "rescued-")
    assert f"worktrain restore {copy}" in " ".join(site.cli("doctor").stdout.split())
    restore_archive(copy, site.settings, {})
    site.start_here()
    assert site.run(before.id) == before


def test_a_database_that_is_moved_back_leaves_no_copy_to_restore_by_mistake(site):
    site.trigger()
    with site.start_here():
        site.finish("before")
        away = site.settings.database.rename(site.root / "away")
        assert "Its data is saved" in site.post({"goal": "refused"}).json()["error"]
        away.rename(site.settings.database)
        site.finish("after")

    site.start_here()

    assert [run.goal for run in site.all_runs()] == ["before", "after"]


def test_a_clock_that_is_a_year_ahead_for_a_moment_changes_nothing(site, model):
    site.configure(maxDailyCostUsd=1)
    site.trigger()
    site.trigger("tick", provider="schedule", goal="Tidy", source={"cron": "0 14 * * *"})
    noon = (time.time() // DAY_S + 1.5) * DAY_S
    site.start_here(clock := FakeClock(noon))
    old = site.finish("old")
    site.daemon.service.store.write(lambda db: usage_totals.charge(db, old.id, Usage(), 1, noon))
    capped = site.parked(site.submit("capped"))
    clock.advance(PRUNE_EVERY_S - 60)

    clock.jump(YEAR_S)
    clock.advance(120)
    for kind in Cron, Janitor, Router:
        ActorRegistry.get_by_class(kind)[0].ask(Wake(), timeout=60)
    clock.jump(-YEAR_S)

    assert [run.goal for run in site.all_runs()] == ["old", "capped"]
    assert site.run(capped.id).reason == "daily_cap"
    assert site.query(transcripts.messages, old.id, 1)
    clock.advance(3600)
    eventually(lambda: site.all_runs()[-1].goal == "Tidy")


def test_a_jump_that_lasts_is_believed():
    clock = FakeClock(0)
    clock.jump(YEAR_S)
    assert clock.now() < 60
    clock.advance(SETTLE_S)
    assert clock.now() > YEAR_S


def test_a_daemon_that_started_a_year_ahead_leaves_nothing_waiting_for_that_year(site, model):
    site.configure(maxDailyCostUsd=1)
    site.trigger()
    site.trigger("tick", provider="schedule", goal="Tidy", source={"cron": "0 14 * * *"})
    noon = (time.time() // DAY_S + 1.5) * DAY_S
    with site.start_here(FakeClock(noon)):
        old = site.finish("old")
    with site.start_here(FakeClock(noon + YEAR_S)) as daemon:
        site.ended(eventually(lambda: site.all_runs()[1:])[0].id)
        ActorRegistry.get_by_class(Janitor)[0].ask(Wake(), timeout=60)
        spend = partial(usage_totals.charge, usage=Usage(), cost_usd=1, now=noon + YEAR_S)
        daemon.service.store.write(partial(spend, run_id=old.id))
        capped = site.parked(site.submit("capped"))

    site.start_here(clock := FakeClock(noon + 60))

    assert site.query(transcripts.messages, old.id, 1)
    eventually(lambda: site.run(capped.id).resume_at == noon + DAY_S / 2)
    assert "capped" not in model.requests
    eventually(lambda: site.query(trigger_state.load, "tick").cursor is None)
    clock.advance(2 * 3600)
    eventually(lambda: [run.goal for run in site.all_runs()].count("Tidy") == 2)
