"""The console in Chromium, against a real daemon."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from playwright.sync_api import expect

from tests.support.console import button
from tests.support.history import add_run, open_db
from tests.support.model import Hold, advance, bash, results, said
from tests.support.waiting import eventually
from workrail_actors.demo.model import call, reply
from workrail_actors.store import orders
from workrail_actors.store.runs import Ended, RunState

HTML = "<img src=x onerror=document.title='ran'><script>document.title='ran'</script>"


def test_signing_in_leaves_no_secret_in_the_address_or_a_cookie(page, browser, site):
    assert page.url == f"{site.console_url}/"
    assert page.context.cookies() == []
    with browser.new_context() as stranger:
        other = stranger.new_page()
        other.goto(site.console_url)
        expect(other.get_by_text("You are not signed in")).to_be_visible()


def test_the_page_follows_the_systems_light_or_dark_mode(page):
    def is_light_on_dark(scheme):
        page.emulate_media(color_scheme=scheme)
        style = "(({color, backgroundColor}) => [color, backgroundColor])"
        colours = page.evaluate(f"{style}(getComputedStyle(document.body))")
        ink, paper = (sum(map(int, re.findall(r"\d+", colour))) for colour in colours)
        return ink > paper

    assert [is_light_on_dark("light"), is_light_on_dark("dark")] == [False, True]


def test_a_run_is_followed_live_from_the_list_to_its_end(page, site):
    first, second = Hold(advance("Found **the cause**.")), Hold(advance())
    site.submit("Follow me", bash("echo looking around"), first, second)

    page.get_by_role("link", name="Follow me").click()
    expect(page.get_by_role("listitem", name="Step 1: current")).to_be_visible()
    page.locator("summary", has_text="echo looking around").click()
    output = page.get_by_text("looking around", exact=True)
    expect(output).to_be_visible()
    button(page, "Send a message").click()
    page.keyboard.type("Half a thought")

    first.release()
    expect(page.locator("[aria-label='Step 1: done']")).to_be_attached()
    expect(page.locator("#tell textarea")).to_have_value("Half a thought")
    expect(page.locator("#tell textarea")).to_be_focused()
    page.keyboard.press("Escape")
    expect(output).to_be_visible()

    second.release()
    expect(page.locator("#state")).to_have_text("Success")
    page.get_by_role("link", name="Notes").click()
    expect(page.locator("strong")).to_have_text("the cause")
    page.go_back()
    expect(page.locator("summary", has_text="echo looking around")).to_be_visible()


def test_a_gate_is_rejected_and_then_approved_by_keyboard_at_phone_width(page, site, model):
    page.set_viewport_size({"width": 360, "height": 700})
    run_id = site.submit("Gate", advance("Plan A"), advance("Plan B"), trigger_id="gated")
    page.goto(f"/runs/{run_id[:8]}")

    button(page, "Reject").press("Enter")
    page.keyboard.type("Too risky")
    button(page, "Send it back").press("Enter")
    expect(page.locator(".notice")).to_contain_text("Plan B")
    assert "Too risky" in results(model.last("Gate"))[0]["content"]
    button(page, "Approve").press("Enter")

    expect(page.locator("#state")).to_have_text("Success")
    for path in f"/runs/{run_id}", "/", "/runs", "/triggers", "/spend", "/tree", "/start":
        page.goto(path)
        expect(page.locator("h1")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path


def test_an_approval_on_a_page_that_is_out_of_date_does_not_decide_the_next_gate(page, site):
    run_id = site.submit("Gate", advance("Plan A"), advance("Plan B"), trigger_id="gated")
    site.parked(run_id)
    page.route("**/live*", lambda route: route.abort())
    page.goto(f"/runs/{run_id}")
    expect(page.locator(".notice")).to_contain_text("Plan A")
    site.order(run_id, "reject", reason="From elsewhere")
    eventually(lambda: len(site.events("session_parked", run_id)) == 2)

    button(page, "Approve").click()
    expect(page.locator("#toast")).to_contain_text("has moved on")
    button(page, "Reject").click()
    page.keyboard.type("About plan A")
    button(page, "Send it back").click()
    expect(page.locator("#reject output")).to_contain_text("has moved on")

    assert [asked.approved for asked in site.query(orders.approvals, run_id)] == [False, None]
    page.evaluate("dispatchEvent(new Event('storage'))")  # any redraw
    expect(page.locator(".notice:not(.stale)")).to_contain_text("Plan B")
    expect(page.locator("dialog[open] textarea")).to_have_value("About plan A")
    button(page, "Send it back").click()
    expect(page.locator("dialog[open] output")).to_contain_text("has moved on")
    page.keyboard.press("Escape")
    expect(page.locator(".stale")).to_have_count(0)
    assert [asked.approved for asked in site.query(orders.approvals, run_id)] == [False, None]


def test_a_run_whose_child_is_at_the_cost_cap_is_resumed_under_a_higher_one(page, site, model):
    model.plan("Help", reply(advance(), usage={"input_tokens": 10_000_000}))
    run_id = site.submit("Lead", call("spawn_agent", workflowId="two-steps", goal="Help"))
    page.goto(f"/runs/{run_id}")
    expect(page.get_by_role("heading", name="Parked: cost cap")).to_be_visible()

    cap = page.get_by_label("A new cost cap")
    cap.fill("10")
    assert cap.evaluate("field => field.validity.rangeUnderflow")
    cap.fill("75.5")
    button(page, "Raise the cap").click()

    expect(page.locator("#state")).to_have_text("Success")
    assert site.run(run_id).max_cost_usd == 75.5


def test_a_run_is_started_told_killed_and_retried(page, site, model):
    held = Hold(bash("true"))
    model.plan("By hand", held, Hold())
    page.get_by_role("link", name="Start a run").click()
    page.get_by_label("Goal").fill("By hand")
    page.get_by_role("combobox", name="Workflow").select_option("two-steps")
    page.locator("[name=workspacePath]").fill("relative")
    button(page, "Start").click()
    expect(page.locator("output")).to_contain_text("absolute path")
    page.locator("[name=workspacePath]").fill(str(site.workspace))
    button(page, "Start").click()

    held.wait_until_reached()
    button(page, "Send a message").click()
    page.keyboard.type("Mind the tests")
    button(page, "Send").click()
    expect(page.get_by_text("For its next turn")).to_be_visible()
    held.release()
    expect(page.get_by_text("Message to the agent")).to_be_visible()
    eventually(lambda: "Mind the tests" in said(model.last("By hand")))

    button(page, "Kill").click()
    button(page, "Kill the run").click()
    expect(page.locator("#state")).to_have_text("Killed")
    button(page, "Retry").click()
    expect(page.locator("#state")).to_have_text("Success")
    assert [run.state for run in site.all_runs()] == ["killed", "success"]


def test_the_list_is_searched_filtered_and_paged(page, site):
    db = open_db(site)
    db.execute("BEGIN")
    for n in range(60):
        add_run(db, f"goal {n}", n, Ended(RunState.ERROR if n % 20 else RunState.KILLED, "why"))
    db.execute("COMMIT")
    page.goto("/runs")
    goals = page.locator(".goal a")

    page.get_by_role("link", name="Older").click()
    expect(goals).to_have_text([f"goal {n}" for n in range(9, -1, -1)])
    page.get_by_label("State").select_option("killed")
    expect(goals).to_have_text(["goal 40", "goal 20", "goal 0"])
    page.get_by_role("heading", name="Runs").click()
    page.keyboard.type("/goal 2")
    expect(goals).to_have_text(["goal 20"])
    expect(page).to_have_url(re.compile(r"\?q=goal\+2&state=killed$"))
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(goals).to_have_count(50)
    expect(page.get_by_role("searchbox")).to_have_value("")
    expect(page.get_by_label("State")).to_have_value("")


def test_html_in_a_goal_a_note_or_a_tool_result_stays_text(page, site):
    (site.workspace / "page.html").write_text(f"result {HTML}")
    notes = f"note {HTML}\n\n![i](http://127.0.0.1:{site.daemon.port}/health) [l](javascript:1)"
    run = site.finish(f"goal {HTML}", bash("cat page.html"), advance(notes))

    places = {"goal": "/", "result": f"/runs/{run.id}", "note": f"/runs/{run.id}?tab=notes"}
    for text, path in places.items():
        page.goto(path)
        expect(page.locator("main")).to_contain_text(f"{text} {HTML}")
        expect(page.locator("main :is(img, script, a[href^=javascript])")).to_have_count(0)
        assert page.title() != "ran"


def test_a_page_on_another_port_of_localhost_can_do_nothing(page, site):
    run_id = site.submit("Secret goal", trigger_id="gated")
    site.parked(run_id)
    received = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(self.headers)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<form method=post action="{approve}"></form>'.encode())

    approve = f"{site.console_url}/api/v2/sessions/{run_id}/approve"
    server = site.cleanup.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Neighbour))
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    site.cleanup.callback(server.shutdown)
    other = page.context.new_page()  # in the browser that is signed in
    other.goto(f"http://127.0.0.1:{server.server_port}/")

    got = other.evaluate(
        """async ([origin, approve]) => {
            const frame = Object.assign(document.createElement("iframe"), { src: origin });
            await new Promise((loaded) => (document.body.appendChild(frame).onload = loaded));
            const attempts = await Promise.allSettled([
                fetch(`${origin}/api/v2/sessions`, { credentials: "include" }),
                fetch(approve, { method: "POST", mode: "no-cors", credentials: "include" }),
                fetch(approve, { method: "POST", headers: { Authorization: "Bearer x" } }),
            ]);
            return [localStorage.length, ...attempts.map(({ status }) => status)];
        }""",
        [site.console_url, approve],
    )
    assert got == [0, "rejected", "rejected", "rejected"]
    assert not other.frames[1].url.startswith(site.console_url)
    with other.expect_response(approve) as answer:
        other.evaluate("document.forms[0].submit()")

    assert answer.value.status == 403
    assert site.run(run_id).reason == "approval"
    assert not any("Cookie" in headers or "Authorization" in headers for headers in received)
