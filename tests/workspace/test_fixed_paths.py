"""A run with a clone has the same paths as every other, where the sandbox can mount folders."""

import re
import tempfile
from pathlib import Path

import pytest

from tests.support.model import Hold, advance, bash, results, said
from tests.support.sandboxes import PATH, backend, use_backend
from tests.support.shop import committed
from workrail_actors.demo.model import call

WORKSPACE, HOME = "/worktrain/workspace", "/worktrain/home"


def outputs(site, goal):
    return [result["content"] for result in results(site.model.last(goal))]


@pytest.mark.parametrize("name", ["bwrap", "image"])
def test_the_prompt_the_tools_and_all_commands_agree_on_the_paths(shop, site, name):
    def read_spilled(request):
        spilled = re.search(r"is in (\S+)", results(request)[-1]["content"])[1]
        return call("Read", file_path=spilled, limit=1)

    use_backend(site, name)
    service = {"name": "where", "command": "pwd > /tmp/service; sleep 600"}
    shop.on_webhooks(
        setup="echo $PWD $HOME > ~/setup",
        checks=f'test "$PWD $HOME" = "{WORKSPACE} {HOME}"',
        services=[service | {"ready": "test -s /tmp/service"}],
    )
    site.start_here()
    moves = [
        bash("cat ~/setup /tmp/service; pwd -P; ln -s $PWD/app.py ~/link"),
        call("Read", file_path="~/link"),
        call("Write", file_path=f"{WORKSPACE}/src/new.py", content="value = 1\n"),
        call("Grep", pattern="value", path=WORKSPACE),
        call("Glob", pattern=f"{HOME}/se*"),
        call("Bash", command="pwd; seq 20000", cwd="src"),
        read_spilled,
    ]

    run_id = site.submit("Fix", *moves, advance())

    assert shop.settled(run_id).state == "success"
    assert f"## Workspace: {WORKSPACE}\\n" in str(site.model.last("Fix")["system"])
    paths, linked, _, found, listed, _, spilled, *_ = outputs(site, "Fix")
    assert paths.split() == [WORKSPACE, HOME, WORKSPACE, WORKSPACE]
    assert (linked, found, listed) == ("1\told", "src/new.py", f"{HOME}/setup")
    assert spilled.startswith(f"1\t{WORKSPACE}/src\n")
    assert committed(site, run_id) == ["A\tsrc/new.py"]


def test_closing_a_path_under_tmp_opens_none_of_the_hosts_folders_above_it(shop, site):
    use_backend(site, "bwrap")
    other = Path(site.cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
    (other / "home").mkdir()
    (other / "private").write_text("the host's")
    site.env["HOME"] = str(other / "home")
    shop.on_webhooks()
    site.start_here()

    shop.settled(site.submit("Fix", bash(f"test -e {other}/private || echo closed"), advance()))

    assert outputs(site, "Fix")[0] == "closed\n"


def test_a_file_that_named_the_fixed_path_may_go_on_naming_it(shop, site):
    shop.repo.push("main", {"notes.md": f"Runs work in {WORKSPACE}.\n"})
    shop.on_webhooks(checks="true")
    site.start_here()
    write = f"echo {HOME} too >> notes.md; echo example.com{HOME} > app.py; echo {HOME}/x > new"

    run_id = site.submit("Fix", bash(write), advance(), bash("rm new"), advance())

    assert shop.settled(run_id).state == "success"
    assert "new:1 holds the path of this run's folder" in said(site.model.last("Fix"))


def interrupt(shop, site, backend_name):
    """Start a run under this backend, and stop the daemon after setup. Returns the run's id."""
    for name in "bwrap", "sandlock":
        backend(name)
    site.env |= {"WORKRAIL_SANDBOX": backend_name, "PATH": PATH}
    shop.on_webhooks(setup="pwd > ~/at", checks="test $(cat ~/at) = $PWD")
    site.start()
    hold, look = Hold(), bash("echo new > app.py; cat ~/at; pwd")
    run_id = site.submit("Fix", hold, look, advance())
    hold.wait_until_reached()
    site.stop()
    hold.release()
    return run_id


def test_a_run_that_began_at_its_own_path_stays_there(shop, site):
    run_id = interrupt(shop, site, "sandlock")
    site.env["WORKRAIL_SANDBOX"] = "bwrap"
    site.start_here()

    assert shop.settled(run_id).state == "success"
    assert outputs(site, "Fix")[0].split() == [str(site.state / "worktrees" / run_id)] * 2


def test_a_run_that_began_at_the_fixed_path_waits_for_a_sandbox_that_can_mount(shop, site):
    run_id = interrupt(shop, site, "bwrap")
    site.env["WORKRAIL_SANDBOX"] = "sandlock"
    site.start()

    assert f"This run began at {WORKSPACE}" in str(site.parked(run_id))
    site.stop()
    site.env["WORKRAIL_SANDBOX"] = "bwrap"
    site.start_here()
    assert shop.settled(run_id).state == "success"
    assert outputs(site, "Fix")[0].split() == [WORKSPACE] * 2
