"""Benchmarks of workers: what a remote call costs, and how the rate grows with their number."""

import statistics
import time

from benchmarks.measurements import Figure, all_ended, cpu_s, memory_mb, ms, post, start_warm
from tests.support.cluster import Cluster, Temporal
from tests.support.model import advance, bash, blocks
from tests.support.shop import Shop
from tests.support.waiting import eventually

_CALLS, _WAITS_S, _RUNS_EACH = 40, (10, 30), 3


def _cluster(site):
    (folder := site.root / "temporal").mkdir()
    return Cluster(site, site.cleanup.enter_context(Temporal(folder)))


def remote(site):
    cluster, shop, model = _cluster(site), Shop(site), site.model
    shop.on_webhooks(runsOn="any")
    site.trigger("local", workflowId="one-step", autoCommit=True)
    site.start()
    cluster.add_worker().wait_until_ready()

    def turn_s(trigger_id, command):
        model.forget_times()
        moves = (bash(f"{command} # {n}") for n in range(_CALLS))
        run_id = site.submit(f"{trigger_id} {command}", *moves, trigger_id=trigger_id)
        eventually(lambda: all_ended(site))
        assert site.run(run_id).state == "success"
        return statistics.median(model.gaps())

    for size, command in ("4 kB", "seq 1000"), ("24 kB", "seq 5000"):
        local, far = turn_s("local", command), turn_s("hook", command)
        measured = f"{ms(far - local)} ({ms(far)} against {ms(local)})"
        yield Figure(f"A remote tool call of {size} adds", measured, "100 ms")


def workers(site):
    cluster = _cluster(site)
    Shop(site).on_webhooks(runsOn="any", checks="true")
    site.configure(maxConcurrentSessions=10)
    pid = start_warm(site)

    def runs_a_minute(count, wait_s):
        wait = bash(f"sleep {wait_s}; echo new > app.py")
        site.model.otherwise = lambda request: advance() if blocks(request, "tool_use") else wait
        added = [cluster.add_worker() for _ in range(count - len(cluster.workers))]
        for worker in added:
            worker.wait_until_ready()
        runs, began, cpu = count * _RUNS_EACH, time.time(), cpu_s(pid)
        for number in range(runs):
            post(site.url, f"Job {number} of {runs}, for {wait_s} s")
        eventually(lambda: all_ended(site), 600)
        assert {run.state for run in site.all_runs()} == {"success"}
        return runs * 60 / (time.time() - began), (cpu_s(pid) - cpu) / runs

    alone = [runs_a_minute(1, wait_s)[0] for wait_s in _WAITS_S]
    for wait_s, one in zip(_WAITS_S, alone, strict=True):
        eight, cpu = runs_a_minute(8, wait_s)
        measured = f"{one:.1f}; {eight:.1f}: {eight / one:.1f} times"
        yield Figure(f"Runs of {wait_s} s a minute on 1 worker; on 8", measured, "7 times")
        yield Figure("The daemon's own CPU for each of those runs", ms(cpu))
    yield Figure("A worker's memory", f"{memory_mb(cluster.workers[0].process.pid):.0f} MB")
