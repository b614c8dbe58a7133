import io
from contextlib import closing

from rich.console import Console

from tests.support.commands import worktrain
from tests.support.console import ask
from tests.support.history import add_run, open_db
from tests.support.model import Hold, advance, said
from workrail_actors.cli.worktrain.daemon_client import running_daemon
from workrail_actors.cli.worktrain.run_progress import watch
from workrail_actors.demo.model import call, reply
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState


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


def test_while_it_holds_the_lock_work_that_nothing_would_start_is_refused(site, model):
    with closing(open_db(site)) as db:
        failed = add_run(db, then=Ended(RunState.ERROR, "why"))
        parked = add_run(db, then=Parked(ParkReason.QUESTION, "Red or blue?"))
    model.plan("Mine", turn := Hold(advance()))
    process = site.spawn("run", "two-steps", "-g", "Mine", cwd=site.workspace)
    turn.wait_until_reached()
    site.console_url = f"http://127.0.0.1:{running_daemon(site.settings)['consolePort']}"
    mine, reason = site.all_runs()[-1], f"`worktrain run` (pid {process.pid})"
    start = {"workflowId": "two-steps", "goal": "Another", "workspacePath": str(site.workspace)}

    assert reason in ask(site, "/api/v2/auto/dispatch", "POST", json=start).json()["error"]
    for command in (
        ("spawn", "-w", "two-steps", "-g", "Another"),
        ("session", "retry", failed.id),
        ("session", "resume", parked.id),
        ("session", "approve", parked.id),
        ("tell", "Blue", "-s", parked.id),
    ):
        assert reason in worktrain(site, *command, status=1).stderr

    assert [run.state for run in site.all_runs()] == ["error", "parked", "running"]
    worktrain(site, "session", "kill", parked.id)
    worktrain(site, "tell", "Use tabs", "-s", mine.id)
    turn.release()
    assert process.wait(60) == 0
    assert "Use tabs" in said(model.last("Mine"))
