"""Which pull requests, and which runs' cost, the figures include."""

from tests.support.history import add_run, open_db
from workrail_actors.store import clones, pulls
from workrail_actors.store.clones import CloneRecord
from workrail_actors.store.pulls import PullRecord
from workrail_actors.views import stats
from workrail_actors.views.stats import Stats

START = 1000


def test_a_runs_cost_is_in_the_period_in_which_its_pull_request_was_opened(site):
    db = open_db(site)

    def run(cost_usd, at, branch=None, opens_at=None, for_pull=True):
        run_id = add_run(db, at=at, trigger_id="issues", settings={"autoOpenPR": for_pull}).id
        db.execute("UPDATE runs SET cost_usd = ? WHERE id = ?", [cost_usd, run_id])
        if branch:
            clones.add(db, CloneRecord(run_id, "/clone", "", "main", "a", "a", branch))
        if opens_at:
            place = "acme/shop", opens_at, "url", branch
            pulls.add_pull(db, PullRecord(branch, run_id, "issues", *place, None, opens_at))

    run(1, START - 9, "old", opens_at=START - 1)
    run(2, START + 9, "old")  # a round
    run(4, START - 9, "new", opens_at=START + 1)
    run(8, START + 9, "new")
    run(16, START - 9)  # it opened none
    run(32, START + 9)
    run(64, START + 9, for_pull=False)

    recent, ever = stats.total(db, START), stats.total(db)
    assert (recent.opened, recent.cost_usd) == (1, 4 + 8 + 32)
    assert (ever.opened, ever.cost_usd) == (2, 63)


def test_each_group_and_day_has_its_own_pull_requests_and_a_branch_is_paid_for_once(site):
    db = open_db(site)

    def run(cost_usd, branch, *opened):
        run_id = add_run(db, at=START, trigger_id="issues", settings={"autoOpenPR": True}).id
        db.execute("UPDATE runs SET cost_usd = ? WHERE id = ?", [cost_usd, run_id])
        clones.add(db, CloneRecord(run_id, "/clone", "", "main", "a", "a", branch))
        for number, state, took_s, edited in opened:
            place = "acme/shop", number, "url", branch, "maria"
            ending = {"state": state, "ended_at": START + took_s, "edited": edited}
            pulls.add_pull(db, PullRecord(f"#{number}", run_id, "issues", *place, START, **ending))

    run(1, "twice", (1, "closed", 500, False), (2, "merged", 10, False))
    run(2, "edited", (3, "merged", 31, True))
    run(4, "open", (4, "open", 0, False))
    run(8, "failed")

    assert stats.total(db) == Stats(4, 2, 1, 1, 15, 7.5, 0.5, 20.5)
    assert stats.grouped(db, "trigger") == {"issues": stats.total(db)}
    assert stats.grouped(db, "requester") == {
        None: Stats(0, 0, 0, 0, 8, None, None, None),
        "maria": Stats(4, 2, 1, 1, 7, 3.5, 0.5, 20.5),
    }
    assert stats.by_day(db, START, 1) == {"1970-01-01": {"merged": 2, "open": 1, "closed": 1}}
    costs = {"merged": 3, "open": 4, "closed": 0, "none": 8}
    assert stats.cost_by_day(db, START, 1) == {"1970-01-01": costs}
