"""Random kills and faults of the host, under load. CHAOS_KILLS and CHAOS_FAULTS say how many."""

import os
import random
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from itertools import cycle, islice, pairwise

import pytest
import requests

from tests.support import chaos
from tests.support.disk import SmallDisk
from tests.support.forge import Answer
from tests.support.model import advance, bash, blocks, results
from tests.support.shop import hand_off
from tests.support.waiting import eventually
from workrail_actors.store import progress, transcripts, trigger_state

KILLS = int(os.environ.get("CHAOS_KILLS", 12))
FAULTS = int(os.environ.get("CHAOS_FAULTS", 5))
SEED = int(os.environ.get("CHAOS_SEED", 1))
COMMAND = [sys.executable, chaos.__file__]
FAILED = ("error", "timeout", "stuck", "killed")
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


def mender(request):
    """Writes its file until it sees that succeed, and then submits. A round has another file."""
    is_round = "The job test failed" in request["messages"][0]["content"][0]["text"]
    answers = results(request)
    if answers and not answers[-1].get("is_error") and "written" in answers[-1]["content"]:
        return hand_off()
    return bash(
        f"echo new > {'round.txt' if is_round else 'app.py'} && echo written {len(answers)}"
    )


class BadHost:
    """Each fault lasts for as long as its `with` block."""

    KINDS = ("full_disk", "removed_folders", "forge_outage", "clock_jump", "workspace_away")

    def __init__(self, shop, strike, dice):
        self.site, self.forge, self.strike, self.dice = shop.site, shop.forge, strike, dice
        self.disk, self.git_server = SmallDisk(shop.site, 64 + 2 * FAULTS), shop.over_http()

    @contextmanager
    def full_disk(self):
        self.disk.fill(leave_mb=self.dice.choice([0, 0, 0.05, 0.5]))
        yield
        self.disk.free()

    @contextmanager
    def removed_folders(self):
        """The clones, or the scratch folders, of all runs. This fails if one is being written."""
        folders = (self.site.state / self.dice.choice(["worktrees", "worktrees", "runs"])).glob("*")
        subprocess.run(["rm", "-rf", *folders], capture_output=True)
        yield

    @contextmanager
    def forge_outage(self):
        """Either all is down, or writes take effect and their answers are lost."""
        answer = self.dice.choice([Answer(503, {"message": "Down"}), None])
        self.git_server.down = down = self.dice.random() < 0.5
        for method in ["POST", "PATCH", *["GET"] * down]:
            self.forge.fail(method, "", answer, times=10_000, applied=not down)
        yield
        self.git_server.down = False
        self.forge.mend()

    @contextmanager
    def clock_jump(self):
        self.strike("clock")
        yield
        self.strike("clock")  # a daemon that was killed meanwhile gets no signal

    @contextmanager
    def workspace_away(self):
        away = self.site.workspace.rename(self.site.root / "away")
        yield
        away.rename(self.site.workspace)


@pytest.mark.timeout(240 + FAULTS * 30)
@pytest.mark.mounts
def test_every_issue_gets_one_pull_request_and_one_round_on_a_bad_host(hub, site, model, strike):
    dice, forge, repo, issues, red = random.Random(SEED), hub.forge, hub.repo, [], set()
    host, faults = BadHost(hub, strike, dice), Counter()
    model.otherwise, forge.remaining = mender, 10**9
    site.configure(maxConcurrentSessions=4)
    hub.on_issues(poll_s=1, checks="grep -q new app.py", maxQueueDepth=10_000)
    site.start(COMMAND)
    eventually(lambda: (state := site.query(trigger_state.load, "issues")) and state.polled_at)

    def all_merged():
        """As CI and a maintainer would: fail a first commit, and merge after the round's report."""
        assert site.process.poll() is None, site.output()
        runs = site.all_runs()
        assert [(run.reason, run.detail) for run in runs if run.state in FAILED] == []
        for pull in (pull for pull in forge.pulls if pull.open):
            if pull.number not in red:
                red.add(pull.number)
                forge.report_ci(pull.branch, "test", "failure")
            elif "latest follow-up" in pull.body:
                forge.merge(pull)
        merged = sum(bool(pull.merged) for pull in forge.pulls)
        return merged >= len(issues) and all(run.ended_at for run in runs)

    def asked():
        return sum(map(len, list(model.requests.values())))

    for kind in dice.sample([*islice(cycle(BadHost.KINDS), FAULTS)], FAULTS):
        target = asked() + dice.randint(1, 4)
        issues.append(forge.open_issue(f"Job {len(issues)}", labels=["worktrain"]))
        eventually(lambda t=target: all_merged() or asked() >= t, 120)
        time.sleep(dice.uniform(0, 0.3))  # so that it also strikes between two model calls
        with getattr(host, kind)():
            faults[kind] += 1
            time.sleep(dice.uniform(0.2, 2))  # how long the fault lasts
            if killed := dice.random() < 0.3:
                faults["kill"] += 1
                site.stop(signal.SIGKILL)
        if killed:
            site.start(COMMAND)

    eventually(all_merged, 120 + FAULTS * 10)
    runs = [hub.settled(run.id) for run in site.all_runs()]
    assert Counter(run.workflow_id for run in runs) == dict.fromkeys(
        ["one-step", "wr.follow-up"], len(issues)
    )
    assert {run.state for run in runs} == {"success"}
    assert max(Counter(e["sessionId"] for e in site.events("session_completed")).values()) == 1
    assert len(forge.pulls) == len(repo.branches()) - 1 == len(issues)
    for pull in forge.pulls:
        assert repo.tip(f"{pull.branch}~2") == repo.tip("main")
        assert repo.changed(pull.branch) == ["app.py", "round.txt"]
        assert repo.read(pull.branch, "app.py") == repo.read(pull.branch, "round.txt") == "new"
    assert [len(forge.posts(issue, "status")) for issue in issues] == [1] * len(issues)
    for item in forge.items:
        markers = re.findall("<!-- worktrain:.*?-->", "".join(c.body for c in item.comments))
        assert len(markers) == len(set(markers))
    eventually(lambda: site.http.get(f"{site.url}/health").json() == {"status": "ok"})
    parks = Counter(event["reason"] for event in site.events("session_parked"))
    crashes = [event["cause"] for event in site.events("actor_restarted")]
    print(f"{dict(faults)}: {len(runs)} runs, parked {dict(parks)}, actors crashed {crashes}")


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
