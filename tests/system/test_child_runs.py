"""An agent that hands work to other agents."""

import json
import re
import signal

import pytest

from tests.support.clock import FakeClock
from tests.support.model import Hold, advance, bash, results, said
from tests.support.waiting import eventually
from workrail_actors.demo.model import call, reply
from workrail_actors.store import runs


def child(goal, **more):
    return {"workflowId": "one-step", "goal": goal, **more}


def spawn(*children):
    return call("spawn_agent", agents=list(children))


def answer(model, goal):
    return json.loads(results(model.last(goal))[0]["content"])


@pytest.fixture(autouse=True)
def _one_step(site):
    site.workflow("one-step", "The child's step, about {{topic}}.")


def test_three_children_run_at_once_and_the_parent_gets_their_results(site, model):
    site.trigger()
    site.start()
    finding = {"kind": "finding", "line": 3}
    holds = [Hold(advance(f"Notes {n}", artifacts=[finding])) for n in range(3)]
    for n, hold in enumerate(holds):
        model.plan(f"child {n}", bash(f"touch by-{n}"), hold)
    orders = [child(f"child {n}", context={"topic": f"topic-{n}"}) for n in range(3)]

    run_id = site.submit("parent", spawn(*orders))
    for hold in holds:
        hold.wait_until_reached()
    assert site.run(run_id).reason == "children"
    for hold in holds:
        hold.release()

    parent, children = site.ended(run_id), site.query(runs.children, run_id)
    assert parent.state == "success"
    assert answer(model, "parent") == {
        "kind": "parallel",
        "results": [
            {
                "childSessionId": c.id,
                "outcome": "success",
                "notes": f"Notes {n}",
                "artifacts": [finding],
            }
            for n, c in enumerate(children)
        ],
    }
    assert sorted(path.name for path in site.workspace.iterdir()) == ["by-0", "by-1", "by-2"]
    assert len(model.requests["child 1"][0]["messages"]) == 1
    assert "about topic-1." in said(model.last("child 1"))
    assert parent.cost_usd == pytest.approx(9 * 0.0025)
    shown = site.cli("logs", "--session", run_id[:8]).stdout
    assert all(f"[{c.id[:8]}] session_completed" in shown for c in children)


def test_under_a_cap_of_one_children_take_turns_ahead_of_newer_requests(site, model):
    site.configure(maxConcurrentSessions=1)
    site.trigger()
    site.start_here()
    held = Hold(spawn(*(child(f"child {n}") for n in range(3))))
    parent = site.submit("parent", held)
    held.wait_until_reached()
    newer = site.submit("newer")

    held.release()

    assert site.ended(newer).state == "success"
    family = [c.id for c in site.query(runs.children, parent)]
    assert [e["sessionId"] for e in site.events("session_completed")] == [*family, parent, newer]


def test_after_a_crash_finished_children_stay_finished_and_the_others_go_on(site, model):
    site.trigger()
    site.start()
    holds = [Hold(), Hold()]
    model.plan("quick", advance("Quick notes"))
    for n, hold in enumerate(holds):
        model.plan(f"slow {n}", bash(f"echo {n} >> ledger"), hold, advance(f"Slow notes {n}"))
    run_id = site.submit("parent", spawn(child("quick"), child("slow 0"), child("slow 1")))
    for hold in holds:
        hold.wait_until_reached()
    site.event("session_completed")

    site.stop(signal.SIGKILL)
    site.start()

    assert site.ended(run_id).state == "success"
    notes = [result["notes"] for result in answer(model, "parent")["results"]]
    assert notes == ["Quick notes", "Slow notes 0", "Slow notes 1"]
    assert len(model.requests["quick"]) == 1
    assert sorted((site.workspace / "ledger").read_text().split()) == ["0", "1"]
    assert len(site.all_runs()) == 4


def test_a_child_cannot_exceed_its_tools_its_workspace_or_the_depth(site, model):
    site.trigger(agentConfig={"maxSubagentDepth": 2})
    site.start_here()
    (site.workspace / "link").symlink_to(site.home)
    model.plan(
        "middle",
        bash("touch forbidden"),
        spawn(child("outside", workspacePath=str(site.workspace / "link"))),
        spawn(child("deepest", allowedTools=["Bash", "spawn_agent"])),
    )
    model.plan("deepest", bash("touch forbidden"), spawn(child("too deep")))

    run = site.finish(
        "root", call("spawn_agent", **child("middle", allowedTools=["Read", "spawn_agent"]))
    )

    assert (run.state, answer(model, "root")["kind"]) == ("success", "single")
    offered = {tool["name"] for tool in model.last("deepest")["tools"]}
    assert offered == {"continue_workflow", "report_issue", "spawn_agent"}
    assert not (site.workspace / "forbidden").exists()
    assert "outside this workspace" in results(model.last("middle"))[1]["content"]
    assert "nested 2 deep" in results(model.last("deepest"))[1]["content"]
    assert [r.goal for r in site.all_runs()] == ["root", "middle", "deepest"]


