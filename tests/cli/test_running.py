from tests.support.commands import worktrain
from tests.support.model import advance
from workrail_actors.demo.model import call, reply


def test_a_child_parked_at_the_cost_cap_leaves_its_root_kept_and_resumable(site, model):
    model.plan("Lead", call("spawn_agent", workflowId="two-steps", goal="Help"))
    model.plan("Help", reply(advance(), usage={"input_tokens": 10_000_000}))

    done = site.cli("run", "two-steps", "-g", "Lead", cwd=site.workspace)

    root, child = site.all_runs()
    assert done.returncode == 1
    assert (root.state, child.state, child.reason) == ("parked", "parked", "cost_cap")
    assert "Its work is kept" in done.stdout
    assert f"worktrain session kill {root.id[:8]}" in done.stdout
    site.trigger()
    worktrain(site, "session", "resume", root.id, "--max-cost-usd", "100")
    site.start_here()
    assert site.ended(root.id).state == "success"
    assert len(model.requests["Help"]) == 2
