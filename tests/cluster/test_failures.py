"""Workers, the daemon and Temporal die, stop or are cut off while a run is at work."""

import secrets
import signal
import sys

import pytest

from tests.support.cluster import Blocked
from tests.support.machines import back_up, move_out, restore
from tests.support.model import Hold, advance, bash, results, said
from tests.support.repository import git
from tests.support.sandboxes import processes_with
from tests.support.shop import committed
from tests.support.waiting import eventually
from workrail_actors.demo.model import call, say
from workrail_actors.store import progress, runs, workers

FIX = bash("echo new > app.py")
BLOCK = bash(Blocked.command)
SUMMARY = say("I wrote lost.txt.")
SHORT_TIMEOUT_S = 6
OTHER_VERSION = [
    sys.executable,
    "-c",
    "from workrail_actors.cluster import messages; messages.VERSION = 0; "
    "from workrail_actors.cli.worktrain import main; main()",
]


def told(site, goal):
    return [result["content"] for result in results(site.model.last(goal))]


@pytest.mark.parametrize("fate", ["killed", "cut off"])
def test_a_run_whose_worker_is_lost_goes_on_elsewhere_from_its_last_step(shop, site, cluster, fate):
    shop.on_webhooks(runsOn="any", workflowId="two-steps")
    cluster.set_timeout(SHORT_TIMEOUT_S)
    relay = cluster.relay()
    first = cluster.add_worker(TEMPORAL_ADDRESS=relay.address)
    site.start()
    before = bash("touch kept.txt"), advance("Made kept.txt."), bash("touch lost.txt")
    late = bash(f"{Blocked.command}; touch late.txt")
    run_id = site.submit("Fix", *before, late, SUMMARY, bash("ls"), FIX)
    blocked = Blocked(cluster, run_id)
    second = cluster.add_worker().wait_until_ready()

    first.stop() if fate == "killed" else relay.cut()
    blocked.release()
    assert site.event("conversation_renewed", run_id)["reason"] == "worker_lost"
    first.start() if fate == "killed" else relay.restore()

    assert shop.settled(run_id).state == "success"
    assert cluster.placement(run_id).worker == second.name
    assert committed(site, run_id) == ["M\tapp.py", "A\tkept.txt"]
    assert told(site, "Fix")[0] == "app.py\nkept.txt\n"
    for part in "Made kept.txt.", "I wrote lost.txt.", "redo what is lost":
        assert part in said(site.model.last("Fix"))
    assert [step.step_id for step in site.query(progress.steps, run_id)] == ["step-1", "step-2"]
    eventually(lambda: not first.workspace(run_id).exists())


