"""The Triggers pages and the read-only console in Chromium, and their command-line twins."""

import subprocess

import pytest
from playwright.sync_api import expect

from tests.support.commands import as_json, words, worktrain
from tests.support.editors import free_port
from tests.support.history import open_db
from tests.support.model import Hold
from tests.support.waiting import eventually
from tests.support.watching import forge_trigger
from workrail_actors.lock import Lock, holder
from workrail_actors.store import decision_log, trigger_state
from workrail_actors.store.decision_log import DecisionRecord


def look_up(page, text):
    page.get_by_role("searchbox").fill(text)
    page.keyboard.press("Enter")


def flat(result):
    """A command's output as a page would show it."""
    return " ".join(result.output.replace("`", "").split())


def test_an_item_that_was_labelled_before_the_first_start_is_explained(page, site, github):
    github.open_issue(age=300, labels=["ai"])
    forge_trigger(site, github, events="labeled", labelFilter="ai")
    site.daemon.reload()
    eventually(lambda: (state := site.query(trigger_state.load, "watch")) and state.polled_at)
    page.goto("/triggers")

    for number, why in ("#1", "from before the first start"), ("7", "#7 has not been seen"):
        look_up(page, number)
        answer = page.locator("#trigger-watch footer")
        expect(answer).to_contain_text(why)
        assert answer.inner_text() in words(worktrain(site, "trigger", "why", "watch", number))


def test_the_oldest_of_210_decisions_is_found_by_search_and_by_paging(page, site):
    db = open_db(site)
    db.execute("BEGIN")
    for n in range(210):
        reason = f"reason {n}" if n else "it lacks 100% of Zebra"
        decision_log.record(db, DecisionRecord("hook", None, None, n, "skipped", reason))
    db.commit()
    page.goto("/triggers/hook")
    rows = page.locator(".feed tr")

    for newest in "reason 109", "reason 9":
        page.get_by_role("link", name="Older").click()
        expect(rows.first.locator(".words")).to_have_text(newest)
    expect(rows).to_have_count(10)
    look_up(page, "% of zebra")

    expect(rows.locator(".words")).to_have_text(["it lacks 100% of Zebra"])
    found = as_json(site, "trigger", "why", "hook", "--search", "% of zebra")["decisions"]
    assert [one["reason"] for one in found] == ["it lacks 100% of Zebra"]


def test_a_bad_signature_leaves_one_trace_however_often_it_is_sent(page, site):
    site.env["SECRET"] = "dummy-hook-secret"
    site.trigger(hmacSecret="$SECRET")
    site.daemon.reload()
    page.goto("/triggers/hook")
    expect(page.get_by_text("It has made no decisions yet.")).to_be_visible()

    for headers in [{"X-Hub-Signature-256": "sha256=00"}] * 3 + [{}]:
        assert site.post({}, headers=headers).status_code == 401

    whys = "it has no signature", "its signature does not match hmacSecret"
    reasons = [f"a webhook got 401: {why}" for why in whys]
    expect(page.locator(".feed .words")).to_have_text(reasons)
    found = as_json(site, "trigger", "why", "hook")["decisions"]
    assert [one["reason"] for one in reversed(found)] == reasons


def test_a_changed_cap_and_a_refused_reload_are_shown_with_what_is_in_force(page, site):
    def assert_twins_agree(cap):
        status = as_json(site, "status")
        as_shown = [problem.replace("`", "") for problem in status["problems"]]
        assert page.locator("#reload p").all_inner_texts() == as_shown
        assert status["maxDailyCostUsd"] == cap
        assert f"daily cap ${cap}.00" in page.locator(".heading").inner_text()

    site.configure(maxDailyCostUsd=5)
    page.goto("/triggers")
    expect(page.locator("#reload")).to_contain_text("The daily cap in force is $100, not $5.")
    assert_twins_agree(cap=100)

    site.trigger(workflowId="missing")
    site.daemon.reload()
    expect(page.locator("#reload h2")).to_have_text("A reload was refused")
    expect(page.locator("#trigger-hook")).to_contain_text("two-steps")
    assert_twins_agree(cap=100)
    assert "The last reload was refused" in flat(worktrain(site, "status"))
    assert "The last reload was refused" in flat(worktrain(site, "trigger", "why", "hook"))

    site.trigger()
    site.daemon.reload()
    expect(page.locator("#reload")).to_have_count(0)
    assert_twins_agree(cap=5)


def test_a_skipped_trigger_has_a_page_that_says_why(page, site):
    site.trigger("broken", workflowId="missing")
    assert "are not in force" in worktrain(site, "trigger", "why", "broken", status=1).stderr
    site.daemon.reload()

    page.goto("/triggers")
    page.get_by_role("link", name="broken").click()

    expect(page.locator("h1")).to_have_text("Trigger broken")
    expect(page.locator(".pill.error")).to_have_text("Not in force")
    why = " ".join(page.locator("#trigger-broken .words").inner_text().split())
    assert "'broken' is skipped" in why
    assert why in flat(worktrain(site, "trigger", "why", "broken", status=1))


@pytest.fixture
def read_only(browser, site):
    """Starts `worktrain console`. Returns its process, and its Triggers page."""
    site.env["WORKRAIL_CONSOLE_PORT"] = str(free_port())
    site.trigger()

    def start():
        process = site.spawn("console", stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        link = next(line for line in process.stdout if "http://" in line).strip()
        page = site.cleanup.enter_context(browser.new_context()).new_page()
        page.goto(link)
        page.get_by_role("link", name="Triggers", exact=True).click()
        expect(page.locator("#trigger-hook")).to_be_visible()
        return process, page

    return start


def test_the_read_only_console_outlives_a_daemon_that_fails_and_follows_the_files(read_only, site):
    process, page = read_only()

    # A real daemon may fail before the console has given way, so first hold its lock that long.
    lock = Lock(site.settings.daemon_lock, "worktrain daemon")
    eventually(lambda: holder(site.settings.console_lock) is None)
    lock.release()
    assert "failed to start" in next(line for line in process.stdout if line.strip())
    keyless = {name: value for name, value in site.env.items() if name != "ANTHROPIC_API_KEY"}
    assert site.cli("daemon", env=keyless).returncode == 1
    site.configure(maxDailyCostUsd=7)
    site.trigger("added")

    expect(page.locator("#trigger-added")).to_be_visible()
    expect(page.locator(".heading")).to_contain_text("daily cap $7.00")
    assert process.poll() is None
    (site.state / "config.json").write_text("{")
    page.reload()
    expect(page.locator("#problems")).to_contain_text("not valid JSON")
    expect(page.get_by_text("No triggers yet")).to_have_count(0)

    site.configure()
    site.start_here()
    expect(page.get_by_role("link", name="Start a run")).to_be_visible()
    assert process.wait(60) == 0


def test_while_worktrain_run_works_the_console_shows_the_triggers_and_outlives_it(read_only, site):
    site.model.plan("By hand", hold := Hold())
    site.cleanup.callback(hold.release)
    run = site.spawn(
        "run", "two-steps", "-g", "By hand", cwd=site.workspace, stdout=subprocess.DEVNULL
    )
    hold.wait_until_reached()

    _process, page = read_only()

    expect(page.locator("#no-daemon")).to_contain_text("worktrain run is at work")
    expect(page.get_by_role("link", name="Start a run")).to_have_count(0)
    hold.release()
    assert run.wait(60) == 0
    page.reload()
    expect(page.locator("#no-daemon p")).to_have_text("This is what the files say now.")
