import ssl
import subprocess
import threading
import time
from pathlib import Path

import pytest

from tests.support.connections import as_app, connect
from tests.support.forge import OPERATOR, Answer, route
from tests.support.github import FakeGitHub
from tests.support.waiting import eventually, tool
from workrail_actors.cancel import Cancel, Cancelled
from workrail_actors.http import HttpClient, HttpRefused, RateLimited, TryLater
from workrail_actors.masking import MASK, Masker
from workrail_actors.settings import Settings


def test_a_connection_knows_its_account_and_repository(forge):
    link = connect(forge.access())

    assert link.login == OPERATOR
    assert (link.repository.id, link.repository.name) == (forge.repository_id, "acme/shop")


def test_every_page_is_read_and_reading_again_costs_no_quota(forge):
    for _ in range(250):
        forge.open_issue()
    link = connect(forge.access())

    first = list(link.api.pages(f"{link.path}/issues"))
    remaining = forge.remaining

    assert len({issue["id"] for issue in first}) == 250
    assert list(link.api.pages(f"{link.path}/issues")) == first
    assert forge.remaining == link.api.quota.remaining == remaining


def test_an_unchanged_page_does_not_hide_a_new_one_behind_it(github):
    issue = github.open_issue()
    for _ in range(100):
        github.comment(issue, "hello")
    link = connect(github.access())
    list(link.api.pages(f"{link.path}/issues/1/comments"))
    github.comment(issue, "one more")

    assert len(list(link.api.pages(f"{link.path}/issues/1/comments"))) == 101


def test_a_write_to_a_renamed_repository_keeps_its_method_and_body():
    class Echo(FakeGitHub):
        @route("POST", "{repo}/echo")
        def echo(self, call):
            return call.json

    with Echo() as forge:
        link = connect(forge.access())
        forge.rename("acme/store")

        assert link.repository.name == "acme/store"
        assert link.api.send("POST", f"{link.path}/echo", {"a": "é"}) == {"a": "é"}


def test_the_token_follows_neither_a_redirect_nor_a_link_to_another_origin(github):
    github.open_issue()
    link = connect(github.access())
    with FakeGitHub() as other:
        github.fail("GET", "/user", Answer(302, None, {"Location": f"{other.api_url}/user"}))
        with pytest.raises(HttpRefused, match="put it in baseUrl"):
            link.api.get("/user")

        foreign = {"Link": f'<{other.api_url}/x?page=1>; rel="next"'}
        github.fail("GET", "/issues", Answer(200, [], foreign))
        assert len(list(link.api.pages(f"{link.path}/issues"))) == 1
        assert other.calls == []


@pytest.mark.parametrize(
    ("answer", "failure", "words"),
    [
        (None, TryLater, "could not be reached"),
        (Answer(502, b"<html>"), TryLater, "got 502"),
        (Answer(200, b"<html>"), TryLater, "baseUrl"),
        (Answer(401, {"message": "Bad credentials"}), TryLater, "expired or revoked"),
        (Answer(403, {"message": "Must have\x1b admin rights"}), HttpRefused, r"have\\x1b admin"),
        (Answer(422, {"errors": ["No commits between"]}), HttpRefused, "No commits"),
        (Answer(302, None, {"Location": "/api/v3/user"}), HttpRefused, "got 302"),
    ],
)
def test_a_failure_says_whether_to_try_again(github, answer, failure, words):
    github.fail("GET", "/user", answer, times=9)

    with pytest.raises(failure, match=words):
        connect(github.access()).api.get("/user")


@pytest.mark.parametrize(
    ("answer", "pauses"),
    [
        (Answer(429, b"Retry later", {"Retry-After": 7}), [7, 7]),
        (Answer(403, {"message": "You have exceeded a secondary rate limit"}), [60, 120]),
    ],
)
def test_nothing_is_sent_while_a_rate_limit_lasts(github, answer, pauses):
    link = connect(github.access(), clock=github.now)
    github.frozen_at = int(time.time())
    github.fail("GET", "/user", answer, times=2)

    for pause in pauses:
        for _ in range(3):
            with pytest.raises(RateLimited) as caught:
                link.api.get("/user")
        assert caught.value.until == github.now() + pause
        github.frozen_at += pause

    assert len(github.calls) == 2
    assert link.login == OPERATOR


