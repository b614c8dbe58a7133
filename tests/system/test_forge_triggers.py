"""Forge triggers and their commands, with real processes."""

import json
import signal
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.support.forge import MAINTAINER, STRANGER
from tests.support.github import FakeGitHub
from tests.support.gitlab import FakeGitLab
from tests.support.waiting import eventually
from tests.support.watching import SECRET, forge_trigger
from workrail_actors.store import trigger_state


def dump(site):
    with closing(sqlite3.connect(site.settings.database)) as db:
        return list(db.iterdump())


def polled_again(site):
    def polled_at():
        return (watch := site.query(trigger_state.load, "watch")) and watch.polled_at

    before = polled_at()
    eventually(lambda: polled_at() not in (before, None))


@pytest.mark.parametrize("kind", [FakeGitHub, FakeGitLab])
def test_an_issue_that_is_labelled_while_the_daemon_is_down_runs_once_after_it_starts(site, kind):
    forge = site.cleanup.enter_context(kind())
    issue, strange = forge.open_issue("Mend it", age=30), forge.open_issue(by=STRANGER, age=30)
    forge_trigger(site, forge, events="labeled", labelFilter="ai", pollIntervalSeconds=1)
    site.start()
    polled_again(site)
    site.stop(signal.SIGKILL)
    forge.label(issue, "ai")
    forge.label(strange, "ai", by=STRANGER)

    before = dump(site)
    rehearsal = site.cli("trigger", "test", "watch").stdout
    assert f"#1 would fire: {MAINTAINER} labelled it\n  goal: #1: Mend it" in rehearsal
    assert f"#2 would be skipped: {STRANGER} labelled it" in rehearsal
    assert dump(site) == before

    site.start()
    run = site.ended(site.event("trigger_fired")["sessionId"])
    polled_again(site)
    assert [(run.goal, run.state) for run in site.all_runs()] == [("#1: Mend it", "success")]
    assert f"(run {run.id[:8]}, success)" in site.cli("trigger", "why", "watch", "#1").stdout
    (decision,) = json.loads(site.cli("trigger", "why", "watch", "2", "--json").stdout)["decisions"]
    assert "has no write permission" in decision["reason"]


def test_a_webhook_is_kept_across_a_stop_that_interrupts_a_hanging_forge(site):
    forge = site.cleanup.enter_context(FakeGitHub())
    pull = forge.open_pull(by=STRANGER, fork=True, age=30)
    forge_trigger(site, forge, events="updated", pulls=True)
    site.start()
    eventually(lambda: (watch := site.query(trigger_state.load, "watch")) and watch.polled_at)
    forge.push(pull, by=MAINTAINER)  # only the webhook can say that it was not the stranger
    forge.fail("GET", "/pulls/1$", hold=threading.Event())
    headers, body = forge.webhook(pull, "synchronize", MAINTAINER, SECRET)

    assert site.http.post(f"{site.url}/webhook/watch", body, headers=headers).status_code == 202
    eventually(lambda: forge.called("GET", "/pulls/1$"))
    assert site.stop() == 0
    site.start_here()

    assert site.event("trigger_decided")["reason"] == f"{MAINTAINER} pushed to it"
