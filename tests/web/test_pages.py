"""What the console's pages say, read without a browser."""

import html
import json
import re

import pytest

from tests.support.console import ask
from tests.support.github import FakeGitHub
from tests.support.history import add_run, open_db
from tests.support.model import bash
from tests.support.repository import Repository
from tests.support.shop import verdict
from tests.support.watching import Watching
from workrail_actors.demo.model import call
from workrail_actors.mcp.tools import Tools
from workrail_actors.settings import load_settings
from workrail_actors.store import progress, runs, usage_totals
from workrail_actors.store.runs import Ended, ParkReason, RunState
from workrail_actors.web.console.charts import HEIGHT, stacked_bars
from workrail_actors.web.console.rendering import markdown


def text(site, path):
    answer = ask(site, path)
    assert answer.status_code == 200, answer.text
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", answer.text)).split())


def steps(site, run_id):
    return re.findall('"listitem" aria-label="(.*?)"', ask(site, f"/runs/{run_id}").text)


def test_children_show_under_their_parent_whose_cost_includes_theirs(site):
    site.trigger()
    site.start_here()
    parent = site.finish(
        "The parent", call("spawn_agent", workflowId="two-steps", goal="The child")
    )
    site.finish("A later one")
    (child,) = site.query(runs.children, parent.id)

    assert re.search("A later one.*The parent.*The child.*1–2 of 2", text(site, "/runs"))  # noqa: RUF001
    assert f"Cost, with children ${parent.cost_usd:.2f}" in text(site, f"/runs/{parent.id}")
    assert "Under The parent" in text(site, f"/runs/{child.id}")


def test_the_diagram_shows_skipped_steps_loops_and_where_a_run_failed(site):
    skipped = {"prompt": "Never.", "runCondition": {"var": "wanted", "equals": True}}
    body = [{"id": "again", "title": "Again", "prompt": "Once more."}]
    loop = {"type": "loop", "loop": {"type": "for", "count": 2, "maxIterations": 2}, "body": body}
    workflow = site.workflow("shapes", skipped, loop, "Fail here.", "Not reached.")
    site.trigger(workflowId=workflow, agentConfig={"maxTurns": 2})
    site.start_here()

    run = site.finish("Go")

    assert steps(site, run.id) == [
        "Step 1: skipped",
        "Again: done",
        "Step 3: failed",
        "Step 4: todo",
    ]
    page = text(site, f"/runs/{run.id}")
    assert all(words in page for words in ("2 times", "maxTurns", f"session retry {run.id[:8]}"))


def test_a_long_run_is_paged_by_turns_with_each_result_next_to_its_call(site):
    site.trigger()
    site.start_here()
    run = site.finish("Long", *(call("Read", filePath=f"file-{n}.") for n in range(1, 44)))

    latest, earlier = text(site, f"/runs/{run.id}"), text(site, f"/runs/{run.id}?until=5")

    assert re.findall(r"(\d+) Read file-(\d+)\. Failed", earlier) == [(n, n) for n in "12345"]
    assert "6 Read file-6. Failed" in latest
    assert "file-5." not in latest


def test_a_delivered_run_shows_its_checks_its_diff_and_its_receipt(site):
    clone = Repository(site.root, site.root / "clone").clone
    site.trigger(
        workspacePath=str(clone), branchStrategy="worktree", autoCommit=True, checks=["cat app.py"]
    )
    site.start_here()

    run = site.finish("Change it", bash("echo '<b>new' > app.py"))

    assert "Modified app.py +1 \N{MINUS SIGN}1 @@ -1 +1 @@ -old +<b>new" in text(
        site, f"/runs/{run.id}?tab=changes"
    )
    checks = text(site, f"/runs/{run.id}?tab=checks")
    assert "Passed cat app.py" in checks
    assert "Delivered commit" in checks


def test_new_tests_that_fail_on_the_old_code_are_not_shown_as_a_failure(site):
    db = open_db(site)
    run = add_run(db, then=Ended(RunState.SUCCESS, "end_turn"))
    for source in "checks", "new_tests":
        progress.add_check(db, run.id, progress.CheckRecord(source, None, "t", 1, "", 2000, 0))
    site.trigger()
    site.start_here()

    checks = text(site, f"/runs/{run.id}?tab=checks")

    assert "Failed t checks" in checks
    assert "Fails before t new tests, old code" in checks