def test_a_spent_quota_lasts_until_its_reset_even_if_the_clocks_differ(github):
    github.skew, github.remaining = 600, 0

    with pytest.raises(RateLimited) as caught:
        connect(github.access()).api.get("/user")

    assert caught.value.until == pytest.approx(github.reset - 600, abs=60)


def test_an_apps_token_is_renewed_before_it_expires_and_when_it_is_revoked(github):
    masker = Masker()
    link = connect(as_app(github), masker, clock=github.now)
    tokens = [link.token(), link.token()]
    github.skew += 3300
    tokens.append(link.token())
    github.tokens.clear()

    assert link.repository.name == "acme/shop"
    tokens.append(link.token())
    assert len(set(tokens)) == 3
    assert {masker.text(token) for token in tokens} == {MASK}
    assert link.login == github.app_login


def test_connections_share_an_apps_token_and_an_expired_one_is_forgotten(github):
    maskers = [Masker(["a-lasting-secret"]), Masker()]
    (old,) = {connect(as_app(github), masker, clock=github.now).token() for masker in maskers}
    assert [masker.text(old) for masker in maskers] == [MASK, MASK]
    assert len(github.called("POST", "/access_tokens")) == 1
    github.skew += 3700

    new = connect(as_app(github), maskers[0], clock=github.now).token()

    assert maskers[0].text(f"{old} {new} a-lasting-secret") == f"{old} {MASK} {MASK}"


@pytest.mark.parametrize("skew", [-900, 900])
def test_an_app_signs_in_from_a_machine_whose_clock_is_wrong(github, skew):
    github.skew = skew

    assert connect(as_app(github)).login == github.app_login


def test_githubs_limit_on_new_posts_is_a_rate_limit_and_its_403_names_the_permission(github):
    errors = [{"field": "body", "message": "was submitted too quickly"}]
    needed = {"X-Accepted-GitHub-Permissions": "issues=write"}
    github.fail("POST", "/comments", Answer(403, {"message": "Not accessible"}, needed))
    github.fail("POST", "/comments", Answer(422, {"errors": errors}))
    link = connect(github.access())

    with pytest.raises(HttpRefused, match="Give the token this permission: issues=write"):
        link.api.send("POST", f"{link.path}/issues/1/comments", {})
    with pytest.raises(RateLimited):
        link.api.send("POST", f"{link.path}/issues/1/comments", {})


def test_an_app_that_is_not_installed_is_not_taken_for_a_missing_item(github):
    github.fail("GET", "/installation", Answer(404, {"message": "Not Found"}))

    with pytest.raises(TryLater, match="Install the App on acme/shop"):
        connect(as_app(github)).api.get("/user")


def test_a_forge_that_hangs_is_given_up_on_or_cancelled(github):
    github.fail("GET", "/user", hold=threading.Event(), times=2)
    with pytest.raises(TryLater):
        HttpClient(Settings(Path("unused")), Cancel(), 0.05).exchange("GET", f"{github.url}/user")
    eventually(lambda: github.calls)

    cancel = Cancel()
    threading.Thread(target=lambda: eventually(lambda: github.calls[1:]) and cancel.set()).start()
    with pytest.raises(Cancelled):
        connect(github.access(), cancel=cancel).api.get("/user")


def test_the_proxy_settings_are_honoured(github):
    with FakeGitHub() as proxy:
        connect(github.access(), HTTP_PROXY=proxy.url).api.get("/user")
        assert (len(proxy.calls), len(github.calls)) == (1, 0)

        connect(github.access(), HTTP_PROXY=proxy.url, NO_PROXY="127.0.0.0/8").api.get("/user")
        assert (len(proxy.calls), len(github.calls)) == (1, 1)


def test_netrc_does_not_replace_the_token(github, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login someone password else")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    assert connect(github.access()).login == OPERATOR


def test_a_private_ca_is_trusted_only_when_named(tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    options = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [tool("openssl"), *options.split(), "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    github = FakeGitHub()
    github.use_tls(context)

    with github:
        with pytest.raises(TryLater, match="set SSL_CERT_FILE"):
            connect(github.access()).api.get("/user")
        assert connect(github.access(), SSL_CERT_FILE=str(cert)).login == OPERATOR
