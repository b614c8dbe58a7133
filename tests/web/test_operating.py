"""Finding, starting and helping runs in Chromium: the overview, the list and a run's page."""

import json
import time

from playwright.sync_api import expect

from tests.support.console import ask, button
from tests.support.history import add_run, open_db
from tests.support.model import Hold, advance, said
from tests.support.repository import Repository
from workrail_actors.clock import DAY_S
from workrail_actors.demo.model import call, error, reply
from workrail_actors.llm import retry
from workrail_actors.store.runs import Ended, RunState

FAILED = Ended(RunState.TIMEOUT, "max_turns", "It made 9 calls.")
COSTLY = reply(advance(), usage={"input_tokens": 10_000_000})


def need(page, goal):
    return page.locator(".need", has=page.get_by_role("link", name=goal, exact=True))


def test_the_first_page_has_a_button_for_all_that_needs_a_person(page, site, model):
    clone = Repository(site.root, site.root / "clone").clone
    site.trigger("commits", workspacePath=str(clone), branchStrategy="worktree", autoCommit=True)
    site.trigger("short", agentConfig={"maxTurns": 1})
    site.daemon.reload()
    site.finish("Done", call("Write", filePath="new.py", content="new"), trigger_id="commits")
    failed = site.finish("Fails", trigger_id="short")
    gated = site.submit("Gate", advance("Plan A"), trigger_id="gated")
    asks = site.submit("Asks", call("ask_requester", question="Which colour?"))
    capped = site.submit("Costly", COSTLY)
    site.trigger("short")
    site.daemon.reload()

    expect(page.locator(".need")).to_have_count(4)
    expect(page).to_have_title("(4) Overview · WorkTrain")
    expect(page.locator("#needs + #delivered")).to_contain_text("Done")
    expect(page.locator("#delivered")).to_contain_text("commit")
    expect(need(page, "Gate")).to_contain_text("Plan A")
    expect(need(page, "Asks")).to_contain_text("Which colour?")
    expect(need(page, "Fails")).to_contain_text("maxTurns")
    page.get_by_label("Your answer").fill("Teal")
    for goal, name in ("Gate", "Approve"), ("Costly", "Raise the cap"), ("Fails", "Retry"):
        button(need(page, goal), name).press("Enter")
        expect(need(page, goal)).to_have_count(0)
    button(page, "Answer").press("Enter")

    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    expect(page.locator("#delivered li")).to_have_count(5)
    assert [site.run(run_id).state for run_id in (gated, asks, capped)] == ["success"] * 3
    assert site.run(failed.id).state == "timeout"
    assert "Teal" in said(model.last("Asks"))


def test_an_answer_that_is_being_typed_is_kept_when_somebody_else_answers(page, site):
    run_id = site.submit("Asks", call("ask_requester", question="Which colour?"))
    page.get_by_label("Your answer").fill("Teal, because")

    site.order(run_id, "tell", text="Red")

    expect(page.locator("#delivered")).to_contain_text("Asks")
    expect(page.locator(".stale").get_by_label("Your answer")).to_have_value("Teal, because")
    page.goto(f"/runs/{run_id}")
    expect(page.locator("#turn-1 summary")).to_contain_text("Which colour?")


def test_failures_that_are_old_killed_or_asked_for_again_need_nobody(page, site):
    db, now = open_db(site), time.time()
    add_run(db, "Old", now - 5 * DAY_S, FAILED)
    add_run(db, "Killed", now, Ended(RunState.KILLED, "killed"))
    add_run(db, "Asked again", now, FAILED, trigger_id="hook", item="issue 1")
    add_run(db, "Latest", now, FAILED, trigger_id="hook", item="issue 1")
    add_run(db, "Two days ago", now - 2 * DAY_S, Ended(RunState.SUCCESS, "end_turn"))

    page.reload()

    expect(page.locator(".need .title > a")).to_have_text(["Latest"])
    expect(page.locator("#delivered a")).to_have_count(0)


