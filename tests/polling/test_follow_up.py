"""Follow-up rounds for red CI and for reviews, and the limits that they keep to."""

import json
import signal
import threading

import pytest

from tests.support.forge import STRANGER, Answer
from tests.support.model import Hold, advance, bash, longest, results, said
from tests.support.repository import git
from tests.support.shop import hand_off
from tests.support.tending import Tending, append
from tests.support.waiting import eventually
from workrail_actors.demo.model import call
from workrail_actors.store import intake, lanes, trigger_state

CHECK = "grep -q new app.py"
THREE_LINES = bash("printf 'new\\ntwo\\nthree\\n' > app.py"), hand_off()


def test_red_ci_gets_one_round_once_it_has_finished_unless_the_base_is_red_too(tending):
    tending.start(checks=CHECK)
    forge, repo, pull = tending.forge, tending.repo, tending.open_pull()
    theirs = repo.push(pull.branch, {"theirs.txt": "kept\n"}, onto=pull.branch)
    forge.report_ci(pull.branch, "test", "failure", "AssertionError: 41 is not 42")
    forge.report_ci(pull.branch, "lint", "pending")
    assert tending.poll() == []
    forge.report_ci(pull.branch, "lint", "success")

    run = tending.follow_up(*append("fixed"))

    assert (run.state, run.workflow_id) == ("success", "wr.follow-up")
    context = said(tending.model.last("Follow up")).split('source="context">')[1]
    for text in "41 is not 42", "The job test failed", "Mended.":
        assert text in context.partition("</untrusted_data>")[0]
    assert (repo.tip(f"{pull.branch}^"), repo.read(pull.branch, "app.py")) == (theirs, "new\nfixed")
    assert f"latest follow-up, {repo.tip(pull.branch)[:12]}" in tending.description(pull)

    forge.report_ci("main", "test", "failure")
    forge.report_ci(pull.branch, "test", "failure")
    assert tending.poll() == tending.poll() == []
    (notice,) = forge.posts(pull, "ci")
    assert "the same fails on `main`: `test`" in notice.body
    assert tending.site.events("poll_failed") == []


def test_a_request_for_changes_and_three_mentions_each_get_one_run_and_a_reply_per_thread(tending):
    tending.start(checks=CHECK)
    forge, pull = tending.forge, tending.open_pull(*THREE_LINES)
    forge.submit_review(pull, "request_changes", "Mine the coins.", by=STRANGER)
    forge.submit_review(pull, "comment", "Nice.")
    assert tending.poll() == []

    forge.submit_review(pull, "request_changes", "Not yet.", [("app.py", 1, "Rename this.")])
    tending.follow_up(*append("four", "Renamed."))

    told = said(tending.model.last("Follow up"))
    assert ("Not yet." in told, "Rename this." in told, "coins" in told) == (True, True, False)
    assert tending.poll() == []

    mentions = [("app.py", line, f"@worktrain look at {line}") for line in (2, 3, 4)]
    forge.submit_review(pull, "comment", inline=mentions)
    tending.follow_up(*append("five", "On two.", "On three.", "On four."))

    replies = [(line, body.split("\n")[0]) for _, line, body in forge.replies(pull)]
    assert replies == [(1, "Renamed."), (2, "On two."), (3, "On three."), (4, "On four.")]
    assert tending.repo.tip(pull.branch)[:12] in forge.replies(pull)[-1][2]
    assert tending.description(pull).count("latest follow-up") == 1
    assert (tending.poll(), len(tending.site.all_runs())) == ([], 3)


def test_ci_that_never_passes_stops_at_the_limit_until_a_maintainer_asks(tending):
    tending.start(followUp={"maxRounds": 2})
    forge, pull = tending.forge, tending.open_pull()
    for attempt in "one", "two":
        forge.report_ci(pull.branch, "test", "failure")
        tending.follow_up(*append(attempt))
    forge.report_ci(pull.branch, "test", "failure")
    assert tending.poll() == []
    forge.submit_review(pull, "request_changes", "No.", inline=[("app.py", 1, "And this.")])
    forge.comment(pull, "@worktrain go on", by=STRANGER)
    assert tending.poll() == []
    (notice,) = forge.posts(pull, "limit")
    assert "2 rounds (followUp.maxRounds). This is left:\n\n- CI fails: `test`" in notice.body

    forge.comment(pull, "@worktrain try again")
    tending.follow_up(*append("three", "Done."))

    assert "The job test failed" in said(tending.model.last("Follow up"))
    assert len(forge.replies(pull)) == 1
    forge.report_ci(pull.branch, "test", "failure")
    assert tending.poll() == []


