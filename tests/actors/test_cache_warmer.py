"""Keeping the prompt cache warm while a run waits for a check or a child, but not for a person."""

import json

import pytest

from tests.support.billing import bills, cached, pass_time, requests_with_slow_checks
from tests.support.clock import FakeClock
from tests.support.model import Hold, advance
from workrail_actors.actors import cache_warmer
from workrail_actors.demo.model import call
from workrail_actors.store.database import StoreUnavailable

GATE = {"prompt": "Ask.", "requireConfirmation": {"kind": "human_approval"}}


def spawn(workflow):
    return cached(call("spawn_agent", workflowId=workflow, goal="child"))


def test_refreshing_is_cheaper_than_the_one_hour_cache_and_than_rewriting(site, model):
    warm, cold, hour = bills(requests_with_slow_checks(site, FakeClock(), minutes=6))

    assert len(model.refreshes) == 5
    assert warm < hour < cold


def test_a_parent_s_cache_is_refreshed_until_that_costs_as_much_as_a_rewrite(site, model):
    site.trigger(agentConfig={"effort": "low", "modelTier": "lightweight"})
    site.start_here(clock := FakeClock())
    model.plan("child", held := Hold(advance()))
    site.cleanup.callback(held.release)
    before = site.parked(run_id := site.submit("parent", spawn("two-steps")))
    held.wait_until_reached()

    pass_time(site, clock, 2 * 3600)

    asked = {k: v for k, v in model.last("parent").items() if k not in ("stream", "fallbacks")}
    assert model.refreshes == [asked | {"max_tokens": 0}] * 11
    cost = site.event("cache_refreshed")["cacheReadTokens"] * 0.01e-6
    assert site.run(run_id).cost_usd == pytest.approx(before.cost_usd + 11 * cost)
    assert site.run(run_id).turns == 1


def test_a_refresh_that_times_out_is_charged_and_not_repeated(site, model, monkeypatch):
    monkeypatch.setattr(cache_warmer, "_TIMEOUT_S", 0.5)
    monkeypatch.setattr(cache_warmer, "CACHE_LIFE_S", 400)
    site.trigger()
    site.start_here(clock := FakeClock())
    model.plan("child", held := Hold(advance()))
    site.cleanup.callback(held.release)
    before = site.parked(run_id := site.submit("parent", spawn("two-steps")))
    held.wait_until_reached()
    asked = []
    model.answer = lambda *request: asked.append(json.loads(request[-1])) or held(request)

    pass_time(site, clock, 400)

    assert [request["max_tokens"] for request in asked] == [0]
    assert site.run(run_id).cost_usd > before.cost_usd


@pytest.mark.parametrize("who", ["the run", "its child"])
def test_nothing_is_spent_while_a_person_is_awaited(site, model, who):
    gated = site.workflow("gated", GATE, "End.")
    site.trigger(workflowId=gated)
    site.start_here(clock := FakeClock())
    model.otherwise = lambda _request: cached(advance())
    site.submit("parent", *([spawn(gated)] if who == "its child" else []))
    site.event("operator_notified")

    pass_time(site, clock, 600)

    assert "approval" in [run.reason for run in site.all_runs()]
    assert model.refreshes == []


def test_the_warmer_outlasts_a_database_that_cannot_be_read(site, monkeypatch):
    def unreadable(_db):
        raise StoreUnavailable("The database cannot be used: disk I/O error.")

    site.trigger()
    tree = site.start_here(clock := FakeClock()).service.tree
    monkeypatch.setattr(cache_warmer.transcripts, "cache_times", unreadable)

    pass_time(site, clock, 100)

    assert [actor.restarts for actor in tree.actors() if actor.name == "cache-warmer"] == [0]
