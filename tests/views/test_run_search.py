"""Searching the runs."""

import pytest

from tests.support.history import add_run, open_db
from workrail_actors.store import intake
from workrail_actors.store.runs import Ended, RunState
from workrail_actors.views import run_list
from workrail_actors.views.run_list import STATE_FILTERS, RunFilter

GOALS = ["Übersetzung prüfen", 'Say "NOT this" OR (that*)', "修复登录页面", "a\\b_c"]


@pytest.fixture
def db(site):
    return open_db(site)


def found(db, text):
    page = run_list.daemon_runs(db, RunFilter(text=text), 10)
    assert run_list.all_runs(db, RunFilter(text=text), 10, 0) == ([*page.runs], 0)
    assert page.total == len(page.runs)
    return [run.goal for run in page.runs]


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("üBERSETZUNG", 0),
        ("üb", 0),
        ("ZUNG PRÜ", 0),
        ('"not this" or (', 1),
        ('"', 1),
        ("t*)", 1),
        ("登录", 2),
        ("登录页", 2),
        ("\\b_", 3),
        ("that NOT this", None),
        ("a\0b", None),
    ],
)
def test_any_part_of_a_goal_is_found_in_any_case_and_none_is_query_syntax(db, text, index):
    for goal in GOALS:
        add_run(db, goal)

    assert found(db, text) == ([] if index is None else [GOALS[index]])


def test_what_retention_cuts_from_a_goal_leaves_the_index(db):
    run = add_run(db, "early " + "filler " * 200 + "late")
    assert found(db, "late") == [run.goal]

    intake.prune_payloads(db, [run.id])

    assert (found(db, "late"), found(db, "early")) == ([], [run.goal])


def test_a_page_of_results_takes_no_more_work_with_four_times_the_history(db, monkeypatch):
    monkeypatch.setattr(run_list, "COUNTED_AHEAD", 20)
    filters = [RunFilter(text=text) for text in ("crash", "needle", "absent", "")]
    filters.append(RunFilter(STATE_FILTERS["failed"]))

    def instructions_after_adding(count):
        db.execute("BEGIN")
        for n in range(count):
            add_run(db, f"Fix crash {n}", then=Ended(RunState.ERROR, "why"))
        db.execute("COMMIT")
        db.execute("INSERT INTO run_goals (run_goals) VALUES ('optimize')")
        steps, counts = [], []
        db.set_progress_handler(lambda: steps.append(1), 1)
        for wanted in filters:
            steps.clear()
            run_list.all_runs(db, wanted, 10, 0)
            counts.append(len(steps))
        db.set_progress_handler(None, 1)
        return counts

    add_run(db, "The needle")
    small, large = instructions_after_adding(300), instructions_after_adding(900)

    assert all(after < 1.5 * before for before, after in zip(small, large, strict=True))
