"""An issue has at most one open pull request, and asking again continues it."""

from uuid import uuid4

import pytest

from tests.support.forge import OPERATOR, STRANGER
from tests.support.model import Hold, bash, results, said
from tests.support.shop import hand_off
from tests.support.team import ALL_FORGES, on
from tests.support.waiting import eventually
from workrail_actors.forges.markers import marked
from workrail_actors.store import pulls

FIX = bash("echo new > app.py")
MORE = bash("cat ~/at-setup app.py; echo more > more.py")


def open_unknown_pull(team, issue, by=OPERATOR, branch=None, **fields):
    """A pull request from a run that the database has never held."""
    run_id = str(uuid4())
    branch = branch or f"worktrain/{run_id}"
    head = team.repo.push(branch, {"earlier.py": "kept\n"})
    body = marked(f"Closes #{issue}\n\nDone.", run_id, "pull")
    return team.forge.open_pull(
        body=body, by=by, head=head, branch=branch, follows_branch=True, **fields
    )


@on(*ALL_FORGES)
def test_labelling_again_adds_a_commit_to_the_open_pull_request(team):
    team.start(setup="cp app.py $HOME/at-setup")
    issue, first = team.label(FIX, hand_off())
    team.settled(first)
    team.model.plan("It breaks", MORE, hand_off())

    second = team.relabel(issue)

    assert team.settled(second).state == "success"
    (pull,) = team.forge.pulls
    assert team.repo.changed(pull.branch) == ["app.py", "more.py"]
    assert team.repo.tip(f"{pull.branch}^") == team.checkout(first).commit_id
    request = team.model.last("It breaks")
    # Setup has the network, so it ran on the base and not on the earlier agent's code.
    assert results(request)[0]["content"].split() == ["old", "new"]
    assert "An earlier run has opened a pull request" in said(request)
    assert team.repo.tip(pull.branch)[:8] in team.status(issue)
    assert f"latest follow-up, {team.repo.tip(pull.branch)[:12]}" in pull.body


def test_a_pull_request_that_the_database_does_not_know_is_continued(team):
    team.start()
    issue = team.forge.open_issue()
    pull = open_unknown_pull(team, issue.number)
    team.model.plan("It breaks", FIX, hand_off())

    team.forge.label(issue, "worktrain")
    (run_id,) = team.poll()

    assert team.settled(run_id).state == "success"
    assert team.forge.pulls == [pull]
    assert team.repo.changed(pull.branch) == ["app.py", "earlier.py"]

    eventually(lambda: team.site.query(pulls.still_open))
    team.model.plan("Follow up", MORE)
    team.forge.comment(pull, "@worktrain one more file")
    team.poll()
    team.settled(eventually(lambda: team.site.all_runs()[1:])[0].id)
    assert team.repo.changed(pull.branch) == ["app.py", "earlier.py", "more.py"]


@on("gitlab")
@pytest.mark.parametrize(
    "unlike",
    [{"by": STRANGER}, {"fork": True}, {"branch": "release"}, {"open": False}, {"issue": 11}],
    ids=str,
)
def test_no_other_pull_request_is_continued(team, unlike):
    team.start()
    other = open_unknown_pull(team, **{"issue": 1} | unlike)

    issue, run_id = team.label(FIX, hand_off())

    assert (issue.number, team.settled(run_id).state) == (1, "success")
    assert [pull.branch for pull in team.forge.pulls] == [other.branch, f"worktrain/{run_id}"]
    assert team.repo.tip(other.branch) == other.head


@on("github")
def test_one_that_appears_during_the_run_keeps_a_second_from_being_opened(team):
    team.start()
    working = Hold(hand_off())
    issue, run_id = team.label(FIX, working)
    working.wait_until_reached()
    pull = open_unknown_pull(team, issue.number)

    working.release()

    assert "already has an open pull request" in team.settled(run_id).detail
    assert (team.forge.pulls, team.repo.branches()) == ([pull], ["main", pull.branch])
    team.forge.update(pull, open=False)
    assert team.site.order(run_id, "retry").ok
    assert team.settled(run_id).state == "success"


@on("github")
def test_one_whose_description_a_person_has_rewritten_is_continued(team):
    team.start()
    issue, first = team.label(FIX, hand_off())
    team.settled(first)
    (pull,) = team.forge.pulls
    pull.body = f"In my own words. Fixes #{issue.number}"
    team.model.plan("It breaks", bash("echo more > more.py"), hand_off())

    assert team.settled(team.relabel(issue)).state == "success"

    assert (team.forge.pulls, team.repo.changed(pull.branch)) == ([pull], ["app.py", "more.py"])


@on("github")
def test_a_pull_request_whose_agent_calls_it_related_to_an_issue_is_not_that_issues(team):
    keys = {"token": team.forge.token, "forge": "github", "baseUrl": team.forge.api_url}
    team.over_http()
    team.on_webhooks(autoOpenPR=True, delivery=keys)
    team.start()
    issue = team.forge.open_issue()
    words = hand_off(prBody=f"Tidied.\n\nRelated to #{issue.number}")
    team.settled(team.site.submit("Tidy up", MORE, words))
    team.model.plan("It breaks", FIX, hand_off())

    team.forge.label(issue, "worktrain")
    _, run_id = team.poll()

    assert team.settled(run_id).state == "success"
    changed = [team.repo.changed(pull.branch) for pull in team.forge.pulls]
    assert changed == [["more.py"], ["app.py"]]
