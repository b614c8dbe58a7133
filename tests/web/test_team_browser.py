"""The console in Chromium, shared by a team behind nginx."""

import pytest
from playwright.sync_api import expect

from tests.support.commands import worktrain
from tests.support.console import GATE, add_user, button
from tests.support.editors import free_port
from tests.support.history import add_run, open_db
from tests.support.model import advance
from tests.support.nginx import proxy_console
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState
from workrail_actors.web.console import live


@pytest.fixture
def visit(browser, site, monkeypatch):
    """Adds a user, and opens their link at the public address."""
    monkeypatch.setattr(live, "REDRAW_EVERY_S", 3600)  # so that only events can update a page
    port = free_port()
    site.configure(consoleUrl=(url := f"https://worktrain.test:{port}"))
    site.trigger(workflowId=site.workflow("gated", GATE, "Build."))
    site.start_here()
    proxy_console(site, port)

    def visit(name, role):
        context = browser.new_context(base_url=url, ignore_https_errors=True)
        site.cleanup.enter_context(context).set_default_timeout(60_000)
        page = context.new_page()
        page.goto(add_user(site, name, role)["link"])
        expect(page.locator("#user")).to_have_text(f"{name} · {role}")
        return page

    return visit


def test_a_viewer_watches_an_operators_orders_live_until_removed(visit, site):
    operator, viewer = visit("dana", "operator"), visit("vic", "viewer")
    expect(viewer.locator("#no-runs")).not_to_contain_text("worktrain daemon")
    run_id = site.submit("Ship it", advance("Plan A"), advance("Plan B"))
    for page in operator, viewer:
        page.get_by_role("link", name="Ship it").first.click()
        expect(page.locator("#facts")).to_be_visible()

    button(operator, "Reject").click()
    operator.keyboard.type("Too <b>risky</b>")
    button(operator, "Send it back").click()
    expect(operator.locator(".notice")).to_contain_text("Plan B")
    worktrain(site, "session", "approve", run_id)

    expect(viewer.locator("#state")).to_have_text("Success")
    rejected, approved = viewer.locator("#orders tr").all_inner_texts()
    assert all(part in rejected for part in ("Rejected", "by dana, in the console", "Too <b>risky"))
    assert all(part in approved for part in ("Approved", "Step 1", "by owner, on the command line"))

    worktrain(site, "user", "remove", "vic")
    expect(viewer.get_by_text("You are not signed in")).to_be_visible()
    expect(viewer.get_by_text("Ship it")).to_have_count(0)


def test_a_viewers_pages_have_none_of_the_operators_buttons(visit, site):
    db, now = open_db(site), site.daemon.service.clock.now()
    states = Parked(ParkReason.COST_CAP, "Cap."), Parked(ParkReason.QUESTION, "Red or blue?")
    ids = [add_run(db, at=now, then=then).id for then in (*states, Ended(RunState.ERROR, "why"))]
    ids.append(site.parked(site.submit("Gate", advance("Plan A"))).id)
    operator, viewer = visit("dana", "operator"), visit("vic", "viewer")

    for path in "/", "/start", *(f"/runs/{run_id}" for run_id in ids):
        for page in operator, viewer:
            page.goto(path)
            expect(page.locator("#user")).to_be_visible()
        controls = "button, form[method=post], a[href='/start']"
        assert operator.locator(controls).count() > 0, path
        assert viewer.locator(controls).count() == 0, path
        assert "no daemon" not in viewer.locator("#app").inner_text().lower()
    expect(viewer.locator(".notice")).to_contain_text("This needs an operator.")
