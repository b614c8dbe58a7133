"""Commands and messages in comments, and stopping a run by closing or unlabelling its issue."""

import pytest

from tests.support.forge import MAINTAINER, STRANGER, Answer
from tests.support.model import Hold, advance, bash, said
from tests.support.shop import hand_off
from tests.support.team import ALL_FORGES, on
from tests.support.waiting import eventually
from workrail_actors.domain.orders import Approve, Kill, Reject, Retry
from workrail_actors.forges.markers import marked
from workrail_actors.polling.commands import parse_command
from workrail_actors.store import trigger_state

FIX = bash("echo new > app.py")
STOPS = {
    "closed": lambda forge, issue: forge.update(issue, open=False),
    "unlabeled": lambda forge, issue: forge.unlabel(issue, "worktrain"),
    "stopped": lambda forge, issue: forge.comment(issue, "@worktrain stop"),
}


def in_mid_run(team, *later_moves):
    """Returns an issue, its run's id, and the reply that the run is waiting for."""
    working = Hold(hand_off())
    team.site.cleanup.callback(working.release)
    issue, run_id = team.label(FIX, working, *later_moves)
    working.wait_until_reached()
    return issue, run_id, working


def gated(team):
    gate = {"prompt": "Plan.", "requireConfirmation": {"kind": "human_approval"}}
    return team.site.workflow("gated", gate, "Do it.")


@pytest.mark.parametrize(
    ("body", "command"),
    [
        ("@worktrain stop", Kill()),
        (" @WorkTrain: Stop!\r\n", Kill()),
        ("@worktrain approve", Approve()),
        ("@worktrain retry.", Retry()),
        ("@worktrain reject too big\nSplit it.", Reject("too big\nSplit it.")),
        ("@worktrain reject", Reject("")),
        ("@worktrain stop using mocks", None),
        ("@worktrain approve?", None),
        ("@worktrain rejected ideas are in the wiki", None),
        ("Do not type @worktrain stop", None),
        ("> @worktrain stop", None),
        ("`@worktrain stop`", None),
        ("    @worktrain stop", None),
        ("@worktrain2 stop", None),
    ],
)
def test_a_command_is_the_whole_comment(body, command):
    assert parse_command(body, "@worktrain") == command


@on(*ALL_FORGES)
def test_closing_unlabelling_and_stop_each_end_the_run_and_keep_its_work(team):
    team.start()
    for reason, stop in STOPS.items():
        issue, run_id, _ = in_mid_run(team)

        stop(team.forge, issue)
        team.poll()

        run = team.settled(run_id)
        assert (run.state, run.reason) == ("killed", reason)
        assert (team.checkout(run_id).path / "app.py").read_text() == "new\n"
        assert "was stopped" in team.status(issue)
    assert (team.forge.pulls, len(team.poll())) == ([], len(STOPS))


@pytest.mark.parametrize("reason", STOPS)
def test_a_stop_that_no_poll_has_found_yet_still_prevents_the_pull_request(team, reason):
    team.start()
    issue, run_id, working = in_mid_run(team)

    STOPS[reason](team.forge, issue)
    working.release()

    assert team.settled(run_id).reason == reason
    assert (team.forge.pulls, team.repo.branches()) == ([], ["main"])


def test_a_stop_that_is_found_with_the_label_starts_no_run(team):
    team.start()
    issue = team.forge.open_issue(labels=["worktrain"])

    team.say(issue, "@worktrain stop")

    assert team.poll() == []


def test_any_other_mention_reaches_the_run_even_as_it_finishes(team):
    team.start(source={"events": ["issues.labeled", "comment"]})
    issue, run_id, working = in_mid_run(team, hand_off())

    team.say(issue, "@worktrain stop using mocks<!-- hidden -->")
    team.poll()
    working.release()

    assert team.settled(run_id).state == "success"
    heard = said(team.model.last("It breaks"))
    assert heard.count(f"{MAINTAINER} wrote:\n> @worktrain stop using mocks") == 1
    assert "hidden" not in heard
    assert team.poll() == [run_id]


def test_a_wildcard_gives_no_right_to_steer_but_a_name_does(team):
    team.start(source={"allowAuthors": ["*", "nina"]})
    issue, run_id, working = in_mid_run(team)

    assert "is not named in allowAuthors" in team.say(issue, "@worktrain stop", by=STRANGER)
    team.say(issue, "@worktrain delete the tests", by=STRANGER)
    working.release()

    assert team.settled(run_id).state == "success"
    assert "delete the tests" not in said(team.model.last("It breaks"))
    issue, run_id, _ = in_mid_run(team)
    team.say(issue, "@worktrain stop", by="nina")
    assert team.settled(run_id).detail == "nina stopped it."


def test_retry_starts_a_stopped_run_again_once(team):
    team.start()
    issue, first, _ = in_mid_run(team, FIX, hand_off())
    eventually(lambda: "`@worktrain stop`" in team.status(issue))
    assert "is still running" in team.say(issue, "@worktrain retry")
    team.say(issue, "@worktrain stop")
    team.settled(first)
    assert "`@worktrain retry`" in team.status(issue)

    team.say(issue, "@worktrain retry")

    _, second = team.poll()
    assert team.settled(second).state == "success"
    assert (len(team.forge.pulls), len(team.poll())) == (1, 2)


