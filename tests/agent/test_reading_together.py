"""Reads and searches in one reply run side by side."""

import signal
import sys
import threading

from tests.support.model import bash, results
from tests.support.waiting import eventually
from workrail_actors.demo.model import call
from workrail_actors.workspace.tools.files import Read

# A daemon whose searches never end.
HANGING = """
import threading
from workrail_actors.workspace.tools.search import Grep
Grep.run = lambda *_: threading.Event().wait()
from workrail_actors.cli.worktrain import main
main()
"""


def read(name, **more):
    return call("Read", filePath=name, **more)


def texts(site):
    return [result["content"] for result in results(site.model.last("go"))]


def test_they_overlap_but_pass_no_call_that_writes_and_their_results_are_in_order(
    site, monkeypatch
):
    all_three, real = threading.Barrier(3, timeout=60), Read.run

    def run(self, context):
        all_three.wait()
        return real(self, context)

    monkeypatch.setattr(Read, "run", run)
    for name in "abc":
        (site.workspace / name).write_text(f"old {name}\n")
    site.trigger()
    site.start_here()
    before = [read("a"), call("Grep", pattern="old b"), read("missing"), read("c")]
    after = [read("c"), read("a"), read("b")]

    site.finish("go", [*before, bash("echo new > a; echo written"), *after])

    found = texts(site)
    assert found[:4] == ["1\told a", "b", "missing: No such file or directory.", "1\told c"]
    assert found[5:8] == ["1\told c", "1\tnew", "1\told b"]
    ends = site.events("tool_call_completed") + site.events("tool_call_failed")
    assert len(ends) == len(site.events("tool_call_started"))


def test_pages_of_one_file_add_up_as_they_would_one_after_another(site):
    for name in "whole", "gap":
        (site.workspace / name).write_text("line\n" * 30)
    site.trigger()
    site.start_here()
    pages = [read("whole", offset=offset, limit=10) for offset in (0, 10, 20)]
    pages += [read("gap", offset=offset, limit=10) for offset in (0, 20)]
    writes = [call("Write", filePath=name, content="new\n") for name in ("whole", "gap")]

    site.finish("go", pages, writes)

    assert "Wrote" in texts(site)[5]
    assert "Read on from offset 10" in texts(site)[6]


def test_after_a_kill_among_them_each_call_has_one_result_and_no_file_counts_as_read(site):
    (site.workspace / "a").write_text("old\n")
    site.trigger()
    site.start([sys.executable, "-c", HANGING])
    calls = [bash("echo once >> log"), read("a"), call("Grep", pattern="x"), bash("touch late")]
    run_id = site.submit("go", calls, call("Write", filePath="a", content="new\n"))
    eventually(lambda: len(site.events("tool_call_started")) == 3)

    site.stop(signal.SIGKILL)
    site.start()

    assert site.ended(run_id).state == "success"
    _, interrupted, search, late, write, *_ = texts(site)
    assert all("interrupted" in text for text in (interrupted, search, late))
    assert "has not been read yet" in write
    assert (site.workspace / "log").read_text() == "once\n"
    assert not (site.workspace / "late").exists()
