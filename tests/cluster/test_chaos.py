"""Workers, the daemon and Temporal are killed at random under load, and one worker is cut off.

CLUSTER_RUNS and CLUSTER_KILLS set how many runs and kills, and CHAOS_SEED which.
"""

import os
import random
import signal
from collections import Counter

import pytest

from tests.support.model import Hold, advance, bash, blocks, said
from tests.support.waiting import eventually
from workrail_actors.demo.model import say
from workrail_actors.store import placements, progress

RUNS = int(os.environ.get("CLUSTER_RUNS", 12))
KILLS = int(os.environ.get("CLUSTER_KILLS", 3))
SEED = int(os.environ.get("CHAOS_SEED", 1))
VICTIMS = ["worker", "daemon", "temporal", "worker"]


def agent(request):
    """Each step adds its number to a file, unless it is there, as a careful agent would."""
    if request.get("tool_choice") == {"type": "none"}:
        return say("I was writing the file.")
    calls, answers = blocks(request, "tool_use"), blocks(request, "tool_result")
    if calls and calls[-1]["name"] == "Bash" and answers[-1]["content"] == "written\n":
        return advance()
    step = 2 if "Second step." in said(request) else 1
    return bash(f"grep -qs {step} steps || echo {step} >> steps; sleep 0.2; echo written")


@pytest.mark.timeout(300 + RUNS * 5 + KILLS * 30)
def test_every_run_ends_in_one_proved_delivery(hub, site, own_cluster):
    cluster, dice, kills = own_cluster, random.Random(SEED), Counter()
    delivery = {"token": hub.forge.token, "forge": "github", "baseUrl": hub.forge.api_url}
    hub.over_http()
    site.trigger(runsOn="any", autoOpenPR=True, delivery=delivery, checks="grep 2 steps")
    site.configure(maxConcurrentSessions=6, maxDailyCostUsd=10_000)
    site.model.otherwise = agent
    cluster.set_timeout(8)
    relay = cluster.relay()
    cut_off = cluster.add_worker(TEMPORAL_ADDRESS=relay.address)
    site.start()
    run_ids = []

    def ended():
        return sum(bool(run.ended_at) for run in site.all_runs())

    def lease_of(worker):
        """Its lease, once that run's agent is at work."""
        held = (p for p in site.query(placements.leased) if p.worker == worker.name)
        return next((p.lease_id for p in held if p.is_claimed and site.run(p.root_id).turns), None)

    def submit_until(count):
        run_ids.extend(site.submit(f"job-{n}.") for n in range(len(run_ids), count))

    run_ids.append(site.submit("job-0.", agent, hold := Hold(agent)))
    hold.wait_until_reached()
    lease_id = lease_of(cut_off)
    others = [cluster.add_worker() for _ in range(3)]
    submit_until(4)
    relay.cut()
    hold.release()
    eventually(lambda: cluster.placement(run_ids[0]).lease_id != lease_id)
    eventually(lambda: site.events("conversation_renewed"), 120)
    relay.restore()

    for number, victim in enumerate(dice.sample((VICTIMS * KILLS)[:KILLS], KILLS), 1):
        done = len(run_ids) - 2
        submit_until(4 + (RUNS - 4) * number // KILLS)
        eventually(lambda done=done: ended() >= done, 300)
        kills[victim] += 1
        if victim == "daemon":
            site.stop(signal.SIGKILL)
            site.start()
        elif victim == "temporal":
            cluster.temporal.kill()
            cluster.temporal.start()
        else:
            worker = dice.choice([w for w in cluster.workers if lease_of(w)] or others)
            worker.stop()
            if kills[victim] % 2:  # its machine is replaced
                worker.folder.rename(worker.folder.with_name(f"lost-{number}"))
            worker.start()

    eventually(lambda: ended() == RUNS, 300)
    assert [hub.settled(run_id).state for run_id in run_ids] == ["success"] * RUNS
    assert sorted(p.branch for p in hub.forge.pulls) == sorted(f"worktrain/{i}" for i in run_ids)
    for run_id in run_ids:
        evidence, branch = site.query(progress.evidence, run_id), f"worktrain/{run_id}"
        assert (evidence.headline, evidence.commit) == ("Proved", hub.repo.tip(branch))
        assert hub.repo.read(branch, "steps") == "1\n2"
        assert [step.step_id for step in site.query(progress.steps, run_id)] == ["step-1", "step-2"]
    eventually(lambda: not site.query(placements.leased))
    moved = len(site.events("conversation_renewed"))
    print(f"{dict(kills)}: {RUNS} runs, which went on in a new folder {moved} times")
