"""Every page in Chromium, at phone width and by keyboard alone."""

from playwright.sync_api import expect

from tests.support.model import Hold, advance, bash
from tests.support.repository import Repository
from workrail_actors.demo.model import call

LONG = "A goal that is much too long to fit on one line of a phone, " + "unbroken" * 5

# What is wider than the screen, or is cut off by its card.
CUT_OFF = """() => [document.documentElement, ...document.querySelectorAll(".card:not(.tabs)")]
    .filter((each) => each.scrollWidth > each.clientWidth)
    .map((each) => each.outerHTML.slice(0, 80))"""
MARK_CONTROLS = """() =>
    [...document.querySelectorAll("a, button, input, select, textarea, summary")]
    .filter((each) => each.checkVisibility()).map((each) => (each.dataset.unreached = "")).length"""
# The mark comes off only if the focus can be seen.
UNMARK_FOCUS = """() => {
    const focused = document.activeElement, { top, bottom } = focused.getBoundingClientRect();
    if (getComputedStyle(focused).outlineStyle !== "none" && bottom > 0 && top < innerHeight)
        delete focused.dataset.unreached;
    return focused !== document.body;
}"""


def test_every_page_fits_a_phone_and_tab_reaches_every_control(page, site):
    clone = Repository(site.root, site.root / "clone").clone
    site.trigger("commits", workspacePath=str(clone), autoCommit=True, checks=["cat app.py"])
    site.daemon.reload()
    done = site.finish(LONG, bash("echo new > app.py"), trigger_id="commits").id
    gated = site.parked(site.submit("Gate", advance("Plan A"), trigger_id="gated")).id
    site.parked(site.submit("Asks", call("ask_requester", question="Which colour?")))
    running = site.submit("Works", call("Read", filePath="none"), hold := Hold())
    hold.wait_until_reached()
    paths = ["/", "/runs", "/start", "/triggers", "/triggers/hook", "/spend", "/stats", "/tree"]
    paths += [f"/runs/{gated}", f"/runs/{running}"]
    paths += [f"/runs/{done}?tab={tab}" for tab in ("turns", "notes", "checks", "changes")]
    page.set_viewport_size({"width": 360, "height": 700})
    page.route("**/live*", lambda _route: None)  # an update would take the marks off

    for path in paths:
        page.goto(path)
        expect(page.locator("body.drawn h1")).to_be_visible()
        assert page.evaluate(CUT_OFF) == [], path
        assert page.evaluate(MARK_CONTROLS) > 8, path
        page.keyboard.press("Tab")
        while page.evaluate(UNMARK_FOCUS):
            page.keyboard.press("Tab")
        assert page.locator("[data-unreached]").all_inner_texts() == [], path

    page.goto("/")
    title = page.locator("#delivered").get_by_role("link", name=LONG[:40])
    assert title.evaluate("link => link.scrollWidth <= link.clientWidth")
