"""Which run goes next, checked against the rules after every move of a random history."""

from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.store.test_lifecycle import accept, database
from workrail_actors.domain.request import Request
from workrail_actors.domain.run_settings import RunSettings
from workrail_actors.store import lanes, lifecycle, runs
from workrail_actors.store.file import MIGRATIONS, connect, prepare
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState

KILLED = Ended(RunState.KILLED, "killed")
LANES = ["a", "b", "/folder"]
ARRIVAL = st.tuples(st.sampled_from([None, "a", *LANES]), st.sampled_from([None, None, "x", "y"]))
ACTIONS = ["end", "resume", "resume", "spawn", "approval", "cost_cap", "model_outage"]
MOVES = st.lists(ARRIVAL | st.tuples(st.sampled_from(ACTIONS), st.integers(0, 9)), min_size=15)


def unfinished(db):
    rows = db.execute("SELECT * FROM runs WHERE ended_at IS NULL ORDER BY seq")
    return [runs.from_row(row) for row in rows]


def start(db, cap=99):
    started = lifecycle.start_next(db, cap, 0)
    db.execute("UPDATE runs SET started_at = 1 WHERE state = 'running'")
    return started


def park(db, run, reason):
    assert lifecycle.park(db, run.id, Parked(ParkReason(reason), "Waits."))


def make_move(db, action, argument):
    if action not in ACTIONS:
        accept(db, lane=action, item=argument)
        return
    states = {"end": list(RunState), "resume": ["parked"]}.get(action, ["running"])
    chosen = [r for r in unfinished(db) if r.state in states]
    chosen = [r for r in chosen if action == "end" or r.reason != "children"]
    if not chosen:
        return
    run = chosen[argument % len(chosen)]
    if action == "end":
        lifecycle.end(db, run.id, KILLED, 1)
    elif action == "resume":
        lifecycle.resume(db, run.id)
    elif action == "spawn":
        for _ in range(1 + argument % 2):
            accept(db, parent_id=run.id)
        park(db, run, "children")
    else:
        park(db, run, action)


@settings(max_examples=300)
@given(MOVES, st.integers(1, 4))
def test_lanes_and_items_go_one_at_a_time_and_no_slot_idles(moves, cap):
    with database() as db:
        holders = {}  # by lane: the root that has started, and has not stepped aside since
        for move in moves:
            make_move(db, *move)
            before = unfinished(db)
            roots = [run for run in before if not run.parent_id]
            firsts = {run.item: run.id for run in reversed(roots)}

            def is_in_line(root, before=before, firsts=firsts):
                reasons = {run.reason for run in before if run.root_id == root.id}
                aside = root.lane in ("a", "b") and reasons <= {"approval", "cost_cap", "children"}
                return not aside and (not root.item or firsts[root.item] == root.id)

            in_line = {root.id: root for root in roots if is_in_line(root)}
            holders = {lane: holder for lane, holder in holders.items() if holder in in_line}
            may_go = {root.id for root in in_line.values() if not root.lane}
            for lane in LANES:
                waiting = [root for root in in_line.values() if root.lane == lane]
                if waiting and lane not in holders and waiting[0].started_at:
                    holders[lane] = waiting[0].id
                may_go.add(holders.get(lane) or (waiting and waiting[0].id) or None)
            queued = [r for r in before if r.state == "queued" and r.root_id in may_go]
            free = cap - sum(run.state == "running" for run in before)

            started = start(db, cap)

            assert started == [r.id for r in sorted(queued, key=lambda r: r.rank)][:free]
            assert {r.root_id for r in unfinished(db) if r.state == "running"} <= may_go
            for root in (in_line[runs.get(db, run_id).root_id] for run_id in started):
                holders[root.lane] = root.id


@pytest.mark.parametrize("item", [None, "x"], ids=["in-line", "behind-an-item"])
def test_finding_the_next_run_costs_the_same_however_long_a_lane_is(item):
    def instructions(length):
        with database() as db:
            accept(db, item="x")
            for _ in range(length):
                accept(db, lane="a")
                park(db, runs.get(db, start(db)[-1]), "approval")
            first = accept(db, lane="a")
            for _ in range(length):
                accept(db, lane="a", item=item)
            accept(db, lane="a")
            start(db)
            steps = []
            db.set_progress_handler(lambda: steps.append(None), 1)
            lifecycle.end(db, first.id, Ended(RunState.SUCCESS, "end_turn"), 1)
            assert len(lifecycle.start_next(db, 3, 0)) == 1
            return len(steps)

    assert instructions(300) == instructions(5)


def test_a_run_names_the_parked_one_that_it_waits_for_even_through_another():
    with database() as db:
        first, second = accept(db, lane="/folder"), accept(db, lane="/folder", item="x")
        third, apart = accept(db, item="x"), accept(db, lane="a")
        start(db, 1)
        assert lanes.parked_ahead(db, second) is None

        park(db, first, "cost_cap")

        ahead = [lanes.parked_ahead(db, run) for run in (first, second, third, apart)]
        assert [run and run.id for run in ahead] == [None, first.id, first.id, None]


def test_the_lanes_of_a_released_database_are_migrated(tmp_path):
    (released := tmp_path / "schema").mkdir()
    for file in MIGRATIONS.glob("00[1-6]_*.sql"):
        (released / file.name).write_text(file.read_text())
    prepare(path := tmp_path / "state.db", released)
    (link := tmp_path / "link").symlink_to(folder := tmp_path.resolve() / "folder")
    plain, in_place, commits = {}, {"branchStrategy": "none"}, {"autoCommit": True}
    stored = [  # id, trigger, workspace, settings, item, state or park reason
        ("unstarted", "one", folder, plain, None, "queued"),
        ("started", "two", link, in_place, None, "shutdown"),
        ("also started", "three", folder, plain, None, "shutdown"),
        ("capped", "four", folder, commits, "x", "cost_cap"),
        ("same item", "four", folder, commits, "x", "queued"),
        ("other item", "four", folder, commits, "y", "queued"),
    ]
    with closing(connect(path)) as db:
        for seq, (name, lane, workspace, keys, item, reason) in enumerate(stored, 1):
            parked = reason != "queued"
            row = {"seq": seq, "rank": seq, "id": name, "root_id": name, "lane": lane, "item": item}
            row |= {"workflow_id": "w", "goal": "g", "workspace": str(workspace), "depth": 0}
            row |= {"created_at": 0, "max_cost_usd": 1, "ready": seq <= 4, "state": "queued"}
            row |= {"state": "parked", "reason": reason, "started_at": 1} if parked else {}
            db.execute(f"INSERT INTO runs ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
            given = RunSettings.model_validate({"workspacePath": workspace} | keys)
            body = Request(workflow_id="w", goal="g", settings=given).model_dump_json()
            db.execute("INSERT INTO requests VALUES (?, ?)", [name, body])

    prepare(path)

    with closing(connect(path)) as db:
        assert [run.lane for run in unfinished(db)] == [str(folder)] * 3 + ["four"] * 3
        lifecycle.resume_all(db, [ParkReason.SHUTDOWN])
        assert start(db) == ["started", "other item"]
        lifecycle.resume(db, "capped")
        assert start(db) == []
        lifecycle.end(db, "other item", KILLED, 2)
        lifecycle.end(db, "started", KILLED, 2)
        assert start(db) == ["unstarted", "capped"]
        lifecycle.end(db, "unstarted", KILLED, 2)
        assert start(db) == ["also started"]
