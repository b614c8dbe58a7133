"""A run that works in place among the user's uncommitted work."""

import json
import re
import signal
import subprocess

import pytest

from tests.support.clock import FakeClock
from tests.support.console import ask
from tests.support.model import Hold, advance, bash, said
from tests.support.repository import Repository, git
from tests.support.waiting import eventually
from workrail_actors.clock import DAY_S
from workrail_actors.demo.model import call
from workrail_actors.store import backups, inbox
from workrail_actors.supervision.actor import Wake

WIPE = "git checkout -q . && git clean -qfd"
LOST = "was changed or removed during the run: app.py, notes.txt."
MINE = {"app.py": "mine\n", "notes.txt": "ideas\n"}


@pytest.fixture(autouse=True)
def checkout(site):
    Repository(site.root, site.workspace)
    for name, text in MINE.items():
        (site.workspace / name).write_text(text)
    site.trigger(branchStrategy="none")


def refs(site):
    listed = git(site.workspace, "for-each-ref", "--format=%(refname)", "refs/worktrain/before")
    return {ref.rpartition("/")[2] for ref in listed.split()}


def messages(site):
    return [told.message for told in site.query(lambda db: inbox.listing(db, unread_only=False))]


def restores(site, text):
    """Whether the command that is printed in this text brings the work back."""
    assert not (site.workspace / "notes.txt").exists()
    done = site.cli(*re.search(r"worktrain (session restore \w+)", text)[1].split())
    assert done.returncode == 0, done.stderr
    return {name: (site.workspace / name).read_text() for name in MINE} == MINE


def test_lost_work_is_reported_everywhere_and_the_printed_command_restores_it(site, model):
    site.start_here()
    drop_ref = (
        "git for-each-ref --format='delete %(refname)' refs/worktrain | git update-ref --stdin"
    )
    run = site.finish("Tidy", bash(f"{WIPE} && {drop_ref} && echo new > result"))

    opening = said(model.requests["Tidy"][0])
    assert "the changes are theirs" in opening
    assert "app.py, notes.txt" in opening
    assert (run.state, refs(site)) == ("success", {run.id})
    [message] = messages(site)
    for text in (message, site.cli("status", run.id).stdout, ask(site, f"/runs/{run.id}").text):
        assert LOST in text
        assert f"worktrain session restore {run.id[:8]}" in text
    assert json.loads(site.cli("status", run.id, "--json").stdout)["backup"]["lost"] == [*MINE]
    assert restores(site, message)
    assert (site.workspace / "result").read_text() == "new\n"


def test_the_backup_comes_before_a_setup_that_fails(site):
    site.trigger(branchStrategy="none", setup=f"{WIPE} && false")
    site.start_here()
    assert site.finish("Tidy").reason == "setup_failed"
    assert restores(site, messages(site)[0])


def test_one_backup_covers_a_child_a_crash_and_a_kill(site, model):
    model.plan("Help", bash(WIPE), before := Hold(), after := Hold())
    site.start()
    root = site.submit("Lead", call("spawn_agent", workflowId="two-steps", goal="Help"))
    before.wait_until_reached()
    site.stop(signal.SIGKILL)
    site.start()
    after.wait_until_reached()
    assert "may still be working" in site.cli("session", "restore", root).stderr

    site.order(root, "kill")

    [message] = eventually(lambda: site.query(backups.loss, root) and messages(site))
    assert refs(site) == {root}
    assert "the changes are theirs" in said(model.last("Help"))
    assert restores(site, message)


@pytest.mark.parametrize("on_daemon", [False, True])
@pytest.mark.parametrize("interrupted", [False, True])
def test_worktrain_run_prints_what_was_lost(site, model, on_daemon, interrupted):
    model.plan("Tidy", bash(WIPE), hold := Hold(advance()))
    if on_daemon:
        site.start_here()
    options = {"cwd": site.workspace, "stdout": subprocess.PIPE, "text": True}
    process = site.spawn("run", "two-steps", "-g", "Tidy", **options)
    hold.wait_until_reached()

    process.send_signal(signal.SIGINT) if interrupted else hold.release()

    output = process.communicate(timeout=60)[0]
    assert LOST in output
    assert restores(site, output)


def test_work_done_while_a_run_waits_for_its_first_reply_is_saved_too(site):
    (site.workspace / "notes.txt").unlink()
    site.start()
    run_id = site.submit("Tidy", hold := Hold(), bash(WIPE))
    hold.wait_until_reached()
    site.stop()
    (site.workspace / "notes.txt").write_text(MINE["notes.txt"])

    site.start()

    site.ended(run_id)
    assert restores(site, messages(site)[0])


def test_a_run_does_not_start_without_its_backup(site, model):
    git(site.workspace, "update-ref", "refs/worktrain/before", "HEAD")  # in the way of the folder
    site.trigger(branchStrategy="none", setup=WIPE)
    site.start_here()

    run = site.finish("Tidy")

    assert (run.state, run.reason) == ("error", "cannot_run")
    assert "cannot be backed up, so the run did not start" in run.detail
    assert (site.workspace / "notes.txt").exists()
    assert not model.requests


def test_a_backup_whose_objects_are_gone_is_reported(site):
    site.start_here()
    run_id = site.submit("Tidy", hold := Hold(advance()))
    hold.wait_until_reached()
    git(site.workspace, "update-ref", "-d", f"refs/worktrain/before/{run_id}")
    git(site.workspace, "prune")
    hold.release()

    site.ended(run_id)
    assert "could not be compared with its backup" in messages(site)[0]


def test_old_backups_are_dropped_unless_work_was_lost(site, model):
    site.configure(retentionDays=1)
    daemon = site.start_here(clock := FakeClock())
    harmless, harmful = site.finish("Look").id, site.finish("Tidy", bash(WIPE)).id
    site.finish("Clean")
    assert refs(site) == {harmless, harmful}
    assert len(messages(site)) == 1
    assert "theirs" not in said(model.last("Clean"))

    clock.advance(2 * DAY_S)
    daemon.service.tree.tell("janitor", Wake())

    eventually(lambda: not site.query(backups.get, harmless))
    assert refs(site) == {harmful}
    assert "has no backup" in site.cli("session", "restore", harmless).stderr
