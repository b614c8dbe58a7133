"""Benchmark of the time that each sandbox adds to a command."""

import pytest

from benchmarks.measurements import Figure, median_ms, timed
from tests.support.sandboxes import BACKENDS, Host
from workrail_actors.cancel import Cancel


def sandboxes(site):
    def cat(sandbox):
        assert sandbox.run("cat README.md", timeout_s=60, cancel=Cancel()).exit_code == 0

    for name in *BACKENDS, "off":
        host = Host(site.root / name, name)
        host.make_checkout()
        try:
            sandbox = host.sandbox()
        except pytest.skip.Exception:
            measured = "not available"
        else:
            measured = median_ms([timed(cat, sandbox) for _ in range(60)])
            sandbox.close()
        target = "15 ms" if name == "sandlock" else ""
        yield Figure(f"One cat in a checkout, sandbox {name}", measured, target)
