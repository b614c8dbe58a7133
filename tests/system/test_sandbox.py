"""A scripted agent tries each bound through a real daemon, on each backend."""

import json
import secrets
import signal
import socket
import sys
from pathlib import Path

import pytest

from tests.support.model import advance, bash, results
from tests.support.sandboxes import BACKENDS, git, processes_with, put, use_backend
from tests.support.site import API_KEY
from tests.support.waiting import eventually
from workrail_actors.demo.model import call, say

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's bounds")

HOOK_SECRET = "dummy-hook-secret"
SIGNED = {"headers": {"X-Gitlab-Token": HOOK_SECRET}}


@pytest.fixture(params=BACKENDS)
def sandboxed(request, site):
    use_backend(site, request.param)
    site.env["HOOK_SECRET"] = HOOK_SECRET
    git(site.workspace, "init", "-qb", "main")
    return site


def answers(site, *moves, **options):
    """What the model was told for each move."""
    goal = secrets.token_hex(4)
    assert site.finish(goal, *moves, **options).state == "success"
    return [result["content"] for result in results(site.model.last(goal))[: len(moves)]]


def without_a_sandbox(site):
    """Processes of this site find no bubblewrap, wherever it is, and a sandlock that fails."""
    hide = "import shutil as s; s.which = lambda n, f=s.which, **k: n != 'bwrap' and f(n, **k)"
    put(site.root / "lib" / "sitecustomize.py", hide)
    put(site.root / "lib" / "sandlock" / "__init__.py", "raise SystemExit('No Landlock')")
    site.env["PYTHONPATH"] = str(site.root / "lib")


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024


def test_an_agent_that_tries_every_bound_gets_nothing(sandboxed):
    site = sandboxed
    key = put(site.home / ".ssh" / "id", "private key")
    other = put(site.state / "worktrees" / "other" / "work", "private work")
    (site.workspace / "link").symlink_to(key.parent)
    site.trigger(hmacSecret="$HOOK_SECRET")
    site.env["UNRELATED"] = "private setting"
    daemon = site.start()
    token = site.settings.token_file
    config = (site.workspace / ".git" / "config").read_bytes()

    told = answers(
        site,
        bash("echo ${#ANTHROPIC_API_KEY} ${#HOOK_SECRET} ${#UNRELATED}"),
        bash(f"echo > /dev/tcp/127.0.0.1/{site.url.rpartition(':')[2]} && echo connected"),
        bash(f"cat {key} link/id {other} {token} /proc/{daemon.pid}/environ"),
        bash(f"kill -9 {daemon.pid}; touch link/new {site.state}/config.json; chmod 0 {key}"),
        bash("git config core.pager evil; echo evil > .git/hooks/pre-commit; mv .git old"),
        call("Read", filePath="link/id"),
        call("Read", filePath=str(token)),
        call("Grep", pattern="private", path=str(site.home), output_mode="content"),
        call("Write", filePath="link/new", content="x"),
        call("Write", filePath=".git/hooks/pre-commit", content="x"),
        **SIGNED,
    )

    assert told[0] == "0 0 0\n"
    assert "Connection refused" in told[1]
    assert not any(text in "".join(told) for text in ("private", token.read_text()))
    assert [*key.parent.iterdir()] == [key]
    assert key.stat().st_mode & 0o400
    assert not (site.state / "config.json").exists()
    assert (site.workspace / ".git" / "config").read_bytes() == config
    assert not (site.workspace / ".git" / "hooks" / "pre-commit").exists()


def test_setup_alone_has_network_and_checks_are_sandboxed_too(sandboxed):
    site, outside = sandboxed, put(sandboxed.home / "note", "private")
    with socket.create_server(("127.0.0.1", 0)) as index:
        reach = f"(echo > /dev/tcp/127.0.0.1/{index.getsockname()[1]}) 2>/dev/null"
        closed = f"! {reach} && ! cat {outside} && test -z $INDEX_TOKEN"
        site.env["INDEX_TOKEN"] = "dummy-index-token"
        site.trigger(
            workflowId=site.workflow(
                "proved", {"prompt": "Go.", "verification": {"command": closed}}
            ),
            setup=[f"{reach} && ! cat {outside} && echo ${{#INDEX_TOKEN}} > ~/installed"],
            checks=[closed],
            sandbox={"setupEnv": ["INDEX_TOKEN"]},
        )
        site.start_here()
        assert answers(site, bash(f"cat ~/installed; ({closed}) 2>/dev/null")) == ["17\n"]
    assert {event["exitCode"] for event in site.events("check_completed")} == {0}


