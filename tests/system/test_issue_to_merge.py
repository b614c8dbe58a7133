"""One issue goes all the way to its merge on each forge, with `kill -9` at each stage."""

import json
import signal
import time

import pytest

from tests.support.github import FakeGitHub
from tests.support.model import Hold, advance, bash, said
from tests.support.openapi import check_calls
from tests.support.shop import hand_off
from tests.support.tending import append
from tests.support.waiting import eventually
from workrail_actors.demo.model import call
from workrail_actors.store import trigger_state


@pytest.mark.timeout(400)
def test_an_issue_reaches_its_merge_with_one_run_for_each_cause_despite_kill_9(tending, site):
    forge, repo, model = tending.forge, tending.repo, site.model

    def crash_at(condition):
        found = eventually(condition)
        site.stop(signal.SIGKILL)
        return found

    def crash_in_model_call(hold):
        hold.wait_until_reached()
        site.stop(signal.SIGKILL)
        hold.release()
        site.start()

    def settled(count):
        return tending.settled(eventually(lambda: site.all_runs()[count - 1 :])[0].id)

    tending.on_issues(checks="grep -q new app.py")
    trigger = site.triggers["issues"]
    site.trigger("issues", **trigger | {"source": trigger["source"] | {"pollIntervalSeconds": 1}})
    site.start()
    eventually(lambda: (state := site.query(trigger_state.load, "issues")) and state.polled_at)

    # A question, which is answered while the daemon is dead.
    question = call("ask_requester", question="Old or new?")
    model.plan("It breaks", question, bash("printf 'new\\ntwo\\n' > app.py"), hand_off())
    issue = forge.open_issue(labels=["worktrain"])
    crash_at(lambda: forge.posts(issue, "waiting"))
    forge.comment(issue, "New, please.")
    site.start()

    # The pull request. Its CI goes red before the daemon is back.
    (pull,) = crash_at(lambda: forge.pulls)
    assert "New, please." in said(model.last("It breaks"))
    edit, submit = append("three")
    model.plan("Follow up", edit, working := Hold(), submit)
    forge.report_ci(pull.branch, "test", "failure", "Three is missing.")
    site.start()
    crash_in_model_call(working)
    settled(2)
    assert "Three is missing." in said(model.last("Follow up"))
    forge.report_ci(pull.branch, "test", "success")

    # A review with two threads. The daemon dies at the first reply.
    model.plan("Follow up", *append("four", "Renamed.", "It is needed."))
    inline = [("app.py", 1, "Rename this."), ("app.py", 2, "@worktrain why?")]
    forge.submit_review(pull, "request_changes", "Not yet.", inline=inline)
    crash_at(lambda: forge.replies(pull))
    reviewed = repo.tip(pull.branch)

    # A conflict. The daemon dies in the middle of it, and again at the push.
    resolve = bash("git show HEAD^1:app.py HEAD^2:app.py > app.py")
    model.plan("Follow up", resolve, working := Hold(), advance())
    main = repo.push("main", {"app.py": "main\n", "other.py": "theirs\n"})
    site.start()
    crash_in_model_call(working)
    crash_at(lambda: repo.tip(pull.branch) != reviewed)
    site.start()
    settled(4)
    assert [repo.tip(f"{pull.branch}^{n}") for n in (1, 2)] == [reviewed, main]
    assert repo.read(pull.branch, "app.py").split() == ["new", "two", "three", "four", "main"]
    assert repo.tip(f"{pull.branch}~4") == repo.tip("main^")

    # A person merges it while the daemon is dead.
    site.stop(signal.SIGKILL)
    forge.merge(pull)
    site.start()
    eventually(lambda: tending.record(pull).state == "merged")

    runs = site.all_runs()
    assert [run.state for run in runs] == ["success"] * 4
    for run, cause in zip(runs, ("It breaks", "CI fails", "maria", "it conflicts"), strict=True):
        assert cause in run.goal
    assert (len(forge.pulls), len(forge.posts(issue, "waiting"))) == (1, 1)
    assert (len(forge.posts(issue, "status")), len(forge.posts(pull, "status"))) == (1, 3)
    replies = [(line, body.split("\n")[0]) for _, line, body in forge.replies(pull)]
    assert replies == [(1, "Renamed."), (2, "It is needed.")]
    stats = json.loads(site.cli("stats", "--json").stdout)
    assert [stats[key] for key in ("opened", "merged", "closed", "open")] == [1, 1, 0, 0]
    cost_usd = sum(run.cost_usd for run in runs)
    assert stats["costUsd"] == stats["costPerMergedUsd"] == pytest.approx(cost_usd)
    assert (cost_usd > 0, stats["mergedUneditedShare"]) == (True, 1)
    assert 0 < stats["medianSecondsToMerge"] < time.time() - runs[0].created_at
    assert site.events("actor_restarted") == site.events("poll_failed") == []
    if isinstance(forge, FakeGitHub):
        assert check_calls(forge) >= {
            *("pulls/create", "pulls/update", "pulls/create-reply-for-review-comment"),
            *("checks/list-for-ref", "repos/get-combined-status-for-ref", "pulls/list-reviews"),
            "actions/download-job-logs-for-workflow-run",
        }
