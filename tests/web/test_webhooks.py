"""Who may send a webhook, and what happens to one that is past a limit."""

import hashlib
import hmac
import json
import socket
from urllib.parse import urlencode, urlsplit

import pytest

from tests.support.model import Hold
from workrail_actors.actors import web
from workrail_actors.store import intake
from workrail_actors.web import bodies

SECRET = "dummy-hook-sécret"
BODY = b'{"goal":  "signed"}'
DIGEST = hmac.new(SECRET.encode(), BODY, hashlib.sha256).hexdigest()


@pytest.fixture
def running(site):
    site.env["HOOK_SECRET"] = SECRET
    site.trigger()
    site.trigger("signed", hmacSecret="$HOOK_SECRET")
    site.trigger("picky", dispatchCondition={"payloadPath": "action", "equals": "opened"})
    site.trigger("serial", concurrencyMode="serial", maxQueueDepth=2)
    site.start_here()
    yield site
    assert site.http.get(f"{site.url}/health").json() == {"status": "ok"}


def send(site, body, trigger_id="hook", **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return site.http.post(f"{site.url}/webhook/{trigger_id}", data=body, headers=named)


def raw(site, data):
    """The status line of the answer to these bytes."""
    with socket.create_connection(("127.0.0.1", urlsplit(site.url).port), timeout=60) as connection:
        connection.sendall(data)
        return connection.makefile("rb").readline().decode().strip()


def test_each_kind_of_signature_is_checked_against_the_raw_body(running):
    def status(body=BODY, **headers):
        return send(running, body, "signed", **headers).status_code

    assert status(X_WorkRail_Signature=DIGEST) == 202
    assert status(X_WorkRail_Signature=f"sha256={DIGEST}") == 202
    assert status(X_Hub_Signature_256=f"sha256={DIGEST}", Origin="https://proxy.example") == 202
    assert status(X_Gitlab_Token=SECRET.encode()) == 202
    assert status() == status(X_Gitlab_Token=DIGEST) == status(X_WorkRail_Signature="é") == 401
    assert status(BODY.replace(b"  ", b" "), X_Hub_Signature_256=f"sha256={DIGEST}") == 401
    assert len(running.all_runs()) == 4


def test_a_trigger_with_no_secret_takes_only_direct_requests(running):
    relayed = [
        {"Origin": "http://localhost:8000"},
        {"Forwarded": "for=192.0.2.1"},
        {"X_Forwarded_For": "127.0.0.1"},
        {"Host": "rebound.example:3200"},
        {"Host": "127.0.0.1.example"},
    ]

    assert [send(running, b"{}", **headers).status_code for headers in relayed] == [403] * 5
    assert running.all_runs() == []
    assert [send(running, b"{}", Host=h).status_code for h in ("localhost:1", "[::1]:1")] == [
        202
    ] * 2


def test_a_bad_request_gets_a_clear_answer_and_starts_nothing(running):
    def answer(body, trigger_id="hook"):
        response = send(running, body, trigger_id)
        return response.status_code, response.json()["error"]

    assert answer(b"{") == answer(b'{"a": NaN}') == answer(b"\xff") == (400, "Invalid JSON body")
    assert answer(b"[]") == (400, "Payload must be a JSON object")
    assert answer(b"{}", "nope") == (404, "Unknown trigger: nope")
    for depth in 64, 100_000:
        assert answer(b'{"a":%b}' % (b"[" * depth + b"]" * depth)) == (
            400,
            "The JSON is nested more than 64 deep",
        )
    assert running.all_runs() == []


def test_a_body_is_understood_however_it_was_saved_or_sent(running):
    text = json.dumps({"goal": "a+b & 日本"}, ensure_ascii=False)
    forms = [text.encode(), f"\ufeff{text}\r\n".encode(), urlencode({"payload": text}), b""]
    forms.append(b'{"a":%b}' % (b"[" * 63 + b"]" * 63))

    ids = [send(running, body, Content_Type="text/plain").json()["sessionId"] for body in forms]

    assert [running.ended(i).goal for i in ids] == ["a+b & 日本"] * 3 + ["Autonomous task"] * 2


def test_a_forges_largest_body_is_taken_and_a_larger_one_is_refused_unread(running):
    large = send(running, json.dumps({"action": "closed", "pad": "x" * 25_000_000}), "picky")
    head = b"POST /webhook/hook HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n"
    endless = send(running, (b" " * 2**20 for _ in range(26)))

    assert large.status_code == 202
    assert raw(running, head).startswith("HTTP/1.1 413")
    assert endless.status_code == 413


def test_slow_clients_and_huge_headers_are_refused(running, monkeypatch):
    start = b"POST /webhook/hook HTTP/1.1\r\nHost: localhost\r\n"

    assert raw(running, start + b"X: " + b"x" * 66_000).startswith("HTTP/1.1 431")
    assert raw(running, start + b"X: " + b"x" * 66_000 + b"\r\n\r\n").startswith("HTTP/1.1 431")
    assert running.all_runs() == []
    with monkeypatch.context() as patch:
        patch.setattr(bodies, "BODY_TIMEOUT_S", 0.05)
        assert raw(running, start + b"Content-Length: 9\r\n\r\n{").startswith("HTTP/1.1 408")
        patch.setattr(web, "HEADERS_TIMEOUT_S", 0.05)
        assert raw(running, start).startswith("HTTP/1.1 408")


def test_an_unmet_condition_and_a_ping_are_acknowledged_and_run_nothing(running):
    unmet = running.post({"action": "closed"}, "picky")
    ping = running.post({"zen": "Keep it simple."}, headers={"X-GitHub-Event": "ping"})

    assert (unmet.status_code, ping.status_code, running.all_runs()) == (202, 202, [])
    assert "sessionId" in running.post({"action": "opened"}, "picky").json()


def test_a_full_queue_gives_429_but_still_recognises_a_repeated_delivery(running, monkeypatch):
    first = running.submit("held", Hold(), trigger_id="serial", headers={"Idempotency-Key": "a"})
    running.submit("waiting", trigger_id="serial")

    full = running.post({}, "serial")

    assert (full.status_code, full.headers["Retry-After"]) == (429, "3600")
    assert full.json() == {"error": "Trigger queue is full", "queueDepth": 2, "maxQueueDepth": 2}
    assert running.event("session_dropped")["reason"] == "queue_full"
    assert running.post({}, "serial", headers={"Idempotency-Key": "a"}).json()["sessionId"] == first
    monkeypatch.setattr(intake, "MAX_QUEUED", 1)
    assert running.post({}).status_code == 429


def test_the_control_routes_need_the_token_from_a_private_file(running):
    run_id = running.submit("held", Hold())
    token_file = running.settings.token_file
    right = {"Authorization": f"Bearer {token_file.read_text()}"}
    steer = f"{running.url}/sessions/{run_id}/steer"
    urls = [
        steer,
        f"{running.console_url}/api/v2/auto/dispatch",
        f"{running.console_url}/api/v2/sessions/{run_id}/kill",
    ]

    def status(url, headers, **body):
        return running.http.post(url, json=body, headers=headers).status_code

    assert token_file.stat().st_mode & 0o777 == 0o600
    assert {
        status(url, headers) for url in urls for headers in ({}, {"Authorization": "Bearer x"})
    } == {401}
    assert [status(steer, right, text=text) for text in ("Go left.", " ")] == [200, 400]
    assert running.http.post(steer).json()["success"] is False
    assert status(steer.replace(run_id, "nobody"), right, text="Go left.") == 404
    assert running.run(run_id).state == "running"
