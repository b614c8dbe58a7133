"""No run, family or day passes its cap, even if every call costs as much as it possibly can."""

import json

import pytest

from tests.support.billing import cached, pass_time
from tests.support.clock import FakeClock
from tests.support.model import Hold, advance, bash, longest
from tests.support.waiting import eventually
from workrail_actors.agent.model_calls import SHORTEST_REPLY
from workrail_actors.clock import DAY_S
from workrail_actors.demo.model import call, error, reply, say, think
from workrail_actors.store import usage_totals

NOON = 20_000.5 * DAY_S


def costliest(request, *content):
    """A reply of full length, to a request with one uncached token for each byte of its text."""
    blocks = [block for message in request["messages"] for block in message["content"]]
    texts = [block["text"] for block in (*request["system"], *blocks) if "text" in block]
    size = len("".join(texts).encode()) + len(json.dumps(request["tools"], separators=",:"))
    usage = {"input_tokens": 0, "cache_creation_input_tokens": size}
    content = content or [bash(f"echo {len(blocks)}")]
    return reply(*content, usage=usage | {"output_tokens": request["max_tokens"]})


def waiting_calls(site):
    return [each for each in site.daemon.service.reservations._queue if each.waits_for is not None]


def test_runs_that_call_at_the_same_time_stay_under_the_days_cap(site, model):
    site.configure(maxDailyCostUsd=2, maxConcurrentSessions=8)
    site.trigger()
    site.start_here(FakeClock(NOON))
    model.otherwise = held = Hold(costliest)
    ids = [site.submit(f"job {number}") for number in range(8)]
    eventually(lambda: len(model.requests) + len(waiting_calls(site)) == 8)
    assert len(model.requests) < 8

    held.release()

    assert {site.parked(run_id).reason for run_id in ids} == {"daily_cap"}
    assert 1.9 < site.query(usage_totals.spent_on_day, NOON) <= 2


def test_children_that_call_at_the_same_time_stay_under_their_roots_cap(site, model):
    site.configure(maxConcurrentSessions=8)
    site.trigger(agentConfig={"maxCostUsd": 1})
    site.start_here()
    model.otherwise = held = Hold(costliest)
    agents = [{"workflowId": "two-steps", "goal": f"part {number}"} for number in range(4)]
    root = site.submit("lead", call("spawn_agent", agents=agents))
    eventually(lambda: len(waiting_calls(site)) == 2 and len(model.requests) == 3)

    assert site.finish("another family", advance(), advance()).state == "success"
    held.release()

    assert {site.parked(run.id).reason for run in site.all_runs()[1:5]} == {"cost_cap"}
    assert 0.9 < site.run(root).cost_usd <= 1


@pytest.mark.parametrize("ending", ["a cheap reply", "a refusal", "a kill"])
def test_a_call_waits_for_another_and_gets_the_money_that_it_did_not_use(site, model, ending):
    site.configure(maxDailyCostUsd=0.5)
    site.trigger(agentConfig={"maxSessionMinutes": 5})
    site.start_here(clock := FakeClock(NOON))
    held = Hold(error(404, "not_found_error", "no") if ending == "a refusal" else advance())
    site.cleanup.callback(held.release)
    first = site.submit("first", held)
    held.wait_until_reached()
    second = site.submit("second")
    eventually(lambda: waiting_calls(site))
    clock.advance(600)  # waiting does not count against its time limit

    site.order(first, "kill") if ending == "a kill" else held.release()

    assert site.ended(second).state == "success"
    assert model.requests["second"][0]["max_tokens"] > 40_000
    assert site.events("session_parked") == []


def test_a_run_can_be_killed_while_its_call_waits(site, model):
    site.configure(maxDailyCostUsd=0.5)
    site.trigger()
    site.start_here(FakeClock(NOON))
    site.submit("first", held := Hold(advance()))
    site.cleanup.callback(held.release)
    held.wait_until_reached()
    second = site.submit("second")
    eventually(lambda: waiting_calls(site))

    site.order(second, "kill").raise_for_status()

    eventually(lambda: not waiting_calls(site))
    assert "second" not in model.requests


def test_a_small_cap_lets_a_run_work_with_shorter_replies_and_no_fallback(site, model):
    site.trigger(agentConfig={"maxCostUsd": 0.1})
    site.start_here()

    assert site.finish("modest").state == "success"
    parked = site.parked(site.submit("endless", costliest))

    assert SHORTEST_REPLY < model.requests["modest"][0]["max_tokens"] < 10_000
    assert "fallbacks" not in model.last("modest")
    assert (parked.reason, parked.turns) == ("cost_cap", 1)
    assert 0.09 < parked.cost_usd <= 0.1


def test_a_run_parks_before_a_call_that_would_be_too_short(site, model):
    site.trigger(agentConfig={"maxCostUsd": 0.02})
    site.start_here()

    parked = site.parked(site.submit("go"))

    assert (parked.reason, parked.cost_usd, model.requests["go"]) == ("cost_cap", 0, [])
    assert parked.detail.startswith("The next model call may cost $0.0")
    assert "--max-cost-usd" in site.order(parked.id, "resume").json()["error"]


def test_a_reply_that_the_cap_cut_off_is_not_followed_by_a_shorter_one(site, model):
    site.trigger(agentConfig={"maxCostUsd": 0.25})
    site.start_here()
    model.otherwise = lambda request: reply(
        think(request), stop_reason="max_tokens", usage={"output_tokens": request["max_tokens"]}
    )

    parked = site.parked(site.submit("go"))

    assert (parked.reason, parked.turns) == ("cost_cap", 1)
    assert parked.cost_usd <= 0.25


def test_the_call_that_compacts_a_conversation_is_reserved_too(site, model):
    site.trigger(agentConfig={"maxCostUsd": 0.8})
    site.start_here()
    fills_context = reply(bash("true"), usage={"input_tokens": 170_000})

    run_id = site.submit("go", fills_context, lambda request: costliest(request, say("Summary.")))

    assert site.parked(run_id).reason == "cost_cap"
    assert model.last("go")["tool_choice"] == {"type": "none"}
    assert 0.75 < site.run(run_id).cost_usd <= 0.8


def test_a_cache_is_not_refreshed_with_money_that_another_call_has_reserved(site, model):
    site.trigger(agentConfig={"maxCostUsd": 0.5})
    site.start_here(clock := FakeClock())
    model.plan("child", held := Hold(longest(bash("true"))))
    root = site.submit("parent", cached(call("spawn_agent", workflowId="two-steps", goal="child")))
    held.wait_until_reached()

    pass_time(site, clock, 300)
    held.release()

    assert site.parked(site.all_runs()[1].id).reason == "cost_cap"
    assert model.refreshes == []
    assert site.run(root).cost_usd <= 0.5
