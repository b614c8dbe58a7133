"""From a labelled issue to an open pull, through the daemon, real git and a fake forge."""

import threading
from functools import partial

from tests.support.clock import FakeClock
from tests.support.forge import STRANGER, Answer
from tests.support.model import Hold, advance, bash, results, said
from tests.support.openapi import check_calls
from tests.support.repository import GitServer, git
from tests.support.shop import hand_off
from tests.support.waiting import eventually, tool
from workrail_actors.delivery import comments
from workrail_actors.forges.markers import marked
from workrail_actors.http import WriteTimedOut

FIX = bash("echo new > app.py")
CREATE = "/(pulls|merge_requests)$"
CI_CHANGE = bash("mkdir -p .github/workflows; echo 'on: push' > .github/workflows/ci.yml")


def test_a_labelled_issue_becomes_one_pull_request_that_shows_its_checks(either, site):
    either.on_issues(checks="grep -q new app.py")
    site.start_here()
    working = Hold(FIX)

    issue, run_id = either.label(bash("echo bad > app.py"), hand_off(), working, hand_off())
    eventually(lambda: "has started" in either.status(issue))
    working.release()
    run = either.settled(run_id)

    (pull,), branch = either.forge.pulls, f"worktrain/{run_id}"
    assert run.state == "success"
    assert (pull.title, pull.branch, pull.base) == ("Say new", branch, "main")
    assert either.repo.read(branch, "app.py") == "new"
    message = git(either.repo.bare, "log", "--format=%B", f"main..{branch}")
    assert message.startswith("fix(app): say new\n")
    assert f"\nWorktrain-Session: {run_id}\n" in message
    for text in (
        f"Closes #{issue.number}\n\n### In the agent's words\n\nIt said old.",
        "grep -q new app.py `` | ❌ exit status 1",
        "grep -q new app.py `` | ✅ passed",
        "| Step 1 | Mended. |",
        f"cost ${run.cost_usd:.2f}",
    ):
        assert text in pull.body
    assert len(issue.comments) == 1
    assert f"({either.forge.html_url(pull)})" in either.status(issue)


def test_all_that_we_send_github_is_as_its_description_says(hub, site):
    hub.on_issues()
    site.start_here()
    working = Hold(FIX)

    issue, run_id = hub.label(working, hand_off())
    eventually(lambda: hub.status(issue))
    working.release()
    hub.settled(run_id)

    assert {"pulls/create", "issues/create-comment", "issues/update-comment"} <= check_calls(
        hub.forge
    )


def test_a_connection_that_drops_after_the_pull_request_is_created_leaves_one_pull_request(
    either, site
):
    either.on_issues()
    either.forge.fail("POST", CREATE, applied=True)
    either.forge.fail("POST", "/(comments|notes)$", applied=True)
    site.start_here(clock := FakeClock())

    issue, run_id = either.label(FIX, hand_off())
    eventually(lambda: len(site.events("delivery_failed", run_id)) == 2)
    clock.advance(30)

    assert either.settled(run_id).state == "success"
    assert len(either.forge.called("POST", CREATE)) == len(either.forge.pulls) == 1
    assert len(issue.comments) == 1


def test_a_daemon_killed_as_the_pull_request_is_created_leaves_one_pull_request(hub, site):
    hub.on_issues()
    hub.forge.fail("POST", CREATE, applied=True, hold=threading.Event())
    site.start()
    _, run_id = hub.label(FIX, hand_off())
    eventually(lambda: hub.forge.pulls)

    site.process.kill()
    site.process.wait()
    site.start_here()

    assert hub.settled(run_id).state == "success"
    assert len(hub.forge.called("POST", CREATE)) == 1
    assert hub.deliveries(run_id)["pull_request"].url == hub.forge.html_url(hub.forge.pulls[0])
    assert len(site.model.requests["It breaks"]) == 2


def test_a_token_that_gets_401_and_works_later_delivers_with_no_model_call(hub, site):
    hub.on_issues()
    site.start_here(clock := FakeClock())

    def revoke(request):
        hub.forge.tokens.clear()
        return hand_off()

    _, run_id = hub.label(FIX, revoke)
    eventually(lambda: (one := hub.deliveries(run_id).get("pull_request")) and one.error)
    assert "401" in hub.deliveries(run_id)["pull_request"].error
    hub.forge.tokens[hub.forge.token] = "olga"
    clock.advance(1000)

    assert hub.settled(run_id).state == "success"
    assert len(hub.forge.pulls) == 1
    assert len(site.model.requests["It breaks"]) == 2


