"""Workers, the daemon and Temporal die, stop or are cut off while a run is at work."""

import secrets
import signal
import sys

import pytest

from tests.support.cluster import Blocked
from tests.support.model import advance, bash, results, said
from tests.support.sandboxes import processes_with
from tests.support.shop import committed
from tests.support.waiting import eventually
from workrail_actors.demo.model import say
from workrail_actors.store import progress, workers

FIX = bash("echo new > app.py")
BLOCK = bash(Blocked.command)
SUMMARY = say("I wrote lost.txt.")
SHORT_TIMEOUT_S = 6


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
    other = (
        "from workrail_actors.cluster import messages; messages.VERSION = 0; "
        "from workrail_actors.cli.worktrain import main; main()"
    )
    worker = cluster.add_worker(command=[sys.executable, "-c", other])
    site.start()

    assert worker.process.wait(60) == 1
    assert "The worker speaks protocol 0" in worker.output()
    assert site.query(workers.get, worker.name).state == "refused"