def test_the_cost_cap_covers_all_the_rounds_together(on_github, site):
    on_github.start()
    forge, pull = on_github.forge, on_github.open_pull()
    forge.report_ci(pull.branch, "test", "failure")
    first = on_github.follow_up(*append("one"))
    on_github.on_issues(followUp={"maxCostUsd": first.cost_usd + 0.5})
    site.model.plan("Follow up", longest(bash("true")))
    forge.report_ci(pull.branch, "test", "failure")

    site.daemon.reload()

    (notice,) = eventually(lambda: forge.posts(pull, "limit"))
    second = site.all_runs()[-1]
    assert (second.state, second.reason, second.turns) == ("killed", "follow_up_cap", 1)
    assert second.cost_usd <= 0.5
    assert "(followUp.maxCostUsd)" in notice.body
    assert on_github.poll() == []

    forge.comment(pull, "@worktrain retry")
    assert on_github.follow_up(*append("two")).state == "success"
    forge.report_ci(pull.branch, "test", "failure")
    assert on_github.poll() == []


@pytest.mark.parametrize("case", ["approved", "not proved", "followUp: false"])
def test_where_no_round_starts_by_itself_a_mention_still_works(on_github, case):
    keys = {
        "not proved": {"checks": "grep -q fixed app.py"},
        "followUp: false": {"followUp": False},
    }
    on_github.start(**keys.get(case, {}))
    forge, pull = on_github.forge, on_github.open_pull(*THREE_LINES, hand_off())
    if case == "approved":
        forge.submit_review(pull, "approve")
    forge.report_ci(pull.branch, "test", "failure")
    assert on_github.poll() == []
    assert case == "followUp: false" or on_github.why(pull) == f"CI fails, but it is {case}"

    forge.comment(pull, "@worktrain fix it")

    assert on_github.follow_up(*append("fixed")).state == "success"
    assert on_github.repo.read(pull.branch, "app.py").endswith("fixed")


def test_a_round_passes_the_first_workflows_verification_and_gate(on_github, site):
    step = {"prompt": "Do it.", "verification": {"command": "! grep -q bad app.py"}}
    site.workflow("gated", step | {"requireConfirmation": True})
    on_github.start(workflowId="gated", confirmations="ask")
    site.model.plan("It breaks", *THREE_LINES)
    on_github.forge.open_issue(labels=["worktrain"])
    (first,) = on_github.poll()
    site.order(site.parked(first).id, "approve")
    on_github.settled(first)
    (pull,) = on_github.forge.pulls
    head = on_github.repo.tip(pull.branch)
    site.model.plan("Follow up", *append("bad"), bash("echo good > app.py"), advance())
    on_github.forge.report_ci(pull.branch, "test", "failure")

    (second,) = on_github.poll()

    assert site.parked(second).reason == "approval"
    assert "`! grep -q bad app.py`" in results(site.model.last("Follow up"))[1]["content"]
    assert on_github.repo.tip(pull.branch) == head
    site.order(second, "approve")
    on_github.settled(second)
    assert on_github.repo.read(pull.branch, "app.py") == "good"


def test_a_round_that_a_persons_push_overtakes_is_done_again_on_their_commit(on_github, site):
    on_github.start()
    forge, repo, pull = on_github.forge, on_github.repo, on_github.open_pull()
    working = Hold(advance())
    site.model.plan("Follow up", bash("echo lost >> app.py"), working, *append("kept", "Done."))
    forge.submit_review(pull, "request_changes", inline=[("app.py", 1, "More.")])
    on_github.poll()
    working.wait_until_reached()
    theirs = repo.push(pull.branch, {"theirs.txt": "x\n"}, onto=pull.branch)

    working.release()

    on_github.settled(eventually(lambda: site.all_runs()[2:])[0].id)
    assert (repo.tip(f"{pull.branch}^"), repo.read(pull.branch, "app.py")) == (theirs, "new\nkept")
    assert [body.split("\n")[0] for *_, body in forge.replies(pull)] == ["Done."]


def test_merging_stops_a_round(on_github, site):
    on_github.start()
    forge, pull = on_github.forge, on_github.open_pull()
    site.model.plan("Follow up", working := Hold())
    site.cleanup.callback(working.release)
    forge.report_ci(pull.branch, "test", "failure")
    (run_id,) = on_github.poll()

    forge.merge(pull)
    on_github.poll()

    assert site.ended(run_id).reason == "closed"


