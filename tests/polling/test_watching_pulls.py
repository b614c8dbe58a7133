"""Our pull requests are watched until they end, and the stats say what became of them."""

import json

import pytest

from tests.support.forge import MAINTAINER, STRANGER, Answer
from tests.support.model import advance
from tests.support.openapi import check_calls
from tests.support.waiting import eventually
from workrail_actors.actors import pull_watcher


def test_a_pull_request_is_watched_until_it_is_merged(tending):
    tending.start()
    forge, pull = tending.forge, tending.open_pull()

    def seen():
        tending.poll()
        record = tending.record(pull)
        return record.state, record.ci, record.review

    forge.report_ci(pull.branch, "lint", "success")
    forge.report_ci(pull.branch, "test", "pending")
    forge.submit_review(pull, "approve", "Fine.", by=STRANGER)
    assert seen() == ("open", "pending", None)
    forge.report_ci(pull.branch, "test", "cancelled")
    assert seen() == ("open", "incomplete", None)
    forge.report_ci(pull.branch, "test", "success")
    forge.submit_review(pull, "approve", "Fine.")
    assert seen() == ("open", "passed", "approved")
    forge.merge(pull)
    assert seen()[0] == "merged"

    record = tending.record(pull)
    assert (record.head, record.edited) == (tending.repo.tip(pull.branch), False)
    assert tending.site.events("poll_failed") == []


def test_an_idle_pull_request_costs_no_github_quota(on_github):
    on_github.start()
    forge, pull = on_github.forge, on_github.open_pull()
    forge.report_ci(pull.branch, "test", "success")
    forge.submit_review(pull, "request_changes", "No.", by=STRANGER)
    forge.submit_review(pull, "request_changes", "No.", by="lint[bot]")
    on_github.poll()
    remaining, asked = forge.remaining, len(forge.called("GET", "/check-runs$"))

    on_github.poll()

    assert (forge.remaining, len(forge.called("GET", "/check-runs$"))) == (remaining, asked + 1)
    assert {"checks/list-for-ref", "repos/get-combined-status-for-ref"} <= check_calls(forge)


def test_quiet_pull_requests_take_turns_and_one_that_has_changed_is_read_each_time(
    on_github, monkeypatch
):
    monkeypatch.setattr(pull_watcher, "QUIET_PER_TICK", 1)
    on_github.start()
    forge = on_github.forge
    lively, *quiet = (on_github.open_pull(title=title) for title in "ABC")
    for pull in quiet:
        pull.updated -= 2 * pull_watcher.QUIET_AFTER_S

    def read():
        forge.calls.clear()
        on_github.poll()
        return [p.number for p in (lively, *quiet) if forge.called("GET", f"/pulls/{p.number}$")]

    # The end of the last run wakes the watcher, which then reads them all.
    eventually(lambda: read() == [lively.number, quiet[1].number])

    assert [read() for _ in range(4)] == [[lively.number, pull.number] for pull in quiet * 2]


def test_a_webhook_is_enough_to_learn_of_a_merge_though_the_token_cannot_read_ci(on_github, site):
    on_github.forge.fail("GET", "/check-runs$", Answer(403, {"message": "No Checks"}), times=9)
    on_github.start()
    forge, pull = on_github.forge, on_github.open_pull()
    on_github.poll()
    on_github.poll()
    assert len(forge.called("GET", "/check-runs$")) == 1
    assert "No Checks" in site.event("operator_notified")["message"]

    forge.merge(pull)
    headers, body = forge.webhook(pull, "closed", MAINTAINER)
    assert site.http.post(f"{site.url}/webhook/issues", data=body, headers=headers).ok

    eventually(lambda: on_github.record(pull).state == "merged")


def test_a_runs_status_says_what_became_of_its_pull_request(on_github, site):
    on_github.start()
    pull = on_github.open_pull()
    (run,), url = site.all_runs(), on_github.forge.html_url(pull)
    assert f"{url} is open" in site.cli("status", run.id).stdout

    on_github.forge.merge(pull)
    on_github.poll()

    assert f"{url} is merged" in site.cli("status", run.id).stdout
    assert json.loads(site.cli("status", run.id, "--json").stdout)["pullRequestState"] == "merged"


def test_stats_count_each_outcome_and_the_cost_of_runs_that_opened_nothing(on_github, site):
    on_github.start()
    forge = on_github.forge
    forge.writers.add("rita")
    untouched, edited = on_github.open_pull(title="A"), on_github.open_pull(title="B")
    closed, _ = on_github.open_pull(title="C", by="rita"), on_github.open_pull(title="D")
    assert on_github.open_pull(advance("It works."), title="E", by="rita") is None
    on_github.repo.push(edited.branch, {"theirs.txt": "x\n"}, onto=edited.branch)
    for pull, wait_s in (untouched, 100), (edited, 300):
        forge.merge(pull)
        pull.merged = on_github.record(pull).opened_at + wait_s
    forge.update(closed, open=False)
    on_github.poll()
    costs = [run.cost_usd for run in site.all_runs()]

    stats = json.loads(site.cli("stats", "--by", "requester", "--json").stdout)

    groups = {group["requester"]: group for group in stats.pop("groups")}
    assert stats == {
        "opened": 4,
        "merged": 2,
        "closed": 1,
        "open": 1,
        "mergedUneditedShare": 0.5,
        "costUsd": pytest.approx(sum(costs), abs=1e-6),
        "costPerMergedUsd": pytest.approx(sum(costs) / 2, abs=1e-6),
        "medianSecondsToMerge": pytest.approx(200, abs=1),
    }
    assert (groups["maria"]["opened"], groups["rita"]["costPerMergedUsd"]) == (3, None)
    assert groups["rita"]["costUsd"] == pytest.approx(costs[2] + costs[4], abs=1e-6)
    row = site.cli("stats", "--by", "repository").stdout.splitlines()[1]
    assert row.split()[:5] == ["acme/shop", "4", "2", "1", "1"]
    later = json.loads(site.cli("stats", "--since", "2999-01-01", "--json").stdout)
    assert (later["opened"], later["costUsd"]) == (0, 0)
    listed = json.loads(site.cli("session", "list", "--json").stdout)["sessions"]
    assert [(run["pullRequestUrl"], run["requester"]) for run in (listed[0], listed[-1])] == [
        (None, "rita"),
        (forge.html_url(untouched), "maria"),
    ]
    headers = {"Authorization": f"Bearer {site.settings.token_file.read_text()}"}
    metrics = site.http.get(f"{site.console_url}/metrics", headers=headers).text
    assert 'worktrain_pull_requests{state="merged"} 2.0' in metrics
    assert "worktrain_pull_requests_unedited_ratio 0.5" in metrics
    page = site.http.get(f"{site.console_url}/stats?by=requester", headers=headers).text
    for text in "Merged<b>2</b>", "Unedited<b>50%</b>", "<td>rita</td>", "2 merged, 1 open":
        assert text in page

    forge.update(closed, open=True)
    on_github.poll()
    assert on_github.record(closed).state == "open"
