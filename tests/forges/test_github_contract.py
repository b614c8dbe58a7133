"""We, and our fake, against what GitHub publishes."""

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from jsonschema import ValidationError

from tests.support.forge import MAINTAINER, STRANGER, Answer, route
from tests.support.github import FakeGitHub, github_delivery
from tests.support.openapi import check_calls, octokit_json
from tests.support.waiting import eventually
from tests.support.watching import SECRET, Watching, forge_trigger
from workrail_actors.forges.api import parse_time
from workrail_actors.store import intake, trigger_state


def test_our_requests_and_the_fakes_replies_match_the_openapi_description(github, site):
    key = rsa.generate_private_key(65537, 2048)
    github.app_public_key = key.public_key()
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (site.state / "app.pem").write_bytes(key.private_bytes(*formats, serialization.NoEncryption()))
    app = {"token": None, "appId": github.app_id, "privateKey": "app.pem"}
    forge_trigger(site, github, "pulls", "opened comment", pulls=True, reviewerLogin="rita", **app)
    daemon = Watching(site, github)
    daemon.start("labeled comment", labelFilter="ai")
    issue = github.open_issue(body=None, by=None)
    pull = github.open_pull(by=STRANGER, fork=True, labels=["x"])
    github.edit(issue, title="Other")
    github.comment(issue, "Hello", by=None)
    for stream in "conversation", "inline", "review":
        github.comment(pull, "Hello", stream=stream)
    daemon.wait(5)
    github.label(issue, "ai")
    github.request_review(pull, "rita")
    daemon.hook(issue, "labeled", MAINTAINER)
    daemon.deliver(*github.webhook(pull, "review_requested", MAINTAINER, SECRET), "pulls")

    assert len(daemon.poll()) == 2
    assert check_calls(github) == {
        *("apps/get-repo-installation", "apps/create-installation-access-token"),
        *("repos/get", "repos/get-collaborator-permission-level"),
        *("issues/list-for-repo", "issues/get", "issues/list-events", "issues/list-comments"),
        *("pulls/list", "pulls/get", "pulls/list-reviews", "pulls/list-review-comments"),
    }

    del github.called("GET", "/issues/1$")[0].answer.json["title"]
    with pytest.raises(ValidationError):
        check_calls(github)


class Replay(FakeGitHub):
    """Serves each sample's own issue or pull, as GitHub would when the webhook arrives."""

    def __init__(self):
        super().__init__("Codertocat/Hello-World")
        self.repository_id, self.writers, self.samples = 186853002, {"Codertocat"}, {}
        self.skew = parse_time("2019-05-15T15:00:00Z") - self.now()

    @route("GET", r"{repo}/(?:issues|pulls)/(\d+)")
    def get_sample(self, call, number):
        # Some samples lack what the API always has.
        return {"state": "open"} | self.samples[int(number)]

    @route("GET", r"{repo}/(?:issues|pulls)/\d+/\w+")
    def list_nothing(self, call):
        return Answer(200, [])


def test_every_published_webhook_sample_gets_the_right_decision(site):
    events = octokit_json("webhooks-examples/api.github.com/index.json")
    samples = [(event["name"], payload) for event in events for payload in event["examples"]]
    expected = set()
    with Replay() as github:
        forge_trigger(site, github, "pulls", "opened", pulls=True)
        daemon = Watching(site, github)
        daemon.start("opened")
        for number, (event, payload) in enumerate(samples, 1):
            # Under a number of its own, each item is new to the triggers: it fires if it is fit to.
            if item := payload.get("issue") or payload.get("pull_request"):
                item["number"] = number
                github.samples[number] = item
                fit = item.get("state") != "closed" and not item.get("draft")
                ours = payload["repository"]["id"] == github.repository_id
                if fit and ours and "pull_request" not in item and "thread" not in event:
                    expected.add(("watch" if "issue" in payload else "pulls", number))
                elif "pull_request" in item:  # GitHub would serve the pull, which the sample lacks
                    github.samples[number] = github.pull_json(github.open_pull()) | {
                        "number": number
                    }
                    github.items.clear()
                    github.samples[number]["user"] = item["user"]
                    expected.add(("pulls", number))
            for trigger_id in "watch", "pulls":
                response = daemon.deliver(*github_delivery(event, payload, SECRET), trigger_id)
                assert response.status_code == 202, (event, response.text)
        eventually(lambda: not any(site.query(trigger_state.hints, t) for t in ("watch", "pulls")))

        requests = [site.query(intake.request_of, run.id) for run in site.all_runs()]
        assert sorted((r.trigger_id, r.origin.number) for r in requests) == sorted(expected)
        assert len(samples) > 300
        assert len(expected) > 60
        assert site.events("actor_restarted") == site.events("poll_failed") == []
