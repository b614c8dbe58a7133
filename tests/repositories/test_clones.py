"""Where a run works, what of it is committed, and what becomes of its clone."""

import json

from tests.support.clock import FakeClock
from tests.support.model import Hold, advance, bash, results, said
from tests.support.repository import git
from tests.support.shop import Shop, committed, hand_off
from tests.support.waiting import eventually
from workrail_actors.clock import DAY_S
from workrail_actors.demo.model import call
from workrail_actors.store import clones, inbox
from workrail_actors.supervision.actor import Wake

FIX = bash("echo new > app.py")


def test_a_run_starts_from_the_remotes_fresh_default_and_leaves_the_checkout_alone(site):
    shop = Shop(site, default="trunk")
    fresh = shop.repo.push("trunk", {"later.txt": "later\n"}, onto="trunk")
    (site.workspace / "app.py").write_text("staged\n")
    git(site.workspace, "add", "app.py")
    (site.workspace / "draft.txt").write_text("mine\n")
    index = (site.workspace / ".git" / "index").read_bytes()
    shop.on_webhooks(autoCommit=True)
    site.start_here()

    run_id = site.submit("Fix", bash("cat app.py later.txt; git status -s"), FIX, hand_off())

    assert shop.settled(run_id).state == "success"
    assert results(site.model.last("Fix"))[0]["content"].split() == ["old", "later"]
    assert git(site.workspace, "rev-parse", f"worktrain/{run_id}^") == fresh
    assert committed(site, run_id) == ["M\tapp.py"]
    assert (site.workspace / ".git" / "index").read_bytes() == index
    assert git(site.workspace, "status", "-s").splitlines() == ["M  app.py", "?? draft.txt"]
    assert git(site.state / "worktrees" / run_id, "status", "-s") == ""
    assert shop.repo.branches() == ["trunk"]
    assert "-old\n+new" in site.query(clones.diff, run_id)


def test_a_repository_with_no_remote_starts_from_its_own_branch(shop, site):
    git(site.workspace, "remote", "remove", "origin")
    shop.on_webhooks(autoCommit=True, branchPrefix="feature/")
    site.start_here()

    run = shop.settled(site.submit("Fix", FIX, hand_off()))

    assert git(site.workspace, "show", f"feature/{run.id}:app.py") == "new"


def test_the_commit_has_all_the_agents_work_and_none_of_the_hosts_leftovers(shop, site):
    shop.repo.push("main", {".gitignore": "*.log\n", "gone.txt": "x\n"})
    shop.on_webhooks(autoCommit=True, setup="touch .venv wanted.lock", checks="touch .coverage")
    site.start_here()
    work = bash(
        "echo new > app.py; git commit -qam mine; rm gone.txt; touch -- a.log '-r f' ':(x)' é"
    )

    run = shop.settled(site.submit("Fix", work, hand_off(filesChanged=["wanted.lock"])))

    assert [line.partition("\t")[::2] for line in committed(site, run.id)] == [
        ("A", "-r f"),
        ("A", ":(x)"),
        ("M", "app.py"),
        ("D", "gone.txt"),
        ("A", "wanted.lock"),
        ("A", '"\\303\\251"'),
    ]
    assert git(site.workspace, "rev-parse", f"worktrain/{run.id}^") == shop.repo.tip("main")


def test_stashing_does_not_make_setups_files_the_agents_work(shop, site):
    shop.repo.push("main", {"deps.lock": "1\n"})
    shop.on_webhooks(setup="echo 2 > deps.lock; touch cache edited named; ln -s cache link")
    site.start_here()
    work = bash("echo new | tee app.py edited; git stash -qu && git stash pop -q")

    run = shop.settled(site.submit("Fix", work, hand_off(filesChanged=["named"])))

    assert committed(site, run.id) == ["M\tapp.py", "A\tedited", "A\tnamed"]


