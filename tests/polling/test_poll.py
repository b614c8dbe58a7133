"""Polling loses nothing and repeats nothing, whatever the forge and the daemon do."""

import json
import random
import threading

import pytest

from tests.support.clock import FakeClock
from tests.support.forge import MAINTAINER, Answer
from tests.support.gitlab import FakeGitLab
from tests.support.waiting import eventually
from tests.support.watching import SECRET, forge_trigger
from workrail_actors.daemon import Daemon
from workrail_actors.forges.api import iso
from workrail_actors.store import inbox, trigger_state

on_github = pytest.mark.parametrize("forge", ["github"], indirect=True)


def test_250_items_that_change_within_one_second_give_250_runs(forge, daemon):
    issues = [forge.open_issue(age=30) for _ in range(250)]
    daemon.start("labeled", labelFilter="ai")
    forge.frozen_at = forge.now()
    for issue in issues:
        forge.label(issue, "ai")
    forge.frozen_at = None
    forge.fail("GET", r"/\d+/issues$", Answer(502))  # the second page

    assert daemon.poll() == []
    assert len({run.item for run in daemon.poll()}) == len(daemon.poll()) == 250


@on_github
def test_an_idle_repository_costs_no_quota(forge, daemon, site):
    forge_trigger(site, forge, "pulls", "opened updated comment", pulls=True)
    daemon.start("opened updated labeled comment", labelFilter="ai")
    forge.open_issue(labels=["ai"])
    forge.open_pull()
    daemon.poll()
    remaining = forge.remaining

    for _ in range(3):
        daemon.poll()
        daemon.wait(60)

    assert forge.remaining == remaining


def test_under_100_requests_polls_are_skipped_until_the_reset_and_nothing_is_lost(
    forge, daemon, site
):
    daemon.start()
    cursor = daemon.watch().cursor
    forge.open_issue()
    forge.remaining = 99

    assert daemon.poll() == []
    calls = len(forge.calls)
    assert daemon.poll() == []
    assert (len(forge.calls), daemon.watch().cursor) == (calls, cursor)
    assert iso(forge.reset) in site.event("poll_failed")["reason"]

    daemon.wait(3600)
    assert len(daemon.poll()) == 1
    assert daemon.watch().error is None


@pytest.mark.parametrize("answer", [None, Answer(503, b"down"), Answer(200, [{"id": "odd"}])])
def test_what_happens_while_the_forge_fails_from_the_first_start_still_fires(forge, daemon, answer):
    forge.open_issue(age=30)
    forge.fail("GET", "/issues$", answer, times=99)
    daemon.start()
    forge.open_issue("During")
    daemon.wait(1000)
    assert daemon.poll() == []

    forge.mend()
    assert [run.goal for run in daemon.poll()] == ["#2: During"]


def test_a_webhook_that_is_accepted_during_the_first_start_fires(hub, site, monkeypatch):
    clock, router = FakeClock(), Daemon._router

    def slowly(daemon):
        issue = hub.forge.open_issue(labels=["worktrain"])
        headers, body = hub.forge.webhook(issue, "labeled", MAINTAINER)
        url = f"http://127.0.0.1:{daemon.port}/webhook/issues"
        assert site.http.post(url, data=body, headers=headers).status_code == 202
        clock.advance(1)
        return router(daemon)

    monkeypatch.setattr(Daemon, "_router", slowly)
    hub.on_issues()

    site.start_here(clock)

    assert site.event("trigger_decided")["outcome"] == "fired"


@pytest.mark.parametrize("skew", [-1000, 1000])
def test_the_forges_clock_is_the_one_that_counts(forge, daemon, skew):
    forge.skew = skew
    forge.open_issue(age=30)
    daemon.start()
    forge.open_issue("New")

    assert [run.goal for run in daemon.poll()] == ["#2: New"]


