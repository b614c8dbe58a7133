import io

from rich.console import Console

from tests.support.model import advance
from workrail_actors.cli.progress import watch
from workrail_actors.demo.model import call, reply


def test_watching_ends_with_the_child_that_is_held_at_the_cost_cap(site):
    site.trigger(agentConfig={"maxCostUsd": 0.5})
    site.start_here()
    site.model.plan("Help", reply(advance(), usage={"input_tokens": 1_000_000}))
    root = site.submit("Lead", call("spawn_agent", workflowId="two-steps", goal="Help"))
    console = Console(file=(shown := io.StringIO()), width=200)

    held = watch(site.settings, root, console, lambda: None)

    assert (held.parent_id, held.reason) == (root, "cost_cap")
    assert f"session resume {root[:8]}" in shown.getvalue()