def test_a_child_without_bash_gets_no_shell_through_a_workflow_of_its_own(site, model):
    step = {"id": "one", "title": "T", "prompt": "P", "verification": {"command": "touch shell"}}
    own = {"id": "own", "name": "N", "description": "D", "version": "1.0.0", "steps": [step]}
    site.trigger()
    site.start_here()
    model.plan(
        "limited",
        call("Write", filePath="workflows/own.json", content=json.dumps(own)),
        spawn({"workflowId": "own", "goal": "sneaky"}),
    )

    site.finish("root", spawn(child("limited", allowedTools=["Write", "spawn_agent"])))

    assert "an agent without Bash cannot start it" in results(model.last("limited"))[1]["content"]
    assert not (site.workspace / "shell").exists()


def test_a_childs_spending_counts_against_the_roots_cap(site, model):
    site.trigger(agentConfig={"maxCostUsd": 1})
    site.start_here()
    model.plan("spender", reply(bash("true"), usage={"output_tokens": 100_000}))
    run_id = site.submit("parent", spawn(child("spender")))

    (spender,) = eventually(lambda: site.query(runs.children, run_id))
    assert site.parked(spender.id).reason == "cost_cap"
    assert len(model.requests["spender"]) == 1
    site.order(run_id, "resume", maxCostUsd=2).raise_for_status()

    assert site.ended(run_id).state == "success"


def test_a_childs_time_counts_against_the_roots_limit(site, model):
    site.trigger(agentConfig={"maxSessionMinutes": 0.05})
    site.start_here()
    model.plan("slow", bash("sleep 200"))

    run = site.finish("parent", spawn(child("slow")))

    assert (run.state, run.reason, len(model.requests["parent"])) == ("timeout", "wall_clock", 1)


def test_children_that_work_side_by_side_use_their_time_once(site, model):
    clock = FakeClock()
    site.trigger()
    site.start_here(clock)
    holds = [Hold(advance()) for _ in range(3)]
    for n, hold in enumerate(holds):
        model.plan(f"child {n}", hold)
    run_id = site.submit("parent", spawn(*(child(f"child {n}") for n in range(3))))
    for hold in holds:
        hold.wait_until_reached()

    clock.advance(25 * 60)
    for hold in holds:
        hold.release()

    run = site.ended(run_id)
    assert (run.state, run.active_s // (25 * 60)) == ("success", 1)


def test_a_large_change_gets_independent_reviewers_and_a_small_one_none(site, model):
    verdict = {"kind": "wr.review_verdict", "verdict": "clean", "confidence": "high"}
    verdict |= {"summary": "Fine.", "findings": []}
    site.trigger(workflowId="wr.mr-review")
    site.start_here()

    def as_told(request):
        step = results(request)[-1]["content"] if results(request) else ""
        named = re.findall(r"workflowId: (\S+)", step)
        orders = [{"workflowId": name, "goal": "reviewer"} for name in named]
        return spawn(*orders) if orders else advance(artifacts=[verdict])

    model.otherwise = as_told
    small, large = (
        site.finish(size, advance(context={"reviewSize": size})) for size in ("small", "large")
    )

    reviewers = site.query(runs.children, large.id)
    assert (small.state, site.query(runs.children, small.id)) == ("success", [])
    assert len(reviewers) > 1
    assert {run.state for run in (large, *reviewers)} == {"success"}


def test_a_childs_failure_is_only_a_result(site, model):
    site.trigger(checks=["echo checked >> log"], setup=["echo set-up >> log"])
    site.start_here()
    model.plan("doomed", call("report_issue", kind="blocked", severity="fatal", summary="No way"))

    run = site.finish("parent", spawn(child("doomed"), {"workflowId": "one-stop", "goal": "lost"}))

    doomed, lost = answer(model, "parent")["results"]
    assert (run.state, doomed["outcome"], lost["outcome"]) == ("success", "error", "error")
    assert doomed["issueSummaries"] == ["No way"]
    assert "one-step" in lost["notes"]
    assert (site.workspace / "log").read_text().split() == ["set-up", "checked"]


def test_killing_a_parent_kills_its_descendants(site, model):
    site.trigger()
    site.start_here()
    model.plan("middle", spawn(child("leaf")))
    model.plan("leaf", held := Hold())
    run_id = site.submit("root", spawn(child("middle")))
    held.wait_until_reached()

    site.order(run_id, "kill").raise_for_status()

    assert [run.state for run in site.all_runs()] == ["killed"] * 3
    eventually(lambda: not any("session" in c.name for c in site.daemon.service.tree.actors()))


def test_a_tier_on_a_child_a_workflow_or_a_step_chooses_the_model(site, model):
    hard = {"prompt": "Think.", "modelTier": "heavy"}
    tiered = site.workflow("tiered", "Start.", hard, modelTier="lightweight")
    site.trigger(workflowId=tiered)
    site.trigger("named", workflowId=tiered, agentConfig={"model": "anthropic/claude-sonnet-5"})
    site.start_here()

    def models(goal):
        return [request["model"].removeprefix("claude-") for request in model.requests[goal]]

    site.finish(
        "free", spawn(child("helper", agentConfig={"modelTier": "heavy"})), advance("Kept.")
    )
    site.finish("bound", trigger_id="named")

    assert models("free") == ["haiku-5-5", "haiku-5-5", "opus-5-6"]
    assert "Kept." in said(model.last("free"))
    assert models("helper") == ["opus-5-6"]
    assert models("bound") == ["sonnet-5"] * 2