def test_at_the_daily_cap_the_button_reloads_the_raised_cap(page, site):
    site.configure(maxDailyCostUsd=1)
    site.trigger(agentConfig={"maxCostUsd": 100})
    site.daemon.reload()
    first = site.parked(site.submit("First", COSTLY))
    second = site.parked(site.submit("Second"))
    expect(page.locator(".need", has_text="and 1 more")).to_contain_text("Daily cap")
    page.goto(f"/runs/{first.id}")
    expect(page.locator(".notice")).to_contain_text("raise maxDailyCostUsd")
    expect(page.locator("[name=maxCostUsd]")).to_have_count(0)
    expect(button(page, "Resume")).to_have_count(0)

    (site.state / "config.json").write_text("{")
    button(page, "Reload the settings").click()
    expect(page.locator(".notice output")).to_contain_text("Not reloaded")
    site.configure(maxDailyCostUsd=500)
    button(page, "Reload the settings").click()

    expect(page.locator("#toast")).to_contain_text("The daily cap is $500")
    expect(page.locator("#state")).to_have_text("Success")
    assert site.ended(second.id).state == "success"


def test_a_run_and_its_retry_link_to_each_other(page, site):
    old = add_run(open_db(site), "Again", time.time(), FAILED, trigger_id="hook")
    page.goto(f"/runs/{old.id}")
    button(page, "Retry").click()
    expect(page.locator("#state")).to_have_text("Success")
    new = site.all_runs()[-1]

    page.locator("p", has_text="A retry of").get_by_role("link", name=old.id[:8]).click()

    expect(page.locator("#state")).to_have_text("Timeout")
    expect(button(page, "Retry")).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text("session retry")
    page.locator("p", has_text="Retried as").get_by_role("link", name=new.id[:8]).click()
    expect(page.locator("#state")).to_have_text("Success")
    assert f"Retried as {new.id}" in site.cli("status", old.id).stdout


def test_a_message_is_shown_whether_it_comes_before_turn_1_or_is_never_read(page, site):
    site.trigger(setup=["until [ -e go ]; do sleep 0.05; done"])
    site.daemon.reload()
    last = Hold(advance())
    run_id = site.submit("Early", advance(), last)
    page.goto(f"/runs/{run_id}")
    expect(page.locator("#doing")).to_contain_text("running setup: until")
    site.order(run_id, "tell", text="Before it began")
    (site.workspace / "go").touch()
    last.wait_until_reached()
    site.order(run_id, "tell", text="Too late")
    site.order(run_id, "kill")

    expect(page.locator("#state")).to_have_text("Killed")
    messages = page.locator("#tab-turns .notice")
    expect(messages).to_contain_text(["Before it began", "Too late"])
    expect(messages.last).to_contain_text("Not read")


def test_the_page_says_that_the_model_is_overloaded_or_a_check_is_running(page, site, monkeypatch):
    monkeypatch.setattr(retry, "retry_delay", lambda *_: 0)
    check = "until [ -e go ]; do sleep 0.05; done"
    site.trigger(checks=[check])
    site.daemon.reload()
    fifth, next_turn = Hold(advance()), Hold(advance())
    overloaded = error(529, "overloaded_error", "Overloaded")
    run_id = site.submit("Busy", *[overloaded] * 4, fifth, next_turn)
    page.goto(f"/runs/{run_id}")

    expect(page.locator("#tab-turns")).to_contain_text("has failed 4 times in a row")
    expect(page.locator("#doing")).to_contain_text("Overloaded")
    assert "failed 4 times in a row" in site.cli("status", run_id).stdout
    fifth.release()
    expect(page.locator("#tab-turns")).to_contain_text("The agent is working")
    page.get_by_role("link", name="Checks").click()
    expect(page.get_by_text("No checks yet")).to_be_visible()
    next_turn.release()
    expect(page.locator("#check-1")).to_contain_text(f"Running {check}")
    (site.workspace / "go").touch()
    expect(page.locator("#check-1")).to_contain_text(f"Passed {check}")
    expect(page.locator("#doing")).to_have_count(0)


