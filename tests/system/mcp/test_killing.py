import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.catalogs import put
from tests.support.editors import alive, line_of_steps
from tests.support.waiting import eventually

BRIDGES, KILLS, STEPS = 8, 20, 1000


def test_eight_bridges_lose_and_repeat_nothing_while_the_primary_is_killed_twenty_times(desk):
    put(desk.home / "workflows/long.json", line_of_steps(STEPS, "team.long"))
    desk.env["WORKRAIL_IDLE_SECONDS"] = "5"
    # Every primary, even one that loses the election, leaves its pid here.
    desk.fault(f"import os; open({str(desk.root / 'pids')!r}, 'a', 1).write(f'{{os.getpid()}}\\n')")
    editors = [desk.editor().greet() for _ in range(BRIDGES)]
    firsts = [editor.start("team.long") for editor in editors]
    enough, advanced = threading.Event(), []

    def walk(editor, step):
        done = 0
        while not enough.is_set() and done < STEPS:
            answer = editor.advance(step, f"{editor.process.pid} {done}")
            if answer.get("code") != -32603:  # which says to retry
                step, done = answer, done + 1
                assert step["isComplete"] or step["pending"]["stepId"] == f"step-{done}"
                advanced.append(done)
        return [f"{editor.process.pid} {n}" for n in range(done)], step, done

    with ThreadPoolExecutor(BRIDGES) as pool:
        walks = [pool.submit(walk, *pair) for pair in zip(editors, firsts, strict=True)]
        try:
            for _ in range(KILLS):
                eventually(desk.primary)
                goal = min(len(advanced) + BRIDGES, BRIDGES * STEPS)
                eventually(lambda goal=goal: len(advanced) >= goal)
                desk.kill_primary()
        finally:
            enough.set()

    expected = []
    for editor, (notes, step, done) in zip(editors, (w.result() for w in walks), strict=True):
        # The last advance may have been stored without an answer, and is then replayed.
        last = f"{editor.process.pid} {done}"
        if done < STEPS:
            eventually(lambda e=editor, s=step, n=last: e.advance(s, n).get("kind") == "ok")
        expected += [*notes, last][:STEPS]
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