def test_a_runs_page_says_what_became_of_its_pull_request(tending, site):
    tending.start()
    pull = tending.open_pull()
    (run,) = site.all_runs()
    name = tending.deliveries(run.id)["pull_request"].receipt
    assert f"{name} · open" in text(site, f"/runs/{run.id}")

    tending.forge.merge(pull)
    tending.poll()

    assert f"{name} · merged" in text(site, f"/runs/{run.id}")


def test_a_run_that_a_merge_request_asked_for_names_it_as_gitlab_does(lab, site):
    lab.on_pulls()
    site.start_here()

    pull, run_id = lab.propose({"app.py": "new\n"}, verdict())

    assert f"acme/shop !{pull.number}" in text(site, f"/runs/{run_id}")


def test_mcp_runs_are_listed_in_order_filtered_and_shown(site):
    site.trigger()
    tree = site.start_here().service.tree
    tools = Tools(load_settings(site.env | {"WORKRAIL_JSON_RESPONSES": "true"}), tree)
    site.finish("Before")
    start = {"workflowId": "two-steps", "workspacePath": str(site.workspace), "goal": "By editor"}
    token = json.loads(tools.call("start_workflow", start)[0])["continueToken"]
    tools.call("continue_workflow", {"continueToken": token, "notes": "What it did"})
    site.finish("After")

    assert re.search("After.*Open By editor.*Step 2 MCP.*Before", text(site, "/runs"))
    assert "By editor" not in text(site, "/?trigger=hook")
    (name,) = re.findall('href="/runs/(.*?)"', ask(site, "/?trigger=%23mcp").text)
    assert steps(site, name) == ["Step 1: done", "Step 2: current"]
    assert "What it did" in text(site, f"/runs/{name}")


def test_a_polling_trigger_shows_its_decisions_and_is_measured(site):
    with FakeGitHub() as forge:
        watching = Watching(site, forge)
        watching.start()
        item = forge.open_issue("maria")
        watching.poll()
        quota = watching.watch().quota

        page, metrics = text(site, "/triggers"), ask(site, "/metrics").text

    assert f"Fired #{item.number} {watching.why(item)}" in page
    assert f"Quota left {quota:,}" in page
    assert f'worktrain_forge_quota_remaining{{trigger="watch"}} {quota}.0' in metrics
    assert float(re.search(r'poll_age_seconds\{trigger="watch"\} (.*)', metrics)[1]) >= 5


def test_a_webhook_that_started_nothing_is_explained(site):
    site.trigger(dispatchCondition={"payloadPath": "action", "equals": "opened"})
    site.start_here()

    site.post({"action": "closed"})

    assert re.search("Skipped .*closed", text(site, "/triggers/hook"))


def test_spend_and_outcomes_are_charted_by_day(site):
    site.trigger()
    now, db = site.start_here().service.clock.now(), open_db(site)
    for outcome in RunState.SUCCESS, RunState.SUCCESS, RunState.ERROR:
        run = add_run(db, at=now - 86_400, then=Ended(outcome, "why"))
        usage_totals.charge(db, run.id, usage_totals.Usage(1000), 1.5, run.created_at)

    page = text(site, "/spend?days=7")

    assert all(words in page for words in (": $4.50", ": 2 success, 1 error", "Succeeded 66%"))


@pytest.mark.parametrize("highest", [0, 0.003, 1, 7, 99.9, 123_456])
def test_a_chart_has_room_for_its_highest_bar(highest):
    chart = stacked_bars({"2027-01-01": {"a": highest / 2, "b": highest / 2}}, least_step=0.01)

    assert chart.levels[-1][0] >= highest
    assert 2 <= len(chart.levels) <= 5
    assert all(0 <= part.y <= HEIGHT for part in chart.bars[0].parts)


def test_marks_that_would_reorder_or_break_a_note_are_escaped():
    assert markdown("a\u202eb\ud800\r\nc") == "<p>a\\u202eb\\ud800\nc</p>\n"


def test_a_run_in_line_for_a_slot_is_not_said_to_have_no_worker(site):
    site.trigger()
    site.start_here()
    db = open_db(site)
    run = add_run(db, then=Ended(RunState.KILLED, "killed"))

    for detail, label in [
        ("Waiting for a free slot on a worker.", "in line for a worker"),
        ("No worker is connected.", "no worker"),
    ]:
        query = "UPDATE runs SET state = 'parked', ended_at = NULL, reason = ?, detail = ?"
        db.execute(query, [ParkReason.WORKER, detail])
        assert f"waits: {label}" in text(site, "/runs")
        assert f"Parked: {label}" in text(site, f"/runs/{run.id}")
