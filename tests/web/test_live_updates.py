"""A live update disturbs nothing that a person is reading or typing. In Chromium."""

import re

from playwright.sync_api import expect

from tests.support.console import button
from tests.support.history import add_run, open_db
from tests.support.model import Hold, advance
from workrail_actors.demo.model import call
from workrail_actors.store.runs import Ended, RunState


def reads(first, last):
    return [call("Read", filePath=f"file-{n}.") for n in range(first, last + 1)]


def top_of(locator):
    return round(locator.bounding_box()["y"])


def add_history(site, count):
    db = open_db(site)
    db.execute("BEGIN")
    for n in range(count):
        add_run(db, f"goal {n}", n, Ended(RunState.SUCCESS, "end_turn"))
    db.execute("COMMIT")


def test_turn_12_stays_where_it_is_while_the_run_passes_turn_52(page, site):
    pause, end = Hold(*reads(13, 13)), Hold()
    run_id = site.submit("Long", *reads(1, 12), pause, *reads(14, 60), end)
    pause.wait_until_reached()
    page.goto(f"/runs/{run_id}")
    turn = page.locator("#turn-12")
    turn.locator("summary").click()
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    top = top_of(turn)

    pause.release()

    expect(page.locator("#turn-60")).to_be_attached()
    expect(page.locator(".turn > small")).to_have_text([str(n) for n in range(1, 61)])
    expect(turn.get_by_text("filePath", exact=True)).to_be_visible()
    assert top_of(turn) == top
    assert page.url.endswith(run_id)
    page.goto(f"/runs/{run_id}")
    expect(page.locator(".turn")).to_have_count(40)


def test_a_page_that_is_scrolled_to_its_end_follows_the_run(page, site):
    pause = Hold(*reads(13, 13))
    run_id = site.submit("Long", *reads(1, 12), pause, *reads(14, 35), Hold())
    pause.wait_until_reached()
    page.goto(f"/runs/{run_id}")
    expect(page.locator("#turn-12")).to_be_attached()
    page.evaluate("scrollTo(0, document.body.scrollHeight)")

    pause.release()

    expect(page.locator("#turn-35")).to_be_in_viewport()


def test_a_message_that_is_being_typed_is_kept_when_the_run_ends(page, site):
    last = Hold(advance())
    page.goto(f"/runs/{site.submit('Ends', advance(), last)}")
    button(page, "Send a message").click()
    page.keyboard.type("Half a")

    last.release()

    expect(page.locator("#state")).to_have_text("Success")
    page.keyboard.type(" thought")
    button(page, "Send").click()
    expect(page.locator("#tell output")).to_contain_text("has already ended")
    expect(page.locator("#tell textarea")).to_have_value("Half a thought")
    page.keyboard.press("Escape")
    expect(page.locator("#tell")).to_have_count(0)


def test_selected_text_pauses_updates_and_the_page_says_so(page, site):
    last = Hold(advance())
    page.goto(f"/runs/{site.submit('Ends', advance(), last)}")
    expect(page.locator("#turn-1")).to_be_visible()
    page.get_by_text("The agent is working").select_text()

    last.release()

    expect(page.get_by_text("Updates are paused")).to_be_visible()
    assert page.evaluate("getSelection().toString()").startswith("The agent is working")
    page.get_by_role("heading", name="Steps").click()
    expect(page.locator("#state")).to_have_text("Success")


def test_the_last_row_of_a_list_stays_in_place_when_a_new_run_pushes_it_off_the_page(page, site):
    add_history(site, 50)
    page.goto("/runs")
    oldest = page.get_by_role("link", name="goal 0", exact=True)
    oldest.scroll_into_view_if_needed()
    top = top_of(oldest)

    site.finish("Newer")

    expect(page.get_by_role("link", name="Newer")).to_be_attached()
    assert top_of(oldest) == top


def test_back_restores_the_scroll_position_the_focus_and_each_search(page, site):
    add_history(site, 50)
    page.get_by_role("link", name="Runs", exact=True).click()
    box, link = page.get_by_role("searchbox"), page.get_by_role("link", name="goal 3", exact=True)
    link.focus()
    top = top_of(link)
    assert page.evaluate("scrollY") > 1000
    link.press("Enter")
    expect(page.get_by_role("heading", name="goal 3")).to_be_visible()

    page.go_back()

    expect(link).to_be_focused()
    assert top_of(link) == top

    box.fill("goal")
    expect(page).to_have_url(re.compile(r"q=goal$"))
    box.press_sequentially(" 4")
    box.press("Enter")
    expect(page.locator(".goal a")).to_have_count(11)
    box.fill("goal 17")
    expect(page.locator(".goal a")).to_have_text(["goal 17"])
    for query, text, count in (r"\?q=goal\+4", "goal 4", 11), ("", "", 50):
        page.go_back()
        expect(page).to_have_url(re.compile(f"/runs{query}$"))
        expect(box).to_have_value(text)
        expect(page.locator(".goal a")).to_have_count(count)


def test_the_start_forms_error_outlasts_live_updates(page, site):
    page.goto("/start")
    page.get_by_label("Goal").fill("Mine")
    page.locator("[name=workspacePath]").fill("/no/such/folder")
    button(page, "Start").click()
    expect(page.locator("output")).to_contain_text("/no/such/folder")
    # A mark that the next update takes away.
    page.locator("h1").evaluate("heading => heading.title = 'not yet updated'")

    site.finish("Another")

    expect(page.locator("h1[title]")).to_have_count(0)
    expect(page.locator("output")).to_contain_text("/no/such/folder")
    expect(page.get_by_label("Goal")).to_have_value("Mine")
    expect(page.locator("[name=workspacePath]")).to_have_value("/no/such/folder")