def test_what_changes_after_the_checks_have_passed_is_not_committed(shop, site):
    shop.on_webhooks(autoCommit=True, checks="grep -q new app.py")
    site.start_here()

    run = shop.settled(site.submit("Fix", FIX, [hand_off(), bash("echo broken > app.py")]))

    assert git(site.workspace, "show", f"worktrain/{run.id}:app.py") == "new"


def test_a_credential_sends_the_agent_back_even_from_a_file_that_looks_binary(shop, site):
    shop.on_webhooks(autoCommit=True)
    site.start_here()
    leak = bash(r"echo '* -diff' > .gitattributes; printf '\0\nghp_%036d\n' 1 > key.bin")

    run = shop.settled(site.submit("Fix", leak, hand_off(), bash("rm key.bin"), hand_off()))

    assert "key.bin:2 seems to hold a GitHub token" in said(site.model.last("Fix"))
    assert committed(site, run.id) == ["A\t.gitattributes"]


def test_the_scan_for_secrets_can_be_turned_off(shop, site):
    shop.on_webhooks(autoCommit=True, secretScan=False)
    site.start_here()

    run = shop.settled(site.submit("Fix", bash("printf 'ghp_%036d' 1 > key"), hand_off()))

    assert committed(site, run.id) == ["A\tkey"]


def test_our_git_runs_no_hook_filter_or_monitor(hub, site):
    ran, script = site.root / "ran", site.root / "script"
    script.write_text(f'#!/bin/sh\necho "$0 $@" >> {ran}\n')
    script.chmod(0o755)
    for hook in [
        "post-checkout",
        "pre-commit",
        "pre-push",
        "reference-transaction",
        "post-index-change",
    ]:
        (site.workspace / ".git" / "hooks" / hook).symlink_to(script)
    for key in "filter.x.clean", "filter.x.smudge", "diff.x.textconv", "core.fsmonitor":
        git(site.workspace, "config", key, str(script))
    hub.repo.push("main", {".gitattributes": "* diff=x\n*.bin filter=x\n", "a.bin": "a\n"})
    hub.on_issues()
    site.start_here()
    work = bash("echo new > app.py; touch a.bin; echo plain > b.bin; git init -q inner")

    _, run_id = hub.label(
        *(work, hand_off(), bash("rm -rf inner"), hand_off(), bash("rm b.bin"), hand_off())
    )

    assert hub.settled(run_id).state == "success"
    assert not ran.exists()
    assert hub.repo.changed(f"worktrain/{run_id}") == ["app.py"]
    assert "b.bin needs a git filter" in said(site.model.last("It breaks"))


def test_a_run_cannot_make_us_write_through_its_branch_or_its_index(shop, site):
    precious = site.root / "precious"
    precious.write_text("mine\n")
    shop.on_webhooks(autoCommit=True)
    site.start_here()
    plant = bash(
        "echo new > app.py; ref=$(git symbolic-ref HEAD); common=$(git rev-parse --git-common-dir);"
        f"ln -sf {precious} $common/logs/$ref; ln -sf {precious} $(git rev-parse --git-dir)/index;"
        "echo 'ref: refs/heads/main' > $common/$ref && echo planted"
    )

    run = shop.settled(site.submit("Fix", plant, hand_off()))

    assert results(site.model.last("Fix"))[0]["content"].split().count("planted") == 1
    assert committed(site, run.id) == ["M\tapp.py"]
    assert precious.read_text() == "mine\n"
    assert git(site.workspace, "rev-parse", "main") == shop.repo.tip("main")


def test_parallel_runs_on_one_repository_each_get_their_own_commit(shop, site):
    site.configure(maxConcurrentSessions=8)
    shop.on_webhooks(autoCommit=True)
    site.start_here()

    ids = [site.submit(f"Job {n}", bash(f"touch {n}.txt"), advance()) for n in range(8)]

    assert [shop.settled(run_id).state for run_id in ids] == ["success"] * 8
    assert [committed(site, run_id) for run_id in ids] == [[f"A\t{n}.txt"] for n in range(8)]
    assert not site.events("actor_restarted")


