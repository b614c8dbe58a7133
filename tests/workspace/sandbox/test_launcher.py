"""A command ends when it should, and all that it started ends with it."""

import secrets
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.sandboxes import BACKENDS, SECRET, Host, processes_with
from tests.support.waiting import eventually
from workrail_actors.cancel import Cancel, Cancelled

DETACHED = "setsid" if sys.platform == "linux" else ""


@pytest.fixture(params=[*BACKENDS, "off"])
def host(request, tmp_path):
    return Host(tmp_path, request.param)


@pytest.fixture
def nap():
    """A long sleep that can be told from every other."""
    return f"sleep 600.{secrets.randbelow(10**9)}"


def stubborn(nap):
    """Starts a detached child that ignores SIGTERM, and waits until that one runs."""
    child = f"{DETACHED} bash -c 'trap \"\" TERM; touch up; {nap}; :'"
    return f"({child} &); until test -e up; do sleep 0.01; done"


def test_exit_codes_and_both_streams_come_back(host):
    finished = host.run("echo out; echo err >&2; cat; exit 7")
    assert (finished.exit_code, sorted(finished.output.split())) == (7, ["err", "out"])
    assert host.run("kill -9 $$").exit_code == 137


def test_a_command_returns_on_exit_and_takes_its_background_children_along(host, nap):
    assert host.output(f"{nap} & {stubborn(nap)}; echo done") == "done\n"
    eventually(lambda: not processes_with(nap))


def test_a_timeout_ends_everything(host, nap):
    finished = host.run(f"{stubborn(nap)}; {nap}", timeout_s=0.5)
    assert (finished.exit_code, finished.timed_out) == (None, True)
    eventually(lambda: not processes_with(nap))


def test_a_cancel_ends_everything(host, nap):
    cancel, command = Cancel(), f"{stubborn(nap)}; exec >&- 2>&-; {nap}"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(host.sandbox().run, command, timeout_s=120, cancel=cancel)
        eventually((host.workspace / "up").exists)
        cancel.set()
        with pytest.raises(Cancelled):
            running.result()
    eventually(lambda: not processes_with(nap))


def test_no_command_outlives_a_killed_daemon(host, nap):
    program = (
        "import pathlib, sys; from tests.support.sandboxes import Host; "
        "Host(pathlib.Path(sys.argv[1]), sys.argv[2]).run(sys.stdin.read())"
    )
    root = host.root / "other"
    with subprocess.Popen(
        [sys.executable, "-c", program, root, host.backend_name],
        stdin=subprocess.PIPE,
        cwd=Path(__file__).parents[3],
    ) as daemon:
        try:
            daemon.stdin.write(f"{stubborn(nap)}; {nap}".encode())
            daemon.stdin.close()
            eventually((root / "home" / "project" / "up").exists)
            assert processes_with(nap)
        finally:
            daemon.kill()
    eventually(lambda: not processes_with(nap))


def test_one_huge_line_takes_little_memory_and_the_rest_can_be_read(host):
    host.output("true")
    tracemalloc.start()
    try:
        output = host.output("printf start; head -c 24000000 /dev/zero | tr '\\0' x; printf end")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 3_000_000
    assert (output[:6], output[-4:]) == ("startx", "xend")
    assert len(output) < 29_000
    kept = output.partition("all of it is in ")[2].split()[0]
    assert host.output(f"wc -c < {kept}").strip() == "24000008"


def test_secrets_in_output_are_masked(host):
    assert host.output(f"printf {SECRET[:5]}; sleep 0.02; echo {SECRET[5:]}") == "[secret]\n"


@pytest.mark.parametrize(
    ("command", "reason"),
    [("echo \0", "null byte"), (": " + "x" * 3_000_000, "too long")],
    ids=["nul", "huge"],
)
def test_a_command_that_cannot_start_says_why(host, command, reason):
    finished = host.run(command)
    assert finished.exit_code == 126
    assert reason in finished.output
