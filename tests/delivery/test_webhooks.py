"""Callbacks, the operator's webhook, Slack, the inbox and `onComplete`."""

import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.clock import FakeClock
from tests.support.model import advance, bash, results, said
from tests.support.repository import git
from tests.support.shop import hand_off
from tests.support.waiting import eventually
from workrail_actors.demo.model import call

SECRET = "dummy-webhook-secret"
GIVE_UP = call("report_issue", kind="blocked", severity="fatal", summary="No way.")


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = self.rfile.read(int(self.headers["Content-Length"]))
        self.json = json.loads(self.body)
        self.server.calls.append(self)
        self.send_response(self.server.answers.pop(0) if self.server.answers else 200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.calls, server.answers = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_a_callback_is_signed_and_repeated_under_one_id_until_it_is_taken(shop, site, receiver):
    shop.on_webhooks(callbackUrl=f"{receiver.url}?key=dummy-query-key", hmacSecret=SECRET)
    receiver.answers.append(503)
    site.start_here(clock := FakeClock())

    run_id = site.submit("Do", advance("All done."), headers={"X-Gitlab-Token": SECRET})
    site.event("delivery_failed", run_id)
    assert site.run(run_id).state == "success"
    clock.advance(30)
    shop.settled(run_id)

    first, second = receiver.calls
    assert first.json == second.json
    assert second.json == {
        "sessionWorkspacePath": str(site.state / "worktrees" / run_id),
        "_tag": "success",
        "workflowId": "one-step",
        "stopReason": "end_turn",
        "lastStepNotes": "All done.",
        "triggerId": "hook",
        "sessionId": run_id,
        "deliveryId": second.headers["Idempotency-Key"],
    }
    digest = hmac.new(SECRET.encode(), second.body, hashlib.sha256).hexdigest()
    assert second.headers["X-WorkRail-Signature"] == f"sha256={digest}"
    assert second.path == "/hook?key=dummy-query-key"
    site.event("delivery_completed", run_id)
    attempts = [(e["outcome"], e["statusCode"]) for e in site.events("delivery_attempted")]
    assert attempts == [("http_error", 503), ("success", 200)]
    assert "dummy-query-key" not in str(site.events()) + site.query(
        lambda db: "".join(db.iterdump())
    )


def test_our_own_signed_calls_start_no_run_when_sent_back_to_their_trigger(shop, site, receiver):
    site.configure(WORKTRAIN_NOTIFY_WEBHOOK=receiver.url)
    shop.on_webhooks(callbackUrl=receiver.url, hmacSecret=SECRET)
    site.start_here()
    shop.settled(site.submit("Do", headers={"X-Gitlab-Token": SECRET}))

    callback, notice = receiver.calls
    for ours in callback, notice:
        signed = {"X-WorkRail-Signature": ours.headers["X-WorkRail-Signature"]}
        answer = site.http.post(f"{site.url}/webhook/hook", data=ours.body, headers=signed)
        assert answer.json()["skipped"] == "callback"
    assert len(site.all_runs()) == 1


def test_a_callback_tells_of_a_failure_a_timeout_and_a_gate(shop, site, receiver):
    shop.on_webhooks(callbackUrl=receiver.url, agentConfig={"maxTurns": 2})
    gated = site.workflow("gated", {"prompt": "Do.", "requireConfirmation": True})
    site.trigger("gate", workflowId=gated, callbackUrl=receiver.url, confirmations="ask")
    site.start_here()

    shop.settled(site.submit("Fail", GIVE_UP, advance()))
    shop.settled(site.submit("Linger", bash("echo 1"), bash("echo 2")))
    parked = site.submit("Ask", trigger_id="gate")
    eventually(lambda: len(receiver.calls) == 3)
    site.order(parked, "approve")
    shop.settled(parked)

    failure, timeout, gate, approved = (call.json for call in receiver.calls)
    assert (failure["_tag"], failure["stopReason"]) == ("error", "error")
    stuck = json.loads(failure["lastStepNotes"].removeprefix("\n\nWORKTRAIN_STUCK: "))
    assert (stuck["turnCount"], stuck["issueSummaries"]) == (2, ["No way."])
    assert [timeout[k] for k in ("_tag", "stopReason", "reason")] == [
        "timeout",
        "aborted",
        "max_turns",
    ]
    assert (gate["_tag"], gate["stepId"], approved["_tag"]) == ("gate_parked", "step-1", "success")
    assert gate["deliveryId"] != approved["deliveryId"]


def test_a_callback_carries_the_agents_question(shop, site, receiver):
    shop.on_webhooks(callbackUrl=receiver.url)
    site.start_here()

    run_id = site.submit("Paint it", call("ask_requester", question="Red or blue?"))

    sent = eventually(lambda: receiver.calls)[0].json
    assert (sent["_tag"], sent["question"], sent["sessionId"]) == (
        "question",
        "Red or blue?",
        run_id,
    )


def test_a_refused_callback_is_reported_and_can_be_retried(shop, site, receiver):
    shop.on_webhooks(callbackUrl=receiver.url)
    receiver.answers.append(404)
    site.start_here()
    run = shop.settled(site.submit("Do"))
    assert (
        "callback failed, and will not be retried"
        in site.event("operator_notified", run.id)["message"]
    )

    assert site.order(run.id, "retry").ok

    shop.settled(run.id)
    assert (len(receiver.calls), len(site.all_runs())) == (2, 1)
    assert not site.order(run.id, "retry").ok


def test_the_operators_webhook_hears_of_a_delivery_that_failed(shop, site, receiver):
    site.configure(WORKTRAIN_NOTIFY_WEBHOOK=receiver.url)
    shop.on_webhooks(delivery={"kind": "comment"})
    site.start_here()

    run = shop.settled(site.submit("Do"))

    (heard,) = (call.json for call in receiver.calls)
    assert (heard["event"], heard["outcome"]) == ("session_completed", "delivery_failed")
    assert (heard["goal"], heard["sessionId"]) == ("Do", run.id)
    assert heard["timestamp"].endswith("Z")


def test_slack_and_the_inbox_get_the_pull_requests_link_and_ping_nobody(hub, site, receiver):
    hub.on_issues(delivery={"kind": ["slack_webhook", "cli_inbox"], "url": receiver.url})
    site.start_here()

    _, run_id = hub.label(bash("echo new > app.py"), advance("Look, <!channel>."))

    assert hub.settled(run_id).state == "success"
    link = hub.forge.html_url(hub.forge.pulls[0])
    (message,) = (call.json["text"] for call in receiver.calls)
    assert message == f"[one-step] #1: It breaks\nLook, &lt;!channel&gt;. {link}"
    assert site.event("operator_notified", run_id)["message"].endswith(link)


def test_a_reload_tries_a_waiting_delivery_at_once_with_the_new_address(shop, site, receiver):
    receiver.answers += [401] * 50
    shop.on_webhooks(delivery={"kind": "slack_webhook", "url": receiver.url})
    daemon = site.start_here()
    run_id = site.submit("Do")
    site.event("delivery_failed", run_id)
    daemon.service.store.write(lambda db: db.execute("UPDATE deliveries SET due_at = 1e12"))

    receiver.answers.clear()
    shop.on_webhooks(delivery={"kind": "slack_webhook", "url": f"{receiver.url}-new"})
    daemon.reload()

    assert shop.settled(run_id).state == "success"
    assert receiver.calls[-1].path == "/hook-new"


def test_a_run_with_nothing_to_deliver_ends_in_the_one_commit(shop, site):
    shop.on_webhooks()
    site.start_here()

    run = site.finish("Do")

    assert (run.state, shop.deliveries(run.id)) == ("success", {})
    assert not site.events("delivery_planned")


def test_on_complete_starts_the_next_workflow_once_on_the_same_branch_and_pull_request(hub, site):
    hub.on_issues(onComplete={"workflowId": site.workflow("polish", "Polish."), "goal": "Shine"})
    daemon = site.start_here()
    site.model.plan("Shine", bash("cat app.py; echo x > docs.md"), advance())

    _, first = hub.label(bash("echo new > app.py"), hand_off())
    hub.settled(first)
    second = hub.settled(site.all_runs()[1].id)
    # As after a crash between starting the run and storing the receipt.
    again = "UPDATE deliveries SET state = 'pending' WHERE kind = 'on_complete'"
    daemon.service.store.write(lambda db: db.execute(again))
    daemon.service.wake_courier()
    hub.settled(first)

    assert (second.workflow_id, second.state, len(site.all_runs())) == ("polish", "success", 2)
    request, (pull,) = site.model.last("Shine"), hub.forge.pulls
    assert results(request)[0]["content"].strip() == "new"
    assert "Mended." in said(request)
    assert f'"branch": "{pull.branch}"' in said(request)
    assert hub.repo.changed(pull.branch) == ["app.py", "docs.md"]


def test_on_failure_the_next_run_gets_the_unfinished_files(shop, site):
    shop.on_webhooks(autoCommit=True, onComplete={"runOn": "failure", "goal": "Rescue"})
    site.start_here()

    shop.settled(site.submit("Succeed"))
    failed = shop.settled(site.submit("Fail", bash("echo half > app.py"), GIVE_UP, advance()))

    _, _, rescue = site.all_runs()
    assert shop.settled(rescue.id).state == "success"
    assert '"outcome": "error"' in said(site.model.last("Rescue"))
    assert git(site.workspace, "show", f"worktrain/{failed.id}:app.py") == "half"


def test_a_retry_of_a_chained_run_goes_on_from_the_same_branch_and_chains_no_further(shop, site):
    shop.on_webhooks(autoCommit=True, onComplete={"goal": "Shine"})
    site.start_here()
    site.model.plan("Shine", GIVE_UP, advance(), bash("touch docs.md"))
    first = shop.settled(site.submit("Fix", bash("echo new > app.py")))
    failed = shop.settled(site.all_runs()[1].id)

    assert site.order(failed.id, "retry").ok

    assert shop.settled(site.all_runs()[2].id).state == "success"
    changed = git(site.workspace, "diff", "--name-only", f"main..worktrain/{first.id}")
    assert (changed.split(), len(site.all_runs())) == (["app.py", "docs.md"], 3)
