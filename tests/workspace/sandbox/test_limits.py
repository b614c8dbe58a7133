"""A command that passes a limit is ended and told why, and nothing else is."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.sandboxes import BACKENDS, Host, put
from tests.support.waiting import eventually, tool
from workrail_actors.cancel import Cancel
from workrail_actors.service.config import load_config
from workrail_actors.workspace.sandbox import cgroups, processes, shell
from workrail_actors.workspace.sandbox.policy import CloneAccess

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these read /proc")
HOG = "python -c 'import time; data = b\"x\" * (200 << 20); time.sleep(600)'"
CROWD = "for n in $(seq 200); do sleep 600 & done; wait"


@pytest.fixture(params=BACKENDS)
def host(request, tmp_path):
    return Host(tmp_path, request.param)


@pytest.mark.parametrize(
    ("key", "limit", "command"),
    [
        ("memoryMb", 100, HOG),
        ("maxProcesses", 20, CROWD),
        ("diskMb", 5, "for n in $(seq 200); do head -c 1M /dev/zero > ~/$n; sleep 0.02; done"),
    ],
)
def test_a_runaway_command_is_ended_while_another_run_finishes(host, key, limit, command):
    call = host.tools({key: limit})
    with ThreadPoolExecutor() as pool:
        other = pool.submit(host.output, "until test -e go; do sleep 0.05; done; echo 1", run="2")
        result = call("Bash", command=command)
        put(host.workspace / "go")
        assert other.result() == "1\n"
    assert result.is_error
    assert f"limit of {limit} " in result.text
    assert f"(sandbox.{key})" in result.text
    assert call("Bash", command="rm -f ~/*; echo next").text == "next\n"


def test_processes_are_limited_without_a_cgroup_too(host, monkeypatch):
    monkeypatch.setattr(cgroups, "granted", dict)
    assert "sandbox.maxProcesses" in host.run(CROWD, {"maxProcesses": 20}).output


def test_a_cgroup_refuses_processes_between_measurements_and_is_removed(host):
    if not (parent := cgroups.granted().get("pids")):
        pytest.skip("this machine grants no cgroup")
    put(
        host.workspace / "many.py",
        "import threading, time\n"
        "for n in range(200): threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
    )
    sandbox = host.sandbox({"maxProcesses": 20})
    before = set(parent.glob(f"worktrain-{os.getpid()}-*"))
    finished = sandbox.run("python many.py", timeout_s=60, cancel=Cancel())
    assert (finished.exit_code, "sandbox.maxProcesses" in finished.output) == (137, True)
    (group,) = set(parent.glob(f"worktrain-{os.getpid()}-*")) - before
    assert (group / "pids.max").read_text() == "52\n"
    sandbox.close()
    assert not group.exists()


def test_the_job_that_takes_the_memory_is_ended_and_not_the_command_that_runs_meanwhile(host):
    call = host.tools({"memoryMb": 100}, clone=CloneAccess((), None))
    log = call("Bash", command=HOG, background=True).text.split("tail ")[1].split()[0]
    result = call("Bash", command=f"until grep -q memoryMb {log}; do sleep 0.05; done")
    assert not result.is_error
    assert "background job" in result.text


def test_what_a_command_wrote_while_it_was_being_ended_does_not_end_the_next(host, monkeypatch):
    kill = processes.kill_all_but

    def kill_late(*arguments):
        monkeypatch.setattr(processes, "kill_all_but", kill)
        put(host.workspace / "late", bytes(50 << 20))
        return kill(*arguments)

    call = host.tools({"diskMb": 5})
    monkeypatch.setattr(processes, "kill_all_but", kill_late)
    assert (
        "diskMb" in call("Bash", command="while head -c 1M /dev/zero; do sleep 0.02; done >f").text
    )
    assert call("Bash", command="echo next").text == "next\n"


def test_a_job_that_the_kernel_kills_for_memory_does_not_cost_the_command(host, monkeypatch):
    call = host.tools(clone=CloneAccess((), None))
    monkeypatch.setattr(cgroups, "granted", lambda: {"memory": host.workspace})
    monkeypatch.setattr(shell, "_TICK_S", 600)  # so that limits are checked only as a task ends
    as_the_kernel = "cd worktrain-*; echo oom_kill 1 > memory.events; kill -9 $$"
    job = f"until test -e go; do sleep 0.05; done; {as_the_kernel}"
    log = call("Bash", command=job, background=True).text.split("tail ")[1].split()[0]
    result = call("Bash", command=f"touch go; until grep -q memoryMb {log}; do sleep 0.05; done")
    assert not result.is_error


def test_shared_pages_and_files_from_before_the_run_do_not_count(host):
    put(host.workspace / "old", bytes(20 << 20))
    made = (host.workspace / "old").stat().st_ctime_ns
    eventually(lambda: put(host.root / "clock").stat().st_ctime_ns > made)
    program = "import os, time; data = b'x' * (50 << 20); os.fork(); os.fork(); time.sleep(0.8)"
    churn = "for n in 1 2 3; do head -c 4M /dev/zero > new; sleep 0.3; rm new; sleep 0.3; done"
    host.output(f'python -c "{program}" & {churn}', {"memoryMb": 120, "diskMb": 5})


def test_node_runs_within_far_less_memory_than_it_reserves(host):
    tool("node")
    script = "new WebAssembly.Memory({initial: 1}); setTimeout(() => console.log('ran'), 400)"
    assert host.output(f'node -e "{script}"', {"memoryMb": 150}) == "ran\n"


@pytest.mark.parametrize("key", ["memoryMb", "maxProcesses"])
def test_a_trigger_with_a_limit_that_cannot_be_enforced_is_skipped(site, monkeypatch, key):
    monkeypatch.setattr(processes, "HAS_PROC", False)  # as on macOS
    site.trigger("limited", sandbox={key: 100})
    site.trigger("other", sandbox={"diskMb": 100})

    config = load_config(site.triggers_file, site.env)

    assert list(config.triggers) == ["other"]
    assert f"sandbox.{key} cannot be enforced" in str(config.warnings)
