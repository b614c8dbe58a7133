"""An archive is restored on another machine, and its runs go on. Nothing is delivered twice."""

import json
import sqlite3
from contextlib import closing
from zipfile import ZipFile

import pytest

from tests.support.clock import FakeClock
from tests.support.machines import back_up, move_out, restore
from tests.support.model import Hold, advance, bash, results, said
from tests.support.repository import git
from tests.support.shop import Shop, committed, hand_off, verdict
from tests.support.site import API_KEY
from tests.support.tending import Tending
from tests.support.waiting import eventually, next_second
from workrail_actors.clock import DAY_S, utc_day
from workrail_actors.demo.model import call, say
from workrail_actors.demo.server import Response
from workrail_actors.store import clones, copies, decision_log, progress, pulls, trigger_state
from workrail_actors.supervision.actor import Wake

GATE = {"prompt": "Ask.", "requireConfirmation": {"kind": "human_approval"}}


def everything_in(archive):
    with ZipFile(archive) as opened:
        return b"".join(map(opened.read, opened.namelist()))


def skipped_as_answered(site, trigger_id, item):
    found = site.query(decision_log.recent, trigger_id, item.number, 5)
    return any("answered before the restore" in decision.reason for decision in found)


def test_runs_go_on_elsewhere_after_the_real_forge_has_moved_on(site, gitea, model):
    shop, relay = Shop(site, gitea), gitea.relay()
    site.workflow("gated", "Edit.", GATE)
    shop.on_issues(workflowId="gated", checks="test -s setup.log", setup="date > setup.log")
    site.triggers["issues"]["source"]["pollIntervalSeconds"] = 1
    site.trigger(**site.triggers["issues"] | {"trigger_id": "issues"})
    site.start()
    eventually(lambda: (s := site.query(trigger_state.load, "issues")) and s.polled_at)
    issues = {}

    def label(title, *moves):
        before = len(site.all_runs())
        model.plan(title, bash(f"echo {title} > {title}.txt"), advance(f"Wrote {title}."), *moves)
        issues[title] = gitea.open_issue(title, labels=["worktrain"])
        return eventually(lambda: site.all_runs()[before:])[0].id

    def approve(run_id, on=site):
        assert on.parked(run_id).reason == "approval"
        on.order(run_id, "approve").raise_for_status()

    approve(finished := label("finished", hand_off()))
    shop.settled(finished)
    site.parked(parked := label("parked", hand_off()))
    site.parked(overtaken := label("overtaken", hand_off()))
    working = label("working", bash("echo unsaved > unsaved.txt"), held := Hold())
    held.wait_until_reached()
    site.parked(undelivered := label("undelivered", hand_off()))
    relay.fail("POST", "/pulls$", times=1000)
    approve(undelivered)
    eventually(lambda: (d := shop.deliveries(undelivered).get("pull_request")) and d.error)
    archive, history = back_up(site), site.cli("session", "events", finished).stdout

    # The old machine goes on for a while, and the forge with it.
    relay.mend()
    approve(overtaken)
    approve(later := label("later", hand_off()))
    for run_id in overtaken, undelivered, later:
        assert shop.settled(run_id).state == "success"
    gitea.merge(next(pull for pull in gitea.pulls if later in pull.branch))
    gitea.update(issues["later"], open=True)
    new = move_out(site)
    held.release()
    gitea.repo.push("main", {"news": "Main has moved.\n"})
    model.plan("unanswered", bash("echo x > x"), advance(), hand_off())
    unanswered = gitea.open_issue("unanswered", labels=["worktrain"])
    model.plan("working", say("I wrote unsaved.txt."), bash("ls *.txt"), hand_off())

    assert "Restored 5 runs" in restore(new, archive).stdout
    new.start()

    there = Shop(new, gitea)
    fresh = eventually(lambda: new.all_runs()[5:])[0].id
    for run_id in parked, overtaken, working, fresh:
        approve(run_id, on=new)
    assert {there.settled(run.id).state for run in new.all_runs()} == {"success"}
    assert len(new.all_runs()) == 6
    assert skipped_as_answered(new, "issues", issues["later"])
    ids = finished, parked, overtaken, working, undelivered, later, fresh
    assert sorted(pull.branch for pull in gitea.pulls) == sorted(f"worktrain/{id_}" for id_ in ids)
    assert {len(gitea.posts(issue, "status")) for issue in (*issues.values(), unanswered)} == {1}
    for title, run_id in {"parked": parked, "working": working, "overtaken": overtaken}.items():
        assert gitea.repo.changed(f"worktrain/{run_id}") == [f"{title}.txt"]
    listing = results(model.last("working"))[0]["content"].split()
    assert listing == ["working.txt"]
    assert there.checkout(working).path == new.state / "worktrees" / working
    assert "Wrote working." in said(model.last("working"))
    assert "The host was restored" in said(model.last("working"))
    assert len(model.requests["parked"]) == 3
    assert new.cli("session", "events", finished).stdout == history
    assert new.query(clones.diff, finished)
    assert new.query(pulls.of_run, overtaken)
    assert not [each for each in (API_KEY, gitea.token) if each.encode() in everything_in(archive)]


