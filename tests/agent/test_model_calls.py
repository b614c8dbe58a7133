"""What current models and gateways really do: thinking, effort, refusals, limits and usage."""

import json
import socket
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support.clock import FakeClock
from tests.support.model import advance, bash, blocks, longest, results, said
from workrail_actors.agent import prompt
from workrail_actors.cancel import Cancel
from workrail_actors.demo.model import error, reply, reply_events, say, stream, think
from workrail_actors.demo.server import Response
from workrail_actors.llm.client import ModelClient
from workrail_actors.llm.conversation import estimate_tokens
from workrail_actors.llm.replies import Reply, ReplyAssembler
from workrail_actors.settings import Settings
from workrail_actors.store import inbox
from workrail_actors.workspace.tools.bash import Bash

THOUGHT = {"type": "thinking", "thinking": "", "signature": "c2lnbmVk"}


def start(site, *steps, **config):
    workflow = site.workflow("custom", *steps) if steps else "two-steps"
    site.trigger(workflowId=workflow, agentConfig=config)
    site.start_here()


def thinks_for(tokens):
    """A move that thinks for that many tokens before it submits, unless max_tokens cuts it off."""

    def move(request):
        if tokens < request["max_tokens"]:
            return reply(think(request), advance(), usage={"output_tokens": tokens})
        usage = {"output_tokens": request["max_tokens"]}
        return reply(think(request), stop_reason="max_tokens", usage=usage)

    return move


def test_a_model_has_room_to_think_by_default(site, model):
    start(site)
    model.otherwise = thinks_for(30_000)

    assert site.finish("go").state == "success"
    assert [request["max_tokens"] for request in model.requests["go"]] == [64_000] * 2


def test_replies_that_are_cut_off_in_thought_are_named_as_that(site, model):
    start(site, maxOutputTokens=8192)
    model.otherwise = thinks_for(30_000)

    run = site.finish("go")

    assert (run.state, run.reason) == ("error", "output_limit")
    assert "output limit of 8,192 tokens" in run.detail
    assert said(model.last("go")).count(prompt.CUT_OFF) == 3


@pytest.mark.parametrize(
    "filler", [b"", b'event: ping\ndata: {"type": "ping"}\n\n'], ids=["silence", "pings"]
)
@pytest.mark.parametrize("block", [THOUGHT, bash("true")], ids=["thinking", "tool-input"])
def test_a_reply_may_be_silent_for_longer_than_the_stall_timeout(block, filler):
    events, stall_s = list(reply_events([block])), 0.6
    done = threading.Event()

    def serve(listener):
        with listener.accept()[0] as connection, suppress(OSError):
            head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
            connection.sendall(head + stream(events[:2]).body)
            for _ in range(4):
                done.wait(stall_s)
                connection.sendall(filler)
            connection.sendall(stream(events[2:]).body)
            connection.shutdown(socket.SHUT_WR)
            done.wait(30)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = Settings(Path(), {"ANTHROPIC_BASE_URL": url})
        with closing(ModelClient(settings, Cancel(), stall_s)) as client:
            body = {"max_tokens": 64_000, "messages": []}
            answer = client.call("anthropic/any", body, ReplyAssembler(), 3600)
        done.set()

    assert isinstance(answer, Reply)
    assert answer.content == [block]


def test_hidden_thinking_that_breaks_off_is_estimated_from_its_time(monkeypatch):
    assembler, now = ReplyAssembler(), [0]
    monkeypatch.setattr("workrail_actors.llm.replies.monotonic", lambda: now[0])
    for event in list(reply_events([THOUGHT]))[:2]:
        assembler.add(event)

    now[0] = 200

    [(_, usage)] = assembler.bill({"max_tokens": 64_000}).attempts
    assert (usage.input_tokens, usage.output_tokens) == (1000, 10_000)


def test_attempts_that_break_off_count_as_turns(site, model):
    start(site, maxTurns=2)
    model.otherwise = stream(list(reply_events([THOUGHT]))[:2])

    assert site.finish("go").reason == "max_turns"
    assert len(model.requests["go"]) == 2


