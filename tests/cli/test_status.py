import os
import pty
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.commands import as_json, words, worktrain
from tests.support.history import add_run, open_db
from tests.support.model import Hold, advance, bash
from tests.support.waiting import eventually
from workrail_actors.actors.web import ServerDied
from workrail_actors.demo.model import call
from workrail_actors.store import deliveries, progress, trigger_state, usage_totals, workers
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState
from workrail_actors.store.usage_totals import Usage

DONE = Ended(RunState.SUCCESS, "end_turn")
WORKTRAIN_SCRIPT = Path(sys.executable).with_name("worktrain")
HOSTILE = "\x1b[2J[bold]wide 漢字 " + "long " * 40


def test_status_shows_the_live_tree_with_its_restarts_and_the_loaded_triggers(site, model):
    site.trigger()
    site.trigger("bare", sandbox="off")
    tree = site.start_here().service.tree
    running = site.submit("Hold on", hold := Hold())
    hold.wait_until_reached()
    site.triggers_file.write_text("triggers: []")
    tree.tell("web", ServerDied(OSError()))
    eventually(lambda: any(child.restarts for child in tree.actors()))

    lines = words(worktrain(site, "status"))

    assert lines[0].startswith(f"Daemon running (pid {os.getpid()})")
    assert any(re.match(r"[├└] web \w+ 1 restart \w+Error", line) for line in lines)
    assert any(f"session:{running[:8]} busy 0 restarts" in line for line in lines)
    assert "Triggers ~/.workrail/triggers.yml" in lines
    assert "hook generic two-steps" in lines
    assert "! bare has `sandbox: off`: its agent can do all that you can." in lines
    assert any(
        re.fullmatch(rf"{running[:8]} running \S+ \$0.00 two-steps Hold on", x) for x in lines
    )
    hold.release()


def test_a_parent_names_the_child_that_blocks_it_and_what_to_type(site):
    site.workflow("gated", {"prompt": "Plan.", "requireConfirmation": {"kind": "human_approval"}})
    site.trigger()
    site.start_here()
    root = site.submit("Lead", call("spawn_agent", workflowId="gated", goal="Help"))
    child = eventually(lambda: site.all_runs()[1:])[0].id
    site.parked(child)

    shown = [
        words(worktrain(site, "status", root)),
        words(worktrain(site, "session", "approve", root, status=1)),
        words(worktrain(site, "session", "resume", root, status=1)),
    ]

    assert all(f"worktrain session approve {child[:8]}" in lines for lines in shown)
    assert f'Its child {child[:8]} is parked. "Step 1" needs your approval.' in shown[0]
    assert 'approved at "Step 1"' in worktrain(site, "session", "approve", child).stdout


def test_logs_of_an_unknown_run_fail_and_an_empty_day_does_not(site):
    assert "No run has an id" in worktrain(site, "logs", "--session", "abc", status=1).stderr
    assert "No events today" in worktrain(site, "logs").stderr


def test_trigger_why_writes_times_in_json_as_the_other_commands_do(site):
    site.trigger()
    site.start_here()
    run = site.finish("Once")

    [decision] = as_json(site, "trigger", "why", "hook")["decisions"]

    shown = as_json(site, "status", run.id)["run"]
    assert re.sub(r"\d", "0", decision["at"]) == re.sub(r"\d", "0", shown["createdAt"])
    assert decision["at"] >= shown["createdAt"]


def test_with_the_daemon_down_status_shows_polls_queue_spend_and_why_runs_wait(site):
    source = {"repo": "a/b", "token": "dummy-token", "events": "issues.opened"}
    site.trigger("poll", provider="github_issues_poll", source=source)
    site.trigger("broken", workspacePath="/nowhere")
    db, now = open_db(site), time.time()
    trigger_state.save(db, trigger_state.TriggerState("poll", "a/b", 0, 0, now - 7200, "HTTP 401"))
    add_run(db, at=now - 3 * 86400)
    parked = add_run(db, at=now, then=Parked(ParkReason.CREDENTIALS, "The key was refused."))
    usage_totals.charge(db, parked.id, Usage(), 1.5, now)

    lines, record = words(worktrain(site, "status")), as_json(site, "status")

    assert lines[:3] == [
        "Daemon not running",
        "Today $1.50 of $100",
        "Queue 1 waiting, the oldest for 3d",
    ]
    assert "poll github_issues_poll two-steps polled 2h ago" in lines
    assert "✗ poll: HTTP 401" in lines
    assert any("trigger 'broken' is skipped" in line for line in lines)
    assert f"‖ {parked.id[:8]}: The key was refused." in lines
    assert (record["daemon"], record["triggersFile"]) == (None, str(site.triggers_file))
    assert (record["queue"]["depth"], record["today"]["spend"]["costUsd"]) == (1, 1.5)
    assert record["triggers"][0]["poll"]["error"] == "HTTP 401"