def test_a_run_needs_nothing_from_a_remote_that_has_lost_its_history(site, shop):
    site.trigger(workflowId=site.workflow("gated", "Edit.", GATE))
    site.start()
    site.parked(run_id := site.submit("go", bash("echo new > app.py"), advance(), advance()))
    archive, base = back_up(site), shop.checkout(run_id).base
    new = move_out(site)
    git(shop.repo.bare, "update-ref", "-d", "refs/heads/main")
    git(shop.repo.bare, "gc", "--prune=now")

    restore(new, archive)
    new.start_here()
    new.order(run_id, "approve").raise_for_status()

    assert new.ended(run_id).state == "success"
    assert git(new.workspace, "rev-parse", f"worktrain/{run_id}^") == base
    assert committed(new, run_id) == ["M\tapp.py"]


@pytest.mark.parametrize("second_result", ["one", "other"], ids=["same files", "other files"])
def test_a_follow_up_that_had_been_pushed_is_not_pushed_again(site, hub, model, second_result):
    shop, forge = Tending(site, hub.forge), hub.forge
    shop.start()
    pull = shop.open_pull()
    forge.report_ci(pull.branch, "test", "failure")
    model.plan("Follow up", held := Hold(bash("echo one > more")), hand_off())
    (run_id,) = shop.poll()
    held.wait_until_reached()
    archive = back_up(site)
    held.release()
    assert shop.settled(run_id).state == "success"
    pushed = forge.repo.tip(pull.branch)
    site.daemon.__exit__()
    model.plan("Follow up", bash(f"echo {second_result} > more"), hand_off(commitSubject="again"))

    assert "What was here before is in" in restore(site, archive).stdout
    site.start_here()

    assert shop.settled(run_id).state == "success"
    assert forge.repo.tip(pull.branch) == shop.checkout(run_id).commit_id == pushed
    assert bool(site.query(progress.evidence, run_id)) == (second_result == "one")


def test_a_review_and_a_round_from_after_the_archive_are_not_repeated(site, hub, model):
    shop, forge = Tending(site, hub.forge), hub.forge
    shop.on_pulls()
    shop.start()
    ours = shop.open_pull()
    archive = back_up(site)
    forge.submit_review(ours, "request_changes", "Say more.")
    assert shop.follow_up(bash("echo more > more"), hand_off()).state == "success"
    theirs, review = shop.propose({"app.py": "theirs\n"}, verdict(("app.py", 1, "Wrong.")))
    shop.settled(review)
    site.daemon.__exit__()
    restore(site, archive)
    site.start_here()

    shop.poll()

    assert skipped_as_answered(site, "pulls", theirs)
    assert len(site.all_runs()) == 1
    next_second()
    forge.submit_review(ours, "request_changes", "Still more.")
    assert shop.follow_up(bash("echo still > more"), hand_off()).state == "success"


