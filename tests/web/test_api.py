import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.clock import FakeClock
from tests.support.console import ask, ticket
from tests.support.history import add_run, open_db
from tests.support.model import Hold
from tests.support.waiting import eventually
from workrail_actors.actors.web import ServerDied
from workrail_actors.store.runs import Ended, RunState
from workrail_actors.web.auth import PASS_S, TICKET_S

QUESTIONS = ["tree", "triggers", "sessions", "sessions/a", "workflows"]
PAGES = ["/", "/runs/a", "/triggers", "/triggers/hook", "/tree", "/spend", "/start", "/nowhere"]


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def daemon(site, clock):
    site.trigger(goal="Fix it")
    return site.start_here(clock)


def data(site, path):
    answer = ask(site, f"/api/v2/{path}").json()
    assert answer["success"]
    return answer["data"]


def sign_in(site, ticket):
    return site.http.post(f"{site.console_url}/sign-in", headers={"X-Ticket": ticket})


def figures(site):
    families = text_string_to_metric_families(ask(site, "/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_the_tree_lists_every_actor_in_starting_order(site, daemon):
    children = data(site, "tree")

    assert [child["name"] for child in children][:2] == ["logger", "store"]
    assert children[0].keys() == {"name", "state", "restarts", "lastFailure"}


def test_triggers_and_workflows_are_listed_without_secrets(site):
    site.env["SECRET"] = "dummy-hook-secret"
    site.trigger(goal="Fix it", hmacSecret="$SECRET")
    site.trigger("broken", workflowId="missing")
    site.start_here()

    listed = data(site, "triggers")

    assert listed["triggers"] == [
        {"id": "hook", "provider": "generic", "workflowId": "two-steps", "goal": "Fix it"}
        | {"workspacePath": str(site.workspace), "sandboxOff": False}
    ]
    assert any("broken" in problem for problem in listed["problems"])
    assert {"two-steps", "wr.coding-task"} <= {
        w["id"] for w in data(site, "workflows")["workflows"]
    }
    assert "dummy-hook-secret" not in ask(site, "/triggers").text


def test_sessions_are_filtered_paged_and_found_by_prefix(site, daemon):
    db = open_db(site)
    failed = [add_run(db, f"goal {n}", then=Ended(RunState.ERROR, "x", "Why.")) for n in range(3)]
    add_run(db, "fine", then=Ended(RunState.SUCCESS, "complete"))

    second_page = data(site, "sessions?state=error&limit=2&page=2")

    assert [run["id"] for run in second_page["sessions"]] == [failed[0].id]
    assert second_page["totalCount"] == 3
    assert data(site, f"sessions/{failed[1].id[:13]}")["advice"]["cause"] == "Why."


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/api/v2/sessions?page=0", 400, "page"),
        ("/api/v2/sessions?state=nope", 400, "queued"),
        ("/api/v2/sessions/zz", 404, "No run"),
        ("/api/v2/nothing", 404, "no route"),
        ("/?page=" + "9" * 30, 400, "page"),
        ("/spend?days=100000", 400, "366"),
        ("/runs/zz", 404, "No run"),
        ("/triggers/zz", 404, "no trigger"),
    ],
)
def test_an_invalid_request_is_told_what_is_wrong(site, daemon, path, status, words):
    answer = ask(site, path)

    assert answer.status_code == status
    assert words in answer.text


def test_a_body_that_is_not_json_is_answered_like_any_other_mistake(site, daemon):
    answer = ask(site, "/api/v2/auto/dispatch", "POST", data="{")

    assert answer.status_code == 400
    assert answer.json() == {"success": False, "error": "Invalid JSON body"}


def test_without_the_token_nothing_is_shown_or_done(site, daemon):
    reads = [*PAGES, "/metrics", "/live", *(f"/api/v2/{path}" for path in QUESTIONS)]
    writes = ["/api/v2/auto/dispatch", "/api/v2/sessions/a/kill", "/api/v2/tickets", "/sign-in"]

    for secret in "wrong", "99999999999.00", "é.é":
        for path in reads + writes:
            answer = ask(site, path, "POST" if path in writes else "GET", secret)
            assert answer.status_code == 401, path
            assert str(site.root) not in answer.text


@pytest.mark.parametrize(
    "header",
    [{"Host": "shop.example"}, {"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}],
    ids=str,
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(site, daemon, header):
    for path in "/", "/api/v2/tree", "/static/console.js":
        assert ask(site, path).status_code == 200
        assert ask(site, path, headers=header).status_code == 403


def test_a_ticket_works_once_and_not_for_long(site, daemon, clock):
    first, second = ticket(site), ticket(site)

    assert [sign_in(site, first).status_code for _ in range(2)] == [200, 401]
    clock.advance(TICKET_S)
    assert sign_in(site, second).status_code == 401


def test_a_pass_expires_and_can_be_neither_extended_nor_renewed(site, daemon, clock):
    given = sign_in(site, ticket(site)).json()["data"]["pass"]

    assert site.settings.token_file.read_text() not in given
    assert ask(site, "/", secret=given).status_code == 200
    assert ask(site, "/", secret=f"9{given}").status_code == 401
    assert ask(site, "/api/v2/tickets", "POST", given).status_code == 401
    clock.advance(PASS_S)
    assert ask(site, "/", secret=given).status_code == 401


def test_metrics_count_outcomes_the_queue_tokens_and_cost(site, clock):
    site.trigger(concurrencyMode="serial")
    site.start_here(clock)
    run = site.finish("Do it")
    hold = Hold()
    site.submit("First in line", hold)
    hold.wait_until_reached()
    site.submit("Second in line")
    clock.advance(50)

    found = figures(site)

    assert found["worktrain_runs_total", "success"] == 1
    assert found["worktrain_runs_total", "error"] == 0
    assert found["worktrain_tokens_total", "output"] == 2 * 50
    assert found[("worktrain_cost_usd_total",)] == pytest.approx(run.cost_usd)
    assert found["worktrain_open_runs", "running"] == found[("worktrain_queue_depth",)] == 1
    assert found[("worktrain_queue_age_seconds",)] >= 50


def test_metrics_count_restarts(site, daemon):
    assert figures(site)["worktrain_actor_restarts_total", "store"] == 0

    daemon.service.tree.tell("web", ServerDied(OSError()))

    eventually(lambda: figures(site)["worktrain_actor_restarts_total", "web"] == 1)
    assert "the HTTP server stopped" in ask(site, "/tree").text


def test_the_daemon_loads_none_of_the_consoles_libraries_to_start():
    code = "import sys, workrail_actors.daemon; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"jinja2", "markdown_it", "prometheus_client"} & {*loaded}