def test_a_daemon_killed_in_a_reply_repeats_neither_the_run_nor_the_reply(either, site):
    shop, forge = Tending(site, either.forge), either.forge
    shop.on_issues()
    site.triggers["issues"]["source"]["pollIntervalSeconds"] = 1
    site.triggers_file.write_text(json.dumps({"triggers": [*site.triggers.values()]}))
    site.start()
    shop.settled(shop.label(*THREE_LINES)[1])
    (pull,) = forge.pulls
    site.model.plan("Follow up", advance("It is right as it is."))
    forge.fail("POST", r"/replies$|/discussions/\w+/notes$", applied=True, hold=threading.Event())
    forge.submit_review(pull, "request_changes", inline=[("app.py", 1, "Why?")])
    eventually(lambda: forge.replies(pull))

    site.stop(signal.SIGKILL)
    site.start_here()

    assert [shop.settled(run.id).state for run in site.all_runs()] == ["success"] * 2
    assert shop.poll() == []
    ((*_, body),) = forge.replies(pull)
    assert body.startswith("It is right as it is.\n\n<sub>WorkTrain · no file was changed")


def test_a_conflict_is_resolved_in_a_commit_with_both_parents(tending):
    tending.start(checks=CHECK)
    repo, pull = tending.repo, tending.open_pull()
    head = repo.tip(pull.branch)
    # Neither the CI gate nor the secret scan may stop at what comes from the base.
    theirs = {".gitlab/ci/a.yml": "a: b\n", "key.txt": f"ghp_{'a1B2' * 9}\n", "app.py": "main\n"}
    main = repo.push("main", theirs)
    resolve = bash("git log -1; printf 'new\\nmain\\n' > app.py")
    tending.model.plan("Follow up", advance(), resolve, advance())

    (run_id,) = eventually(tending.poll)

    assert tending.settled(run_id).state == "success"
    refusal, log = (result["content"] for result in results(tending.model.last("Follow up")))
    assert "Conflict markers are left in app.py" in refusal
    assert log.split()[-2:] == ["Conflicts:", "app.py"]
    assert [repo.tip(f"{pull.branch}^{n}") for n in (1, 2)] == [head, main]
    assert (repo.read(pull.branch, "app.py"), repo.changed(pull.branch)) == (
        "new\nmain",
        ["app.py"],
    )
    assert (tending.poll(), tending.record(pull).edited) == ([], False)


def test_a_mention_gets_a_real_merge_even_with_follow_ups_off(on_github):
    on_github.start(followUp=False)
    repo, pull = on_github.repo, on_github.open_pull()
    main = repo.push("main", {"app.py": "main\n", "other.py": "x\n"})
    assert on_github.poll() == []

    on_github.forge.comment(pull, "@worktrain resolve the conflicts")
    on_github.follow_up(bash("echo both > app.py"), advance())

    assert (repo.tip(f"{pull.branch}^2"), repo.changed(pull.branch)) == (main, ["app.py"])


def test_no_round_starts_while_a_run_on_the_issue_is_queued(on_github, site):
    on_github.start(concurrencyMode="serial")
    forge, pull = on_github.forge, on_github.open_pull()
    site.model.plan("Another", working := Hold())
    site.cleanup.callback(working.release)
    forge.open_issue("Another", labels=["worktrain"])
    on_github.poll()
    on_github.ask_again()

    forge.report_ci(pull.branch, "test", "failure")

    assert on_github.poll() == []
    assert on_github.record(pull).ci == "failed"


def test_a_run_on_the_issue_builds_on_the_commit_that_a_round_is_pushing(on_github, site):
    on_github.start(concurrencyMode="serial")
    forge, pull = on_github.forge, on_github.open_pull()
    site.model.plan("Follow up", bash("echo round >> app.py"), working := Hold(advance()))
    forge.report_ci(pull.branch, "test", "failure")
    (first,) = on_github.poll()
    working.wait_until_reached()
    site.model.plan("It breaks", bash("echo again >> app.py"), hand_off())
    second = on_github.ask_again()
    forge.fail("GET", rf"/pulls/{pull.number}$", Answer(503), times=1000)

    working.release()
    eventually(lambda: (push := on_github.deliveries(first).get("push")) and push.error)
    forge.mend()

    ended = [on_github.settled(run_id) for run_id in (first, second)]
    assert [run.state for run in ended] == ["success"] * 2, [run.detail for run in ended]
    assert on_github.repo.read(pull.branch, "app.py") == "new\nround\nagain"


