"""Benchmarks of the daemon: start-up, webhooks, turns and load."""

import json
import signal
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.measurements import (
    Figure,
    all_ended,
    cpu_s,
    flood,
    median_ms,
    memory_mb,
    ms,
    post,
    settle,
    start_warm,
    timed,
)
from tests.support.billing import billed_tokens, bills, requests_with_slow_checks, sixty_turns
from tests.support.clock import FakeClock
from tests.support.editors import free_port
from tests.support.model import Hold, advance, bash, results
from tests.support.releases import RELEASES, Release
from tests.support.site import WORKTRAIN, Site
from tests.support.waiting import eventually
from workrail_actors.demo.model import reply


def start(site):
    site.trigger()
    site.env["WORKRAIL_TRIGGER_PORT"] = str(port := free_port())

    def accepted():
        with suppress(ConnectionError):
            post(f"127.0.0.1:{port}", "Start")
            return True
        return False

    starts = []
    for _ in range(7):
        began = time.time()
        with (site.root / "daemon.log").open("ab") as log:
            site.process = site.spawn("daemon", stderr=log)
        eventually(accepted)
        starts.append(time.time() - began)
        site.stop(signal.SIGKILL)
    yield Figure("Daemon start to first accepted webhook", median_ms(starts), "490 ms", "490 ms")

    pid = start_warm(site)
    before = cpu_s(pid)
    time.sleep(20)
    yield Figure("Idle CPU in 20 s", f"{cpu_s(pid) - before:.2f} s", "0.05 s", "0.11 s")


def dispatch(site):
    site.trigger()
    start_warm(site)
    delays = []
    for number in range(30):
        site.model.asked.clear()
        began = time.time()
        post(site.url, f"Job {number}")
        eventually(lambda: all_ended(site))
        delays.append(site.model.asked[0] - began)
    yield Figure("Webhook to model request", median_ms(delays), "15 ms", "48 ms")


def _gaps(site, goal, moves):
    """Run the moves, and return the time from each reply to the next request."""
    model = site.model
    model.forget_times()
    run_id = site.submit(goal, *moves)
    eventually(lambda: len(model.answered) == len(moves))
    assert site.event("session_completed", run_id)["outcome"] == "success"
    return model.gaps()


def _bare_gaps(site, goal, moves):
    """The same for `bare_loop`, from the first request of the run that had this goal."""
    model, first = site.model, site.root / "first.json"
    first.write_text(json.dumps(model.requests[goal][0]))
    model.plan(goal, *moves)
    model.forget_times()
    script = Path(__file__).with_name("bare_loop.py")
    subprocess.run([sys.executable, script, model.url, first], cwd=site.workspace, check=True)
    assert len(model.answered) == len(moves)
    return model.gaps()


def _first_release(site):
    """A second site with the same model, and the command that starts the first release there."""
    old = Site(site.root / "old", site.model)
    site.cleanup.enter_context(old.cleanup)
    return old, Release(RELEASES[0], site.root / "release").worktrain


def _speed_up(now, before):
    return f"{ms(now)}: {before / now:.1f} times as fast as the release's {ms(before)}"


def commands(site):
    """Sixty `Bash` calls of 4 kB, on this code, the first release and a bare loop, in turn."""
    old, released = _first_release(site)
    for each, command in (site, WORKTRAIN), (old, released):
        for number in range(60):
            (each.workspace / f"{number}.txt").write_text(f"{f'File {number} ':.<79}\n" * 50)
        each.trigger(workflowId=each.workflow("one-step", "Study the files."))
        start_warm(each, command=command)
    moves = [*(bash(f"cat {number}.txt") for number in range(60)), advance()]
    ways = (_gaps, site, "new"), (_gaps, old, "old"), (_bare_gaps, site, "new")
    rounds = [[sum(run(s, f"{goal} {n}", moves)) for run, s, goal in ways] for n in range(5)]
    now, before, bare = map(statistics.median, zip(*rounds, strict=True))
    tokens = [billed_tokens(site.model.requests[f"{goal} 0"][:61]) for goal in ("new", "old")]
    memory = [memory_mb(each.process.pid) for each in (site, old)]
    yield Figure("60 commands: host time", _speed_up(now, before), "2.5 times")
    yield Figure("60 commands: a bare loop", f"{ms(bare)}: {before / bare:.1f} times")
    yield Figure("60 commands: memory", "{:.0f} MB; the release {:.0f}".format(*memory), "no more")
    yield Figure("60 commands: billed tokens", "{:,}; the release {:,}".format(*tokens), "3% more")


