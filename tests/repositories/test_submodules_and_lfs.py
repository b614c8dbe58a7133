"""The host checks out submodules and LFS files, and commits LFS files as LFS."""

import hashlib
import shutil
from pathlib import Path

import pytest

from tests.support.model import advance, bash, results, said
from tests.support.repository import GitServer, Repository, git
from tests.support.sandboxes import put
from tests.support.shop import committed, hand_off, verdict
from tests.support.waiting import lacking
from tests.support.writable_forges import WritableGitHub
from workrail_actors.store import progress

FIX = bash("echo new > app.py")
LFS_RULE = "*.png filter=lfs diff=lfs merge=lfs -text\n"


def library(site, name="lib"):
    """Another repository, served next to the shop's."""
    repo = Repository(site.root / name, site.root / name / "clone", {f"{name}.py": f"{name}\n"})
    bare = repo.bare.rename(site.root / "acme" / f"{name}.git")
    git(repo.clone, "remote", "set-url", "origin", str(bare))
    return repo.clone


def add_submodule(clone, path, url, commit, ref="main"):
    for key, value in ("path", path), ("url", url):
        git(clone, "config", "--file", ".gitmodules", f"submodule.{path}.{key}", value)
    git(clone, "update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    git(clone, "add", ".gitmodules")
    git(clone, "commit", "--message", "Add a submodule")
    git(clone, "push", "origin", f"HEAD:refs/heads/{ref}")
    return git(clone, "rev-parse", "HEAD")


@pytest.fixture
def lfs(shop, site):
    if not shutil.which("git-lfs"):
        lacking("git-lfs is not installed")
    git(site.workspace, "lfs", "install", "--local")
    put(site.workspace / "raw.png", "older than the rule\n")
    git(site.workspace, "add", ".")
    put(site.workspace / ".gitattributes", LFS_RULE)
    put(site.workspace / "logo.png", "picture\n")
    git(site.workspace, "add", ".gitattributes", "logo.png")
    git(site.workspace, "commit", "--message", "Use LFS")
    git(site.workspace, "push")


@pytest.mark.usefixtures("each_backend")
def test_nested_submodules_are_checked_out_and_an_edit_in_one_is_sent_back(shop, site):
    inner, outer = library(site, "inner"), library(site)
    pinned = add_submodule(outer, "inner", "../inner.git", git(inner, "rev-parse", "HEAD"))
    add_submodule(site.workspace, "vendor/lib", "../lib.git", pinned)
    shop.on_webhooks(setup="git submodule update --init --recursive; touch vendor/lib/built.o")
    site.start_here()
    look = bash("cat vendor/lib/lib.py vendor/lib/inner/inner.py; git diff --stat; git log -0")
    edit, undo = bash("echo x >> vendor/lib/inner/inner.py"), bash("cd vendor/*/inner; git stash")

    run = shop.settled(site.submit("Fix", look, FIX, edit, advance(), undo, advance()))

    assert results(site.model.last("Fix"))[0]["content"] == "lib\ninner\n"
    assert "inner.py is inside the submodule vendor/lib" in said(site.model.last("Fix"))
    assert committed(site, run.id) == ["M\tapp.py"]


@pytest.mark.usefixtures("lfs")
def test_every_trial_has_the_submodules_and_lfs_files_as_committed(shop, site):
    add_submodule(site.workspace, "lib", "../lib.git", git(library(site), "rev-parse", "HEAD"))
    check = "cat lib/* logo.png; echo x | tee lib/lib.py lib/new lib/built.o > logo.png"
    shop.on_webhooks(setup="test -e lib/built.o || echo built > lib/built.o", checks=check)
    site.start_here()

    run = shop.settled(site.submit("Fix", FIX, bash("touch test_app.py"), advance()))

    outputs = {each.source: each.output for each in site.query(progress.checks, run.id)}
    assert outputs["checks"] == outputs["new_tests"] == "built\nlib\npicture\n"


def test_the_token_goes_to_a_submodule_on_the_forges_host_and_to_no_other(hub, site):
    ours = site.cleanup.enter_context(GitServer(hub.repo, hub.forge.tokens))
    elsewhere = site.cleanup.enter_context(GitServer(hub.repo, hub.forge.tokens))
    hub.forge.clone_url = ours.url
    for name, url in ("lib", "git@127.0.0.1:acme/shop.git"), ("other", elsewhere.url):
        commit = git(library(site, name), "rev-parse", "HEAD")
        add_submodule(site.workspace, name, url.replace("shop", name), commit)
    hub.on_issues(workspacePath=None)
    site.start_here()
    lose, undo = bash("cat lib/*; ls other; touch other/lost"), bash("rm other/lost")

    _, run_id = hub.label(lose, FIX, hand_off(), undo, hand_off())

    assert hub.settled(run_id).state == "success"
    request = site.model.last("It breaks")
    assert results(request)[0]["content"] == "lib\n"
    assert "The submodule other is empty" in request["system"][0]["text"]
    assert "other/lost is inside the submodule other" in said(request)
    assert "The submodule other is empty" in site.event("operator_notified", run_id)["message"]


def test_a_pull_request_cannot_have_the_host_fetch_a_repository_of_its_choice(hub, site):
    private = git(library(site, "private"), "rev-parse", "HEAD")
    head = add_submodule(site.workspace, "loot", "../private.git", private, ref="topic")
    hub.on_pulls()
    site.start_here()
    site.model.plan("", bash("ls -A loot; echo listed"), verdict())
    before = len(site.all_runs())

    pull = hub.forge.open_pull(head=head, branch="topic")
    hub.settled(hub.tell("pulls", pull, "opened", before))

    assert results(site.model.last(""))[0]["content"] == "listed\n"


@pytest.mark.usefixtures("lfs", "each_backend")
def test_lfs_files_are_there_and_a_new_one_reaches_the_users_branch_as_lfs(shop, site):
    shop.on_webhooks()
    site.start_here()
    work = bash("cat logo.png; rm logo.png; git checkout -q logo.png; cat logo.png; touch *.png")

    run = shop.settled(site.submit("Fix", work, bash("echo drawn > new.png"), advance()))

    assert results(site.model.last("Fix"))[0]["content"] == "picture\npicture\n"
    assert committed(site, run.id) == ["A\tnew.png"]
    assert "oid sha256:" in git(site.workspace, "show", f"worktrain/{run.id}:new.png")
    git(site.workspace, "checkout", "--force", f"worktrain/{run.id}")
    assert (site.workspace / "new.png").read_text() == "drawn\n"


@pytest.mark.usefixtures("lfs")
@pytest.mark.parametrize("rule", ["fetchexclude = *", "fetchinclude = docs"])
def test_the_users_choice_of_lfs_files_does_not_apply_to_a_run(shop, site, rule):
    put(site.home / ".gitconfig", f"[lfs]\n{rule}\n")
    shop.on_webhooks()
    site.start_here()

    site.finish("Look", bash("cat logo.png"))

    assert results(site.model.last("Look"))[0]["content"] == "picture\n"


@pytest.mark.usefixtures("lfs")
def test_a_new_lfs_file_is_uploaded_before_its_pointer_is_pushed(shop, site):
    shop.forge = site.cleanup.enter_context(WritableGitHub())
    shop.forge.repo = shop.repo
    shop.on_issues()
    site.start_here()

    _, run_id = shop.label(bash("echo drawn > new.png"), hand_off())

    assert shop.settled(run_id).state == "success"
    digest = hashlib.sha256(b"drawn\n").hexdigest()
    assert digest in shop.repo.read(f"worktrain/{run_id}", "new.png")
    assert [path.read_text() for path in shop.repo.bare.glob(f"lfs/objects/*/*/{digest}")] == [
        "drawn\n"
    ]


def test_without_git_lfs_the_agent_is_sent_back_for_a_new_lfs_file(shop, site):
    tools = site.root / "bin"
    tools.mkdir()
    for name in "git", "bwrap", "cat", "rm":
        if found := shutil.which(name):
            (tools / name).symlink_to(Path(found))
    site.env["PATH"] = str(tools)
    shop.repo.push("main", {".gitattributes": LFS_RULE})
    shop.on_webhooks()
    site.start_here()

    run = shop.settled(
        site.submit("Fix", FIX, bash("echo x > a.png"), advance(), bash("rm a.png"), advance())
    )

    assert "a.png has to be stored in Git LFS" in said(site.model.last("Fix"))
    assert committed(site, run.id) == ["M\tapp.py"]
