"""A worker that is alive but cannot do the work must not keep runs, nor fail them."""

import subprocess

import pytest

from tests.support.disk import mount_small_disk
from tests.support.model import Hold, advance, bash
from tests.support.shop import committed
from tests.support.waiting import eventually
from workrail_actors.store import progress, workers

FIX = bash("echo new > app.py")
MORE_THAN_ANY_DISK_MB = str(1 << 40)


def problem_of(site, worker):
    def problem():
        known = site.query(workers.get, worker.name)
        return known and "starting" not in known.problem and known.problem

    return eventually(problem)


def test_a_worker_whose_disk_is_low_takes_no_run_and_the_run_says_why(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    full = cluster.add_worker(minFreeDiskMb=MORE_THAN_ANY_DISK_MB)
    site.start()
    assert "nearly full" in problem_of(site, full)

    run = site.parked(site.submit("Fix", FIX))

    assert f"{full.name} takes no runs" in run.detail
    assert "nearly full" in run.detail
    cluster.add_worker()
    assert shop.settled(run.id).state == "success"
    assert "has a slot" not in full.output()


def test_a_parked_run_leaves_a_worker_that_is_blocked(shop, site, cluster):
    site.workflow("gated", "Edit.", {"prompt": "Ask.", "requireConfirmation": True})
    shop.on_webhooks(runsOn="any", workflowId="gated", confirmations="ask")
    first = cluster.add_worker()
    site.start()
    run_id = site.submit("Fix", FIX, advance(), advance())
    eventually(lambda: site.run(run_id).reason == "approval")
    first.stop()
    (first.home / ".workrail/.env").write_text(f"minFreeDiskMb={MORE_THAN_ANY_DISK_MB}")
    first.start()
    problem_of(site, first)
    second = cluster.add_worker()

    site.order(run_id, "approve")

    assert shop.settled(run_id).state == "success"
    assert cluster.placement(run_id).worker == second.name
    assert committed(site, run_id) == ["M\tapp.py"]


@pytest.mark.parametrize("during", ["setup", "a command"])
@pytest.mark.mounts
def test_a_run_leaves_a_worker_whose_disk_has_filled(shop, site, cluster, during):
    (folder := site.root / "workers/0/.workrail").mkdir(parents=True)
    mount_small_disk(site, folder)
    first = cluster.add_worker(FILL="yes", minFreeDiskMb="20")
    needy = 'test -z "$FILL" || head -c 80M /dev/zero > $TMPDIR/big'
    keys = {} if during == "a command" else {during: needy}
    shop.on_webhooks(runsOn="any", sandbox={"env": ["FILL"], "diskMb": 1000}, **keys)
    site.start()
    held = Hold(bash(needy) if during == "a command" else FIX)
    site.model.otherwise = lambda request: [FIX, advance()]
    run_id = site.submit("Fix", held)
    assert cluster.worker_of(run_id) is first
    second = cluster.add_worker()
    held.release()

    run = shop.settled(run_id)

    assert run.state == "success", run.detail
    assert cluster.placement(run_id).worker == second.name
    assert committed(site, run_id) == ["M\tapp.py"]
    assert all(check.passed for check in site.query(progress.checks, run_id))
    eventually(lambda: not first.workspace(run_id).exists())
    first.wait_until_ready()


@pytest.mark.mounts
def test_a_check_that_fails_on_a_workers_full_disk_is_not_blamed_on_the_run(shop, site, cluster):
    (folder := site.root / "workers/0/.workrail").mkdir(parents=True)
    mount_small_disk(site, folder)
    cluster.add_worker(minFreeDiskMb="20")
    needy = "head -c 80M /dev/zero > $TMPDIR/big"
    shop.on_webhooks(runsOn="any", sandbox={"diskMb": 1000}, checks=needy)
    site.start()
    run_id = site.submit("Fix", FIX)
    eventually(lambda: site.run(run_id).reason == "host_fault")

    subprocess.run(["mount", "-o", "remount,size=256m", folder], check=True)

    assert shop.settled(run_id).state == "success"
    assert all(check.passed for check in site.query(progress.checks, run_id))
    assert len(site.model.requests["Fix"]) == 2
