import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from tests.support.catalogs import put
from tests.support.editors import alive, line_of_steps
from tests.support.waiting import eventually

BRIDGES, KILLS, STEPS = 8, 20, 1000


def test_eight_bridges_see_no_error_and_repeat_nothing_while_the_primary_is_killed_twenty_times(
    desk,
):
    put(desk.home / "workflows/long.json", line_of_steps(STEPS, "team.long"))
    desk.env["WORKRAIL_IDLE_SECONDS"] = "5"
    # Every primary, even one that loses the election, leaves its pid here.
    desk.fault(f"import os; open({str(desk.root / 'pids')!r}, 'a', 1).write(f'{{os.getpid()}}\\n')")
    editors = [desk.editor().greet() for _ in range(BRIDGES)]
    firsts = [editor.start("team.long") for editor in editors]
    enough, progress = threading.Event(), dict.fromkeys(editors, 0)

    def walk(editor, step):
        done = 0
        while not enough.is_set() and done < STEPS:
            step = editor.advance(step, f"{editor.process.pid} {done}")
            progress[editor] = done = done + 1
            assert step["isComplete"] or step["pending"]["stepId"] == f"step-{done}"
        return [f"{editor.process.pid} {n}" for n in range(done)]

    def all_moved(before):
        assert not [w.exception() for w in walks if w.done() and w.exception()]
        return all(progress[e] >= min(before[e] + 1, STEPS) for e in editors)

    with ThreadPoolExecutor(BRIDGES) as pool:
        walks = [pool.submit(walk, *pair) for pair in zip(editors, firsts, strict=True)]
        try:
            for _ in range(KILLS):
                eventually(desk.primary)
                eventually(partial(all_moved, dict(progress)))
                desk.kill_primary()
        finally:
            enough.set()

    expected = [notes for done in walks for notes in done.result()]
    stored = [notes for (notes,) in desk.rows("SELECT notes FROM mcp_nodes WHERE parent")]
    assert sorted(stored) == sorted(expected)

    def primaries():
        return [pid for pid in map(int, (desk.root / "pids").read_text().split()) if alive(pid)]

    eventually(lambda: primaries() == [desk.primary()])
    for editor in editors:
        assert not editor.serves_itself
        assert editor.leave() == 0
        assert editor.answered == editor.asked
    eventually(lambda: not primaries())
