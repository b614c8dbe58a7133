import json
import subprocess

from tests.support.commands import as_json, words, worktrain
from tests.support.history import add_run, open_db
from tests.support.model import Hold, advance, bash, said
from tests.support.waiting import eventually
from workrail_actors.store import orders
from workrail_actors.store.runs import Ended, RunState


def test_spawn_prints_only_the_id_and_await_waits_for_the_outcome(site):
    site.trigger()
    site.start_here()
    flags = ["-w", "two-steps", "-g", "Go", "-W", str(site.workspace), "-p", "3456"]

    [run_id] = worktrain(site, "spawn", *flags).stdout.splitlines()
    answer = json.loads(worktrain(site, "await", "-s", run_id, "-t", "2m", "-p", "3456").stdout)

    [result] = answer["results"]
    assert result.pop("durationMs") > 0
    assert result == {"handle": run_id, "outcome": "success", "status": "success"}
    assert answer["allSucceeded"] is True


def test_await_tells_each_kind_of_outcome_apart(site):
    db = open_db(site)
    good, late = (
        add_run(db, then=Ended(how, "")).id for how in (RunState.SUCCESS, RunState.TIMEOUT)
    )
    waiting = add_run(db).id

    def outcomes(*flags, status):
        answer = json.loads(worktrain(site, "await", *flags, status=status).stdout)
        assert answer["allSucceeded"] is False
        return [result["outcome"] for result in answer["results"]]

    everyone = f"{good[:8]}, {late},{waiting},zzz"
    assert outcomes("-s", everyone, "-t", "0s", status=1) == [
        "success",
        "failed",
        "timeout",
        "not_found",
    ]
    assert outcomes("-s", f"{waiting},{good}", "-m", "any", status=0) == ["not_awaited", "success"]
    assert outcomes("-s", late, "-m", "any", status=1) == ["failed"]


def test_a_message_reaches_the_only_run_at_its_next_turn(site, model):
    site.trigger()
    site.start_here()
    run_id = site.submit("Listen", hold := Hold(bash("true")))
    hold.wait_until_reached()

    worktrain(site, "tell", "Use tabs.", "-p", "high")
    hold.release()

    site.ended(run_id)
    assert ["Use tabs." in said(request) for request in model.requests["Listen"][:2]] == [
        False,
        True,
    ]


def test_among_several_runs_tell_needs_one_named_and_works_with_the_daemon_down(site):
    db = open_db(site)
    first, second = add_run(db), add_run(db)

    refusal = worktrain(site, "tell", "Hello", status=1).stderr
    worktrain(site, "tell", "Hello", "--session", second.id[:8], "--port", "3200")

    assert first.id[:8] in refusal
    assert second.id[:8] in refusal
    assert [[*orders.unread_messages(db, run.id).values()] for run in (first, second)] == [
        [],
        ["Hello"],
    ]


def test_a_run_at_its_cap_is_resumed_by_the_command_that_status_gives(site):
    site.trigger(agentConfig={"maxCostUsd": 0.001})
    site.start_here()
    run = site.parked(site.submit("Expensive"))

    *_, cause, command = words(worktrain(site, "status"))
    worktrain(site, *command.split()[1:])

    assert cause.endswith("of $0.001 (maxCostUsd).")
    assert site.ended(run.id).state == "success"


def test_a_gate_is_shown_with_its_notes_and_the_commands_that_decide_it(site, model):
    gated = {"prompt": "Plan.", "requireConfirmation": True}
    site.trigger(workflowId=site.workflow("gated", gated, "Do it."), confirmations="ask")
    site.start_here()
    run = site.parked(site.submit("Ask", advance("Plan A."), advance("Plan B.")))

    lines = words(worktrain(site, "status", run.id))
    approve, reject = (line.split()[1:] for line in lines[-2:])
    worktrain(site, *reject[:-1], "Too risky.")
    site.parked(run.id)
    again = words(worktrain(site, "status", run.id))
    worktrain(site, *approve)

    assert "Plan A." in lines
    assert "Plan B." in again
    assert any(line.startswith("✗") and line.endswith("Too risky.") for line in again)
    assert site.ended(run.id).state == "success"
    assert "Too risky." in said(model.last("Ask"))


def test_a_watched_inbox_prints_each_message_as_it_comes_and_marks_it_read(site):
    site.trigger()
    host = site.start_here().service
    host.inbox.notify("Before.")
    watcher = site.spawn("inbox", "--watch", "--json", stdout=subprocess.PIPE)

    assert json.loads(watcher.stdout.readline())["message"] == "Before."
    host.inbox.notify("After.")
    assert json.loads(watcher.stdout.readline())["message"] == "After."
    eventually(lambda: as_json(site, "status")["unreadMessages"] == 0)
