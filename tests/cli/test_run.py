import io

from rich.console import Console

from tests.support.commands import worktrain
from tests.support.model import advance
from workrail_actors.cli.worktrain.run import watch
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


def test_watching_ends_with_the_child_that_is_parked_at_the_cost_cap(site):
    site.trigger(agentConfig={"maxCostUsd": 0.5})
    site.start_here()
    site.model.plan("Help", reply(advance(), usage={"input_tokens": 1_000_000}))
    root = site.submit("Lead", call("spawn_agent", workflowId="two-steps", goal="Help"))
    console = Console(file=(shown := io.StringIO()), width=200)

    held = watch(site.settings, root, console, lambda: None)

    assert (held.parent_id, held.reason) == (root, "cost_cap")
    assert f"session resume {root[:8]}" in shown.getvalue()
