"""The sweep for `.git` files tells the user's worktrees and submodules from a run's."""

import pytest

from tests.support.sandboxes import BACKENDS, Host, git
from workrail_actors.cancel import Cancel


@pytest.fixture(params=BACKENDS)
def host(request, tmp_path):
    host = Host(tmp_path, request.param)
    host.make_checkout()
    return host


def test_a_worktree_or_submodule_that_the_user_adds_during_a_run_is_left_alone(host):
    sandbox, other = host.sandbox(), host.root / "other"
    sandbox.run("true", timeout_s=60, cancel=Cancel())
    git(host.root, "clone", "-q", host.workspace, other)
    git(host.workspace, "worktree", "add", "-q", ".worktrees/x")
    git(other, "worktree", "add", "-q", host.workspace / "of-other")
    git(host.workspace, "-c", "protocol.file.allow=always", "submodule", "add", other, "lib/sub")

    assert sandbox.run("true", timeout_s=60, cancel=Cancel()).output == ""
    assert sandbox.disarm() == ()
    for name in (".worktrees/x", "of-other", "lib/sub"):
        folder = host.workspace / name
        assert git(folder, "rev-parse", "--show-toplevel") == f"{folder}\n"


@pytest.mark.parametrize(
    "command",
    [
        "git init -q own; git -C own commit -qm x --allow-empty; git -C own worktree add -q ../x",
        "git init -q ~/r; git -C ~/r commit -qm x --allow-empty; git -C ~/r worktree add -q $PWD/x",
        "mkdir x; cp mine/.git x",
    ],
    ids=["writable", "in-the-runs-home", "points-back-elsewhere"],
)
def test_a_git_file_that_the_run_makes_is_renamed(host, command):
    git(host.workspace, "worktree", "add", "-q", "mine")
    assert f"{host.workspace}/x/.git" in host.output(command)
    assert not (host.workspace / "x/.git").exists()
    assert (host.workspace / "mine/.git").exists()


def test_a_git_file_that_leads_through_a_link_is_renamed(host):
    git(host.workspace, "worktree", "add", "-q", "x")
    host.output("ln -s .git link; echo gitdir: $PWD/link/worktrees/x > x/.git")
    assert not (host.workspace / "x/.git").exists()


def test_a_git_file_that_leads_into_another_runs_folder_is_renamed(host):
    sandbox, other = host.sandbox(), host.state / "runs/2/home/r"
    sandbox.run("true", timeout_s=60, cancel=Cancel())
    git(host.root, "clone", "-q", host.workspace, other)
    git(other, "worktree", "add", "-q", host.workspace / "x")
    assert sandbox.disarm() == (host.workspace / "x/.git",)
