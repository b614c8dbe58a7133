"""A failing model API and the spending caps, in the whole daemon."""

import json
import socket
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support.clock import FakeClock
from tests.support.model import Hold, advance, bash, said
from tests.support.waiting import eventually
from workrail_actors.cancel import Cancel
from workrail_actors.clock import DAY_S
from workrail_actors.demo.model import error, reply, reply_events, say, stream
from workrail_actors.demo.server import Response
from workrail_actors.llm import retry
from workrail_actors.llm.client import ModelClient
from workrail_actors.llm.replies import ReplyAssembler, Transient
from workrail_actors.settings import Settings
from workrail_actors.store import inbox

OVERLOADED = error(529, "overloaded_error", "Overloaded")
NOON = 20_000 * DAY_S + DAY_S / 2


def costing(usd, move=None):
    return reply(move or advance(), usage={"input_tokens": 1, "output_tokens": int(usd * 100_000)})


def messages_in_inbox(site):
    return [n.message for n in site.query(lambda db: inbox.listing(db, unread_only=True))]


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_DELAY_S", 0.001)


def test_every_transient_error_is_retried_with_the_same_request(site, model, quick_retries):
    start, *_ = events = list(reply_events([bash("touch partial")]))
    in_mid_stream = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
    site.trigger(agentConfig={"stallTimeoutSeconds": 1})
    site.start_here()
    faults = [
        error(429, "rate_limit_error", "Slow down", retry_after="0.05"),
        error(500, "api_error", "Oops"),
        Response(502, b"<html>Bad gateway</html>"),
        OVERLOADED,
        None,
        stream([start, in_mid_stream]),
        stream(events[:-2]),
        Response(200, b"event: message_start\ndata: {not json\n\n"),
        Hold(),
    ]

    run = site.finish("go", *faults)

    # The two streams that began, and the call that timed out, count though they gave no reply.
    assert (run.state, run.turns) == ("success", 2 + 3)
    assert all(request == model.requests["go"][0] for request in model.requests["go"][:10])
    assert not (site.workspace / "partial").exists()
    assert site.events("llm_turn_failed")[0]["retryInMs"] == 50
    timed_out = len(json.dumps(model.requests["go"][0])) / 3 * 2e-6
    assert run.cost_usd == pytest.approx(2 * 0.0025 + 0.00201 + 0.00209 + timed_out, abs=1e-4)


def test_streams_that_keep_ending_early_run_into_the_cap(site, model, quick_retries):
    site.trigger(agentConfig={"maxCostUsd": 0.25})
    site.start_here()
    model.otherwise = stream(list(reply_events([say("x" * 30_000)]))[:-2])

    assert site.parked(site.submit("go")).reason == "cost_cap"
    assert len(model.requests["go"]) == 3
    assert site.all_runs()[0].cost_usd <= 0.25


