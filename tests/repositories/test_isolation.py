"""A run's clone shares nothing with the user's checkout, their git settings or another run."""

import json

import pytest

from tests.support.clock import FakeClock
from tests.support.model import Hold, advance, bash, results
from tests.support.repository import git
from tests.support.sandboxes import put
from tests.support.shop import Shop, committed, hand_off, verdict
from tests.support.waiting import eventually
from workrail_actors.clock import DAY_S
from workrail_actors.store import clones
from workrail_actors.supervision.actor import Wake

FIX = bash("echo new > app.py")


def outputs(site, goal):
    return [result["content"] for result in results(site.model.last(goal))]


def test_the_users_stash_is_out_of_the_runs_reach(shop, site):
    put(site.workspace / "app.py", "old\nprivate\n")
    git(site.workspace, "stash")
    stash = git(site.workspace, "rev-parse", "stash")
    shop.on_webhooks(autoCommit=True)
    site.start_here()
    work = f"echo new > app.py && git stash -q && cat app.py && git stash pop -q; git show {stash}"

    run = shop.settled(site.submit("Fix", bash(work), hand_off()))

    assert "old\nfatal: bad object" in outputs(site, "Fix")[0]
    assert git(site.workspace, "show", f"worktrain/{run.id}:app.py") == "new"
    assert git(site.workspace, "rev-parse", "stash") == stash


def test_with_no_strategy_a_run_gets_a_clone_and_leaves_a_branch(shop, site):
    put(site.workspace / "app.py", "mine\n")
    put(site.workspace / "draft.txt", "mine\n")
    shop.on_webhooks()
    site.start_here()

    first = shop.settled(site.submit("First", bash("touch first.txt"), advance()))
    second = shop.settled(
        site.submit("Second", bash("git checkout . && git clean -fd"), FIX, advance())
    )

    assert git(site.workspace, "status", "-s").splitlines() == [" M app.py", "?? draft.txt"]
    assert (committed(site, first.id), committed(site, second.id)) == (
        ["A\tfirst.txt"],
        ["M\tapp.py"],
    )
    git(site.workspace, "checkout", f"worktrain/{first.id}")


@pytest.mark.parametrize("folder", ["plain", "empty", "untracked"])
def test_with_no_strategy_a_folder_with_no_commits_is_worked_in(site, folder):
    if folder != "plain":
        git(site.workspace if folder == "empty" else site.root, "init")
    if folder == "untracked":
        git(site.root, "commit", "--allow-empty", "--message", "Dotfiles")
    site.trigger()
    site.start_here()

    assert site.finish("Fix", FIX).state == "success"
    assert (site.workspace / "app.py").read_text() == "new\n"


@pytest.mark.usefixtures("each_backend")
def test_everyday_git_works_in_the_clone(shop, site):
    git(site.workspace, "push", "origin", "HEAD:refs/tags/v1.0")
    shop.on_webhooks(setup="git config core.hooksPath .husky/_; git submodule update --init")
    site.start_here()
    script = """set -e; start=$(git branch --show-current)
        git describe --tags; git config core.hooksPath; git remote add other /nowhere
        git switch -qc side; echo a > a; git add a; git commit -qm a
        git switch -q $start; echo b > b; git add b; git commit -qm b
        git rebase -q side; git merge -q --no-edit origin/main origin/HEAD
        git bisect start HEAD main >/dev/null; git bisect run test ! -e b | grep -c 'first.*bad'
        git bisect reset 2>/dev/null; git worktree add -q --detach $TMPDIR/w; git gc -q; git fsck"""

    run = shop.settled(site.submit("Fix", bash(script), advance()))

    assert outputs(site, "Fix")[0].split()[:2] == ["v1.0", ".husky/_"]
    assert not results(site.model.last("Fix"))[0].get("is_error")
    assert committed(site, run.id) == ["A\ta", "A\tb"]


@pytest.mark.usefixtures("each_backend")
def test_a_run_sees_no_other_runs_work_and_cannot_change_the_mirror(shop, site):
    shop.on_webhooks()
    site.start_here()
    first = shop.settled(site.submit("First", bash("echo unpublished > a"), advance()))
    look = f"""git cat-file --batch-all-objects --batch | grep -ac unpublished
        cat {site.state}/checkpoints/*/HEAD {site.state}/checkpoints/{first.id}.git/HEAD \
            {site.state}/worktrees/{first.id}/a {site.workspace}/app.py 2>/dev/null
        touch $(cat .git/objects/info/alternates)/planted 2>/dev/null"""

    shop.settled(site.submit("Second", bash(look), advance()))

    assert outputs(site, "Second")[0].split() == ["Exit", "code", "1", "0"]


