"""Benchmarks of follow-ups, messages to a run, services and the agent's MCP tools."""

import sys
import time

from benchmarks.measurements import Figure, all_ended, median_ms, ms, settle, start_warm, timed
from tests.support import tickets_server
from tests.support.model import Hold, advance, bash, results, said
from tests.support.shop import Shop, hand_off
from tests.support.tending import append
from tests.support.waiting import eventually, next_second
from tests.support.writable_forges import WritableGitHub
from workrail_actors.demo.model import call
from workrail_actors.llm.conversation import result_text
from workrail_actors.text import counted


def follow_up(site):
    forge, model = site.cleanup.enter_context(WritableGitHub()), site.model
    shop = Shop(site, forge)
    shop.on_issues(checks="true")
    pid = start_warm(site)
    shop.settled(shop.label(bash("echo new > app.py"), hand_off())[1])
    (pull,) = forge.pulls
    for threads in 1, 20:
        next_second()
        settle(pid)
        model.plan("Follow up", *append(threads, *["Done."] * threads))
        forge.submit_review(pull, "request_changes", "No.", [("app.py", 1, "More.")] * threads)
        model.forget_times()
        began = time.time()
        run = shop.settled(shop.tell("issues", pull, "edited"))
        assert run.state == "success", run.detail
        name = f"A review with {counted(threads, 'thread')}"
        yield Figure(f"{name}: webhook to model request", ms(model.asked[0] - began))
        yield Figure(f"{name}: submission to the last reply", ms(run.ended_at - model.answered[-1]))


def messages(site):
    site.trigger()
    start_warm(site)
    run_id = site.submit("Wait", held := Hold(bash("true")))
    held.wait_until_reached()

    def by_command(text):
        assert site.cli("tell", "--session", run_id, text).returncode == 0

    def by_api(text):
        assert site.order(run_id, "tell", text=text).ok

    for name, send in ("worktrain tell", by_command), ("A message through the API", by_api):
        yield Figure(name, median_ms([timed(send, f"Note {n}.") for n in range(5)]), "500 ms")
    held.release()
    site.ended(run_id)
    assert said(site.model.last("Wait")).count("Note 4.") == 2


def _first_and_later(site, name, move, expected):
    """The time from the webhook to the first call's result, and that of each later call."""
    model = site.model
    start_warm(site)
    site.finish("Pay for the imports", move(0))
    model.forget_times()
    began = time.time()
    site.submit("Use it", *map(move, range(30)), advance())
    eventually(lambda: all_ended(site))
    assert sum(expected in result_text(each) for each in results(model.last("Use it"))) == 30
    yield Figure(f"{name}: webhook to the first result", ms(model.asked[1] - began))
    yield Figure(f"{name}: each later call", median_ms(model.gaps()[1:30]))


def services(site):

    service = {"name": "db", "command": "echo up > ~/db; sleep 600", "ready": "test -s ~/db"}
    Shop(site).on_webhooks(services=[service])
    name = "A command with a service"
    yield from _first_and_later(site, name, lambda n: bash(f"cat ~/db  # {n}"), "up")


def mcp_tools(site):
    server = {"command": sys.executable, "args": [tickets_server.__file__], "tools": ["lookup"]}
    server["env"] = {"CALLS": str(site.root / "calls")}
    site.trigger(mcpServers={"tickets": server})
    name, tool = "A tool of a local MCP server", "mcp__tickets__lookup"
    yield from _first_and_later(site, name, lambda n: call(tool, number=n), "Ticket")