def test_a_child_works_in_its_roots_clone_and_delivers_nothing(shop, site):
    shop.on_webhooks(autoCommit=True, delivery={"kind": "cli_inbox"})
    site.start_here()
    site.model.plan("Help", FIX, advance())

    spawn = call("spawn_agent", workflowId="one-step", goal="Help")
    root = shop.settled(site.submit("Lead", spawn, hand_off()))

    child = site.all_runs()[1]
    assert (child.state, shop.deliveries(child.id)) == ("success", {})
    assert committed(site, root.id) == ["M\tapp.py"]


def test_a_remote_that_cannot_be_reached_parks_the_run_until_it_can(shop, site):
    away = shop.repo.bare.rename(site.root / "away")
    shop.on_webhooks(autoCommit=True)
    site.start_here(clock := FakeClock())
    run_id = site.submit("Fix", FIX, hand_off())
    assert site.parked(run_id).reason == "remote_unreachable"

    away.rename(shop.repo.bare)
    clock.advance(61)

    assert shop.settled(run_id).state == "success"


def test_a_branch_that_is_missing_or_is_no_name_fails_before_the_model_is_called(shop, site):
    shop.on_webhooks(branchStrategy="read-only", contextMapping={"prBranch": "branch"})
    site.start_here()
    marker = site.root / "ran"

    sent = [
        site.post({"branch": name}).json()["sessionId"]
        for name in ("nope", f"--upload-pack=touch {marker}", "main:refs/heads/main")
    ]

    missing, option, refspec = (site.ended(run_id).detail for run_id in sent)
    assert "The remote has no branch 'nope'" in missing
    assert "cannot be the name" in option
    assert "cannot be the name" in refspec
    assert not marker.exists()
    assert not site.model.requests


def test_a_workspace_that_is_no_repository_is_named_with_the_fix(site):
    site.trigger(autoCommit=True)
    site.start_here()

    assert "must be a git repository" in site.parked(site.submit("Empty")).detail
    (site.workspace / "notes.txt").touch()
    assert "must be a git repository" in site.finish("Fix").detail


def test_a_run_goes_on_in_its_clone_after_a_restart(shop, site):
    shop.on_webhooks(autoCommit=True)
    daemon = site.start_here()
    working = Hold()
    run_id = site.submit("Fix", FIX, working, hand_off())
    working.wait_until_reached()

    daemon.service.tree.stop()
    site.start_here()

    assert shop.settled(run_id).state == "success"
    assert committed(site, run_id) == ["M\tapp.py"]


def test_old_clones_are_pruned_and_undelivered_work_never_is(shop, site):
    site.configure(retentionDays=1)
    shop.on_webhooks(autoCommit=True)
    site.trigger("pr", workflowId="one-step", autoOpenPR=True)
    daemon = site.start_here(clock := FakeClock())
    give_up = call("report_issue", kind="blocked", severity="fatal", summary="No way.")
    delivered, unchanged, failed, undelivered = (
        shop.settled(run_id).id
        for run_id in (
            site.submit("Delivered", FIX, hand_off()),
            site.submit("Unchanged", advance()),
            site.submit("Failed", FIX, give_up, advance()),
            site.submit("Undelivered", FIX, hand_off(), trigger_id="pr"),
        )
    )
    assert "Add `delivery: {token" in site.run(undelivered).detail

    clock.advance(2 * DAY_S)
    daemon.service.tree.tell("janitor", Wake())

    eventually(lambda: all(shop.checkout(run.id).fate for run in site.all_runs()))
    left = {path.stem for path in (site.state / "worktrees").iterdir()}
    assert left == {failed, undelivered}
    assert committed(site, delivered) == ["M\tapp.py"]
    assert unchanged not in git(site.workspace, "branch")
    assert {path.stem for path in (site.state / "checkpoints").iterdir()} == left
    told = json.dumps([n.message for n in site.query(lambda db: inbox.listing(db, unread_only=0))])
    assert "It changed no file" in told
