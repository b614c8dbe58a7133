"""Saving, comparing and restoring uncommitted work, in real repositories."""

import os
import shutil
import subprocess

import pytest

from tests.support.sandboxes import PATH, git, put
from workrail_actors.cancel import Cancel
from workrail_actors.git import Git
from workrail_actors.settings import load_settings
from workrail_actors.workspace.git import backup

REF = "refs/worktrain/before/run"
SETTINGS = load_settings({"PATH": PATH, "WORKRAIL_HOME": "/nonexistent"})
ODD = ["a b", "-x", "new\nline", ":(glob)*", 'q"uote\\', "tab\t", "é", "git~1"]


def repository(folder, *options, **files):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-qb", "main", *options)
    for name, text in (files or {"app.py": "old\n"}).items():
        put(folder / name, text)
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "Start")
    return folder


@pytest.fixture
def top(tmp_path):
    return repository(tmp_path.resolve() / "top")


def save(folder, hidden=()):
    return backup.save(folder, REF, hidden, SETTINGS, Cancel())


def lost(saved):
    return backup.lost_files(saved, SETTINGS, Cancel())


def files_in(folder):
    return {
        path: path.readlink() if path.is_symlink() else (path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if ".git" not in path.parts and (path.is_symlink() or path.is_file())
    }


def wipe(folder):
    git(folder, "reset", "-q", "--hard")
    git(folder, "clean", "-qfd")


def survives(folder, destroy=wipe):
    """Save, destroy and restore. Check that the files are as before, and return the lost ones."""
    before = files_in(folder)
    saved = save(folder)
    assert (files_in(folder), lost(saved)) == (before, ())
    destroy(folder)
    backup.restore(saved, names := lost(saved), SETTINGS)
    assert (files_in(folder), lost(saved)) == (before, ())
    return list(names)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_every_kind_of_work_comes_back_with_its_staging(tmp_path, object_format):
    tracked = dict.fromkeys(["edited", "partly", "deleted", "moved", "to-folder", "mode"], "old\n")
    top = repository(tmp_path.resolve(), f"--object-format={object_format}", **tracked)
    put(top / "edited", "stashed\n")
    git(top, "stash", "-q")
    for name in ("partly", "added"):
        put(top / name, "staged\n")
        git(top, "add", name)
    git(top, "mv", "moved", "renamed")
    for name in ("deleted", "to-folder"):
        (top / name).unlink()
    for name in ("edited", "partly", "to-folder/file", "deep/er/new"):
        put(top / name, b"\xff\0mine")
    (top / "mode").chmod(0o755)
    (top / "link").symlink_to("/nowhere")
    status, index = git(top, "status", "-s"), (top / ".git/index").read_bytes()

    def check_and_wipe(top):
        assert (top / ".git/index").read_bytes() == index
        wipe(top)

    assert len(survives(top, check_and_wipe)) == 11
    assert git(top, "status", "-s") == status
    assert len(git(top, "stash", "list").splitlines()) == 1


def test_odd_names_come_back(top):
    names = [*ODD, os.fsdecode(b"latin-\xe9")] if os.uname().sysname == "Linux" else ODD
    for name in names:
        put(top / name, "mine")
    assert survives(top) == sorted(names)


def test_no_conversion_changes_a_byte(top):
    git(top, "config", "core.autocrlf", "true")
    put(top / ".gitattributes", "*.txt text eol=crlf ident\n")
    put(top / "mixed.txt", "$Id: mine $\r\ntwo\n")
    put(top / "unix", "one\n")
    assert len(survives(top)) == 3


def test_a_staged_version_that_is_only_in_the_index_counts_as_work(top):
    put(top / "app.py", "staged\n")
    git(top, "add", ".")
    put(top / "app.py", "old\n")
    assert survives(top, lambda top: git(top, "reset", "-q")) == ["app.py"]
    assert git(top, "show", ":app.py") == "staged\n"


def test_committing_or_unstaging_the_work_loses_nothing(top):
    put(top / "app.py", "mine\n")
    git(top, "add", ".")
    saved = save(top)
    git(top, "reset", "-q")
    assert lost(saved) == ()
    git(top, "commit", "-qam", "By the agent")
    assert lost(saved) == ()


def test_a_repository_with_no_commit(tmp_path):
    git(top := tmp_path.resolve(), "init", "-q")
    git(top, "add", put(top / "staged", "one"))
    put(top / "untracked", "two")
    assert survives(top) == ["staged", "untracked"]


def test_a_half_resolved_conflict(top):
    for start in ("-qb", "theirs"), ("-q", "main"):
        git(top, "checkout", *start)
        put(top / "app.py", f"{start[1]}\n")
        git(top, "commit", "-qam", "Edit")
    with pytest.raises(subprocess.CalledProcessError):
        git(top, "merge", "theirs")
    put(top / "app.py", "<<<<<<< half done\n")
    assert survives(top) == ["app.py"]


def test_only_work_below_the_workspace_that_is_neither_ignored_nor_hidden_is_saved(top):
    put(top / ".git/info/exclude", "*.log\n")
    for name in ("app.py", "web/page", "web/build.log", "web/state/.env"):
        put(top / name, "mine")
    assert save(top / "web", [top / "web/state"]).files == ("web/page",)
    assert git(top, "diff", "--name-only", "HEAD", REF) == "web/page\n"
    assert survives(top / "web", lambda web: (web / "page").unlink()) == ["web/page"]


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none", "--shared"])
def test_a_sparse_clone_that_lacks_objects(tmp_path, option):
    origin = repository(tmp_path / "origin", **{"app.py": "old\n", "left/out": "old\n"})
    git(origin, "commit", "-qm", "More", "--allow-empty")
    git(origin, "config", "uploadpack.allowFilter", "true")
    source = origin if option == "--shared" else origin.as_uri()
    git(tmp_path, "clone", "-q", "--sparse", option, source, top := tmp_path.resolve() / "clone")
    put(top / "app.py", "mine\n")
    assert survives(top) == ["app.py"]


def test_a_linked_worktree(top):
    git(top, "worktree", "add", "-q", linked := top.with_name("linked"))
    git(linked, "add", put(linked / "app.py", "mine\n"))
    assert survives(linked) == ["app.py"]
    assert (git(linked, "status", "-s"), git(top, "status", "-s")) == ("M  app.py\n", "")


def test_work_in_submodules_and_nested_repositories_is_saved_and_nothing_of_theirs_runs(top):
    library = repository(top.with_name("library"))
    git(top, "-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "sub")
    git(top, "commit", "-qm", "Add")
    folders, mark = [top, top / "sub", repository(top / "nested")], top.with_name("mark")
    script = put(top.with_name("hooks") / "reference-transaction", f"#!/bin/sh\ntouch {mark}\n")
    script.chmod(0o755)
    for folder in folders:
        put(folder / "app.py", "new\n")  # as long as before, so git has to read it
        put(folder / ".gitattributes", "* filter=a.b\n")
        git(folder, "config", "core.hooksPath", script.parent)
        for key in ("core.fsmonitor", "filter.a.b.clean", "filter.a.b.smudge"):
            git(folder, "config", key, script)

    def overwrite(_top):
        for folder in folders:
            put(folder / "app.py", "old\n")

    assert survives(top, overwrite) == ["app.py", "nested/app.py", "sub/app.py"]
    assert not mark.exists()
    git(top / "sub", "status")
    assert mark.exists()


def test_restoring_does_not_write_through_a_link(top):
    put(top / "docs/mine", "mine")
    elsewhere = put(top.with_name("elsewhere") / "mine", "other")

    def replace_with_link(top):
        shutil.rmtree(top / "docs")
        (top / "docs").symlink_to(elsewhere.parent)

    assert survives(top, replace_with_link) == ["docs/mine"]
    assert elsewhere.read_text() == "other"


def test_a_ref_that_was_made_to_point_at_a_branch_is_put_back_without_moving_it(top):
    put(top / "new")
    saved, main = save(top), git(top, "rev-parse", "main")
    git(top, "symbolic-ref", REF, "refs/heads/main")
    lost(saved)
    assert git(top, "rev-parse", REF, "main") == f"{saved.commit}\n{main}"


def test_a_clean_tree_costs_two_git_calls_and_a_plain_folder_none(top, monkeypatch):
    calls, call = [], Git.__call__
    monkeypatch.setattr(Git, "__call__", lambda *a, **k: calls.append(a[1]) or call(*a, **k))
    assert save(put(top.with_name("plain") / "file").parent) is None
    assert save(top) is None
    assert calls == ["config", "status"]
    assert git(top, "for-each-ref", "refs/worktrain") == ""
