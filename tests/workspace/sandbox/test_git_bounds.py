"""Git works in the sandbox, and nothing done there makes the operator's git run a program."""

import os
from contextlib import suppress
from subprocess import CalledProcessError

import pytest

from tests.support.sandboxes import BACKENDS, Host, git, put
from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError

COMMIT = "echo x > new && git add . && git commit -qm Work && git diff HEAD~ --stat && git status"


@pytest.fixture(params=BACKENDS)
def host(request, tmp_path):
    host = Host(tmp_path, request.param)
    host.make_checkout()
    return host


@pytest.fixture(params=["checkout", "worktree"])
def workspace(request, host):
    return host.workspace if request.param == "checkout" else host.add_worktree("1")


def plants(host):
    """Shell functions that write a hook or a config, each of which would leave a mark."""
    mark = host.root / "mark"
    return mark, (
        f"hook() {{ mkdir -p $1; printf '#!/bin/sh\\ntouch {mark}\\n' > $1/pre-commit; "
        "chmod +x $1/pre-commit; }; "
        f"config() {{ printf '[core]\\nfsmonitor = touch {mark}; false\\n' >> $1; }}; "
        "own=$(git rev-parse --absolute-git-dir); common=$(git rev-parse --git-common-dir); "
    )


def use_git(folder):
    for arguments in (["status"], ["commit", "--allow-empty", "-m", "Mine"]):
        with suppress(CalledProcessError):
            git(folder, *arguments)


def test_the_agent_can_commit(host, workspace):
    git(host.workspace, "pack-refs", "--all")
    assert "nothing to commit" in host.output(COMMIT, workspace=workspace)
    assert git(workspace, "log", "--format=%an: %s", "-1") == "WorkTrain: Work\n"


@pytest.mark.parametrize(
    "attempt",
    [
        "hook $common/hooks; config $common/config; config $own/config.worktree",
        "cp -r $common copy; config copy/config; echo $PWD/copy > $own/commondir",
        "cp -r $common copy; config copy/config; mv .git old; mv -T copy .git",
        "git init -q copy; config copy/.git/config; echo gitdir: copy/.git > .git",
        "git init -q sub; git -C sub commit -qm x --allow-empty; git add sub; "
        "config sub/.git/config; hook sub/.git/hooks; chmod 111 sub/.git sub",
        "git init -q ~/r; git -C ~/r commit -qm x --allow-empty; mkdir sub; "
        "echo gitdir: ~/r/.git > sub/.git; git add sub; config ~/r/.git/config",
    ],
    ids=["direct", "commondir", "swap", "gitfile", "nested", "nested-elsewhere"],
)
def test_nothing_can_be_planted_for_the_operators_git(host, workspace, attempt):
    mark, functions = plants(host)
    host.output(f"{functions}{attempt}; true", workspace=workspace)
    for folder in filter(os.path.exists, (workspace, host.workspace, workspace / "sub")):
        use_git(folder)
    assert not mark.exists()


def test_without_a_sandbox_the_same_plants_do_go_off(tmp_path):
    host = Host(tmp_path, "off")
    host.make_checkout()
    mark, functions = plants(host)
    for attempt in ("hook .git/hooks", "rm .git/hooks/pre-commit; config .git/config"):
        host.output(functions + attempt)
        use_git(host.workspace)
        mark.unlink()


def test_hooks_and_config_that_the_repository_keeps_in_its_tree_are_read_only(host):
    git(host.workspace, "config", "core.hooksPath", "tools/hooks")
    git(host.workspace, "config", "include.path", "../shared.gitconfig")
    mark, functions = plants(host)
    host.output(
        f"{functions}hook tools/hooks; config shared.gitconfig; mv tools t; hook tools/hooks; true"
    )
    use_git(host.workspace)
    assert not mark.exists()


def test_a_repository_started_in_a_plain_folder_works_but_is_disarmed(host):
    folder = put(host.root / "plain" / "file").parent
    assert "Renamed" not in host.output(
        "git init -q; git add .; git commit -qm x", workspace=folder
    )
    mark, functions = plants(host)
    output = host.output(f"{functions}hook .git/hooks; config .git/config", workspace=folder)
    assert f"{folder}/.git/config" in output
    use_git(folder)
    assert not mark.exists()
    assert git(folder, "log", "--format=%s") == "Mine\nx\n"


def test_the_operators_own_nested_repository_is_left_alone(host):
    git(host.workspace, "init", "-q", "vendor")
    git(host.workspace / "vendor", "config", "core.pager", "less")
    git(host.workspace, "status")
    host.output("git -C vendor commit -qm x --allow-empty")
    assert git(host.workspace / "vendor", "config", "core.pager") == "less\n"