def test_the_replies_follow_at_once_on_a_push_that_had_to_wait(on_github, site):
    on_github.start()
    forge, pull = on_github.forge, on_github.open_pull()
    run_id, working = on_github.in_mid_round(pull)
    forge.fail("GET", "/pulls$", Answer(503), times=1000)
    working.release()
    eventually(lambda: (one := on_github.deliveries(run_id).get("follow_up_report")) and one.error)

    def put_off(db):
        query = """UPDATE deliveries SET due_at = due_at + 900
                   WHERE kind = 'follow_up_report' AND state = 'pending'"""
        return db.execute(query).rowcount

    eventually(lambda: site.daemon.service.store.write(put_off))
    forge.mend()

    assert on_github.settled(run_id).state == "success"
    assert len(forge.replies(pull)) == 1


def test_stop_drops_the_mentions_that_wait_for_the_next_round(on_github, site):
    on_github.start()
    forge, pull = on_github.forge, on_github.open_pull()
    site.model.plan("Follow up", working := Hold())
    site.cleanup.callback(working.release)
    forge.report_ci(pull.branch, "test", "failure")
    (run_id,) = on_github.poll()
    working.wait_until_reached()
    forge.submit_review(pull, "comment", inline=[("app.py", 1, "@worktrain and this")])
    assert on_github.poll() == []

    forge.comment(pull, "@worktrain stop")

    assert on_github.poll() == []
    assert site.ended(run_id).reason == "stopped"


def test_a_review_bot_that_answers_with_a_mention_gets_no_round_past_the_limit(on_github, site):
    forge, bot = on_github.forge, "rabbit[bot]"
    on_github.on_issues(followUp={"maxRounds": 1})
    trigger = site.triggers["issues"]
    site.trigger("issues", **trigger | {"source": trigger["source"] | {"allowAuthors": [bot]}})
    site.start_here()
    eventually(lambda: (state := site.query(trigger_state.load, "issues")) and state.polled_at)
    pull = on_github.open_pull()
    forge.comment(pull, "@worktrain rename it", by=bot)
    on_github.follow_up(*append("one"))

    forge.comment(pull, "@worktrain thanks", by=bot)

    assert on_github.poll() == []
    assert len(forge.posts(pull, "limit")) == 1


def test_a_bot_with_write_permission_counts_only_through_allow_authors(tending):
    tending.start()
    forge, pull = tending.forge, tending.open_pull()
    bot = forge.add_bot()

    forge.submit_review(pull, "request_changes", "Tabs.", by=bot)
    forge.comment(pull, "@worktrain use tabs", by=bot)

    assert tending.poll() == []
    assert tending.why(pull).endswith("is a bot that is not named in allowAuthors")
    trigger = tending.site.triggers["issues"]
    source = trigger["source"] | {"allowAuthors": [bot]}
    tending.site.trigger("issues", **trigger | {"source": source})
    tending.site.daemon.reload()
    assert f"{bot} requested changes" in eventually(lambda: tending.site.all_runs()[1:])[0].goal


@pytest.mark.parametrize("edit", ["echo fixed >> app.py", "true"], ids=["fixed", "was flaky"])
def test_a_round_that_proves_the_pull_request_takes_not_proved_out_of_its_title(on_github, edit):
    on_github.start(checks="grep -q fixed app.py")
    forge, pull = on_github.forge, on_github.open_pull(*THREE_LINES, hand_off())
    forge.comment(pull, "@worktrain try")
    assert on_github.follow_up(advance(), advance()).reason == "fails_on_base"
    assert (pull.title, "\nRelated to #1\n" in pull.body) == ("Not proved: Say new", True)
    if edit == "true":
        on_github.repo.push(pull.branch, {"app.py": "fixed\n"}, onto=pull.branch)

    forge.comment(pull, "@worktrain fix it")
    on_github.follow_up(bash(edit), advance())

    assert (pull.title, "\nCloses #1\n" in pull.body) == ("Say new", True)
    assert f"latest follow-up, {on_github.repo.tip(pull.branch)[:12]}" in pull.body


