"""Faults of the machine, each made for real: runs wait, go on by themselves, and lose nothing."""

import json

import pytest

from tests.support.clock import FakeClock
from tests.support.waiting import eventually
from workrail_actors.agent.loop import Agent
from workrail_actors.errors import PATIENCE_S, HostFault
from workrail_actors.store import inbox


def told(site):
    return [one.message for one in site.query(lambda db: inbox.listing(db, unread_only=True))]


def health(site):
    return site.http.get(f"{site.url}/health").json()


def metrics(site):
    headers = {"Authorization": f"Bearer {site.settings.token_file.read_text()}"}
    return site.http.get(f"{site.console_url}/metrics", headers=headers).text.splitlines()


def after_retries(site, clock, run_ids):
    """Let the pauses between tries pass, and return how the runs end."""
    eventually(lambda: clock.advance(1) or all(site.run(i).state != "parked" for i in run_ids))
    return [site.ended(run_id).state for run_id in run_ids]


@pytest.mark.parametrize("fault", ["workspace away", "workflow half saved"])
def test_queued_runs_wait_out_a_fault_and_the_operator_is_told_once(site, fault):
    site.trigger()
    site.start_here(clock := FakeClock())
    workflow = site.state / "workflows/two-steps.json"
    whole = workflow.read_text()
    if fault == "workspace away":
        site.workspace.rename(site.root / "away")
    else:
        workflow.write_text(whole[:40])
    ids = [site.submit(f"job {n}") for n in range(9)]

    assert {site.parked(run_id).reason for run_id in ids} == {"host_fault"}
    assert health(site) == {"status": "degraded", "givenUp": [], "faults": ["host_fault"]}
    assert "worktrain_degraded 1.0" in metrics(site)
    assert "degraded" in (shown := site.cli("status").stdout)
    assert "(9 runs waiting)" in " ".join(shown.split())
    if fault == "workspace away":
        (site.root / "away").rename(site.workspace)
    else:
        workflow.write_text(whole)

    assert after_retries(site, clock, ids) == ["success"] * 9
    [message] = told(site)
    assert ("is gone" if fault == "workspace away" else "two-steps.json") in message
    assert health(site) == {"status": "ok"}
    assert "worktrain_degraded 0.0" in metrics(site)
    assert json.loads(site.cli("status", "--json").stdout)["faults"] == []


def test_a_run_whose_workflow_never_comes_back_ends_with_the_cause(site):
    site.trigger()
    site.start_here(clock := FakeClock())
    (site.state / "workflows/two-steps.json").unlink()
    site.parked(run_id := site.submit("go"))

    clock.advance(PATIENCE_S)

    eventually(lambda: clock.advance(1) or site.run(run_id).ended_at)
    assert site.ended(run_id).reason == "cannot_run"
    assert "No workflow has the id 'two-steps'" in site.run(run_id).detail
    assert health(site) == {"status": "ok"}


def test_a_quiet_fault_parks_the_run_and_troubles_nobody(site, monkeypatch):
    def busy(_agent):
        raise HostFault("Every machine is busy.", tell_operator=False)

    site.trigger()
    site.start_here(clock := FakeClock())
    with monkeypatch.context() as patch:
        patch.setattr(Agent, "turn", busy)
        run = site.parked(site.submit("go"))
        assert (run.reason, run.detail) == ("host_busy", "Every machine is busy.")
        assert health(site) == {"status": "ok"}

    assert after_retries(site, clock, [run.id]) == ["success"]
    assert told(site) == []