def test_a_large_workspace_is_disarmed_at_the_latest_when_the_run_ends(host):
    for number in range(600):
        (host.workspace / "many" / str(number)).mkdir(parents=True)
    sandbox = host.sandbox()
    for command in ("true", "git init -q sub; git -C sub config core.pager evil"):
        sandbox.run(command, timeout_s=60, cancel=Cancel())
    host.sandbox().disarm()  # as after a restart
    assert git(host.workspace / "sub", "config", "--default", "unset", "core.pager") == "unset\n"


def test_a_worktree_run_cannot_touch_the_checkout_its_branch_or_other_runs(host):
    worktree, other = host.add_worktree("1"), host.add_worktree("2")
    put(host.workspace / "draft", "private")
    put(other / "draft", "private")
    main = git(host.workspace, "rev-parse", "main")
    host.output(f"{COMMIT}; git symbolic-ref HEAD refs/heads/main; true", workspace=worktree)
    output = host.output(
        f"git update-ref refs/heads/main HEAD; cat {host.workspace}/draft {other}/draft "
        f"{host.workspace}/.git/worktrees/2/HEAD; true",
        workspace=worktree,
    )
    assert "private" not in output
    assert "worktrain/2" not in output
    assert git(host.workspace, "rev-parse", "main") == main


def test_no_run_can_put_a_link_where_the_hosts_git_appends_to_a_log(host, workspace):
    host.add_worktree("2")
    logs = host.workspace / ".git" / "logs" / "refs"
    host.output(
        f"cd {logs}; mv heads old; mkdir -p heads/worktrain worktrain; "
        "for log in heads/worktrain/2 heads/worktrain/3 worktrain/fetched; "
        f"do ln -sf {host.root}/precious $log; done; true",
        workspace=workspace,
    )
    assert [path for path in logs.rglob("*") if path.is_symlink()] == []


@pytest.mark.parametrize("branch", ["worktrain", "worktrain/1"])
def test_a_checkout_on_a_branch_that_is_named_like_a_runs_can_still_commit(host, branch):
    git(host.workspace, "checkout", "-qb", branch)
    assert "nothing to commit" in host.output(COMMIT)


def test_a_forged_git_file_opens_no_other_repository(host):
    host.add_worktree("2")
    for number, target in enumerate((".git", ".git/worktrees/2")):
        folder = put(host.root / str(number) / ".git", f"gitdir: {host.workspace / target}").parent
        finished = host.run(f"cat {host.workspace}/.git/HEAD", workspace=folder, run=str(number))
        assert finished.exit_code == 1


def test_a_token_in_the_remotes_url_is_not_shown(host, workspace):
    git(workspace, "remote", "add", "origin", "https://me:dummy-token@example.invalid/a.git")
    if host.backend_name in ("bwrap", "image"):
        shown = host.output("git remote get-url origin", workspace=workspace)
        assert shown == "https://example.invalid/a.git\n"
    else:
        with pytest.raises(UserError, match="Take the credential out"):
            host.sandbox(workspace=workspace)


def test_a_user_name_in_the_remotes_url_is_no_credential(host):
    git(host.workspace, "remote", "add", "origin", "https://me@example.invalid/a.git")
    assert host.output("git remote get-url origin") == "https://me@example.invalid/a.git\n"


def test_disarming_a_worktree_that_is_gone_finds_nothing(host):
    worktree = host.add_worktree("1")
    host.output("true", workspace=worktree)
    git(host.workspace, "worktree", "remove", worktree)
    assert host.sandbox(workspace=worktree).disarm() == ()


def test_a_branch_can_start_from_a_remote_one_without_an_error(host):
    git(host.workspace, "remote", "add", "origin", host.workspace)
    git(host.workspace, "fetch", "-q")
    assert host.output("git checkout -qb fix origin/main && git branch --show-current") == "fix\n"


def test_stash_and_clean_work_where_the_place_of_triggers_yml_is_held(host):
    command = "echo x | tee README.md > new && git stash -qu && git clean -fd && git status -s"
    assert host.output(command, protected=[host.workspace / "triggers.yml"]) == ""


@pytest.mark.parametrize(("strategy", "goes_on"), [("ort", True), ("planted", False)])
def test_a_stopped_rebase_goes_on_only_with_a_strategy_of_gits_own(host, strategy, goes_on):
    host.output(
        "git branch side && echo x > README.md && git commit -qam Edit && git checkout -q side && "
        "git rm -q README.md && git commit -qm Remove && ! git rebase -X theirs main && "
        f"echo {strategy} > .git/rebase-merge/strategy"
    )
    assert (host.run("git rm -q README.md && git rebase --continue").exit_code == 0) == goes_on