@pytest.mark.parametrize(
    "filler", [b"", b'event: ping\ndata: {"type": "ping"}\n\n'], ids=["silence", "pings"]
)
def test_a_stream_that_stalls_after_it_has_begun_is_given_up(filler):
    start = stream([next(reply_events([]))]).body
    done = threading.Event()

    def serve(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            connection.sendall(
                b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n" + start
            )
            while not done.wait(0.01):
                connection.sendall(filler)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = ModelClient(Settings(Path(), {"ANTHROPIC_BASE_URL": url}), Cancel(), stall_s=0.2)
        with closing(client):
            body = {"max_tokens": 1, "messages": []}
            fault = client.call("anthropic/any", body, ReplyAssembler(), limit_s=3600)
        done.set()

    assert isinstance(fault, Transient)
    assert "ReadTimeout" in fault.message


def test_a_request_that_the_api_calls_invalid_fails_only_its_run(site):
    site.trigger()
    site.start_here()

    run = site.finish("bad", error(404, "not_found_error", "model: claude-nope"))

    assert (run.state, run.reason) == ("error", "model_error")
    assert "claude-nope" in run.detail
    assert site.finish("good").state == "success"


def test_a_long_outage_parks_the_run_which_resumes_by_itself_with_its_history(site, model):
    clock = FakeClock(NOON)
    workflow = site.workflow("three", "One.", "Two.", "Three.")
    site.trigger(workflowId=workflow, agentConfig={"maxSessionMinutes": 10})
    site.start_here(clock)
    model.otherwise = lambda request: OVERLOADED if clock.now() < NOON + 15 * 60 else advance()
    run_id = site.submit("go", advance(), advance(), bash("echo history-of-step-3"))
    site.event("llm_turn_failed")

    def a_little_later():
        if clock.now() < NOON + 15 * 60 or site.run(run_id).state == "parked":
            clock.advance(5)
        elif site.events(run_id=run_id)[-1]["kind"] == "llm_turn_failed":
            clock.advance(1)
        return site.run(run_id).ended_at

    eventually(a_little_later)

    assert site.ended(run_id).state == "success"
    assert site.event("session_parked")["reason"] == "model_outage"
    assert "history-of-step-3" in said(model.last("go"))
    assert len(messages_in_inbox(site)) == 1


@pytest.mark.parametrize("retry_after", ["100", "3000"], ids=["retrying", "parked"])
def test_kill_works_while_a_run_waits_for_the_model(site, model, retry_after):
    site.trigger()
    site.start_here()
    run_id = site.submit("go", error(529, "overloaded_error", "Busy", retry_after=retry_after))
    site.event("llm_turn_failed")

    site.order(run_id, "kill").raise_for_status()

    assert site.ended(run_id).state == "killed"
    eventually(lambda: not any(run_id in c.name for c in site.daemon.service.tree.actors()))
    assert len(model.requests["go"]) == 1


def test_kill_hangs_up_on_a_model_that_does_not_answer(site):
    site.trigger()
    site.start_here()
    run_id = site.submit("go", advance(), held := Hold())
    held.wait_until_reached()

    site.order(run_id, "kill").raise_for_status()

    eventually(lambda: not any(run_id in c.name for c in site.daemon.service.tree.actors()))


@pytest.mark.parametrize(
    "refusal",
    [
        error(401, "authentication_error", "invalid key"),
        error(400, "invalid_request_error", "Your credit balance is too low"),
    ],
    ids=["key", "balance"],
)
def test_a_refused_account_parks_the_queue_and_tells_the_operator_once(site, model, refusal):
    site.trigger()
    daemon = site.start_here(FakeClock(NOON))
    ids = [site.submit(f"job {n}", refusal) for n in range(5)]

    assert [site.parked(run_id).reason for run_id in ids] == ["credentials"] * 5
    daemon.reload()

    assert [site.ended(run_id).state for run_id in ids] == ["success"] * 5
    assert len(messages_in_inbox(site)) == 1
    assert len((site.state / "outbox.jsonl").read_text().splitlines()) == 1


def test_a_run_parks_at_its_cap_and_resumes_once_that_is_raised(site, model):
    site.trigger(agentConfig={"maxCostUsd": 1})
    site.start_here()
    run_id = site.submit("go", costing(1.5, bash("echo kept > work")))

    parked = site.parked(run_id)
    too_low = site.order(run_id, "resume")

    assert (parked.reason, len(model.requests["go"])) == ("cost_cap", 1)
    assert (site.workspace / "work").read_text() == "kept\n"
    assert too_low.status_code == 400
    assert "--max-cost-usd" in too_low.json()["error"]
    site.order(run_id, "resume", maxCostUsd=2).raise_for_status()
    assert site.ended(run_id).state == "success"


@pytest.mark.parametrize("way_out", ["midnight", "reload"])
def test_the_daily_cap_parks_every_run_until_midnight_or_until_it_is_raised(site, model, way_out):
    clock = FakeClock(NOON)
    site.configure(maxDailyCostUsd=2)
    site.trigger()
    daemon = site.start_here(clock)
    first = site.submit("first", costing(2))
    site.parked(first)
    second = site.submit("second")

    assert site.parked(second).reason == "daily_cap"
    assert "second" not in model.requests
    eventually(lambda: not any("session" in c.name for c in daemon.service.tree.actors()))
    if way_out == "midnight":
        clock.advance(DAY_S / 2)
        eventually(lambda: clock.advance(1) or site.run(second).state != "parked")
    else:
        site.configure(maxDailyCostUsd=5)
        daemon.reload()

    assert [site.ended(run_id).state for run_id in (first, second)] == ["success"] * 2
    assert len(messages_in_inbox(site)) == 1
