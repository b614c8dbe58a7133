"""A forge that lacks an endpoint or a field loses no request, and lets no stranger in."""

import json

import pytest

from tests.support.forge import MAINTAINER, STRANGER, Answer
from tests.support.github import FakeGitHub
from tests.support.gitlab import FakeGitLab
from tests.support.waiting import eventually
from tests.support.watching import forge_trigger

EXTRAS = "/graphql$|/versions$|/pulls/\\d+/(comments|reviews)$"
FIELDS = {"node_id", "pushed_at", "clone_url", "http_url_to_repo", "default_branch"}


def without(data, fields):
    if isinstance(data, dict):
        return {key: without(value, fields) for key, value in data.items() if key not in fields}
    return [without(entry, fields) for entry in data] if isinstance(data, list) else data


class Sparse:
    lacks = FIELDS

    def serve(self, call):
        answer = super().serve(call)
        answer.json = without(answer.json, self.lacks)
        return answer


@pytest.fixture(params=[FakeGitHub, FakeGitLab], ids=["github", "gitlab"])
def forge(request):
    with type("SparseForge", (Sparse, request.param), {})() as forge:
        for method in "GET", "POST":
            forge.fail(method, EXTRAS, Answer(404, {"message": "Not Found"}), times=10**6)
        yield forge


@pytest.mark.parametrize("lacks", [FIELDS, FIELDS - {"node_id"}], ids=["no-id", "no-graphql"])
def test_a_label_gets_a_strangers_pull_request_reviewed(forge, daemon, lacks):
    forge.lacks = lacks
    known = forge.open_pull("Known", by=STRANGER, fork=True, age=30)
    daemon.start("labeled", pulls=True, labelFilter="ai")
    new = forge.open_pull("New", by=STRANGER, fork=True)
    daemon.wait(5)
    forge.label(known, "ai")
    forge.label(new, "ai")
    daemon.wait(5)
    forge.comment(known, "Thanks!", by=STRANGER)

    assert sorted(run.goal[1:] for run in daemon.poll()) == ["1: Known", "2: New"]


@pytest.mark.parametrize("change", ["edit", "push"])
def test_a_strangers_change_after_the_label_still_stops_the_run(forge, daemon, change):
    known = forge.open_pull(by=STRANGER, fork=True, age=30)
    daemon.start("labeled", pulls=True, labelFilter="ai")
    new = forge.open_pull(by=STRANGER, fork=True)
    for pull in known, new:
        daemon.wait(5)
        forge.label(pull, "ai")
        daemon.wait(2)
        forge.push(pull) if change == "push" else forge.edit(pull, by=STRANGER, body="Planted.")

    assert daemon.poll() == []
    assert all("afterwards" in daemon.why(pull) for pull in (known, new))


def test_edits_and_mentions_fire_though_comments_have_no_link(forge, daemon):
    issue = forge.open_issue(age=30)
    daemon.start("updated comment")
    forge.edit(issue, body="More.")
    for text in "@worktrain one", "@worktrain two":
        forge.comment(issue, text, html_url=None)

    assert len(daemon.poll()) == 3


def test_a_webhook_need_not_name_its_repository(forge, daemon, site):
    forge_trigger(site, forge, "open")
    del site.triggers["open"]["hmacSecret"]
    daemon.start(labelFilter="other")
    issue = forge.open_issue()
    headers, body = forge.webhook(issue, "opened", MAINTAINER)
    payload = without(json.loads(body), {"repository", "project"})

    assert daemon.deliver(headers, json.dumps(payload), "open").status_code == 202
    assert eventually(site.all_runs)