@pytest.mark.parametrize("where", ["checkout", "home"])
def test_none_of_the_users_git_settings_but_their_identity_reaches_the_commit(shop, site, where):
    shop.repo.push("main", {"crlf.txt": "a\r\n"})
    scope = ["--local"] if where == "checkout" else ["--file", str(site.home / ".gitconfig")]
    ignore, attributes = put(site.home / "ignore", "*.md\n"), put(site.home / "attrs", "* text\n")
    for key, value in {
        "user.name": "Olga",
        "user.email": "olga@example.invalid",
        "core.excludesFile": ignore,
        "core.attributesFile": attributes,
        "core.autocrlf": "true",
        "core.fileMode": "false",
        "core.symlinks": "false",
        "commit.gpgSign": "true",
        "i18n.commitEncoding": "latin1",
        "diff.renames": "copies",
        "init.defaultObjectFormat": "sha256",
    }.items():
        git(site.workspace, "config", *scope, key, str(value))
    put(site.workspace / ".git/info/exclude", "*.txt\n")
    put(site.home / ".config/git/ignore", "link\n")
    shop.on_webhooks()
    site.start_here()
    work = r"git config user.name; printf 'b\r\n' >new.txt; touch a.md; ln -s a link; chmod +x *y"

    run = shop.settled(site.submit("Fix", bash(work), advance()))

    branch = f"worktrain/{run.id}"
    assert outputs(site, "Fix")[0] == "WorkTrain\n"
    assert committed(site, run.id) == ["A\ta.md", "M\tapp.py", "A\tlink", "A\tnew.txt"]
    assert git(site.workspace, "cat-file", "blob", f"{branch}:new.txt") == "b\r"
    assert git(site.workspace, "log", "-1", "--format=%an %ce %e", branch).split() == [
        "Olga",
        "olga@example.invalid",
    ]


def test_a_file_older_than_its_line_ending_rule_is_not_committed_again(shop, site):
    shop.repo.push("main", {"old.txt": "a\r\nb\r\n", "mixed.bat": "a\r\nb\n"})
    rules = put(site.workspace / ".gitattributes", "*.txt text\n*.bat text eol=crlf\n")
    git(site.workspace, "pull")
    git(site.workspace, "add", rules.name)
    git(site.workspace, "commit", "--message", "Add the rules")
    git(site.workspace, "push")
    shop.on_webhooks()
    site.start_here()

    idle = shop.settled(site.submit("Idle", bash("touch *"), advance()))
    busy = shop.settled(site.submit("Busy", bash("touch *"), FIX, advance()))

    assert shop.deliveries(idle.id) == {}
    assert committed(site, busy.id) == ["M\tapp.py"]


@pytest.mark.parametrize("option", ["--depth=1", "--filter=blob:none"])
def test_a_review_from_a_shallow_or_partial_checkout_sees_only_the_authors_change(
    hub, site, option
):
    git(hub.repo.bare, "config", "uploadpack.allowFilter", "true")
    start = hub.repo.tip("main")
    hub.repo.push("main", {"others.txt": "theirs\n"})
    site.workspace.rename(site.root / "full")
    git(site.root, "clone", option, f"file://{hub.repo.bare}", str(site.workspace))
    head = hub.repo.push("topic", {"app.py": "new\n"}, onto=start)
    hub.on_pulls()
    site.start_here()
    site.model.otherwise = lambda request: verdict()
    before = len(site.all_runs())

    pull = hub.forge.open_pull(head=head, branch="topic")
    run = hub.settled(hub.tell("pulls", pull, "opened", before))

    diff = site.query(clones.diff, run.id)
    assert run.state == "success"
    assert "+new" in diff
    assert "others.txt" not in diff


def test_a_shallow_checkout_with_no_remote_works_and_takes_the_branch(shop, site):
    shop.repo.push("main", {"later.txt": "x\n"})
    site.workspace.rename(site.root / "full")
    git(site.root, "clone", "--depth=1", f"file://{shop.repo.bare}", str(site.workspace))
    git(site.workspace, "remote", "remove", "origin")
    shop.on_webhooks()
    site.start_here()

    run = shop.settled(site.submit("Fix", bash("git log --oneline | wc -l"), FIX, advance()))

    assert outputs(site, "Fix")[0].strip() == "1"
    assert committed(site, run.id) == ["M\tapp.py"]


@pytest.mark.usefixtures("each_backend")
def test_a_review_can_write_its_copy_which_is_then_thrown_away(hub, site):
    hub.on_pulls()
    site.start_here()

    pull, run_id = hub.propose(
        {"app.py": "new\n"}, bash("mkdir .pytest_cache && echo x > app.py && echo ok"), verdict()
    )

    assert hub.settled(run_id).state == "success"
    assert [r["content"] for r in results(site.model.last("Mend it"))] == ["ok\n"]
    assert hub.repo.read(pull.head, "app.py") == "new"
    eventually(lambda: not (site.state / "worktrees" / run_id).exists())


@pytest.mark.parametrize(
    "attempt", ["rm -rf .git", "rm -rf .git; ln -s / .git", "git rm -rq --cached ."]
)
def test_what_the_agent_does_to_its_git_folder_does_not_change_the_commit(shop, site, attempt):
    shop.on_webhooks()
    site.start_here()

    run = shop.settled(site.submit("Fix", FIX, bash(attempt), advance()))

    assert committed(site, run.id) == ["M\tapp.py"]