def test_a_rejected_token_is_told_to_the_operator_once(forge, daemon, site):
    daemon.start()
    forge.tokens.clear()
    daemon.poll()
    daemon.poll()

    (notice,) = site.query(lambda db: inbox.listing(db, unread_only=False))
    assert "'watch' cannot poll" in notice.message
    assert "expired or revoked" in daemon.watch().error


def test_a_forge_that_hangs_delays_no_other_trigger_and_no_webhook(forge, daemon, site):
    with FakeGitLab() as slow:
        slow.fail("GET", "", hold=threading.Event())
        forge_trigger(site, slow, "slow")
        daemon.start()
        eventually(lambda: slow.calls)

        webhook = slow.webhook(slow.open_issue(), "opened", MAINTAINER, SECRET)
        assert daemon.deliver(*webhook, "slow").status_code == 202
        assert len(daemon.hook(forge.open_issue(), "opened", MAINTAINER)) == 1


def test_a_full_queue_delays_items_in_order_and_drops_none(forge, daemon, site):
    daemon.start(top={"maxQueueDepth": 2})
    issues = [forge.open_issue() for _ in range(4)]
    runs = daemon.poll()
    assert len(runs) == 2
    assert daemon.why(issues[2]) == "the queue is full, with 2 runs"

    daemon.wait(1000)
    daemon.poll()
    for run in runs:
        site.order(run.id, "kill")
    assert [run.goal[:2] for run in daemon.poll()] == ["#1", "#2", "#3", "#4"]


def test_a_renamed_repository_goes_on_and_another_one_starts_afresh(forge, daemon, site):
    daemon.start()
    forge.open_issue()
    daemon.poll()
    forge.rename("acme/store")
    forge.open_issue()
    assert len(daemon.poll()) == 2

    forge.open_issue()
    forge_trigger(site, forge)
    daemon.wait(5)
    daemon.reload()
    assert len(daemon.poll()) == 3

    forge.repository_id += 10
    forge.items.clear()
    daemon.reload()
    forge.open_issue("Number one again")
    assert [run.goal for run in daemon.poll()[3:]] == ["#1: Number one again"]


def test_workrails_state_is_taken_over_so_that_switching_repeats_and_loses_nothing(
    forge, daemon, site
):
    forge.open_issue("Before its last poll", age=5000, labels=["ai"])
    done = forge.open_issue("During its last poll", age=999, labels=["ai"])
    forge.open_issue("Between the two", age=500, labels=["ai"])
    state = {"processedIds": [str(done.id)], "lastPollAt": iso(forge.now() - 1000)}
    (site.state / "polled-events").mkdir()
    (site.state / "polled-events" / "watch.json").write_text(json.dumps(state))

    daemon.start("opened updated", labelFilter="ai")

    assert [run.goal for run in daemon.poll()] == ["#3: Between the two"]


def test_the_context_and_the_goal_template_have_workrails_names(forge, daemon):
    on_gitlab = isinstance(forge, FakeGitLab)
    template = "{{$.iid}} {{$.author.username}}" if on_gitlab else "{{$.number}} {{$.user.login}}"
    daemon.start(pulls=True, top={"goalTemplate": template})
    pull = forge.open_pull("Mend", body=f"{'long ' * 2000}{forge.token} \ud800")
    daemon.poll()

    request = daemon.request()
    names = (
        "mrId mrIid mrTitle mrUrl mrAuthorUsername"
        if on_gitlab
        else ("itemId itemNumber itemTitle itemUrl itemAuthorLogin")
    )
    values = [request.context[name] for name in names.split()]
    assert values == [pull.id, 1, "Mend", forge.html_url(pull), MAINTAINER]
    assert (request.goal, request.context["prBranch"]) == (f"1 {MAINTAINER}", "topic")
    assert request.material["description.md"].endswith("long [secret] ?")


