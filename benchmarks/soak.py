"""Soak test: thousands of runs with injected faults, to reveal leaks."""

import random
import signal
import sys
from collections import Counter
from pathlib import Path

from benchmarks.measurements import (
    Figure,
    all_ended,
    cpu_s,
    flood,
    memory_mb,
    ms,
    settle,
    start_warm,
)
from tests.support import chaos
from tests.support.model import advance, bash
from tests.support.waiting import eventually
from workrail_actors.demo.model import call, error, reply_events, say, stream

RUNS, BATCH, WARM_UP = 5000, 500, 1000
# The model's replies, with weights. The last ends a run, as does one call repeated three times.
MOVES = [
    (85, lambda: advance()),
    (4, lambda: bash("echo $RANDOM; exit 2")),
    (3, lambda: call("NoSuchTool")),
    (2, lambda: say("I am done, I think.")),
    (2, lambda: error(529, "overloaded_error", "Overloaded")),
    (1, lambda: stream(list(reply_events([advance()]))[:3])),
    (2, lambda: None),
    (1, lambda: error(400, "invalid_request_error", "No")),
]


def soak(site):
    dice, (weights, moves) = random.Random(1), zip(*MOVES, strict=True)
    site.model.otherwise = lambda request: dice.choices(moves, weights)[0]()
    site.configure(maxConcurrentSessions=20, maxDailyCostUsd=10**6)
    site.trigger()
    site.env["CHAOS_VICTIM"] = str(victim := site.root / "victim")
    victim.write_text("Session")
    pid = start_warm(site, command=[sys.executable, chaos.__file__])

    def use_at_rest(cpu_before):
        settle(pid)
        threads, files = (len([*Path(f"/proc/{pid}/{part}").iterdir()]) for part in ("task", "fd"))
        return f"{memory_mb(pid):.0f} MB", threads, files, ms((cpu_s(pid) - cpu_before) / BATCH)

    uses = {}
    for sent in range(BATCH, RUNS + 1, BATCH):
        cpu = cpu_s(pid)
        flood(site, ["Soak"] * BATCH)
        site.process.send_signal(signal.SIGUSR2)
        eventually(lambda: all_ended(site))
        site.model.requests.clear()
        uses[sent] = use_at_rest(cpu)
    outcomes = Counter(run.state for run in site.all_runs())
    yield Figure("Soak: outcomes", ", ".join(f"{n:,} {state}" for state, n in outcomes.items()))
    samples = zip(uses[WARM_UP], uses[3000], uses[RUNS], strict=True)
    for name, values in zip(("memory", "threads", "open files", "CPU a run"), samples, strict=True):
        measured = "; ".join(map(str, values))
        yield Figure(f"Soak: {name} at 1,000; 3,000; 5,000 runs", measured, "flat")