def test_a_search_finds_children_any_case_and_the_end_of_a_long_goal(page, site):
    db, done = open_db(site), Ended(RunState.SUCCESS, "end_turn")
    parent = add_run(db, "Parent", 1, done)
    children = [add_run(db, f"Child no. {n}", 1, done, parent_id=parent.id) for n in range(14)]
    german = add_run(db, "Übersetzung prüfen", 2, FAILED)
    long = add_run(db, "Long\n" + "filler " * 2000 + "zeppelin", 3, Ended(RunState.STUCK, "stall"))
    add_run(db, "Killed", 4, Ended(RunState.KILLED, "killed"))
    page.goto("/runs")

    for text, root, shown in [
        (children[13].id[:8], parent, children[13]),
        ("übersetzung", german, german),
        ("child no. 12", parent, children[12]),
        ("Zeppelin", long, long),
    ]:
        page.get_by_role("searchbox").fill(text)
        expect(page.locator("tbody tr").first).to_have_id(f"run-{root.id}")
        expect(page.get_by_text("1\N{EN DASH}1 of 1")).to_be_visible()
        expect(page.locator(f"#run-{shown.id}")).to_be_visible()
        listed = json.loads(site.cli("session", "list", "--json", "--search", text).stdout)
        assert (listed["sessions"][0]["id"], listed["totalCount"]) == (root.id, 1)

    page.get_by_role("searchbox").fill("")
    page.get_by_label("State").select_option("failed")
    expect(page.locator(".goal a")).to_have_text(["Long", "Übersetzung prüfen"])
    listed = json.loads(site.cli("session", "list", "--json", "--state", "failed").stdout)
    assert [run["id"] for run in listed["sessions"]] == [long.id, german.id]
    page.goto("/?state=killed")
    expect(page.locator(".goal a")).to_have_text(["Killed"])


def test_start_takes_a_folder_as_it_is_typed_and_lists_its_workflows(page, site, monkeypatch):
    monkeypatch.setenv("HOME", str(site.home))
    own = site.home / "project" / ".workrail" / "workflows"
    own.mkdir(parents=True)
    (site.state / "workflows" / f"{site.workflow('its-own', 'Go.')}.json").rename(own / "own.json")
    page.goto("/start")
    page.get_by_label("Goal").fill("At home")
    folder = page.locator("[name=workspacePath]")
    expect(page.locator("option[value=its-own]")).to_have_count(0)

    folder.fill("/" + "n" * 5000)
    button(page, "Start").click()
    expect(page.locator("output")).to_contain_text("File name too long")
    folder.fill("  ~/project ")
    folder.press("Tab")
    page.get_by_role("combobox", name="Workflow").select_option("its-own")
    button(page, "Start").click()

    expect(page.locator("#state")).to_have_text("Success")
    assert [run.workspace for run in site.all_runs()] == [str(site.home / "project")]
    for workflow, path in ("w" * 5000, "~/project"), ("two-steps", "/a\0b"), ("two-steps", "~a\0"):
        body = {"workflowId": workflow, "goal": "Go", "workspacePath": path}
        assert ask(site, "/api/v2/auto/dispatch", "POST", json=body).status_code == 400


def test_a_day_with_no_spending_is_blank_in_the_chart(page):
    page.goto("/spend")

    expect(page.locator(".chart rect").first).to_have_css("fill", "rgba(0, 0, 0, 0)")


def test_what_a_message_has_in_backticks_is_shown_as_code(page, site):
    failed = Ended(RunState.ERROR, "checks_failed", "The check `make <b>all</b>` failed.")
    run = add_run(open_db(site), "Fails", time.time(), failed)

    for path in "/runs", f"/runs/{run.id}", "/":
        page.goto(path)
        expect(page.locator("code", has_text="make")).to_have_text("make <b>all</b>")
        expect(page.locator("main")).not_to_contain_text("`")

    page.route("**/retry", lambda route: route.fulfill(json={"error": "Run `a <b>` first."}))
    button(page, "Retry").click()
    expect(page.locator("output")).to_have_text("Run a <b> first.")
    expect(page.locator("output code")).to_have_text("a <b>")
