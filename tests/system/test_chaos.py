"""The daemon and its actors are killed at random under load. CHAOS_KILLS sets how many times."""

import os
import random
import signal
import sys
from collections import Counter
from itertools import pairwise

import pytest
import requests

from tests.support import chaos
from tests.support.model import advance, bash, blocks
from tests.support.waiting import eventually
from workrail_actors.store import progress, transcripts

KILLS = int(os.environ.get("CHAOS_KILLS", 12))
SEED = int(os.environ.get("CHAOS_SEED", 1))
COMMAND = [sys.executable, chaos.__file__]
VICTIMS = ["daemon"] * 5 + ["Session", "Session", "Router", "Store", "Logger", "Web"]


def agent(request):
    """Each of its two steps has one effect. An interrupted effect is not tried again."""
    goal = request["messages"][0]["content"][0]["text"].split("\n")[2]
    made = len(blocks(request, "tool_use"))
    return advance() if made % 2 else bash(f"echo {goal}/{made // 2} >> ledger")


@pytest.fixture
def strike(site):
    site.env["CHAOS_VICTIM"] = str(victim_file := site.root / "victim")

    def strike(victim):
        victim_file.write_text(victim)
        site.process.send_signal(signal.SIGUSR2)

    return strike


@pytest.mark.timeout(120 + KILLS * 10)
def test_every_accepted_request_has_exactly_one_outcome(site, model, strike):
    dice, accepted, kills = random.Random(SEED), {}, Counter()
    model.otherwise = agent
    site.configure(maxConcurrentSessions=4)
    site.trigger()
    site.trigger("serial", concurrencyMode="serial", maxQueueDepth=10_000)
    site.start(COMMAND)

    def send(goal, trigger_id):
        """As a forge would: again and again under one delivery id, until it is accepted."""
        if site.process.poll() is not None:
            site.start(COMMAND)
        try:
            response = site.post({"goal": goal}, trigger_id, headers={"Idempotency-Key": goal})
        except requests.ConnectionError:
            return None
        return response.status_code == 202 and response.json()["sessionId"]

    def asked():
        return sum(map(len, list(model.requests.values())))

    for _ in range(KILLS):
        target = asked() + dice.randint(0, 10)
        for _ in range(3):
            goal, trigger_id = f"job-{len(accepted)}", dice.choice(["hook", "hook", "serial"])
            accepted[goal] = eventually(lambda g=goal, t=trigger_id: send(g, t))
        eventually(lambda t=target: asked() >= t or site.process.poll() is not None)
        kills[victim := dice.choice(VICTIMS)] += 1
        if victim == "daemon":
            site.stop(signal.SIGKILL)
        else:
            strike(victim)

    def all_ended():
        if site.process.poll() is not None:
            site.start(COMMAND)
        return all(run.ended_at for run in site.all_runs())

    eventually(all_ended, 60 + KILLS)
    assert {run.goal: run.id for run in site.all_runs()} == accepted
    assert len(site.all_runs()) == len(accepted)
    assert {run.state for run in site.all_runs()} == {"success"}
    assert max(Counter(e["sessionId"] for e in site.events("session_completed")).values()) == 1
    effects = Counter((site.workspace / "ledger").read_text().split())
    assert max(effects.values()) == 1
    interrupted = 0
    for goal, run_id in accepted.items():
        assert [step.step_id for step in site.query(progress.steps, run_id)] == ["step-1", "step-2"]
        messages = site.query(transcripts.messages, run_id, 1)
        answers = [m.content[0] for m in messages if m.content[0]["type"] == "tool_result"]
        assert len(answers) == site.run(run_id).turns == 4
        for step, answer in enumerate(answers[::2]):
            interrupted += "outcome is unknown" in answer["content"]
            assert effects[f"{goal}/{step}"] or "outcome is unknown" in answer["content"]
    serial = [run for run in site.all_runs() if run.trigger_id == "serial"]
    assert all(a.ended_at <= b.started_at for a, b in pairwise(serial))
    print(f"{dict(kills)}: {len(accepted)} requests, {interrupted} commands interrupted")


def test_a_core_actor_that_keeps_crashing_makes_the_daemon_exit_with_a_failure(site, strike):
    site.trigger()
    site.start(COMMAND)

    def crash_the_router():
        strike("Router")
        return site.process.poll() is not None

    eventually(crash_the_router)

    assert site.process.returncode == 1
    assert [event["attempt"] for event in site.events("actor_restarted")] == [1, 2, 3]
    assert site.event("daemon_stopped")["reason"] == "crash"
    assert "router kept crashing" in site.output()
