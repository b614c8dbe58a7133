import os

import pytest

from tests.support.repository import Repository, git
from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.git import Git, Remote
from workrail_actors.settings import Settings
from workrail_actors.store.checkouts import Checkout
from workrail_actors.workspace.git.changes import Changed, Changes
from workrail_actors.workspace.git.clone import Clone
from workrail_actors.workspace.git.worktree import Worktree

FILES = {"app.py": "old\n", "docs/a.md": "a\n", "moved.txt": "1\n2\n3\n4\n5\n", "run.sh": "true\n"}


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path, tmp_path / "clone", FILES)


def made(repo, commit=None):
    root = repo.clone.parent
    settings = Settings(root, {"PATH": os.environ["PATH"], "HOME": str(root)})
    clone, at = Clone(Git.of(repo.clone, settings, Cancel())), commit or repo.tip("main")
    checkout = Checkout("r1", str(root / "trees" / "r1"), str(repo.clone), "main", at, at, "b/r1")
    worktree = Worktree(clone, checkout)
    worktree.make(at)
    return worktree


def changes(worktree):
    return Changes(worktree.clone.git, worktree.checkout.start, worktree.snapshot())


def test_a_snapshot_follows_files_that_become_folders_links_or_programs(repo):
    worktree = made(repo)
    top = worktree.path
    (top / "app.py").unlink()
    (top / "app.py").mkdir()
    (top / "app.py" / "inner").write_text("x")
    (top / "docs").rename(top.parent / "outside")
    (top / "docs").symlink_to(top.parent / "outside")
    (top / "run.sh").chmod(0o755)

    listing = git(
        repo.clone, "ls-tree", "-r", "--format=%(objectmode) %(path)", worktree.snapshot()
    )

    assert listing.splitlines() == [
        "100644 app.py/inner",
        "120000 docs",
        "100644 moved.txt",
        "100755 run.sh",
    ]


def test_a_snapshot_runs_nothing_that_a_submodules_config_names(repo, tmp_path):
    git(repo.clone, "clone", str(repo.bare), "sub")
    git(repo.clone, "add", "sub")
    git(repo.clone, "commit", "--message", "Add a submodule")
    worktree = made(repo, git(repo.clone, "rev-parse", "HEAD"))
    git(worktree.path, "clone", str(repo.bare), "sub")
    git(worktree.path / "sub", "config", "filter.x.clean", f"touch {tmp_path}/ran")
    (worktree.path / "sub" / ".gitattributes").write_text("* filter=x\n")
    (worktree.path / "sub" / "app.py").write_text("new\n")

    assert changes(worktree).files == []
    assert not (tmp_path / "ran").exists()


def test_a_worktree_that_a_crash_left_half_made_is_made_anew(repo):
    first = made(repo)
    (first.path / "app.py").unlink()
    (repo.clone / ".git" / "worktrees" / "r1" / "locked").write_text("initializing")

    again = made(repo)

    assert (again.path / "app.py").read_text() == "old\n"
    assert git(again.path, "status", "--short") == ""


def test_a_renamed_files_lines_are_found_under_both_its_names(repo):
    worktree = made(repo)
    (worktree.path / "moved.txt").unlink()
    (worktree.path / "a b").mkdir()
    (worktree.path / "a b" / "c.txt").write_text("++ x\n1\n2\n3\n4\n5\n")

    change = changes(worktree)

    (file,) = change.files
    assert (file.old_path, file.path) == ("moved.txt", "a b/c.txt")
    lines = change.shown_lines(file)
    assert {n: line.old_number for n, line in lines.items()} == {1: None, 2: 1, 3: 2, 4: 3}
    assert [(path, line.text) for path, line in change.added_lines()] == [("a b/c.txt", "++ x")]


@pytest.mark.parametrize(
    ("path", "is_ci"),
    [
        (".github/workflows/ci.yml", True),
        (".github/actions/build/action.yml", True),
        (".gitlab-ci.yml", True),
        ("ci/build.gitlab-ci.yml", True),
        (".github/CODEOWNERS", False),
        ("docs/.github/workflows/example.yml", False),
    ],
)
def test_ci_configuration_is_known_by_its_path(path, is_ci):
    assert Changed(path, "elsewhere", "1").is_ci == Changed("elsewhere", path, "1").is_ci == is_ci


def test_a_push_that_got_through_earlier_counts_though_the_branch_has_moved_on(repo):
    worktree = made(repo)
    clone, start = worktree.clone, worktree.checkout.start
    commit = clone.commit(clone.tree_of(start), start, "Ours")
    clone.push(Remote("origin"), commit, "b/r1")
    theirs = repo.push("b/r1", {"more.txt": "x"}, onto="b/r1")

    clone.push(Remote("origin"), commit, "b/r1")

    assert repo.tip("b/r1") == theirs


def test_the_head_that_was_asked_for_is_fetched_though_the_pull_has_moved_on(repo):
    asked = repo.push("refs/pull/12/head", {"app.py": "first\n"})
    repo.push("refs/pull/12/head", {"app.py": "second\n"}, onto="refs/pull/12/head")
    clone = made(repo).clone

    assert clone.fetch_head(Remote("origin"), "refs/pull/12/head", asked) == asked
    with pytest.raises(UserError, match="does not have 11111111"):
        clone.fetch_head(Remote("origin"), "refs/pull/12/head", "1" * 40)
    with pytest.raises(UserError, match="no commit id"):
        clone.fetch_head(Remote("origin"), "refs/pull/12/head", "--upload-pack=x")
