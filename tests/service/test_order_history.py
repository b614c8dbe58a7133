"""Every order records who gave it."""

import shutil
from contextlib import closing

import pytest

from tests.support.commands import as_json, words, worktrain
from tests.support.console import GATE, add_user, ask, sign_in
from tests.support.history import add_run, open_db
from tests.support.model import Hold, advance
from tests.support.waiting import eventually
from workrail_actors.store import orders
from workrail_actors.store.file import MIGRATIONS, connect, prepare
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState


def history(site, run_id):
    found = as_json(site, "status", run_id)["orders"]
    return [(one["kind"], one["sender"], one["channel"], one["text"]) for one in found]


def test_each_order_is_stored_with_its_sender_and_a_refused_one_is_not(site):
    site.trigger(workflowId=site.workflow("gated", GATE, "Build."))
    site.start_here()
    dana = add_user(site, "dana", "operator")
    browser = sign_in(site, dana["link"]).json()["data"]["pass"]
    site.cleanup.callback((hold := Hold()).release)
    run_id = site.submit("Gate", advance("Plan A"), advance("Plan B"), hold)

    def order(name, secret=None, **body):
        return ask(site, f"/api/v2/sessions/{run_id}/{name}", "POST", secret, json=body).json()

    site.parked(run_id)
    order("reject", browser, reason="Too risky")
    eventually(lambda: len(site.events("session_parked", run_id)) == 2)
    worktrain(site, "session", "approve", run_id)
    hold.wait_until_reached()
    assert not order("approve", dana["token"])["success"]
    order("tell", dana["token"], text="Mind dummy-model-key")
    order("resume", maxCostUsd=77)
    order("kill", browser)
    retried = order("retry", browser)["data"]["sessionId"]
    order("retry", browser)

    found = history(site, run_id)
    assert "dummy-model-key" not in found[2][3]
    assert found == [
        ("reject", "dana", "console", "Too risky"),
        ("approve", "owner", "command line", None),
        ("tell", "dana", "API", found[2][3]),
        ("resume", "owner", "API", "New cap: $77"),
        ("kill", "dana", "console", None),
        ("retry", "dana", "console", None),
    ]
    assert history(site, retried) == [("start", "dana", "console", None)]
    shown = words(worktrain(site, "status", run_id))
    assert any(line.startswith('Rejected "Step 1" by dana, in the console') for line in shown)


def test_an_order_with_no_daemon_is_the_owners(site):
    run = add_run(open_db(site), then=Parked(ParkReason.COST_CAP, "At its cap."))

    worktrain(site, "session", "kill", run.id)

    assert history(site, run.id) == [("kill", "owner", "command line", None)]


@pytest.mark.parametrize(
    "fields",
    [{}, {"trigger_id": "removed"}, {"trigger_id": "hook", "context": {"previousRun": {}}}],
    ids=["started by hand", "its trigger is gone", "chained, and its trigger has moved"],
)
def test_a_retry_does_not_let_an_operator_start_a_run_in_the_owners_folder(site, fields):
    site.trigger()
    site.start_here()
    token = add_user(site, "dana", "operator")["token"]
    run = add_run(open_db(site), then=Ended(RunState.ERROR, "why"), **fields)

    answer = ask(site, f"/api/v2/sessions/{run.id}/retry", "POST", token)

    assert "only the owner can retry" in answer.json()["error"]
    assert site.order(run.id, "retry").status_code == 200


def test_an_operators_retry_follows_its_trigger_to_another_folder(site):
    site.trigger()
    site.start_here()
    token = add_user(site, "dana", "operator")["token"]
    run = add_run(open_db(site), then=Ended(RunState.ERROR, "why"), trigger_id="hook")

    answer = ask(site, f"/api/v2/sessions/{run.id}/retry", "POST", token)

    assert site.run(answer.json()["data"]["sessionId"]).workspace == str(site.workspace)


def test_decisions_from_before_the_upgrade_are_in_the_history(tmp_path):
    (older := tmp_path / "schema").mkdir()
    for file in sorted(MIGRATIONS.glob("*.sql"))[:6]:
        shutil.copy(file, older)
    prepare(path := tmp_path / "db", older)
    with closing(connect(path)) as db:
        db.execute(
            """INSERT INTO runs (id, workflow_id, goal, workspace, root_id, depth, rank, state,
               created_at, max_cost_usd) VALUES ('r', 'w', 'g', '/', 'r', 0, 1, 'parked', 0, 1)"""
        )
        rows = [("a", 0, "Too risky"), ("b", 1, ""), ("c", None, None)]
        db.executemany("INSERT INTO approvals VALUES ('r', ?, 'Plan', '', ?, ?)", rows)

    prepare(path)

    with closing(connect(path)) as db:
        found = [(one.verb, one.gate, one.text, one.byline) for one in orders.history(db, "r")]
    assert found == [("Rejected", "Plan", "Too risky", ""), ("Approved", "Plan", None, "")]