@pytest.mark.parametrize("failure", [None, Response(504, b"Timed out")], ids=["dropped", "504"])
def test_an_attempt_that_a_gateway_gives_up_on_counts_against_the_caps(site, model, failure):
    site.trigger(agentConfig={"maxTurns": 1})
    site.start_here(clock := FakeClock())

    def cut_off_after_a_minute(_request):
        clock.advance(60)
        return failure

    run = site.finish("go", cut_off_after_a_minute, *[failure] * 20)

    assert (run.reason, run.turns, len(model.requests["go"])) == ("max_turns", 1, 1)
    assert run.cost_usd > 0.001
    assert run.active_s >= 60


def test_a_reply_that_a_gateway_does_not_stream_is_used_and_charged(site, model):
    start(site, "Only step.")
    usage = {"input_tokens": 1000, "output_tokens": 100}
    whole = {"type": "message", "content": [advance()], "stop_reason": "tool_use", "usage": usage}
    headers = {"content-type": "application/json; charset=utf-8"}

    run = site.finish("go", Response(200, json.dumps(whole).encode(), headers))

    assert (run.state, len(model.requests["go"])) == ("success", 1)
    assert run.cost_usd == pytest.approx(0.003)


@pytest.mark.parametrize("stop_reason", ["tool_use", "end_turn"])
def test_tool_input_is_streamed_eagerly_and_never_run_if_it_is_not_json(site, model, stop_reason):
    start(site, {"prompt": "Go.", "notesOptional": True})
    events = list(reply_events([advance()], stop_reason))
    del events[-4]

    assert site.finish("go", stream(events)).turns == 2
    assert "not valid JSON" in results(model.last("go"))[0]["content"]
    assert all(tool["eager_input_streaming"] for tool in model.last("go")["tools"])


def test_a_step_s_effort_wins_over_the_trigger_s(site, model):
    start(site, "Plain.", {"prompt": "Hard.", "effort": "max"}, "Plain.", effort="low")

    site.finish("go")

    assert [r["output_config"]["effort"] for r in model.requests["go"]] == ["low", "max", "low"]


def test_an_option_that_the_api_refuses_is_left_out_from_then_on(site, model):
    start(site, model="anthropic/claude-haiku-4-5", effort="high")
    unknown = "tools.0.custom.eager_input_streaming: Extra inputs are not permitted"

    run = site.finish("go", error(400, "invalid_request_error", unknown))

    assert (run.state, run.turns) == ("success", 2)
    assert "eager_input_streaming" not in model.last("go")["tools"][0]
    assert len(site.events("config_warning", run.id)) == 2
    assert model.refused.pop() == "This model does not support the effort parameter."


def test_a_monthly_spend_limit_parks_the_run_at_once_and_names_the_cause(site, model):
    start(site)
    limit = {
        "type": "rate_limit_error",
        "message": "You will regain access on 2027-02-01.",
        "details": {"error_code": "enforced_spend_limit_reached"},
    }
    run_id = site.submit("go", Response(429, json.dumps({"error": limit}).encode()))

    site.event("operator_notified")

    [told] = site.query(lambda db: inbox.listing(db, unread_only=True))
    assert all(words in told.message for words in ("spend limit", "2027-02-01"))
    assert (site.run(run_id).state, len(model.requests["go"])) == ("parked", 1)
    site.daemon.reload()
    assert site.ended(run_id).state == "success"


def test_a_refusal_gives_its_reason_and_a_named_model_has_no_fallback(site, model):
    start(site, model="anthropic/claude-sonnet-5-6")
    events = list(reply_events([], "refusal"))
    events[-2]["delta"]["stop_details"] = {"category": "cyber", "explanation": "It is an exploit."}

    run = site.finish("go", stream(events))

    assert (run.reason, "fallbacks" in model.last("go")) == ("refusal", False)
    assert "cyber: It is an exploit." in run.detail


def test_a_fallback_model_takes_over_and_each_model_s_tokens_are_charged(site, model):
    start(site)
    models = {"from": {"model": "claude-sonnet-5-6"}, "to": {"model": "claude-opus-4-8"}}
    handover = {"type": "fallback", **models}
    events = list(reply_events([THOUGHT, bash("touch refused"), handover, bash("touch served")]))
    tokens = {"input_tokens": 1000, "output_tokens": 100}
    events[-2]["usage"]["iterations"] = [
        {"type": "message", **models["from"], **tokens},
        {"type": "fallback_message", **models["to"], **tokens},
    ]

    assert site.finish("go", stream(events)).state == "success"

    assert model.last("go")["fallbacks"] == "default"
    assert [path.name for path in site.workspace.iterdir()] == ["served"]
    assert blocks(model.last("go"), "fallback") == [handover]
    turn = site.event("llm_turn_completed")
    assert (turn["fallbackModel"], turn["costUsd"]) == ("claude-opus-4-8", 0.0105)


