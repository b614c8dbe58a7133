"""Which runs' cost the figures of a period include."""

from tests.support.history import add_run, open_db
from workrail_actors.store import clones, pulls
from workrail_actors.store.clones import CloneRecord
from workrail_actors.store.pulls import PullRecord
from workrail_actors.views import stats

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
