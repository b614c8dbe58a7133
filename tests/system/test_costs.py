"""What work costs, in counts. The times are the benchmarks' business."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.billing import billed_tokens, sixty_turns
from tests.support.github import FakeGitHub
from tests.support.model import Hold, advance, results, said
from tests.support.watching import Watching
from workrail_actors.store import database


def test_sixty_turns_bill_few_input_tokens_with_nothing_hidden_from_the_model(site, model):
    moves = sixty_turns(site)
    site.trigger(workflowId="five-steps")
    site.start_here()

    assert site.finish("go", *moves).state == "success"

    shown = [result["content"].count(" row ") for result in results(model.last("go"))]
    assert shown.count(50) == 55
    assert len(model.requests["go"]) == 60
    assert billed_tokens(model.requests["go"]) < 320_000


def test_an_advance_takes_two_commits_and_as_few_queries_late_in_a_run_as_early(
    site, model, monkeypatch
):
    statements, turns = [], []

    def traced(path, connect=database.connect):
        db = connect(path)
        db.set_trace_callback(statements.append)
        return db

    def count(_request):
        turns.append((statements.count("COMMIT"), len(statements)))
        statements.clear()
        return advance()

    monkeypatch.setattr("workrail_actors.store.database.connect", traced)
    monkeypatch.setattr("workrail_actors.actors.store.connect", traced)
    model.otherwise = count
    site.trigger(workflowId=site.workflow("long", *["Go on."] * 120))
    site.start_here()

    assert site.finish("go").state == "success"

    # The least of several, as other actors look at the store now and then.
    early, late = min(turns[1:11]), min(turns[-10:])
    assert early == late
    commits, queries = late
    assert commits == 2
    assert queries <= 40


def test_a_poll_takes_one_request_however_many_items_lie_idle(site):
    forge = site.cleanup.enter_context(FakeGitHub())
    for _ in range(250):
        forge.open_issue(age=3600)
    daemon = Watching(site, forge)
    daemon.start("opened updated comment")
    assert len(forge.called("GET", "/issues$")) == 3 + 1  # every page once, and then the changes
    forge.calls.clear()

    daemon.poll()

    assert [call.answer.status for call in forge.calls] == [304]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read /proc")
def test_the_benchmarks_still_run_and_delete_their_data(tmp_path):
    command = [sys.executable, "-m", "benchmarks", "dispatch"]
    env = os.environ | {"TMPDIR": str(tmp_path)}

    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=env, text=True)

    assert "| Webhook to model request" in table
    assert not any(tmp_path.iterdir())


def test_our_own_text_in_a_first_request_is_under_2500_tokens(site, model):
    site.trigger(workflowId="wr.coding-task")
    site.start_here()
    hold = Hold()
    site.cleanup.callback(hold.release)
    site.submit("go", hold)
    hold.wait_until_reached()

    request = model.last("go")
    tools = [[t["name"], t["description"], t["input_schema"]] for t in request["tools"]]
    text = request["system"][0]["text"] + said(request) + json.dumps(tools, separators=(",", ":"))
    assert len(text) / 4 < 2_500  # the same estimate as `billed_tokens`
