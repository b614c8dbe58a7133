import os

import pytest

from tests.support.repository import Repository, git
from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.settings import Settings
from workrail_actors.workspace.git.changes import Changed, Changes
from workrail_actors.workspace.git.checkout import UserCheckout
from workrail_actors.workspace.git.clone import CloneSpec, RunClone
from workrail_actors.workspace.git.mirror import Mirror
from workrail_actors.workspace.git.upstream import Upstream

FILES = {"app.py": "old\n", "docs/a.md": "a\n", "moved.txt": "1\n2\n3\n4\n5\n", "run.sh": "true\n"}


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path, tmp_path / "clone", FILES)


def mirror_of(repo):
    root = repo.clone.parent
    settings = Settings(root, {"PATH": os.environ["PATH"], "HOME": str(root)})
    upstream = Upstream.of_checkout(UserCheckout(repo.clone, settings, Cancel()), None)
    return upstream, Mirror(upstream, root / "mirrors")


def made(repo):
    root, (upstream, mirror) = repo.clone.parent, mirror_of(repo)
    at = mirror.fetch_branch("main")
    source = mirror.fetch_source("r1", at, at)
    spec = CloneSpec(root / "trees" / "r1", root / "r1.git", source, "main", at, at, "b/r1")
    clone = RunClone(spec, upstream.git)
    clone.record.create(at)
    clone.create(at)
    clone.finish_setup(at, setup_ran=False)
    return clone


def changes(clone):
    return Changes(clone.record.git, clone.spec.start, clone.snapshot())


def test_a_snapshot_follows_files_that_become_folders_links_or_programs(repo):
    clone = made(repo)
    top = clone.spec.folder
    (top / "app.py").unlink()
    (top / "app.py").mkdir()
    (top / "app.py" / "inner").write_text("x")
    (top / "docs").rename(top.parent / "outside")
    (top / "docs").symlink_to(top.parent / "outside")
    (top / "run.sh").chmod(0o755)

    listing = git(
        clone.record.path, "ls-tree", "-r", "--format=%(objectmode) %(path)", clone.snapshot()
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
    git(repo.clone, "push")
    clone = made(repo)
    git(clone.spec.folder, "clone", str(repo.bare), "sub")
    git(clone.spec.folder / "sub", "config", "filter.x.clean", f"touch {tmp_path}/ran")
    (clone.spec.folder / "sub" / ".gitattributes").write_text("* filter=x\n")
    (clone.spec.folder / "sub" / "app.py").write_text("new\n")

    assert changes(clone).files == []
    assert not (tmp_path / "ran").exists()


def test_a_clone_that_a_crash_left_half_made_is_made_anew(repo):
    first = made(repo)
    (first.spec.folder / "app.py").unlink()
    (first.record.path / "index.lock").touch()

    again = made(repo)

    assert (again.spec.folder / "app.py").read_text() == "old\n"
    assert git(again.spec.folder, "status", "--short") == ""


def test_a_renamed_files_lines_are_found_under_both_its_names(repo):
    clone = made(repo)
    (clone.spec.folder / "moved.txt").unlink()
    (clone.spec.folder / "a b").mkdir()
    (clone.spec.folder / "a b" / "c.txt").write_text("++ x\n1\n2\n3\n4\n5\n")

    change = changes(clone)

    (file,) = change.files
    assert (file.old_path, file.path) == ("moved.txt", "a b/c.txt")
    lines = filter(None, (change.shown_line(file, number) for number in range(8)))
    assert {line.number: line.old_number for line in lines} == {1: None, 2: 1, 3: 2, 4: 3}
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
    clone = made(repo)
    record, start, (upstream, _) = clone.record, clone.spec.start, mirror_of(repo)
    commit = record.commit(record.tree_of(start), start, "Ours", {})
    record.push(upstream, commit, start, "b/r1")
    theirs = repo.push("b/r1", {"more.txt": "x"}, onto="b/r1")

    record.push(upstream, commit, start, "b/r1")

    assert repo.tip("b/r1") == theirs


def test_the_head_that_was_asked_for_is_fetched_though_the_pull_has_moved_on(repo):
    asked = repo.push("refs/pull/12/head", {"app.py": "first\n"})
    repo.push("refs/pull/12/head", {"app.py": "second\n"}, onto="refs/pull/12/head")
    _, mirror = mirror_of(repo)

    assert mirror.fetch_commit(asked, "refs/pull/12/head") == asked
    with pytest.raises(UserError, match="does not have 11111111"):
        mirror.fetch_commit("1" * 40, "refs/pull/12/head")
    with pytest.raises(UserError, match="no commit id"):
        mirror.fetch_commit("--upload-pack=x", "refs/pull/12/head")