def test_a_forge_that_is_down_all_night_gets_the_pull_request_once_it_is_back(hub, site):
    hub.on_issues()
    hub.forge.fail("POST", CREATE, Answer(503), times=1000)
    site.start_here(clock := FakeClock())
    issue, run_id = hub.label(FIX, hand_off())

    def has_failed(attempts):
        pull = hub.deliveries(run_id).get("pull_request")
        return pull and pull.attempts >= attempts and pull.state != "sending"

    for attempts in range(1, 33):
        eventually(partial(has_failed, attempts))
        clock.advance(900)
        site.daemon.service.wake_courier()

    assert site.run(run_id).state == "delivering"
    eventually(lambda: "The work is kept.\n\n> POST" in hub.status(issue))
    (told,) = site.events("operator_notified", run_id)
    assert told["message"].endswith(f"worktrain session retry {run_id[:8]}")
    eventually(partial(has_failed, 33))
    hub.forge.mend()
    clock.advance(900)

    assert hub.settled(run_id).state == "success"
    assert len(hub.forge.pulls) == len(issue.comments) == 1
    assert "is done" in hub.status(issue)


def test_a_comment_that_may_still_arrive_is_not_repeated_for_the_pull(hub, site, monkeypatch):
    def time_out(*_):
        raise WriteTimedOut("The forge did not answer")

    monkeypatch.setattr(comments, "post_comment", time_out)
    hub.on_issues(delivery={"kind": "comment"})
    hub.forge.fail("POST", CREATE, Answer(503), times=1000)
    site.start_here(clock := FakeClock())
    _, run_id = hub.label(FIX, hand_off())
    paused = eventually(
        lambda: (one := hub.deliveries(run_id).get("comment")) and one.error and one
    )

    hub.forge.mend()
    clock.advance(60)
    site.daemon.service.wake_courier()

    eventually(lambda: hub.deliveries(run_id)["pull_request"].state == "delivered")
    comment = hub.deliveries(run_id)["comment"]
    assert (comment.state, comment.due_at) == ("pending", paused.due_at)


def test_a_status_comment_that_may_still_arrive_is_not_repeated_for_newer_news(hub, site):
    hub.on_issues()
    hub.forge.fail("POST", "/comments$", Answer(504))
    site.start_here(clock := FakeClock())
    issue, run_id = hub.label(FIX, held := Hold(hand_off()))
    paused = eventually(
        lambda: (one := hub.deliveries(run_id).get("status_comment")) and one.error and one
    )
    assert paused.due_at > clock.now() + 60

    held.release()

    eventually(lambda: site.run(run_id).ended_at)
    assert hub.deliveries(run_id)["status_comment"].due_at == paused.due_at
    clock.advance(120)
    site.daemon.service.wake_courier()
    assert hub.settled(run_id).state == "success"
    assert "is done" in hub.status(issue)


def test_a_refused_delivery_fails_the_run_and_a_retry_delivers_the_kept_work(hub, site):
    hub.on_issues(delivery={"kind": "cli_inbox"})
    hub.forge.fail("POST", CREATE, Answer(403, {"message": "Resource not accessible"}))
    site.start_here()

    issue, run_id = hub.label(FIX, hand_off())
    failed = hub.settled(run_id)

    assert (failed.state, failed.reason) == ("error", "delivery_failed")
    assert "Resource not accessible" in failed.detail
    assert "failed" in hub.status(issue)
    assert hub.deliveries(run_id)["cli_inbox"].state == "delivered"

    assert site.order(run_id, "retry").ok

    assert hub.settled(run_id).state == "success"
    assert len(site.all_runs()) == len(hub.forge.pulls) == len(issue.comments) == 1
    assert "is done" in hub.status(issue)
    assert len(site.model.requests["It breaks"]) == 2


def test_a_delivering_run_holds_no_slot_and_can_be_killed(hub, site):
    site.configure(maxConcurrentSessions=1)
    hub.on_issues(concurrencyMode="serial")
    hub.forge.fail("POST", CREATE, hold=threading.Event())
    site.start_here()
    _, stuck = hub.label(FIX, hand_off())
    eventually(lambda: hub.forge.called("POST", CREATE))

    _, following = hub.label(FIX, hand_off(), title="Another")

    assert hub.settled(following).state == "success"
    assert site.run(stuck).state == "delivering"
    assert site.order(stuck, "kill").ok
    assert hub.settled(stuck).state == "killed"
    assert hub.deliveries(stuck)["pull_request"].state == "failed"


def test_a_status_comment_that_hangs_delays_neither_the_run_nor_its_pull_request(hub, site):
    hub.on_issues()
    hub.forge.fail("POST", "/comments$", hold=threading.Event(), times=9)
    site.start_here()

    _, run_id = hub.label(FIX, hand_off())

    assert site.ended(run_id).state == "success"
    assert len(hub.forge.pulls) == 1
    assert hub.deliveries(run_id)["status_comment"].state != "delivered"