@pytest.mark.usefixtures("each_backend")
def test_the_users_git_runs_nothing_in_a_parked_clone_and_the_agents_config_comes_back(shop, site):
    site.workflow("gated", {"prompt": "Do it.", "requireConfirmation": True}, "Again.")
    shop.on_webhooks(workflowId="gated", confirmations="ask")
    site.start_here()
    mark = site.root / "mark"
    plant = bash(
        f"git config core.fsmonitor 'touch {mark}; false'; hook=.git/hooks/post-index-change;"
        f"printf '#!/bin/sh\\ntouch {mark}' > $hook; chmod +x $hook; echo new > app.py"
    )
    run_id = site.submit("Fix", plant, advance(), bash("git config core.fsmonitor"), advance())
    site.parked(run_id)

    assert git(site.state / "worktrees" / run_id, "status", "-s") == " M app.py"
    assert not mark.exists()

    site.order(run_id, "approve")
    assert shop.settled(run_id).state == "success"
    assert "touch" in outputs(site, "Fix")[2]
    git(site.state / "worktrees" / run_id, "status")
    assert not mark.exists()


def test_a_branch_that_the_user_has_committed_on_outlives_pruning(shop, site):
    site.configure(retentionDays=30)
    shop.on_webhooks(autoCommit=True)
    daemon = site.start_here(clock := FakeClock())
    run = shop.settled(site.submit("Fix", FIX, hand_off()))
    git(site.workspace, "checkout", f"worktrain/{run.id}")
    git(site.workspace, "commit", "--allow-empty", "--message", "Mine")
    git(site.workspace, "checkout", "main")

    clock.advance(31 * DAY_S)
    daemon.service.tree.tell("janitor", Wake())

    eventually(lambda: shop.checkout(run.id).fate == "removed")
    assert git(site.workspace, "log", "-1", "--format=%s", f"worktrain/{run.id}") == "Mine"
    git(site.workspace, "fsck")
    (mirror,) = (site.state / "mirrors").glob("*.git")
    assert git(mirror, "for-each-ref", "refs/runs") == ""


@pytest.mark.parametrize("user", ["checks out", "commits"])
def test_a_chained_run_does_not_move_a_branch_that_the_user_has_taken(shop, site, user):
    shop.on_webhooks(onComplete={"goal": "Then"})
    site.start_here()
    working = Hold(bash("git log -1 --format=%s; touch docs.md"))
    site.model.plan("Then", working, advance())
    first = site.submit("Fix", FIX, hand_off())
    working.wait_until_reached()
    git(site.workspace, "checkout", f"worktrain/{first}")
    if user == "commits":
        git(site.workspace, "commit", "--allow-empty", "--message", "Mine")
        git(site.workspace, "checkout", "main")
    theirs = git(site.workspace, "rev-parse", f"worktrain/{first}")

    working.release()

    second = shop.settled(site.all_runs()[1].id)
    assert outputs(site, "Then")[0] == "fix(app): say new\n"
    assert git(site.workspace, "rev-parse", f"worktrain/{first}") == theirs
    assert committed(site, second.id) == ["A\tdocs.md"]
    report = json.loads(site.cli("status", second.id, "--json").stdout)
    assert report["checkout"]["branch"] == f"worktrain/{second.id}"


def test_a_repository_that_uses_sha256_works(site):
    git(site.workspace, "init", "--object-format=sha256")
    put(site.workspace / "app.py", "old\n")
    git(site.workspace, "add", ".")
    git(site.workspace, "commit", "--message", "Start")
    site.trigger()
    site.start_here()

    assert committed(site, site.finish("Fix", FIX).id) == ["M\tapp.py"]


def test_the_checkouts_own_way_to_its_remote_is_used(site):
    shop = Shop(site)
    ssh = put(site.root / "ssh", f'#!/bin/sh\nfor last; do :; done; cd {site.root}; eval "$last"\n')
    ssh.chmod(0o755)
    git(site.workspace, "remote", "set-url", "origin", "work:shop.git")
    git(site.workspace, "config", "url.git@example.invalid:acme/.insteadOf", "work:")
    git(site.workspace, "config", "core.sshCommand", str(ssh))
    fresh = shop.repo.push("main", {"later.txt": "x\n"})
    shop.on_webhooks()
    site.start_here()

    run = shop.settled(site.submit("Fix", FIX, advance()))

    assert git(site.workspace, "rev-parse", f"worktrain/{run.id}^") == fresh


def test_the_users_push_options_are_not_sent(hub, site):
    git(site.root, "config", "--file", str(site.home / ".gitconfig"), "push.pushOption", "ci.skip")
    hub.on_issues()
    site.start_here()

    _, run_id = hub.label(FIX, hand_off())

    # This remote takes no options, so it would refuse the push.
    eventually(lambda: f"worktrain/{run_id}" in hub.repo.branches())