def turns(site):
    """In turn with the first release, which is as fast as WorkRail at this."""
    old, released = _first_release(site)
    moves, old_moves, model = sixty_turns(site), sixty_turns(old), site.model
    for each, command in (site, WORKTRAIN), (old, released):
        each.trigger(workflowId="five-steps")
        start_warm(each, command=command)
    rounds, old_rounds = [], []
    for goal in "abcde":
        rounds.append(_gaps(site, goal, moves))
        old_rounds.append(_gaps(old, goal.upper(), old_moves))
    now, before = (statistics.median(map(sum, each)) for each in (rounds, old_rounds))
    assert sum(result["content"].count(" row ") for result in results(model.last("a"))) == 55 * 50

    def turn(tool):
        pairs = (pair for gaps in rounds for pair in zip(moves, gaps, strict=False))
        return median_ms(gap for move, gap in pairs if move["name"] == tool)

    tokens = billed_tokens(model.requests["a"])
    yield Figure("60 turns: billed input tokens", f"{tokens:,}", "320,000", "2,232,392")
    yield Figure("60 turns: host time", _speed_up(now, before), "2 times", "740 ms, no sandbox")
    yield Figure("Host time for one advance", turn("continue_workflow"), "10 ms", "38 ms")
    yield Figure("Host time for one Bash; one Read", f"{turn('Bash')}; {turn('Read')}")


def long(site):
    """The daemon's CPU time for one run of many steps."""
    site.configure(maxDailyCostUsd=10**6)
    for count in 20, 200, 2000:
        workflow = site.workflow(f"steps-{count}", *(f"Do part {n}." for n in range(count)))
        limits = {"maxTurns": 10**4, "maxCostUsd": 10**4}
        site.trigger(f"hook-{count}", workflowId=workflow, agentConfig=limits)
    # The stand-in would take longer to check each long request than the daemon takes to send it.
    site.model.answer = lambda *request: reply(advance())
    pid = start_warm(site)

    def cost(count):
        before = cpu_s(pid)
        run_id = site.submit("Walk", trigger_id=f"hook-{count}")
        while not all_ended(site):
            pass
        assert site.run(run_id).steps_done == count
        return cpu_s(pid) - before

    cost(20)  # pays for the imports
    rounds = [(cost(200), cost(2000)) for _ in range(5)]
    few, many = map(statistics.median, zip(*rounds, strict=True))
    measured = f"{many / few:.1f} times: {ms(many)} and {ms(few)}"
    yield Figure("2,000 steps against 200: CPU", measured, "11 times")


def cache(site):
    warm, cold, hour = bills(requests_with_slow_checks(site, FakeClock(), minutes=6))
    yield Figure("65 turns, five 6-minute checks: billed input tokens", f"{warm:,}")
    yield Figure("The same, with the one-hour cache; with neither", f"{hour:,}; {cold:,}")


def slow_checks(site):
    sent = requests_with_slow_checks(site, FakeClock(), minutes=10, reads=8)
    for price in 0.1, 0.05:  # the second is the default model's
        warm, cold, _ = bills(sent, price)
        name = f"A 10-minute check in every ten turns: billed tokens, a read at {price}"
        yield Figure(name, f"{warm:,}: {warm / cold:.0%} of {cold:,} with no refreshes", "50%")


def load(site):
    site.trigger(workflowId=site.workflow("five-steps", *["Go on."] * 5))
    site.configure(maxConcurrentSessions=100, maxDailyCostUsd=10**6)
    pid = start_warm(site)
    site.finish("Warm up")
    rates, slowest, memory, finished = [], [], [], []

    def done():
        memory.append(memory_mb(pid))
        return all_ended(site)

    for _ in range(5):
        settle(pid)
        began = time.time()
        answers = flood(site, [f"Job {number}" for number in range(100)])
        eventually(done)
        ends = [run.ended_at for run in site.all_runs()[-100:] if run.state == "success"]
        finished.append(len(ends))
        rates.append(len(ends) / (max(ends) - began))
        slowest.append(sorted(answers)[98])
        site.model.requests.clear()
    yield Figure("100 runs at once: finished", str(min(finished)), "100", "60")
    yield Figure("100 runs at once: rate", f"{statistics.median(rates):.0f}/s", "20/s", "4.5/s")
    yield Figure("100 runs at once: peak memory", f"{max(memory):.0f} MB", "130 MB", "286 MB")
    spread = f"{median_ms(slowest)}, at worst {ms(max(slowest))}"
    yield Figure("100 runs at once: webhook p99", spread, "100 ms", "404 ms")


def queue(site):
    site.trigger()
    site.model.otherwise = hold = Hold()
    site.cleanup.callback(hold.release)
    start_warm(site)
    seconds = timed(flood, site, [f"Job {number}" for number in range(10_000)])
    yield Figure("10,000 queued: accept rate", f"{10_000 / seconds:,.0f}/s", "500/s")

    site.stop(signal.SIGKILL)
    site.model.asked.clear()
    began = time.time()
    site.start()
    first = eventually(lambda: site.model.asked)[0]
    assert len(site.all_runs()) == 10_000
    yield Figure("10,000 queued: restart to first model request", ms(first - began), "3,000 ms")