def test_a_strangers_copy_of_our_marker_is_not_taken_for_our_comment(hub, site):
    hub.on_issues(autoOpenPR=False, delivery={"kind": "comment"})
    site.start_here()
    working = Hold(advance("The cause is in app.py."))
    issue, run_id = hub.label(working)

    forged = hub.forge.comment(issue, marked("Mine.", run_id, "comment"), by=STRANGER)
    working.release()
    hub.settled(run_id)

    assert forged.body.startswith("Mine.")
    assert hub.forge.posts(issue, "comment")[1].body.startswith("The cause is in app.py.")


def test_an_installation_token_that_cannot_ask_its_name_keeps_one_status_comment(hub, site):
    hub.forge.tokens[hub.forge.token] = hub.forge.app_login
    hub.on_issues()
    site.start_here()
    working = Hold(hand_off())
    issue, run_id = hub.label(FIX, working)
    eventually(lambda: hub.status(issue))

    working.release()

    hub.settled(run_id)
    (status,) = hub.forge.posts(issue, "status")
    assert "is done" in status.body


def test_a_pull_request_from_another_branch_is_never_taken_for_the_runs_own(either, site):
    forge = either.forge
    other = forge.propose({"other.txt": "x"})
    listed = (forge.pull_json if hasattr(forge, "pull_json") else forge.item_json)(other)
    either.on_issues()
    site.start_here()
    working = Hold(hand_off())
    _, run_id = either.label(FIX, working)
    forge.fail("GET", "/(pulls|merge_requests)$", Answer(200, [listed]), times=99)

    working.release()

    assert either.settled(run_id).state == "success"
    assert [pull.branch for pull in forge.pulls] == ["topic", f"worktrain/{run_id}"]


def test_no_change_means_no_pull_request_and_the_requester_is_told_why(hub, site):
    hub.on_issues(checks="touch coverage.out")
    site.start_here()

    issue, run_id = hub.label(advance("It works as designed."))

    assert hub.settled(run_id).state == "success"
    assert (hub.forge.pulls, hub.repo.branches()) == ([], ["main"])
    assert "changed no file" in hub.status(issue)
    assert "It works as designed." in hub.status(issue)


def test_notes_with_a_quick_action_are_posted_as_plain_text(lab, site):
    lab.on_issues(delivery={"kind": "comment"})
    site.start_here()
    notes = f"/close\nDone.\n\r/close\nAsk @all.\r/close\nFixes #77. {lab.forge.token}"

    issue, run_id = lab.label(FIX, advance(notes))
    lab.settled(run_id)

    (pull,), (comment,) = lab.forge.pulls, lab.forge.posts(issue, "comment")
    assert (issue.open, pull.open) == (True, True)
    assert pull.title == "#1: It breaks"
    message = git(lab.repo.bare, "log", "-1", "--format=%B", pull.branch)
    assert "\nAsk @all.\n/close\nFixes ref #77. [secret]\n" in message  # neither acts in a commit
    for text in pull.body, comment.body:
        assert text.count("/close") >= 3
        assert not any(bad in text for bad in ("\n/close", "@all", "Fixes #77", lab.forge.token))


def test_a_change_to_ci_parks_the_run_until_it_is_approved(hub, site):
    hub.on_issues()
    site.start_here()

    issue, run_id = hub.label(CI_CHANGE, hand_off())

    assert ".github/workflows/ci.yml" in site.parked(run_id).detail
    eventually(lambda: "waiting for approval" in hub.status(issue))
    assert hub.repo.branches() == ["main"]
    assert site.order(run_id, "approve").ok
    assert hub.settled(run_id).state == "success"
    assert hub.repo.changed(f"worktrain/{run_id}") == [".github/workflows/ci.yml"]
    assert len(site.model.requests["It breaks"]) == 2


def test_a_rejected_change_to_ci_goes_back_to_the_agent(hub, site):
    hub.on_issues()
    site.start_here()
    undo = bash("rm -r .github; echo new > app.py")
    _, run_id = hub.label(CI_CHANGE, hand_off(), undo, hand_off())
    site.parked(run_id)

    assert site.order(run_id, "reject", reason="Leave CI alone.").ok

    assert hub.settled(run_id).state == "success"
    assert "Leave CI alone." in said(site.model.last("It breaks"))
    assert hub.repo.changed(f"worktrain/{run_id}") == ["app.py"]


def test_an_approval_does_not_cover_ci_that_has_changed_since(hub, site):
    hub.on_issues()
    site.start_here()
    _, run_id = hub.label(CI_CHANGE, hand_off())
    site.parked(run_id)
    (hub.checkout(run_id).path / ".github/workflows/ci.yml").write_text("on: pull_request\n")

    site.order(run_id, "approve")

    eventually(lambda: len(site.events("session_parked", run_id)) == 2)
    assert hub.repo.branches() == ["main"]