def test_sigterm_drains_a_worker(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    worker = cluster.add_worker("--slots", "2")
    site.start()
    blocked = Blocked(cluster, first := site.submit("First", BLOCK, FIX))

    worker.process.terminate()
    eventually(lambda: site.query(workers.get, worker.name).state == "draining")
    second = site.parked(site.submit("Second", FIX))
    blocked.release()

    assert worker.process.wait(60) == 0
    assert shop.settled(first).state == "success"
    assert site.query(workers.get, worker.name).state == "stopped"
    assert not site.model.requests["Second"]
    cluster.add_worker()
    assert shop.settled(second.id).state == "success"


def test_killing_a_run_ends_its_command_and_keeps_its_work(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    cluster.add_worker()
    site.start()
    nap = f"sleep 600.{secrets.randbelow(10**9)}"
    run_id = site.submit("Stuck", FIX, bash(nap))
    eventually(lambda: processes_with(nap))

    assert site.cli("session", "kill", run_id).returncode == 0

    eventually(lambda: not processes_with(nap))
    assert shop.settled(site.submit("Next", FIX)).state == "success"
    record = shop.checkout(run_id).record_path
    assert (record / "refs/heads/checkpoint").exists()


def test_a_killed_run_sends_its_work_while_the_proofs_files_are_still_written(shop, site, cluster):
    endless_copy = (
        "import threading; from workrail_actors.workspace.spare import Spare\n"
        "Spare.mark_unused = lambda _: threading.Event().wait()\n"
        "from workrail_actors.cli.worktrain import main; main()"
    )
    shop.on_webhooks(runsOn="any", checks="true")
    cluster.add_worker(command=[sys.executable, "-c", endless_copy])
    site.start()
    run_id = site.submit("Fix", FIX, held := Hold())
    held.wait_until_reached()

    site.order(run_id, "kill")

    record = shop.checkout(run_id).record_path
    eventually((record / "refs/heads/checkpoint").exists)
    assert git(record, "show", "checkpoint:app.py") == "new"


@pytest.mark.parametrize("ends", ["while it is away", "after it is back"])
def test_after_kill_9_the_daemon_collects_a_commands_result(shop, site, cluster, ends):
    shop.on_webhooks(runsOn="any")
    cluster.add_worker()
    site.start()
    blocked = Blocked(cluster, run_id := site.submit("Fix", FIX, BLOCK, bash("wc -l .git/starts")))

    site.stop(signal.SIGKILL)
    if ends == "while it is away":
        blocked.release()
    site.start()
    site.event("session_resumed", run_id)
    blocked.release()

    assert shop.settled(run_id).state == "success"
    assert told(site, "Fix")[1:] == ["released\n", "1 .git/starts\n"]
    assert site.events("conversation_renewed") == []


def test_after_kill_9_a_check_that_was_running_is_not_run_again(
    shop, site, cluster, tmp_path_factory
):
    shared = tmp_path_factory.mktemp("shared")
    command = f"cd {shared}; echo >> starts; until [ -e go ]; do sleep 0.05; done"
    shop.on_webhooks(runsOn="any", sandbox={"write": [str(shared)]}, checks=command)
    cluster.add_worker()
    site.start()
    run_id = site.submit("Fix", FIX)
    eventually((shared / "starts").exists)

    site.stop(signal.SIGKILL)
    site.start()
    (shared / "go").touch()

    assert shop.settled(run_id).state == "success"
    assert (shared / "starts").read_text() == "\n"
    assert committed(site, run_id) == ["M\tapp.py"]


def test_runs_park_while_temporal_is_away_and_lose_no_command(shop, site, own_cluster):
    shop.on_webhooks(runsOn="any")
    own_cluster.add_worker()
    site.start()
    run_id = site.submit("Fix", FIX, BLOCK, bash("wc -l .git/starts"))
    blocked = Blocked(own_cluster, run_id)

    own_cluster.temporal.kill()
    assert eventually(lambda: site.run(run_id).reason) == "cluster_unreachable"
    assert site.http.get(f"{site.url}/health").json()["status"] == "degraded"
    blocked.release()
    own_cluster.temporal.start()

    assert shop.settled(run_id).state == "success"
    assert told(site, "Fix")[1:] == ["released\n", "1 .git/starts\n"]
    eventually(lambda: site.http.get(f"{site.url}/health").json()["status"] == "ok")


def test_a_worker_of_another_version_is_refused_with_the_reason(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    worker = cluster.add_worker(command=OTHER_VERSION)
    site.start()

    assert worker.process.wait(60) == 1
    assert "The worker speaks protocol 0" in worker.output()
    assert site.query(workers.get, worker.name).state == "refused"


def test_a_busy_worker_exits_when_its_daemon_comes_back_as_another_version(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    worker = cluster.add_worker()
    site.start()
    run_id = site.submit("Fix", BLOCK)
    Blocked(cluster, run_id)

    site.stop(signal.SIGKILL)
    site.start(OTHER_VERSION)

    assert worker.process.wait(60) == 1
    assert "and the daemon 0" in worker.output()
    assert "Traceback" not in worker.output()


def test_a_run_that_waits_for_a_worker_is_offered_again_under_a_new_key(shop, site, cluster):
    shop.on_webhooks(runsOn="any")
    site.start()
    run = site.parked(site.submit("Fix", FIX))
    site.stop()

    site.env["WORKRAIL_CLUSTER_KEY"] = key = secrets.token_hex(16)
    site.start()
    cluster.add_worker(WORKRAIL_CLUSTER_KEY=key)

    assert shop.settled(run.id).state == "success"


def test_a_parent_and_its_children_outlive_their_worker(shop, site, cluster):
    shop.on_webhooks(runsOn="any", workflowId="two-steps")
    cluster.set_timeout(SHORT_TIMEOUT_S)
    first = cluster.add_worker()
    site.start()
    site.model.plan("child", BLOCK, SUMMARY, bash("cp by-parent by-child"))
    spawn = call("spawn_agent", agents=[{"workflowId": "one-step", "goal": "child"}])
    run_id = site.submit("Parent", bash("touch by-parent"), spawn, SUMMARY)
    Blocked(cluster, run_id)
    cluster.add_worker()

    first.stop()

    assert shop.settled(run_id).state == "success"
    assert [child.state for child in site.query(runs.children, run_id)] == ["success"]
    assert committed(site, run_id) == ["A\tby-child", "A\tby-parent"]


@pytest.mark.parametrize("then", ["it restarts", "another comes"])
def test_a_worker_that_dies_during_proof_costs_no_work(shop, site, cluster, tmp_path_factory, then):
    shared = tmp_path_factory.mktemp("shared")
    command = f"grep new app.py; cd {shared}; test -e begun || {{ touch begun; sleep 600; }}"
    shop.on_webhooks(runsOn="any", sandbox={"write": [str(shared)]}, checks=command)
    cluster.set_timeout(SHORT_TIMEOUT_S)
    first = cluster.add_worker()
    site.start()
    run_id = site.submit("Fix", FIX)
    eventually((shared / "begun").exists)

    first.stop()
    first.start() if then == "it restarts" else cluster.add_worker()

    run = shop.settled(run_id)
    assert run.state == "success", run.detail
    assert committed(site, run_id) == ["M\tapp.py"]
    assert site.query(progress.evidence, run_id)


def test_runs_on_a_worker_go_on_after_a_restore_on_another_machine(shop, site, cluster):
    shop.on_webhooks(runsOn="any", workflowId="two-steps")
    worker = cluster.add_worker()
    site.start()
    working = site.submit("Fix", FIX, advance(), bash("touch lost.txt"), BLOCK, SUMMARY)
    Blocked(cluster, working)
    waiting = site.parked(site.submit("Waiting", FIX)).id
    archive, new = back_up(site), move_out(site)

    restore(new, archive)
    new.start()

    for run_id in working, waiting:
        assert new.ended(run_id).state == "success"
        eventually(lambda run_id=run_id: not worker.workspace(run_id).exists())
        assert committed(new, run_id) == ["M\tapp.py"]
