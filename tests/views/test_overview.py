from dataclasses import replace

import pytest

from tests.support.history import add_run, open_db
from workrail_actors.clock import DAY_S
from workrail_actors.store import usage_totals
from workrail_actors.store.runs import Ended, ParkReason, RunState
from workrail_actors.store.usage_totals import Usage
from workrail_actors.views import overview, run_list, run_report
from workrail_actors.views.overview import Queue, Spend
from workrail_actors.views.run_list import RunFilter

DONE, FAILED = (
    Ended(RunState.SUCCESS, "end_turn"),
    Ended(RunState.TIMEOUT, "max_turns", "It made 9."),
)


@pytest.fixture
def db(site):
    return open_db(site)


@pytest.mark.parametrize(
    ("wanted", "goals"),
    [
        (RunFilter(), ["100% c", "b", "Alpha"]),
        (RunFilter(states=(RunState.SUCCESS, RunState.TIMEOUT)), ["b", "Alpha"]),
        (RunFilter(trigger_id="hook", workflow_id="other"), ["b"]),
        (RunFilter(text="LPH"), ["100% c", "Alpha"]),
        (RunFilter(text="LPH", trigger_id="hook"), ["Alpha"]),
        (RunFilter(text="A'S CH"), ["100% c"]),
        (RunFilter(text="%"), ["100% c"]),
    ],
)
def test_a_page_holds_the_matching_root_runs_newest_first(db, wanted, goals):
    add_run(db, "Alpha", then=DONE, trigger_id="hook")
    add_run(db, "b", then=FAILED, trigger_id="hook", workflow_id="other")
    add_run(db, "Alpha's child", parent_id=add_run(db, "100% c").id)

    assert [run.goal for run in run_list.daemon_runs(db, wanted, 10).runs] == goals
    second = run_list.daemon_runs(db, wanted, 1, offset=1)
    assert ([run.goal for run in second.runs], second.total) == (goals[1:2], len(goals))


def test_totals_go_by_the_utc_day_and_count_a_child_with_its_root(db):
    first = add_run(db, at=DAY_S - 1, then=DONE)
    waiting = add_run(db, at=2 * DAY_S)
    add_run(db, at=2 * DAY_S, then=FAILED)
    child = add_run(db, at=2 * DAY_S, then=DONE, parent_id=waiting.id)
    usage_totals.charge(db, first.id, Usage(1, 2), 0.5, DAY_S - 1)
    usage_totals.charge(db, child.id, Usage(10, 20), 2, 2 * DAY_S)
    now = 2 * DAY_S + 7

    assert [(d.day, d.spend.cost_usd, d.outcomes) for d in overview.by_day(db, now, 3)] == [
        ("1970-01-01", 0.5, {"success": 1}),
        ("1970-01-02", 0, {}),
        ("1970-01-03", 2, {"timeout": 1}),
    ]
    assert overview.total_spend(db) == Spend(2.5, Usage(11, 22))
    assert overview.queue(db, now) == Queue(1, 7)
    counted = {state: n for state, n in overview.counts(db).items() if n}
    assert counted == {"success": 1, "timeout": 1, "queued": 1}


def test_a_failures_report_gives_the_cause_the_fix_and_the_command(db):
    run = add_run(db, "long " * 200, then=FAILED, settings={"sandbox": "off"})

    report = run_report.report(db, run)

    assert (report.goal, report.sandbox_off) == ("long " * 200, True)
    assert report.advice.cause == "It made 9."
    assert "maxTurns" in report.advice.fix
    assert report.advice.commands[-1] == f"worktrain session retry {run.id[:8]}"


@pytest.mark.parametrize(
    "reason", sorted(set(ParkReason) - {ParkReason.CHILDREN, ParkReason.COST_CAP})
)
def test_every_wait_that_the_operator_can_end_names_a_command(db, reason):
    run = replace(add_run(db), state=RunState.PARKED, reason=reason, detail="Why.")

    assert run_report.report(db, run).advice.commands