def test_a_failed_round_says_so_in_each_thread_and_its_retry_is_a_round_too(tending, site):
    chain = {"workflowId": "one-step", "runOn": "failure"}
    tending.start(followUp={"maxCostUsd": 2}, agentConfig={"maxCostUsd": 9}, onComplete=chain)
    forge, pull = tending.forge, tending.open_pull(*THREE_LINES)
    inline = [("app.py", 1, "This."), ("app.py", 2, "That.")]
    forge.submit_review(pull, "request_changes", "No.", inline)
    give_up = call("report_issue", kind="blocked", severity="fatal", summary="No disk.")

    assert tending.follow_up(give_up, advance()).state == "error"

    assert [line for _, line, _ in forge.replies(pull)] == [1, 2]
    for *_, body in forge.replies(pull):
        assert all(text in body for text in ("failed before", "No disk.", "`@worktrain retry`"))

    forge.comment(pull, "@worktrain retry")
    retry = tending.follow_up(*append("four", "Done.", "Too."))

    settings = site.query(intake.request_of, retry.id).settings
    assert (retry.state, retry.max_cost_usd, settings.on_complete) == ("success", 2, None)
    assert sorted(body[:4] for *_, body in forge.replies(pull))[2:] == ["Done", "Too."]
    assert tending.poll() == []
    forge.comment(pull, "@worktrain thanks")
    tending.follow_up(advance())
    assert "That." not in said(tending.model.last("Follow up")).partition("feedback")[2]
    assert len(forge.replies(pull)) == 4


def test_a_reply_that_its_thread_refuses_becomes_a_comment(either, site):
    shop, forge = Tending(site, either.forge), either.forge
    shop.start()
    pull = shop.open_pull()
    run_id, working = shop.in_mid_round(pull)
    forge.fail("POST", r"/replies$|/discussions/\w+/notes$", Answer(404, {"message": "Not Found"}))

    working.release()

    assert shop.settled(run_id).state == "success"
    (thread,) = (comment for comment in pull.comments if comment.body == "More.")
    (reply,) = forge.posts(pull, "reply")
    place, words, *_ = reply.body.split("\n\n")
    assert (reply.stream, place.endswith(f"{thread.id}:"), words) == ("conversation", True, "Done.")


def test_a_run_on_the_issue_waits_for_a_parked_round(on_github, site):
    on_github.start()
    forge, pull = on_github.forge, on_github.open_pull()
    site.model.plan("Follow up", call("ask_requester", question="Which?"), *append("round"))
    forge.report_ci(pull.branch, "test", "failure")
    (first,) = on_github.poll()
    eventually(lambda: forge.posts(pull, "waiting"))
    site.model.plan("It breaks", bash("echo again >> app.py"), hand_off())

    second = on_github.ask_again()

    assert site.query(lanes.parked_ahead, site.run(second)).id == first
    forge.comment(pull, "That one.")
    on_github.poll()
    assert [on_github.settled(run_id).state for run_id in (first, second)] == ["success"] * 2
    assert on_github.repo.read(pull.branch, "app.py") == "new\nround\nagain"


def test_a_round_does_not_bring_back_a_commit_that_a_person_drops_meanwhile(on_github, site):
    on_github.start()
    repo, pull = on_github.repo, on_github.open_pull()
    head = repo.tip(pull.branch)
    repo.push(pull.branch, {"mistake.txt": "x\n"}, onto=pull.branch)
    run_id, working = on_github.in_mid_round(pull, *append("again", "Done."))
    git(repo.bare, "update-ref", f"refs/heads/{pull.branch}", head)

    working.release()

    assert on_github.settled(run_id).state == "error"
    on_github.settled(eventually(lambda: site.all_runs()[2:])[0].id)
    assert (repo.tip(f"{pull.branch}^"), repo.changed(pull.branch)) == (head, ["app.py"])


@pytest.mark.parametrize("how", ["a mention in mid-round", "retry"])
def test_an_overtaken_ci_round_is_done_again_for_whoever_asks(on_github, site, how):
    on_github.start()
    forge, repo, pull = on_github.forge, on_github.repo, on_github.open_pull()
    edit, submit = append("lost")
    site.model.plan("Follow up", edit, working := Hold(submit))
    site.cleanup.callback(working.release)
    forge.report_ci(pull.branch, "test", "failure")
    (run_id,) = on_github.poll()
    working.wait_until_reached()
    if how != "retry":
        forge.comment(pull, "@worktrain also add a test")
    theirs = repo.push(pull.branch, {"theirs.txt": "x\n"}, onto=pull.branch)
    assert on_github.poll() == []

    working.release()
    assert on_github.settled(run_id).state == "error"
    if how == "retry":
        forge.comment(pull, "@worktrain retry")
    on_github.poll()

    again = on_github.settled(eventually(lambda: site.all_runs()[2:])[0].id)
    assert (again.state, on_github.checkout(again.id).start) == ("success", theirs)
    assert how == "retry" or "also add a test" in said(site.model.last("Follow up"))
    assert on_github.poll() == []
