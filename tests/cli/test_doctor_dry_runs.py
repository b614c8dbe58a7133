"""`worktrain doctor --checks`, with real git and the real sandbox."""

import fcntl
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support.commands import as_json, worktrain
from tests.support.repository import git
from tests.support.waiting import eventually


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "init", "-b", "main")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Change")


def results(site, status=0):
    findings = as_json(site, "doctor", "--checks", status=status)["findings"]
    return [(f["verdict"], f["message"]) for f in findings if f["area"] == "checks"]


def leftovers(site):
    pins = [git(mirror, "for-each-ref", "refs/runs") for mirror in site.state.glob("mirrors/*.git")]
    return [*site.state.glob("dry-run"), *filter(None, pins)]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_commands_run_once_on_the_fetched_base_in_the_sandbox(site, model):
    (origin := site.root / "origin").mkdir()
    commit(origin, {"version": "old"})
    git(site.root, "clone", str(origin), str(site.workspace))
    commit(origin, {"version": "new"})
    checks = ['grep -q new built && test "$CI" = true', f"test ! -e {site.workspace}/version"]
    for name in "one", "two":
        site.trigger(name, setup="cp version built", checks=checks)
    site.trigger("bare")
    site.start_here()

    unchecked, opened, *commands = results(site)

    assert unchecked == ("warning", "bare has no `checks`, so its runs prove nothing.")
    assert opened == ("ok", f"one, two: in a clone of main at {git(origin, 'rev-parse', '@')[:8]}.")
    assert [message.partition(" passed in ")[0] for _, message in commands] == [
        "one, two: setup `cp version built`",
        *(f"one, two: check `{check}`" for check in checks),
    ]
    assert (leftovers(site), site.all_runs(), dict(model.requests)) == ([], [], {})


def test_each_failure_has_its_output_and_a_fix(site):
    commit(site.workspace, {"app": ""})
    site.trigger("red", checks=["(seq 100; exit 3) | tee log", "no-such-program", "true"])
    site.trigger("unready", setup=["false", "true"], checks="true")
    site.trigger("lost", baseBranch="gone", checks="true")

    found = results(site, status=1)

    red, missing, setup, lost = (message for verdict, message in found if verdict == "failed")
    assert "exited with status 3" in red
    assert "output:\n  81\n" in red
    assert "  100\nCorrect the trigger's `checks`" in red
    assert "install it in `setup`" in missing
    assert "It printed nothing.\nCorrect the trigger's `setup`" in setup
    assert "Check the trigger's baseBranch" in lost
    assert [m.partition(" passed")[0] for _, m in found if " passed" in m] == ["red: check `true`"]
    assert leftovers(site) == []


@pytest.mark.parametrize(("in_git", "sandbox"), [(True, "on"), (True, "off"), (False, "on")])
def test_a_folder_that_runs_work_in_is_not_changed(site, in_git, sandbox):
    (folder := site.workspace / "my app").mkdir()
    (folder / "code").write_text("mine")
    if in_git:
        commit(site.workspace, {})
    commands = {"setup": "mv code moved", "checks": "grep -q mine moved"}
    site.trigger(workspacePath=str(folder), branchStrategy="none", sandbox=sandbox, **commands)
    before = contents(site.workspace)

    assert [verdict for verdict, _ in results(site)] == ["ok"] * 3
    assert contents(site.workspace) == before
    assert not (site.state / "mirrors").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_dry_run_leaves_nothing_behind(site, how):
    commit(site.workspace, {"app": ""})
    site.trigger(checks="touch began; sleep 600")
    process = site.spawn("doctor", "--checks", stderr=subprocess.PIPE, text=True)
    eventually((site.state / "dry-run/workspace/began").exists)
    assert "is already running" in results(site, status=1)[0][1]

    process.send_signal(how)

    assert "running check `touch began; sleep 600`" in process.communicate(timeout=60)[1]
    assert process.returncode != 0
    if how == signal.SIGKILL:  # the next one cleans up
        site.trigger(checks="test ! -e began")
        results(site)
    assert leftovers(site) == []


def test_a_fetch_waits_while_another_process_has_the_mirror(site):
    commit(site.workspace, {"version": "old"})
    site.trigger(checks="cat version; false")
    results(site, status=1)
    (mirror,) = site.state.glob("mirrors/*.git")
    descriptor = os.open(mirror, os.O_RDONLY)
    site.cleanup.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    process = site.spawn("doctor", "--checks", stdout=subprocess.PIPE, text=True)
    eventually((site.state / "dry-run").exists)

    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1)
    commit(site.workspace, {"version": "new"})
    fcntl.flock(descriptor, fcntl.LOCK_UN)

    assert "  new\n" in process.communicate(timeout=60)[0]


@pytest.mark.parametrize(("answer", "is_tried"), [(b"\n", True), (b"n\n", False)])
def test_init_offers_it_on_a_terminal(site, answer, is_tried):
    commit(site.workspace, {"Makefile": "test:\n\tfalse\n"})
    keyboard, terminal = pty.openpty()
    for descriptor in keyboard, terminal:
        site.cleanup.callback(os.close, descriptor)
    os.write(keyboard, answer)

    process = site.spawn(
        "init", cwd=site.workspace, stdin=terminal, stdout=terminal, stderr=terminal
    )
    shown = b""
    os.set_blocking(keyboard, False)

    def has_ended():
        nonlocal shown
        ended = process.poll() is not None
        with suppress(BlockingIOError):
            while True:
                shown += os.read(keyboard, 65536)
        return ended

    eventually(has_ended)
    assert b"Try the setup and checks now" in shown
    assert (b"`make test` exited" in shown, process.returncode) == (is_tried, int(is_tried))


def test_init_only_prints_the_command_without_a_terminal(site):
    commit(site.workspace, {"Makefile": "test:\n\tfalse\n"})

    output = worktrain(site, "init", cwd=site.workspace).output

    assert "worktrain doctor --checks\n" in output
    assert "Try the setup" not in output
