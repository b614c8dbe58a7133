"""Chromium, and a page of a real daemon's console in it."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.console import GATE, ticket
from tests.support.waiting import tool
from workrail_actors.web.console import live

# Chromium would otherwise call home.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
PUBLIC_NAME = "--host-resolver-rules=MAP worktrain.test 127.0.0.1"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)  # it only bounds a failure
    path = tool("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=[*QUIET, PUBLIC_NAME, "--no-proxy-server", "--disable-gpu"]
        )


@pytest.fixture
def page(browser, site, monkeypatch):
    """Signed in. It must meet no script error, and ask nothing of any other server."""
    monkeypatch.setattr(live, "REDRAW_EVERY_S", 3600)  # so that only events can update a page
    site.trigger()
    site.trigger("gated", workflowId=site.workflow("gated", GATE, "Build."))
    site.start_here()
    with browser.new_context(base_url=site.console_url) as context:
        context.set_default_timeout(60_000)
        page, faults, asked = context.new_page(), [], []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"/#ticket={ticket(site)}")
        expect(page.get_by_text("No runs yet")).to_be_visible()
        yield page
    assert faults == []
    assert [url for url in asked if not url.startswith(f"{site.console_url}/")] == []
