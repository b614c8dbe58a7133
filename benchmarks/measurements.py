"""What the benchmarks share: timing, CPU and memory readings, and sending webhooks."""

import http.client
import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from tests.support.model import Model
from tests.support.waiting import eventually


class Figure(NamedTuple):
    name: str
    measured: str
    target: str = ""
    workrail: str = ""


class TimedModel(Model):
    """Records when each request has fully arrived, and when its response is ready."""

    def __init__(self):
        super().__init__()
        self.asked, self.answered = [], []

    def answer(self, *request):
        self.asked.append(time.time())
        response = super().answer(*request)
        self.answered.append(time.time())
        return response

    def forget_times(self):
        self.asked.clear()
        self.answered.clear()

    def gaps(self):
        """The time from each reply to the next request."""
        return [b - a for a, b in zip(self.answered, self.asked[1:], strict=False)]


def ms(seconds):
    return f"{seconds * 1000:,.{1 if seconds < 0.02 else 0}f} ms"


def median_ms(seconds):
    return ms(statistics.median(seconds))


def timed(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def cpu_s(pid, children=False):
    """With `children`, it includes the child processes that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11 : 15 if children else 13])) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid):
    """The proportional set size, in which processes split the pages that they share."""
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0]) / 1024


def settle(pid):
    """Wait until the process is idle."""

    def is_idle():
        before = cpu_s(pid)
        time.sleep(0.3)
        return cpu_s(pid) == before

    eventually(is_idle)


def start_warm(site, **options):
    """Start the daemon, let it finish its imports, and return its pid."""
    pid = site.start(**options).pid
    settle(pid)
    return pid


def post(address, goal):
    """One webhook on a new connection, by a client that takes little of the machine's time."""
    with closing(http.client.HTTPConnection(address.removeprefix("http://"))) as link:
        link.request("POST", "/webhook/hook", json.dumps({"goal": goal}).encode())
        response = link.getresponse()
        assert response.status == 202, response.read()


def flood(site, goals):
    """Send the webhooks from 20 threads, and return the time that each response took."""
    with ThreadPoolExecutor(20) as senders:
        return list(senders.map(lambda goal: timed(post, site.url, goal), goals))


def all_ended(site):
    """Whether every run has ended. It sleeps first, as polling takes CPU from the daemon."""
    time.sleep(0.1)
    assert site.process.poll() is None, site.output()
    query = "SELECT 1 FROM runs WHERE ended_at IS NULL LIMIT 1"
    return not site.query(lambda db: db.execute(query).fetchone())
