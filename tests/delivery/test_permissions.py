"""Tokens that may not do enough: `doctor` says so first, and a delivery says so at once."""

from functools import partial

import pytest

from tests.support.commands import as_json
from tests.support.connections import as_app
from tests.support.forge import STRANGER
from tests.support.model import bash, results
from tests.support.shop import Shop, hand_off
from tests.support.waiting import eventually
from workrail_actors.store import inbox


def access(site, status):
    findings = as_json(site, "doctor", status=status)["findings"]
    return [(f["verdict"], f["message"]) for f in findings if f["area"] == "access"]


def test_doctor_asks_the_remote_whether_the_token_may_push_and_pushes_nothing(either, site):
    server = either.over_http()
    either.on_issues()
    ((verdict, message),) = access(site, 0)
    assert (verdict, either.repo.branches()) == ("ok", ["main"])
    assert ("Workflows permission" in message) is either.forge.provider().startswith("github")

    server.read_only = True

    _, (verdict, message) = access(site, 1)
    assert verdict == "failed"
    assert "403" in message
    assert "Contents permission" in message or "Developer role" in message


def test_doctor_warns_of_a_classic_token_that_may_not_change_workflows(hub, site):
    hub.over_http()
    hub.on_issues()
    hub.forge.scopes = ["repo"]

    (_, reached), warning = access(site, 0)

    assert reached.endswith("It may push.")
    lacking = "issues: The token may not change workflow files. It needs the `workflow` scope."
    assert warning == ("warning", lacking)


def test_a_push_that_gets_403_is_reported_at_once_and_a_retry_delivers_it(hub, site):
    server = hub.over_http()
    server.read_only = True
    hub.on_issues()
    site.start_here()

    _, run_id = hub.label(bash("echo new > app.py"), hand_off())

    assert hub.settled(run_id).reason == "delivery_failed"
    assert hub.deliveries(run_id)["pull_request"].attempts == 1
    eventually(lambda: "may not push" in str(site.query(partial(inbox.listing, unread_only=False))))
    server.read_only = False
    assert site.order(run_id, "retry").ok
    eventually(lambda: site.run(run_id).state == "success")


def test_a_push_refused_for_a_workflow_file_names_the_permission(hub, site):
    hook = hub.repo.bare / "hooks" / "pre-receive"
    hook.write_text(
        "#!/bin/sh\necho 'refusing to allow a GitHub App to create or update workflow "
        "`.github/workflows/ci.yml` without `workflows` permission' >&2\nexit 1\n"
    )
    hook.chmod(0o755)
    hub.over_http()
    hub.on_issues()
    site.start_here()

    _, run_id = hub.label(
        bash("mkdir -p .github/workflows; date > .github/workflows/ci.yml"), hand_off()
    )
    eventually(lambda: site.run(run_id).state == "parked")
    assert site.order(run_id, "approve").ok

    assert "the Workflows permission (read and write)" in hub.settled(run_id).detail


def test_doctor_signs_in_with_the_delivery_token_of_a_trigger_that_has_a_source(either, site):
    either.on_pulls(delivery={"kind": "review", "token": "dummy-reviewers-token"})

    _, (verdict, message) = access(site, 1)
    assert verdict == "failed"
    assert "401" in message
    assert "Check delivery.token" in message

    either.forge.tokens["dummy-reviewers-token"] = "rita"

    ((verdict, message),) = access(site, 0)
    assert verdict == "ok"
    assert "delivery.token signs in as rita" in message


@pytest.mark.parametrize(
    ("kind", "scope", "lacking"),
    [
        ("review", "write:issue", "post reviews. It needs the `write:repository` scope."),
        ("comment", "write:repository", "comment. It needs the `write:issue` scope."),
    ],
)
@pytest.mark.parametrize("own_token", [True, False], ids=["delivery-token", "source-token"])
def test_doctor_fails_a_token_that_may_not_post_the_result(
    gitea, site, kind, scope, lacking, own_token
):
    # The stranger can read the repository, which is all that a reviewer's account needs.
    gitea.api("PUT", f"/collaborators/{STRANGER}", permission="read")
    reading = [f"read:{name}" for name in ("user", "repository", "issue") if name not in scope]
    token = gitea.server.new_token(STRANGER, [*reading, scope])
    if not own_token:
        gitea.token = token
    Shop(site, gitea).on_pulls(delivery={"kind": kind} | ({"token": token} if own_token else {}))

    failures = [message for verdict, message in access(site, 1) if verdict == "failed"]

    assert failures == [
        f"pulls: {'delivery.token' if own_token else 'The token'} may not {lacking}"
    ]


def test_no_run_can_read_an_apps_key_file_under_a_readable_folder(hub, site):
    key = site.root / "keys" / "app.pem"
    key.parent.mkdir()
    key.write_text(as_app(hub.forge).private_key.get_secret_value())
    (key.parent / "other").write_text("open")
    hub.on_issues()
    app = {"token": None, "appId": hub.forge.app_id, "privateKey": str(key)}
    site.triggers["issues"]["source"] |= app
    hub.on_webhooks(sandbox={"read": [str(key.parent)]})
    site.start_here()
    sizes = f"for f in {key.parent}/other {key}; do cat $f 2>/dev/null | wc -c; done"

    hub.settled(site.submit("Other", bash(f"{sizes} | xargs echo bytes"), hand_off()))

    assert results(site.model.last("Other"))[0]["content"].strip() == "bytes 4 0"