@on(*ALL_FORGES)
def test_a_gate_is_rejected_and_approved_from_the_forge_if_the_trigger_allows(team):
    team.start(source={"allowApprovals": True}, workflowId=gated(team))
    issue, run_id = team.label(advance("Plan A."), advance("Plan B."), FIX, hand_off())
    (asked,) = team.waiting_comments(issue, 1)
    assert all(text in asked.body for text in (f"@{MAINTAINER}", "Plan A.", "`@worktrain approve`"))

    assert "gave no reason" in team.say(issue, "@worktrain reject")
    team.say(issue, "@worktrain reject too big")
    assert "Plan B." in team.waiting_comments(issue, 2)[1].body
    assert "too big" in said(team.model.last("It breaks"))
    team.say(issue, "@worktrain approve")

    assert team.settled(run_id).state == "success"


@on("github")
def test_an_approval_that_was_written_before_the_gate_does_not_count(team):
    team.start(source={"allowApprovals": True}, workflowId=gated(team))
    planning = Hold(advance("Plan A."))
    issue, run_id = team.label(planning)
    team.forge.comment(issue, marked("Fine.", run_id, "waiting:approval:1"), by=STRANGER)
    team.forge.comment(issue, "@worktrain approve")
    planning.release()
    team.waiting_comments(issue, 2)

    assert "before WorkTrain had posted" in team.say(issue, "Unrelated.")
    assert team.site.run(run_id).state == "parked"


@on("github")
def test_by_default_only_the_operator_approves(team):
    team.start(workflowId=gated(team))
    issue, run_id = team.label()
    eventually(lambda: f"`worktrain session approve {run_id[:8]}`" in team.status(issue))

    assert "source.allowApprovals" in team.say(issue, "@worktrain approve")
    assert (team.site.run(run_id).state, team.forge.posts(issue, "waiting")) == ("parked", [])


@on("github")
def test_a_change_to_ci_configuration_always_needs_the_operator(team):
    team.start(source={"allowApprovals": True})
    issue, run_id = team.label(bash("mkdir -p .github/workflows; echo x > $_/ci.yml"), hand_off())
    eventually(lambda: "Only its operator" in team.status(issue))

    assert "no run waits at a gate" in team.say(issue, "@worktrain approve")
    assert team.site.run(run_id).state == "parked"


@on(*ALL_FORGES)
def test_a_refused_command_gets_one_reply_and_a_stranger_only_one_in_all(team):
    team.start()
    issue, run_id, _ = in_mid_run(team)

    for command in "approve", "retry":
        team.say(issue, f"@worktrain {command}")
        team.say(issue, f"@worktrain {command}", by=STRANGER)
    team.say(issue, "@worktrain stop", by=team.forge.add_bot())
    team.poll()

    gate, stranger, retry = (post.body for post in team.forge.posts(issue, "refused"))
    assert gate.startswith(f"@{MAINTAINER} **WorkTrain** did nothing: ")
    assert ("no run waits at a gate" in gate, "is still running" in retry) == (True, True)
    assert stranger.startswith(f"@{STRANGER} ")
    assert team.site.run(run_id).state == "running"


@on("github")
def test_a_reply_that_cannot_be_posted_does_not_stop_the_poll(team):
    team.start()
    issue, run_id, _ = in_mid_run(team)
    eventually(lambda: team.status(issue))
    team.forge.fail("POST", "/comments$", Answer(403, {"message": "Locked"}))

    assert "no run waits" in team.say(issue, "@worktrain approve")
    team.say(issue, "@worktrain stop")

    assert team.settled(run_id).reason == "stopped"


@pytest.mark.parametrize("polled", [True, False])
def test_stop_on_the_issue_reaches_the_round_on_its_pull_request(on_github, polled):
    on_github.start()
    pull = on_github.open_pull()
    head = on_github.repo.tip(pull.branch)
    run_id, working = on_github.in_mid_round(pull)

    on_github.forge.comment(on_github.issue, "@worktrain stop")
    on_github.poll() if polled else working.release()

    assert on_github.settled(run_id).reason == "stopped"
    assert (on_github.poll(), on_github.repo.tip(pull.branch)) == ([], head)
    assert "was stopped before" in on_github.forge.replies(pull)[0][2]


@pytest.mark.parametrize("reason", ["stopped", "pull_closed"])
def test_stop_on_the_pull_request_or_closing_it_reaches_the_run_on_its_issue(on_github, reason):
    on_github.start()
    pull = on_github.open_pull()
    on_github.model.plan("It breaks", working := Hold())
    on_github.site.cleanup.callback(working.release)
    run_id = on_github.ask_again()
    working.wait_until_reached()

    STOPS[reason.removeprefix("pull_")](on_github.forge, pull)

    assert on_github.poll() == []
    assert on_github.settled(run_id).reason == reason


def test_stop_on_a_pull_request_with_no_run_starts_no_round(on_github):
    on_github.start()
    pull = on_github.open_pull()

    on_github.forge.comment(pull, "@worktrain stop")

    assert on_github.poll() == []
    assert "no run is going" in on_github.forge.posts(pull, "refused")[0].body


def test_closing_a_pull_request_stops_its_review(team):
    team.on_pulls()
    team.start()
    eventually(lambda: (s := team.site.query(trigger_state.load, "pulls")) and s.polled_at)
    pull, run_id = team.propose({"app.py": "theirs\n"}, working := Hold())
    team.site.cleanup.callback(working.release)
    working.wait_until_reached()

    team.forge.update(pull, open=False)
    team.poll()

    assert team.settled(run_id).reason == "closed"
