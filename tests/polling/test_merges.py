"""Merges that the agent makes by itself, and conflicts that no marker shows."""

import pytest

from tests.support.model import advance, bash, results
from tests.support.repository import git
from tests.support.shop import hand_off
from workrail_actors.git import Git, GitFailed
from workrail_actors.repositories.run_changes import run_changes
from workrail_actors.workspace.git.merge import start_merge

# Neither the CI gate nor the secret scan may stop at what comes from the base.
THEIRS = {".github/workflows/a.yml": "a: b\n", "key.txt": f"ghp_{'a1B2' * 9}\n"}


def parents(repo, pull):
    return git(repo.bare, "log", "-1", "--format=%P", pull.branch).split()


@pytest.mark.parametrize("how", ["merge", "merge --no-commit", "merge --squash", "rebase"])
def test_the_agents_merge_of_a_base_that_does_not_conflict_keeps_both_parents(on_github, how):
    on_github.start(checks="grep -q new app.py")
    repo, pull = on_github.repo, on_github.open_pull()
    head, main = repo.tip(pull.branch), repo.push("main", THEIRS)

    on_github.forge.comment(pull, "@worktrain bring it up to date")
    run = on_github.follow_up(bash(f"git {how} main && echo x > more.py"), advance())

    assert (run.state, parents(repo, pull)) == ("success", [head, main])
    assert repo.changed(pull.branch) == ["app.py", "more.py"]
    site = on_github.site
    changes = site.query(run_changes, run, site.settings, site.daemon.service.tree.masker)
    assert [file.path for file in changes.files] == ["more.py"]
    assert (on_github.poll(), on_github.record(pull).edited) == ([], False)


def test_an_edit_to_the_file_that_the_base_changed_is_no_merge(on_github):
    on_github.start()
    repo, pull = on_github.repo, on_github.open_pull()
    head = repo.tip(pull.branch)
    repo.push("main", {"other.py": "theirs\n"})

    on_github.forge.comment(pull, "@worktrain add a file")
    on_github.follow_up(bash("echo ours > other.py"), advance())

    assert parents(repo, pull) == [head]


def test_the_agents_merge_keeps_a_submodule_that_the_base_has_added(on_github, site):
    on_github.start()
    repo, pull = on_github.repo, on_github.open_pull()
    git(site.workspace, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},lib")
    git(site.workspace, "commit", "--message", "Add lib")
    git(site.workspace, "push", "origin", "main")

    on_github.forge.comment(pull, "@worktrain bring it up to date")
    on_github.follow_up(bash("git merge main"), advance())

    assert (parents(repo, pull)[1], repo.changed(pull.branch)) == (repo.tip("main"), ["app.py"])


def test_the_agent_resolves_a_conflict_on_a_pull_request_that_is_not_watched(on_github, site):
    on_github.start()
    repo, pull = on_github.repo, on_github.open_pull()
    # An earlier release's pull request has no such row.
    site.daemon.service.store.write(lambda db: db.execute("DELETE FROM pulls"))
    head, main = repo.tip(pull.branch), repo.push("main", THEIRS | {"app.py": "main\n"})
    assert on_github.poll() == []

    on_github.forge.comment(pull, "@worktrain resolve the conflicts")
    on_github.follow_up(bash("git merge main"), advance(), bash("echo both > app.py"), advance())

    assert "markers are left in app.py" in results(site.model.last("Follow up"))[1]["content"]
    assert (parents(repo, pull), repo.changed(pull.branch)) == ([head, main], ["app.py"])


def test_a_conflict_with_no_markers_has_to_be_decided(on_github, site):
    on_github.repo.push("main", {"logo.bin": "\0old", "gone.py": "old\n"})
    on_github.start()
    ours = bash("printf '\\0ours' > logo.bin; echo ours > gone.py")
    repo, pull = on_github.repo, on_github.open_pull(ours, hand_off())
    git(site.workspace, "pull")
    (site.workspace / "logo.bin").write_text("\0theirs")
    (site.workspace / "gone.py").unlink()
    git(site.workspace, "commit", "--all", "--message", "Theirs")
    git(site.workspace, "push", "origin", "main")

    keep = hand_off(filesChanged=["logo.bin"])
    run = on_github.follow_up(advance(), keep, bash("rm gone.py"), keep)

    first, second, _ = (result["content"] for result in results(site.model.last("Follow up")))
    assert ("renamed: gone.py, logo.bin." in first, "renamed: gone.py." in second) == (True, True)
    assert (run.state, parents(repo, pull)[1]) == ("success", repo.tip("main"))
    assert (repo.changed(pull.branch), repo.read(pull.branch, "logo.bin")) == (
        ["logo.bin"],
        "\0ours",
    )


def test_an_old_git_is_named_as_the_reason_for_no_merge(tmp_path):
    (tmp_path / "git").write_text(
        "#!/bin/sh\necho 'usage: git merge-tree <base-tree> <branch1> <branch2>' >&2; exit 129"
    )
    (tmp_path / "git").chmod(0o755)

    with pytest.raises(GitFailed, match=r"needs git 2\.39 or later"):
        start_merge(Git(tmp_path, {"PATH": str(tmp_path)}), "head", "base")
