"""A run's files are saved at each step and park, so that losing its folder loses little."""

import json
import shlex
import shutil
import threading

from tests.support.model import Hold, advance, bash, results
from tests.support.repository import git
from tests.support.shop import committed
from tests.support.waiting import eventually
from workrail_actors.demo.model import call
from workrail_actors.repositories import pruning

FIX = bash("echo new > app.py")
GIVE_UP = call("report_issue", kind="blocked", severity="fatal", summary="No way.")


def test_a_run_whose_folder_is_removed_goes_on_from_its_last_step(shop, site):
    setup = "test ! -e ~/planted; test ! -e first.txt; mkdir deps; touch deps/a"
    shop.on_webhooks(workflowId="two-steps", setup=setup, checks="test -e deps/a")
    site.start_here()
    refused, write = (call("Write", filePath="second.txt", content="x\n") for _ in range(2))
    working = Hold(refused)
    first, unsaved = bash("touch first.txt ~/planted; rm app.py"), bash("touch unsaved.txt")
    run_id = site.submit("Fix", first, advance(), unsaved, working, write, advance())
    working.wait_until_reached()

    shutil.rmtree(site.state / "worktrees")
    working.release()

    assert shop.settled(run_id).state == "success"
    assert "made it again from the last checkpoint" in results(site.model.last("Fix"))[3]["content"]
    assert committed(site, run_id) == ["D\tapp.py", "A\tfirst.txt", "A\tsecond.txt"]


def test_a_parked_run_loses_nothing_with_its_folder_even_after_git_gc(shop, site):
    site.workflow("gated", {"prompt": "Do it.", "requireConfirmation": True})
    shop.on_webhooks(workflowId="gated", confirmations="ask")
    site.start_here()
    run_id = site.submit("Fix", FIX, advance())
    site.parked(run_id)

    shutil.rmtree(site.state / "worktrees" / run_id)
    (mirror,) = (site.state / "mirrors").glob("*.git")
    git(mirror, "update-ref", "-d", "refs/bases/main")  # as after a forced push
    for repository in mirror, site.state / "checkpoints" / f"{run_id}.git":
        git(repository, "gc", "--prune=now")
    site.order(run_id, "approve")

    assert shop.settled(run_id).state == "success"
    assert committed(site, run_id) == ["M\tapp.py"]
    assert len(site.model.requests["Fix"]) == 2


def test_a_child_makes_the_shared_folder_again(shop, site):
    shop.on_webhooks(setup="touch .installed")
    site.start_here()
    working = Hold(bash("cat app.py .installed > copy.py"))
    site.model.plan("Help", working, advance())
    spawn = call("spawn_agent", workflowId="one-step", goal="Help")
    run_id = site.submit("Lead", FIX, spawn, advance())
    working.wait_until_reached()
    site.parked(run_id)

    shutil.rmtree(site.state / "worktrees" / run_id)
    working.release()

    assert shop.settled(run_id).state == "success"
    assert committed(site, run_id) == ["M\tapp.py", "A\tcopy.py"]


def test_an_in_place_folder_that_is_removed_is_not_made_again(site):
    site.trigger()
    site.start_here()
    working = Hold(call("Write", filePath="a.txt", content="x"))
    run_id = site.submit("Fix", working)
    working.wait_until_reached()

    site.workspace.rmdir()
    working.release()

    assert "is gone" in site.parked(run_id).detail
    assert not site.workspace.exists()
    site.workspace.mkdir()
    assert site.ended(run_id).state == "success"
    assert (site.workspace / "a.txt").read_text() == "x"


def test_status_says_how_to_get_a_failed_runs_work(shop, site):
    shop.on_webhooks()
    site.start_here()
    run = shop.settled(site.submit("Fix", FIX, GIVE_UP, advance()))
    shutil.rmtree(site.state / "worktrees")

    command = json.loads(site.cli("status", run.id, "--json").stdout)["getWork"]
    git(site.workspace, *shlex.split(command)[1:])

    assert command in site.cli("status", run.id).stdout
    assert git(site.workspace, "show", f"rescued/{run.id[:8]}:app.py") == "new"


def test_what_setup_installed_is_freed_when_the_run_ends_and_its_own_files_stay(shop, site):
    shop.repo.push("main", {".gitignore": "node_modules\n*.log\n"})
    shop.on_webhooks(setup="mkdir -p node_modules/a gen; touch node_modules/a/b gen/made.txt")
    site.start_here()

    run = shop.settled(site.submit("Fix", bash("touch report.log gen/mine.txt"), FIX, advance()))

    folder = site.state / "worktrees" / run.id
    eventually(lambda: not (site.state / "runs" / run.id).exists())
    left = {str(path.relative_to(folder)) for path in folder.rglob("*") if ".git" not in path.parts}
    assert left == {".gitignore", "app.py", "gen", "gen/mine.txt", "report.log"}


def test_freeing_space_goes_on_after_a_restart(shop, site, monkeypatch):
    reached = threading.Event()

    def until_stopped(clone):
        reached.set()
        clone.record.git.cancel.wait(60)
        clone.record.git.cancel.check()

    monkeypatch.setattr(pruning, "free_space", until_stopped)
    shop.on_webhooks(setup="touch installed")
    site.start_here()
    run = shop.settled(site.submit("Fix", advance()))
    assert reached.wait(60)
    site.daemon.__exit__(None, None, None)
    monkeypatch.undo()

    site.start_here()

    eventually(lambda: not (shop.checkout(run.id).path / "installed").exists())
