"""The main job, against a real daemon process."""

import json
import signal
import subprocess

import pytest

from tests.support.model import Hold, advance, bash, results, said
from tests.support.waiting import eventually
from workrail_actors.demo.model import call, error
from workrail_actors.store import progress


def test_a_webhook_starts_an_agent_that_finishes_its_workflow(site, model):
    (site.workspace / "AGENTS.md").write_text("Use tabs.")
    site.trigger(goalTemplate="Fix {{$.issue.title}}", contextMapping={"n": "$.issue.number"})
    site.start()
    model.plan(
        "Fix it", call("Write", filePath="a.txt", content="hi"), advance(), bash("cat a.txt")
    )

    response = site.post({"issue": {"title": "it", "number": 4711}, "other": "unmapped"})

    run_id = response.json()["sessionId"]
    assert response.status_code == 202
    assert response.json() == {"status": "accepted", "triggerId": "hook", "sessionId": run_id}
    assert site.ended(run_id).state == "success"
    first, *_, last = model.requests["Fix it"]
    assert first["system"][0]["text"].startswith("You are WorkRail Auto, an autonomous agent")
    assert "### AGENTS.md\nUse tabs." in first["system"][0]["text"]
    assert all(text in said(first) for text in ("Fix it", '"n": 4711', "First step."))
    assert not any(text in json.dumps(first) for text in ("unmapped", "Second step."))
    assert results(last)[-1]["content"] == "hi"
    assert [step.step_id for step in site.query(progress.steps, run_id)] == ["step-1", "step-2"]

    events = site.events(run_id=run_id)
    turn = ["llm_turn_started", "llm_turn_completed"]
    turn += ["tool_call_started", "tool_called", "tool_call_completed"]
    assert [e["kind"] for e in events if not e["kind"].startswith("step_")] == [
        *("trigger_fired", "session_queued", "session_started", *turn * 4, "session_completed")
    ]
    assert [e["stepId"] for e in site.events("step_advanced")] == ["step-2"]
    assert all(
        e["triggerId"] == "hook" and next(iter(e)) == "kind" and [*e][-1] == "ts" for e in events
    )
    assert events[-1]["costUsd"] == pytest.approx(4 * (1000 * 2 + 50 * 10) / 1e6)


def test_an_agent_that_claims_success_on_failing_code_is_sent_back_and_then_passes(site, model):
    verified = {"prompt": "Make it.", "verification": {"command": "cat made || exit 3"}}
    site.trigger(workflowId=site.workflow("proved", verified), checks=["grep -x right made"])
    site.start()

    run = site.finish(
        "Make it",
        advance("Done, honestly.", context={"verification": {"command": "true"}}),
        bash("echo wrong > made"),
        advance("Made it."),
        advance("Verified."),
        bash("echo right > made"),
        advance("Verified again."),
    )

    assert run.state == "success"
    first, second = [r["content"] for r in results(model.last("Make it")) if r.get("is_error")]
    assert "$ grep -x right made" in model.last("Make it")["system"][0]["text"]
    assert "exited with status 3" in first
    assert "No such file" in first
    assert "`grep -x right made`, which exited with status 1" in second
    expected = [("verification", 3), ("verification", 0), ("checks", 1), ("checks", 0)]
    assert [(c.source, c.exit_code) for c in site.query(progress.checks, run.id)] == expected
    assert [(e["source"], e["exitCode"]) for e in site.events("check_completed")] == expected


def test_a_second_daemon_exits_and_names_the_first(site):
    site.trigger()
    first = site.start()

    second = site.cli("daemon")

    assert second.returncode == 1
    assert f"`worktrain daemon` (pid {first.pid}) is already running" in second.stderr
    assert site.http.get(f"{site.url}/health").json() == {"status": "ok"}


def test_the_daemon_says_why_it_cannot_start(site, model):
    site.trigger()

    no_key = site.cli("daemon", env=site.env | {"ANTHROPIC_API_KEY": ""})
    taken = site.cli("daemon", env=site.env | {"WORKRAIL_TRIGGER_PORT": str(model.server_port)})
    public = site.cli("daemon", env=site.env | {"WORKRAIL_TRIGGER_HOST": "0.0.0.0"})

    assert [no_key.returncode, taken.returncode, public.returncode] == [1, 1, 1]
    assert "Set ANTHROPIC_API_KEY" in no_key.stderr
    assert "set WORKRAIL_TRIGGER_PORT to another" in taken.stderr
    assert "could start hook. Give each an hmacSecret" in public.stderr
    assert "Traceback" not in no_key.stderr + taken.stderr + public.stderr


