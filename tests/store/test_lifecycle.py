from contextlib import closing
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from workrail_actors.domain.request import Request
from workrail_actors.domain.run_settings import RunSettings
from workrail_actors.store import intake, lifecycle, runs
from workrail_actors.store.database import MIGRATIONS, connect
from workrail_actors.store.runs import Ended, RunState

SETTINGS = RunSettings(workspace_path=Path("/w"))
KEYS = st.sampled_from([None, "a", "b"])


def database():
    db = connect(":memory:")

    for path in sorted(MIGRATIONS.glob("*.sql")):
        db.executescript(path.read_text())
    return closing(db)


def accept(db, **fields):
    return intake.accept(db, Request(workflow_id="w", goal="g", settings=SETTINGS, **fields), 0).run


@given(st.lists(st.tuples(KEYS, KEYS) | st.integers(0, 20), max_size=25), st.integers(1, 3))
def test_the_oldest_run_with_nothing_ahead_of_it_always_gets_a_free_slot(moves, cap):
    with database() as db:
        waiting, running = [], set()
        for move in moves:
            if isinstance(move, tuple):
                waiting.append(accept(db, lane=move[0], item=move[1]))
            elif waiting:
                gone = waiting.pop(move % len(waiting))
                lifecycle.end(db, gone.id, Ended(RunState.KILLED, "killed"), 1)
                running.discard(gone.id)
            free = [
                run.id
                for n, run in enumerate(waiting)
                if run.id not in running
                and not any(
                    (run.lane and run.lane == ahead.lane) or (run.item and run.item == ahead.item)
                    for ahead in waiting[:n]
                )
            ]

            started = lifecycle.start_next(db, cap, 0)

            assert started == free[: cap - len(running)]
            running.update(started)


def test_finding_the_next_run_costs_the_same_however_long_a_lane_is():
    def instructions(length):
        with database() as db:
            first, *_ = (accept(db, lane="a") for _ in range(length))
            steps = []
            db.set_progress_handler(lambda: steps.append(None), 1)
            lifecycle.end(db, first.id, Ended(RunState.SUCCESS, "end_turn"), 1)
            assert len(lifecycle.start_next(db, 3, 0)) == 1
            return len(steps)

    assert instructions(500) == instructions(5)


def test_a_run_has_one_outcome():
    with database() as db:
        run = accept(db)

        first = lifecycle.end(db, run.id, Ended(RunState.KILLED, "killed"), 1)
        second = lifecycle.end(db, run.id, Ended(RunState.SUCCESS, "end_turn"), 2)

        assert (len(first), second, runs.get(db, run.id).state) == (1, [], "killed")