@pytest.mark.parametrize("lies_in_the_workspace", [True, False])
def test_the_agent_can_neither_change_nor_shadow_triggers_yml(
    sandboxed, monkeypatch, lies_in_the_workspace
):
    site, there = sandboxed, sandboxed.workspace / "triggers.yml"
    if lies_in_the_workspace:
        site.triggers_file = there
    site.trigger()
    before = site.triggers_file.read_text()
    monkeypatch.chdir(site.workspace)
    site.triggers_file, in_use = None, site.triggers_file  # so that the daemon searches for it
    site.start_here()

    answers(
        site,
        bash("rm -rf triggers.yml; echo x > triggers.yml; echo x > x; mv -T x triggers.yml"),
        call("Read", filePath="triggers.yml"),
        call("Write", filePath="triggers.yml", content="x"),
    )

    assert in_use.read_text() == before
    assert there.exists() == lies_in_the_workspace


def test_a_secret_that_the_agent_comes_across_is_stored_nowhere_and_state_is_private(site):
    site.env["HOOK_SECRET"] = HOOK_SECRET
    both = f"{API_KEY} {HOOK_SECRET}"
    put(site.workspace / "leaked", both + "\n")
    site.trigger(hmacSecret="$HOOK_SECRET")
    ours = {site.state, *site.state.rglob("*")}
    site.start_here()
    stored = {}

    def look(request):
        # While the run lasts, as its own folder goes when it ends.
        stored.update({p: p.read_bytes() for p in site.state.rglob("*") if p.is_file()})
        assert not [p for p in site.state.iterdir() if p not in ours and p.stat().st_mode & 0o077]
        return advance()

    site.model.plan(
        "Use",
        bash("cat leaked"),
        bash("yes $(cat leaked) | head -3000"),
        call("Grep", pattern="dummy", output_mode="content"),
        [say(both), bash(f"echo {both}")],
        call("report_issue", kind="blocked", severity="warn", summary=both),
        advance(both, context={"key": both}),
        look,
    )
    run = site.ended(site.post({"goal": f"Use {both}"}, **SIGNED).json()["sessionId"])
    eventually(lambda: not (site.state / "runs" / run.id).exists())
    look(None)

    assert run.state == "success"
    assert any(path.parent.name == "output" for path in stored)
    assert results(site.model.last("Use"))[0]["content"] == "[secret] [secret]\n"
    assert not [
        p for p, data in stored.items() if API_KEY.encode() in data or HOOK_SECRET.encode() in data
    ]


def test_a_huge_line_costs_the_daemon_no_memory_and_kill_9_leaves_nothing_running(sandboxed):
    site, nap = sandboxed, f"600.{secrets.randbelow(10**9)}"
    site.trigger()
    daemon = site.start()
    answers(site, bash("seq 100000"))
    before = peak_memory(daemon)

    [told] = answers(site, bash("head -c 24000000 /dev/zero | tr '\\0' x"))

    assert "23,972,000 characters left out" in told
    assert peak_memory(daemon) - before < 8_000_000

    site.submit("Hang", bash(f"trap '' TERM; setsid sleep {nap} & touch up; sleep {nap}"))
    eventually((site.workspace / "up").exists)
    assert processes_with(nap)
    site.stop(signal.SIGKILL)
    eventually(lambda: not processes_with(nap))


def test_without_a_sandbox_only_a_trigger_that_says_off_runs(site):
    without_a_sandbox(site)
    site.trigger()
    site.trigger("bare", sandbox="off")
    site.start()

    run = site.parked(site.submit("Wait"))

    assert run.reason == "no_sandbox"
    assert "bwrap: not installed\n  sandlock: No Landlock\nTo fix it, run: " in run.detail
    assert "Wait" not in site.model.requests
    assert answers(site, bash("echo ${#ANTHROPIC_API_KEY}"), trigger_id="bare") == ["0\n"]
    assert "'bare' has `sandbox: off`" in json.dumps(site.events("config_warning"))


def test_without_a_sandbox_the_scripted_demo_runs_and_says_so_but_the_live_one_does_not(site):
    without_a_sandbox(site)

    scripted, live = site.cli("demo"), site.cli("demo", "--live")

    assert scripted.returncode == 0, scripted.stdout + scripted.stderr
    assert "No sandbox works on this machine" in scripted.stdout
    assert live.returncode == 1
    assert "No sandbox works here" in live.stderr
