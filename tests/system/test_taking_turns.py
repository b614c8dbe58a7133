"""Serial triggers and parked runs, through a real daemon."""

import json

from tests.support.console import ask
from tests.support.model import Hold, advance
from tests.support.repository import Repository

GATE = {"prompt": "Begin.", "requireConfirmation": True}


def gated(site):
    workflow = site.workflow("gated", GATE, "Finish.")
    return {"workflowId": workflow, "confirmations": "ask", "concurrencyMode": "serial"}


def test_triggers_in_one_folder_take_turns_and_name_the_parked_run(site):
    (link := site.root / "link").symlink_to(site.workspace)
    site.trigger(branchStrategy="none", **gated(site))
    site.trigger("other", branchStrategy="none", concurrencyMode="serial", workspacePath=str(link))
    site.start_here()
    first = site.parked(site.submit("First")).id
    second = site.submit("Second", trigger_id="other")

    assert f"{second[:8]}: Waiting behind run {first[:8]}" in site.cli("status").stdout
    shown = site.cli("status", second).stdout
    assert f"It waits behind run {first[:8]}, which is parked." in shown
    assert f"worktrain session approve {first[:8]}" in shown
    [listed] = json.loads(site.cli("status", "--json").stdout)["heldUp"]
    assert (listed["runId"], listed["parkedId"]) == (second, first)
    assert json.loads(site.cli("status", second, "--json").stdout)["heldUp"] == listed
    assert f"waits behind <code>{first[:8]}" in ask(site, "/").text
    assert f'href="/runs/{first}"' in ask(site, f"/runs/{second}").text

    site.order(first, "approve")
    assert site.ended(first).ended_at <= site.ended(second).started_at


def test_a_run_with_its_own_folder_steps_aside_and_then_waits_for_its_turn(site):
    Repository(site.root, site.workspace)
    site.trigger(branchStrategy="worktree", **gated(site))
    site.start_here()
    first = site.parked(site.submit("First")).id
    second = site.submit("Second", hold := Hold(advance()))
    hold.wait_until_reached()

    site.order(first, "approve")
    assert (site.run(first).state, site.run(first).ready) == ("queued", False)
    hold.release()

    assert site.ended(first).state == "success"
    assert site.run(second).reason == "approval"


def test_a_retry_takes_the_triggers_present_lane(site):
    site.trigger(branchStrategy="none", setup="false")
    daemon = site.start_here()
    failed = site.finish("Fails")
    site.trigger(branchStrategy="none", concurrencyMode="serial")
    daemon.reload()

    site.order(failed.id, "retry")

    assert [run.lane for run in site.all_runs()] == [None, str(site.workspace)]