def test_status_still_shows_runs_when_triggers_yml_is_broken(site):
    site.triggers_file.write_text("triggers:\n  - id: [")
    run = add_run(open_db(site))

    output = worktrain(site, "status").stdout

    assert f"{site.triggers_file}:2" in output
    assert run.id[:8] in output


def test_new_tests_that_fail_on_the_old_code_are_not_marked_as_a_failure(site):
    db = open_db(site)
    run = add_run(db, then=DONE)
    for source, status in ("checks", 1), ("new_tests", 1), ("new_tests", 0):
        progress.add_check(db, run.id, progress.CheckRecord(source, None, "t", status, "", 2000, 0))

    lines = words(worktrain(site, "status", run.id))

    assert lines[lines.index("Checks run by WorkTrain") + 1 :][:3] == [
        "✗ 2s checks exit 1 t",
        "- 2s new tests, old code exit 1 t",
        "- 2s new tests, old code passed t",
    ]


def test_a_failed_runs_status_gives_its_steps_checks_cause_and_a_command_that_works(site):
    site.trigger(checks=["echo no good; exit 3"], agentConfig={"maxTurns": 2}, sandbox="off")
    site.start_here()
    run = site.finish("Doomed", advance("First notes."), advance())

    lines = words(worktrain(site, "status", run.id[:4].upper()))

    assert lines[0] == f"Run {run.id} timeout (max_turns)"
    assert {"Warning sandbox: off", "Cost $0.01 of $10", "✗ Step 2", "no good"} <= {*lines}
    assert any(re.fullmatch(r"✓ <?\d+s Step 1", line) for line in lines)
    assert any(line.endswith("checks exit 3 echo no good; exit 3") for line in lines)
    assert lines[lines.index("Cause") + 1] == "The run made 2 model calls (maxTurns)."
    assert as_json(site, "status", run.id)["checks"][0]["exitCode"] == 3
    events, retry = (line.split()[1:] for line in lines[-2:])
    assert "the host ran echo no good" in worktrain(site, *events).stdout
    assert "starts again as" in worktrain(site, *retry).stdout


def test_a_runs_status_shows_each_delivery_with_its_receipt_or_its_error(site):
    db = open_db(site)
    run = add_run(db, then=DONE)
    for kind in deliveries.DeliveryKind.PULL_REQUEST, deliveries.DeliveryKind.CALLBACK:
        deliveries.enqueue(db, run.id, kind)
    deliveries.begin_due(db, 1)
    pull, callback = deliveries.of_run(db, run.id)
    deliveries.mark_delivered(db, pull, "pull request #7", "https://forge.test/7", 1)
    deliveries.mark_undelivered(db, callback, "HTTP 410", None)

    assert words(worktrain(site, "status", run.id))[-2:] == [
        "✓ pull_request pull request #7 https://forge.test/7",
        "✗ callback after 1 attempt: HTTP 410",
    ]


def test_children_are_shown_under_their_parent_with_the_cost_rolled_up(site, model):
    site.trigger()
    site.start_here()
    child = {"workflowId": "two-steps", "goal": "Sub", "workspacePath": str(site.workspace)}
    parent = site.finish("Top", call("spawn_agent", **child))
    sub = site.all_runs()[1]
    assert parent.cost_usd == pytest.approx(sub.cost_usd * 2.5)

    for command in ["status"], ["status", parent.id], ["session", "list"]:
        lines = words(worktrain(site, *command))
        at = next(n for n, line in enumerate(lines) if line.startswith(f"{parent.id[:8]} success"))
        assert f"${parent.cost_usd:.2f}" in lines[at]
        assert lines[at + 1].startswith(f"└ {sub.id[:8]} success")
    *events, _, _, top, below = worktrain(site, "logs", "--session", parent.id).stdout.splitlines()
    assert {line.startswith("  ") for line in events if f"] [{sub.id[:8]}]" in line} == {True}
    assert {line.startswith("  ") for line in events if f"] [{parent.id[:8]}]" in line} == {False}
    assert (top.split()[0], below.split()[:2]) == (parent.id[:8], ["└", sub.id[:8]])


def test_a_replay_numbers_the_turns_and_shows_each_call_with_its_result(site):
    site.trigger()
    site.start_here()
    run = site.finish("Replay", bash("echo hello"))

    text = "\n".join(words(worktrain(site, "session", "events", run.id[:8])))

    assert re.search(
        r"▸ Step 1\n\S+ turn 1 1,000 tokens in, 50 out, \$0.003\n"
        r"\S+ Bash echo hello\n\S+ ✓ \d+ ms hello\n\S+ turn 2 ",
        text,
    )
    raw = worktrain(site, "session", "events", run.id, "--json").stdout.splitlines()
    assert len(raw) == len(site.events(run_id=run.id))