def test_a_callback_and_a_local_branch_are_the_same_when_a_run_ends_again(site, shop, model):
    shop.on_webhooks(callbackUrl=f"{model.url}/callback")
    keys, answer = [], model.answer

    def note_callbacks(method, path, headers, body):
        if path != "/callback":
            return answer(method, path, headers, body)
        keys.append(json.loads(body)["deliveryId"])
        return Response(200, b"")

    model.answer = note_callbacks
    site.start()
    run_id = site.submit("go", held := Hold(bash("echo one > app.py")))
    held.wait_until_reached()
    archive = back_up(site)
    held.release()
    shop.settled(run_id)
    first = git(site.workspace, "rev-parse", f"worktrain/{run_id}")
    new = move_out(site)
    model.plan("go", bash("echo two > app.py"))

    restore(new, archive)
    new.start_here()

    assert new.ended(run_id).state == "success"
    assert git(new.workspace, "rev-parse", f"worktrain/{run_id}") == first
    eventually(lambda: len(keys) == 2)
    assert keys[0] == keys[1]


def test_a_family_a_chain_and_a_run_in_place_go_on_in_their_moved_folders(site, shop, model):
    site.workflow("gated", GATE, "End.")
    shop.on_webhooks(onComplete={"workflowId": "gated", "goal": "second"})
    site.trigger("here", workflowId="gated", branchStrategy="none")
    site.start()
    model.plan("second", call("spawn_agent", workflowId="gated", goal="child"))
    model.plan("child", bash("echo child > child"), advance())
    site.finish("first", bash("echo first > first"))
    chained, child = eventually(lambda: len(found := site.all_runs()[1:]) == 2 and found)
    site.parked(child.id)
    site.parked(here := site.submit("in place", trigger_id="here"))
    archive = back_up(site)
    new = move_out(site)
    model.plan("child", bash("cat first child > both"))
    model.plan("second", say("The child has finished."))
    model.plan("in place", bash("pwd > where"))

    restore(new, archive)
    new.start_here()
    for run_id in child.id, here, chained.id:
        eventually(lambda run_id=run_id: new.run(run_id).reason == "approval")
        new.order(run_id, "approve").raise_for_status()

    assert [new.ended(run_id).state for run_id in (chained.id, here)] == ["success"] * 2
    branch = new.query(clones.get, chained.id).branch
    assert git(new.workspace, "show", f"{branch}:both") == "first\nchild"
    assert (new.workspace / "where").read_text().strip() == str(new.workspace)


def test_a_daily_copy_replaces_a_damaged_database_and_its_run_keeps_its_files(site, shop, model):
    site.workflow("gated", "Edit.", GATE)
    site.trigger(workflowId="gated")
    daemon = site.start_here(clock := FakeClock())
    site.parked(run_id := site.submit("go", bash("echo new > app.py")))
    folder = copies.folder_of(site.settings.database)
    clock.advance(DAY_S)
    copy = folder / f"daily-{utc_day(clock.now())}.sqlite3"
    daemon.service.tree.tell("janitor", Wake())
    eventually(copy.exists)
    daemon.__exit__()
    site.settings.database.write_bytes(b"damaged" * 1000)

    restore(site, copy)
    site.start_here()
    site.order(run_id, "approve").raise_for_status()

    assert site.ended(run_id).state == "success"
    assert committed(site, run_id) == ["M\tapp.py"]
    (kept,) = site.settings.data_dir.glob("replaced/*/workrail.sqlite3")
    assert kept.read_bytes().startswith(b"damaged")
    with closing(sqlite3.connect(site.settings.database)) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_a_run_whose_files_did_not_come_with_a_copy_ends_and_can_be_retried(site, shop):
    site.workflow("gated", "Edit.", GATE)
    site.trigger(workflowId="gated")
    site.start()
    site.parked(run_id := site.submit("go", bash("echo new > app.py")))
    copies.write_copy(site.settings.database, copy := site.root / "copy.sqlite3")
    new = move_out(site)

    assert f"The files of run {run_id[:8]} are not here" in restore(new, copy).stderr

    assert new.run(run_id).reason == "files_lost"
    new.start_here()
    new.order(run_id, "retry").raise_for_status()
    assert new.parked(new.all_runs()[-1].id).reason == "approval"