def test_a_mention_on_our_pull_request_continues_its_branch_with_the_same_checks(either, site):
    either.on_issues(checks="grep -q new app.py", setup="cp app.py $HOME/at-setup")
    site.start_here()
    _, first = either.label(FIX, hand_off())
    either.settled(first)
    (pull,) = either.forge.pulls
    theirs = either.repo.push(pull.branch, {"theirs.txt": "kept\n"}, onto=pull.branch)
    site.model.plan("Follow up", bash("cat ~/at-setup app.py; echo more > more.py"), hand_off())

    mention = either.forge.comment(pull, "@worktrain add more")
    second = either.tell("issues", pull, "created", comment=mention)

    assert either.settled(second).state == "success"
    assert results(site.model.last("Follow up"))[0]["content"].split() == ["old", "new"]
    assert site.event("check_completed", second)
    assert either.forge.pulls == [pull]
    assert either.repo.tip(f"{pull.branch}^") == theirs
    assert either.repo.changed(pull.branch) == ["app.py", "more.py", "theirs.txt"]
    assert either.repo.tip(pull.branch)[:8] in either.status(pull)


def test_a_push_that_would_have_to_be_forced_is_not_made(hub, site):
    hub.on_issues()
    site.start_here()
    working = Hold(hand_off())
    _, run_id = hub.label(FIX, working)
    theirs = hub.repo.push(f"worktrain/{run_id}", {"theirs.txt": "kept\n"})

    working.release()

    assert "never force" in hub.settled(run_id).detail
    assert hub.repo.tip(f"worktrain/{run_id}") == theirs


def test_a_marker_on_somebodys_own_pull_request_does_not_get_their_branch_pushed_to(hub, site):
    hub.on_issues()
    site.start_here()
    _, first = hub.label(FIX, hand_off())
    hub.settled(first)
    release = hub.repo.push("release", {"notes.txt": "1.0\n"})
    pull = hub.forge.open_pull(body=marked("Ship.", first, "pull"), head=release, branch="release")

    second = hub.tell("issues", pull, "created", comment=hub.forge.comment(pull, "@worktrain go"))

    assert "No run made the branch 'release'" in hub.settled(second).detail


def test_an_ssh_remote_on_the_forges_host_is_reached_over_http_with_the_token(hub, site):
    server = site.cleanup.enter_context(GitServer(hub.repo, hub.forge.tokens))
    hub.forge.clone_url = server.url
    git(site.workspace, "remote", "set-url", "origin", "git@127.0.0.1:acme/shop.git")
    git(site.workspace, "config", "core.sshCommand", "false")
    git(site.workspace, "config", "url.git@127.0.0.1:.insteadOf", "http://127.0.0.1:")
    git(site.workspace, "config", "credential.helper", f"store --file {site.root}/saved")
    hub.on_issues()
    site.start_here()

    _, run_id = hub.label(FIX, hand_off())

    assert hub.settled(run_id).state == "success"
    assert hub.repo.read(f"worktrain/{run_id}", "app.py") == "new"
    holding = [
        path
        for path in site.root.rglob("*")
        if path.is_file() and "sqlite" not in path.name and b"dummy-forge" in path.read_bytes()
    ]
    assert holding == [site.triggers_file]


def test_an_ssh_alias_for_the_forges_host_is_reached_with_the_token_too(hub, site):
    hub.over_http()
    (config := site.root / "ssh-config").write_text(
        "Host work\n HostName 127.0.0.1\n ProxyCommand false\n"
    )
    git(site.workspace, "remote", "set-url", "origin", "git@work:acme/shop.git")
    git(site.workspace, "config", "core.sshCommand", f"{tool('ssh')} -F {config}")
    keys = {"token": hub.forge.token, "forge": "github", "baseUrl": hub.forge.api_url}
    hub.on_webhooks(autoOpenPR=True, delivery=keys)
    site.start_here()

    assert hub.settled(site.submit("Say new", FIX, advance())).state == "success"
    assert len(hub.forge.pulls) == 1


def test_a_generic_trigger_finds_its_forge_by_the_remote_and_the_token(lab, site):
    server = site.cleanup.enter_context(GitServer(lab.repo, lab.forge.tokens))
    lab.forge.clone_url = server.url
    git(site.workspace, "remote", "set-url", "origin", f"{lab.forge.url}/acme/shop.git")
    keys = {"token": lab.forge.token, "forge": "gitlab"}
    lab.on_webhooks(autoOpenPR=True, delivery=keys, branchPrefix="bot-")
    site.start_here()

    run_id = site.submit("Say new", FIX, advance("It said old."))

    assert lab.settled(run_id).state == "success"
    (pull,) = lab.forge.pulls
    assert (pull.branch, pull.title) == (f"bot-{run_id}", "Say new")
    assert "### In the agent's words\n\nIt said old." in pull.body
    stored = site.query(lambda db: "".join(db.iterdump()))
    assert lab.forge.token not in stored
