"""A diff of any size is streamed: by the daemon, the console and the command line."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.console import ask
from tests.support.model import bash
from tests.support.shop import Shop, verdict
from tests.support.writable_forges import WritableGitHub

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")

# 54 MB: half in 27,000 lines, and half in one.
LINES = "seq -f '%0999g' 27000 > tests/lines.txt"
ONE_LINE = "head -c 27000000 /dev/zero | tr '\\0' , > package.json"


def peak_mb(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10
    )


def test_a_54_mb_change_is_scanned_committed_and_shown_in_little_memory(site):
    Shop(site).on_webhooks(checks=["true"], proof="checks")
    daemon = site.start()
    small = site.finish("Small", bash("echo new > app.py"))
    ask(site, f"/runs/{small.id}?tab=changes")
    before = peak_mb(daemon)

    run = site.finish("Large", bash(f"mkdir tests; {LINES}; {ONE_LINE}"))
    tab = ask(site, f"/runs/{run.id}?tab=changes").text
    pages = [ask(site, path).text for path in re.findall(r'href="([^"]*/changes/\w+)"', tab)]

    assert (run.state, "+27,001" in tab, len(pages)) == ("success", True, 2)
    assert "the rest of this line is left out" in pages[0]
    assert peak_mb(daemon) - before < 27
    command = site.spawn("session", "diff", run.id, stdout=subprocess.PIPE)
    assert len(command.stdout.read(1000)) == 1000
    at_start = peak_mb(command)
    assert len(command.stdout.read(53_000_000)) == 53_000_000
    assert peak_mb(command) - at_start < 10
    assert peak_mb(command) < before


def test_a_54_mb_pull_request_is_reviewed_in_little_memory(site):
    hub = Shop(site, site.cleanup.enter_context(WritableGitHub()))
    hub.on_pulls()
    daemon = site.start()
    hub.settled(hub.propose({"app.py": "new\n"}, verdict(("app.py", 1, "Wrong.")))[1])
    before = peak_mb(daemon)
    large = {"lines.txt": f"{'x' * 999}\n" * 54_000}

    _, run_id = hub.propose(large, verdict(("lines.txt", 53_999, "Too long.")), branch="large")

    assert hub.settled(run_id).state == "success"
    assert peak_mb(daemon) - before < 40