def test_the_list_is_filtered_and_says_when_there_is_more(site):
    db = open_db(site)
    _, second, third = (add_run(db, f"Goal {n}", then=DONE if n else None) for n in range(3))

    listed = as_json(site, "session", "list", "--state", "success")
    cut = worktrain(site, "session", "list", "-n", "1", "--search", "goal")

    assert [run["id"] for run in listed["sessions"]] == [third.id, second.id]
    assert listed["sessions"][0]["createdAt"] == "1970-01-01T00:00:00.000Z"
    assert (len(cut.stdout.splitlines()), "1 of 3" in cut.stderr) == (2, True)


def on_a_terminal(site, *arguments, **variables):
    ours, theirs = pty.openpty()
    env = site.env | {"TERM": "xterm", "COLUMNS": "80"} | variables
    process = site.spawn(*arguments, stdout=theirs, env=env)
    os.close(theirs)
    output = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(65536):
            output += chunk
    assert process.wait() == 0
    return output.decode()


def test_output_fits_a_terminal_is_whole_in_a_pipe_and_obeys_no_color(site):
    add_run(open_db(site), HOSTILE)

    coloured = on_a_terminal(site, "session", "list")
    plain = on_a_terminal(site, "session", "list", NO_COLOR="1")
    piped = site.cli("session", "list", env=site.env | {"PYTHONIOENCODING": "ascii"}).stdout

    assert "\x1b[2m" in coloured
    assert "\x1b[2J" not in coloured
    assert "\x1b" not in plain + piped
    assert len(plain.splitlines()[1]) == 80 - len("漢字")
    assert "\\x1b[2J[bold]wide ??" in piped
    assert piped.count("long") > 30


def test_a_closed_pipe_ends_a_command_quietly(site):
    db = open_db(site)
    add_run(db)
    reader, writer = os.pipe()
    os.close(reader)

    process = site.spawn("session", "list", stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)

    assert process.communicate()[1] == b""


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("status zzz", 1, "No run has an id that starts with 'zzz'"),
        ("status \udcff", 1, "No run has an id"),
        ("status --config nowhere.yml", 1, "nowhere.yml does not exist"),
        ("session events zzz", 1, "No run has an id"),
        ("session list --state done", 2, "'done' is not one of failed, queued, running"),
        ("session list -n 0", 2, "--limit"),
        ("spawn -w two-steps -g Go", 1, "No daemon is running"),
        ("await -s , ", 2, "at least one"),
        ("await -s a -t soon", 2, "Write 90s, 30m or 2h"),
        ("tell Hello", 1, "nobody would get the message"),
        ("daemon reload", 1, "No daemon is running"),
        ("daemon start", 1, "worktrain daemon install"),
        ("daemon install", 1, "worktrain init"),
        ("completion csh", 2, "bash"),
    ],
)
def test_a_mistake_gets_a_message_and_the_conventional_status(site, command, status, message):
    assert message in worktrain(site, *command.split(), status=status).stderr


def test_a_home_that_is_a_file_gets_a_message(site):
    (site.root / "file").touch()
    result = worktrain(site, "status", status=1, WORKRAIL_HOME=str(site.root / "file"))
    assert "Not a directory" in result.stderr


def test_help_imports_no_heavy_library(site):
    env = site.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    imported = {line.split()[-1] for line in site.cli("--help", env=env).stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"anthropic", "jinja2", "pydantic", "requests", "rich", "sqlite3"}


def test_bash_completes_commands_and_run_ids(site):
    run = add_run(open_db(site))
    script = worktrain(site, "completion", "bash").stdout
    ask = 'COMP_WORDS=(worktrain "$@"); COMP_CWORD=$#; _worktrain_completion "$0"; echo $COMPREPLY'

    def completed(*typed):
        command = ["bash", "-c", f"{script}\n{ask}", WORKTRAIN_SCRIPT, *typed]
        return subprocess.run(command, env=site.env, capture_output=True, text=True).stdout.strip()

    assert completed("sess") == "session"
    assert completed("session", "kill", run.id[:2]) == run.id[:8]


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("status {}", "pydantic"),
        ("stats", "pydantic"),
        ("trigger why polled", "workrail_actors.service.config"),
    ],
)
def test_a_report_does_not_wait_for_slow_imports(site, command, unwanted):
    db = open_db(site)
    run = add_run(db, then=DONE)
    trigger_state.save(db, trigger_state.TriggerState("polled", None, 0))

    done = subprocess.run(
        [sys.executable, "-X", "importtime", WORKTRAIN_SCRIPT, *command.format(run.id).split()],
        env=site.env,
        capture_output=True,
        text=True,
        check=True,
    )

    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert {"click", unwanted} & imported == {"click"}


def test_a_worker_is_called_silent_only_if_there_is_a_daemon_to_report_to(site):
    workers.put(open_db(site), workers.Worker("builder", (), 2, "ready", "", time.time() - 7200))
    assert "builder" not in worktrain(site, "status").stdout

    site.trigger()
    site.start_here()

    shown = " ".join(words(worktrain(site, "status")))
    assert "builder silent 0 of 2 slots last reported 2h" in shown