def park_after_thinking_and_change_a_tool(site, monkeypatch):
    start(site, maxCostUsd=0.5)
    run_id = site.submit("go", lambda request: longest(think(request), bash("echo so-far")))
    site.parked(run_id)
    upgraded = Bash.definition() | {"description": "Reworded by an upgrade."}
    monkeypatch.setattr(Bash, "definition", lambda: upgraded)
    return run_id


def test_a_conversation_keeps_its_tools_across_an_upgrade(site, model, monkeypatch):
    run_id = park_after_thinking_and_change_a_tool(site, monkeypatch)

    site.order(run_id, "resume", maxCostUsd=5).raise_for_status()

    assert site.ended(run_id).state == "success"
    assert len(blocks(model.last("go"), "thinking")) == 1
    site.finish("new")
    assert "Reworded by an upgrade." in json.dumps(model.last("new")["tools"])


def test_a_run_of_the_first_release_continues_in_a_new_conversation(site, model, monkeypatch):
    run_id = park_after_thinking_and_change_a_tool(site, monkeypatch)
    with closing(sqlite3.connect(site.settings.database)) as db, db:
        db.execute("UPDATE messages SET content = json_remove(content, '$[1]') WHERE role='system'")
        db.execute(
            """UPDATE requests SET body = json_set(json_remove(body, :config || 'effort'),
               :config || 'maxOutputTokens', 8192)""",
            {"config": "$.settings.agentConfig."},
        )
    model.plan("go", say("My summary."))

    site.order(run_id, "resume", maxCostUsd=5).raise_for_status()

    assert site.ended(run_id).state == "success"
    assert "bound to a different conversation" in model.refused.pop()
    assert site.event("conversation_renewed")["reason"] == "thinking_rejected"
    assert "My summary." in said(model.last("go"))
    assert model.last("go")["max_tokens"] == 64_000


def test_a_gateway_that_reports_no_usage_still_runs_into_the_cap(site, model):
    start(site, maxCostUsd=0.1)
    nothing = {"input_tokens": 0, "output_tokens": 0}
    model.otherwise = lambda r: reply(say("x" * 3000), bash(f"echo {len(said(r))}"), usage=nothing)

    run = site.parked(site.submit("go"))

    site.event("session_parked")
    turn = site.event("llm_turn_completed")
    assert (run.reason, turn["estimated"]) == ("cost_cap", True)
    assert min(turn["inputTokens"], turn["outputTokens"]) >= 1000
    [warning] = site.events("config_warning", run.id)
    assert "reports no token usage" in warning["message"]


@pytest.mark.parametrize(("tier", "renewed"), [("lightweight", 1), ("mid", 0)])
def test_a_conversation_is_compacted_before_its_model_s_price_rises(site, tier, renewed):
    start(site, modelTier=tier)

    run = site.finish("go", reply(bash("true"), usage={"input_tokens": 90_000}), say("Summary."))

    assert run.state == "success"
    assert len(site.events("conversation_renewed")) == renewed


def test_the_first_request_leaves_room_in_the_window_for_its_own_prompt(site, model):
    limits = {"contextWindow": 16_000, "maxOutputTokens": 16_000, "tiers": "mid"}
    site.configure(models={"anthropic/local": limits})
    start(site)

    site.finish("go")

    first = model.requests["go"][0]
    assert 8000 < first["max_tokens"] <= 16_000 - estimate_tokens(first)


def test_a_parked_run_resumes_after_its_model_is_withdrawn(site, model):
    site.configure(models={"anthropic/old": {"tiers": "mid"}})
    start(site, maxCostUsd=0.7)
    site.parked(run_id := site.submit("go", longest(bash("echo so-far"))))
    site.configure(models={"anthropic/new": {"tiers": "mid"}})
    site.daemon.reload()
    gone = error(404, "not_found_error", "model: old")
    model.plan("go", lambda request: gone if request["model"] == "old" else say("My summary."))

    site.order(run_id, "resume", maxCostUsd=50).raise_for_status()

    assert site.ended(run_id).state == "success"
    assert "My summary." in said(model.last("go"))