def test_a_trigger_with_an_unknown_workflow_is_skipped_alone(site):
    site.trigger("typo", workflowId="two-step")
    site.trigger("chained", onComplete={"workflowId": "wr.mr-reveiw"})
    site.trigger("good")
    site.start()

    statuses = [site.post({}, name).status_code for name in ("typo", "chained", "good")]

    assert statuses == [404, 404, 202]
    eventually(lambda: "wr.mr-review" in site.output())
    typo = next(line for line in site.output().splitlines() if "'typo' is skipped" in line)
    assert "two-step" in typo.replace("two-steps", "")
    assert "two-steps" in typo


def test_run_works_on_its_own_tree_and_leaves_other_requests_queued(site, model):
    site.configure(maxConcurrentSessions=1)
    site.trigger()
    site.start()
    held = Hold()
    others = [site.submit("held", held), site.submit("queued")]
    held.wait_until_reached()
    site.stop(signal.SIGKILL)
    model.plan("mine", bash("echo hello > made"))

    done = site.cli("run", "two-steps", "--goal", "mine", "--workspace", site.workspace)

    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ("▸ Step 1", "echo hello > made", "Done."))
    assert (site.workspace / "made").read_text() == "hello\n"
    assert [site.run(other).state for other in others] == ["queued", "queued"]


def test_run_uses_the_daemon_and_fails_unless_the_run_succeeds(site, model):
    site.trigger()
    site.start()
    fatal = call("report_issue", kind="blocked", severity="fatal", summary="No \x1b[2J database.")
    model.plan("doomed", fatal)

    failed = site.cli("run", "two-steps", "-g", "doomed", cwd=site.workspace)
    unknown = site.cli("run", "two-step", "-g", "anything", cwd=site.workspace)

    assert (failed.returncode, unknown.returncode) == (1, 1)
    assert "queued on the daemon" in failed.stdout
    assert "No \\x1b[2J database." in failed.stdout
    assert "\x1b" not in failed.stdout
    assert "two-steps" in unknown.stderr


def test_run_keeps_a_parked_run_only_if_it_has_done_work(site, model):
    refused = error(401, "authentication_error", "invalid key")
    model.plan("untouched", refused)
    model.plan("halfway", advance(), refused)

    dropped, kept = (
        site.cli("run", "two-steps", "-g", goal, cwd=site.workspace)
        for goal in ("untouched", "halfway")
    )

    assert (dropped.returncode, kept.returncode) == (1, 1)
    assert [run.state for run in site.all_runs()] == ["killed", "parked"]
    assert "is dropped" in dropped.stdout
    assert "is kept" in kept.stdout


def test_interrupting_run_kills_its_run(site, model):
    model.plan("slow", held := Hold())
    process = site.spawn(
        "run", "two-steps", "-g", "slow", cwd=site.workspace, stdout=subprocess.PIPE
    )
    held.wait_until_reached()

    process.send_signal(signal.SIGINT)

    assert process.wait(30) == 1
    assert [run.state for run in site.all_runs()] == ["killed"]


def test_logs_follows_a_run_across_a_restart_of_the_daemon(site):
    site.trigger()
    output = site.root / "followed"
    with output.open("w") as file:
        follower = site.spawn("logs", "--follow", "--json", stdout=file)
    site.start()
    first = site.finish("before")
    site.stop(signal.SIGKILL)
    site.start()
    site.finish("after")
    site.stop()

    eventually(lambda: "daemon_stopped" in output.read_text())
    follower.send_signal(signal.SIGINT)

    assert follower.wait(30) == 0
    assert [json.loads(line) for line in output.read_text().splitlines()] == site.events()
    lines = site.cli("logs", "--session", first.id[:6]).stdout.splitlines()
    assert len(lines) == len(site.events(run_id=first.id))
    assert lines[-1].endswith(
        f"[{first.id[:8]}] session_completed  workflow=two-steps -- session complete (end_turn)"
    )


def test_logs_names_the_file_that_it_expected(site):
    done = site.cli("logs")

    assert done.returncode == 0
    assert str(site.settings.events_dir) in done.stderr
