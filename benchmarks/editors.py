"""Benchmarks of MCP, through the stdio bridge as an editor uses it."""

import time

from benchmarks.measurements import Figure, median_ms, memory_mb, ms, settle, timed
from tests.support.catalogs import put
from tests.support.editors import Desk, line_of_steps


def _desk(site):
    (root := site.root / "desk").mkdir()
    desk = Desk(root)
    del desk.env["PYTHONPATH"]  # only tests use it, to inject faults
    site.cleanup.enter_context(desk.cleanup)
    return desk


def editors(site):
    desk, opened = _desk(site), []

    def list_tools():
        opened.append(editor := desk.editor().shake_hands())
        assert editor.request("tools/list")["result"]["tools"]

    def open_first():
        listed = timed(list_tools)
        return listed, listed + timed(opened[-1].start)

    times = [open_first()]
    for _ in range(4):
        opened.pop().leave()
        desk.kill_primary()
        times.append(open_first())
    firsts, steps = zip(*times, strict=True)
    settle(desk.primary())
    further = [timed(list_tools) for _ in range(7)]
    memory = sum(map(memory_mb, [desk.primary(), *(editor.process.pid for editor in opened)]))
    yield Figure("To the tool list: the first editor", median_ms(firsts), "150 ms", "390 ms")
    yield Figure("To its first step, if it asks at once", median_ms(steps))
    yield Figure("To the tool list: a further editor", median_ms(further), "80 ms", "390 ms")
    yield Figure("Memory of 8 editors", f"{memory:.0f} MB", "150 MB", "450 MB")


def steps(site):
    desk = _desk(site)
    put(desk.home / "workflows/line.json", line_of_steps(1000))
    editor = desk.editor().greet()
    step, times = editor.start(), []
    settle(desk.primary())
    while not step["isComplete"]:
        began = time.perf_counter()
        step = editor.advance(step)
        times.append(time.perf_counter() - began)
    for last, workrail in (20, "24 ms"), (200, "170 ms"), (1000, ""):
        measured = median_ms(times[last - 20 : last])
        yield Figure(f"MCP advance at step {last:,}", measured, "5 ms", workrail)


def sessions(site):
    desk = _desk(site)
    editor = desk.editor().greet()
    starts = [timed(editor.start) for _ in range(500)]
    yield Figure("MCP start_workflow", median_ms(starts), "8 ms", "30 ms")

    def resume():
        found = editor.call("resume_session", workspacePath=str(desk.workspace), query="Test")
        assert found["candidates"]

    yield Figure("MCP resume_session over 500 runs", ms(timed(resume)), "30 ms", "287 ms")

    def checkpoint(step):
        token = step["checkpointToken"]
        assert editor.call("checkpoint_workflow", checkpointToken=token, notes="Half.")["nextCall"]

    def list_workflows():
        assert editor.call("list_workflows", workspacePath=str(desk.workspace))["tagSummary"]

    checkpoints = [timed(checkpoint, editor.start()) for _ in range(20)]
    yield Figure("MCP checkpoint_workflow", median_ms(checkpoints))
    yield Figure("MCP list_workflows", median_ms([timed(list_workflows) for _ in range(20)]))