def test_an_answer_that_lags_within_one_second_repeats_nothing(forge, daemon):
    daemon.start("opened updated", pulls=True, labelFilter="ai")
    forge.frozen_at = forge.now()
    pull = forge.open_pull()
    shape = forge.item_json if isinstance(forge, FakeGitLab) else forge.pull_json
    stale = shape(pull)
    forge.push(pull)
    unlabelled = shape(pull)
    forge.label(pull, "ai")
    forge.frozen_at = None
    daemon.hook(pull, "labeled", MAINTAINER)
    forge.fail("GET", "/(pulls|merge_requests)$", Answer(200, [stale]))
    assert len(daemon.poll()) == len(daemon.poll()) == 1

    forge.fail("GET", "/(pulls|merge_requests)/1$", Answer(200, unlabelled))
    daemon.hook(pull, "labeled", MAINTAINER)
    assert len(daemon.poll()) == 1


@pytest.mark.parametrize("seed", range(2))
def test_any_mix_of_polls_faults_and_repeated_webhooks_gives_one_run_a_request(forge, daemon, seed):
    chance, deliveries, asked = random.Random(seed), [], []
    unlabelled = [forge.open_issue(age=30) for _ in range(40)]
    daemon.start("opened updated labeled comment", labelFilter="ai")
    labelled = []
    for _ in range(80):
        match chance.choice(["label", "mention", "chat", "poll", "webhook", "fault", "wait"]):
            case "label":
                labelled.append(issue := unlabelled.pop())
                forge.label(issue, "ai")
                deliveries.append(forge.webhook(issue, "labeled", MAINTAINER, SECRET))
                asked.append(issue.number)
            case "mention" | "chat" as what if labelled:
                issue = chance.choice(labelled)
                comment = forge.comment(issue, "@worktrain" if what == "mention" else "Hello")
                deliveries.append(forge.webhook(issue, "created", MAINTAINER, SECRET, comment))
                asked += [issue.number] * (what == "mention")
            case "poll":
                daemon.poll()
            case "webhook" if deliveries:
                daemon.deliver(*chance.choice(deliveries))
            case "fault":
                where = chance.choice(
                    ["issues$", "events$", "comments$|notes$", "permission|members"]
                )
                forge.fail("GET", where, chance.choice([None, Answer(502)]))
            case "wait":
                daemon.wait(chance.choice([1, 70, 500]))
    forge.mend()

    items = [run.item for run in daemon.poll()]
    # A mention on the item of the one started run is a message to it.
    told = "SELECT item FROM steering JOIN runs ON runs.id = run_id"
    items += daemon.site.query(lambda db: [item for (item,) in db.execute(told)])
    assert sorted(int(item.rpartition("/")[2]) for item in items) == sorted(asked)


def test_long_closed_items_are_forgotten_and_reopening_one_repeats_nothing(forge, daemon, site):
    daemon.start("opened comment")
    closed, still_open = forge.open_issue(), forge.open_issue()
    mention = forge.comment(closed, "@worktrain hello")
    daemon.poll()
    forge.update(closed, open=False)
    daemon.wait(100)
    daemon.poll()
    daemon.wait(trigger_state.MEMORY_S + 1000)
    daemon.poll()

    assert site.query(trigger_state.item_memory, "watch", "issue", still_open.number)
    assert not site.query(trigger_state.item_memory, "watch", "issue", closed.number)
    forge.update(closed, open=True)
    mention.updated = forge.now()
    assert len(daemon.poll()) == 3
    assert "nothing new" in daemon.why(closed)
    forge.comment(closed, "@worktrain again")
    assert len(daemon.poll()) == 4


def test_a_push_makes_its_trigger_forget_those_of_long_ago(site):
    site.trigger()
    store = site.start_here().service.store
    pushes = [("old", 0), ("recent", 100), ("new", trigger_state.MEMORY_S + 1)]
    store.write(lambda db: [trigger_state.record_push(db, sha, "fix", at) for sha, at in pushes])

    assert [site.query(trigger_state.pushed_by_us, sha) for sha, _ in pushes] == [False, True, True]
