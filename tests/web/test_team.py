"""Users, their roles and tokens, and the console's public address."""

import pytest

from tests.support.clock import FakeClock
from tests.support.commands import as_json, words, worktrain
from tests.support.console import add_user, ask, sign_in
from tests.support.history import add_run, open_db
from workrail_actors.errors import UserError
from workrail_actors.service.config import load_config
from workrail_actors.store import users
from workrail_actors.store.runs import Ended, RunState
from workrail_actors.web.auth import PASS_S


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def daemon(site, clock):
    site.trigger()
    return site.start_here(clock)


def pass_of(site, user):
    return sign_in(site, user["link"]).json()["data"]["pass"]


def test_users_are_managed_with_no_daemon_and_mistakes_are_explained(site):
    def refusal(*arguments):
        return worktrain(site, "user", *arguments, status=1).stderr

    assert "No users yet" in worktrain(site, "user", "list").stdout
    site.configure(consoleUrl="https://wt.example")
    assert add_user(site, "zoë", "viewer")["link"].startswith("https://wt.example/#ticket=")
    add_user(site, "dana", "operator")

    assert words(worktrain(site, "user", "list")) == ["dana operator", "zoë viewer"]
    assert "already a user" in refusal("add", "Dana", "--role", "viewer")
    assert "control token" in refusal("add", "Owner", "--role", "viewer")
    assert "cannot be a name" in refusal("add", "a b", "--role", "viewer")
    assert "Did you mean 'dana'?" in refusal("link", "danna")
    worktrain(site, "user", "remove", "dana")
    assert as_json(site, "user", "list") == [{"name": "zoë", "role": "viewer"}]


def test_a_viewer_reads_and_scrapes_but_changes_nothing(site, daemon):
    user = add_user(site, "vic", "viewer")
    run = add_run(open_db(site))
    orders = ("kill", "resume", "retry", "approve", "reject", "tell")
    changes = ["auto/dispatch", "reload", *(f"sessions/{run.id}/{order}" for order in orders)]

    for secret in user["token"], pass_of(site, user):
        for path in "/", "/metrics", "/api/v2/sessions", f"/runs/{run.id}":
            assert ask(site, path, secret=secret).status_code == 200
        assert {ask(site, f"/api/v2/{p}", "POST", secret).status_code for p in changes} == {403}
        assert ask(site, "/api/v2/tickets", "POST", secret).status_code == 401
        headers = {"Authorization": f"Bearer {secret}"}
        steer = site.http.post(f"{site.url}/sessions/{run.id}/steer", headers=headers)
        assert steer.status_code == 401


def test_no_token_or_link_is_stored(site, daemon):
    user = add_user(site, "dana", "operator")
    assert ask(site, "/", secret=user["token"]).status_code == 200

    stored = b"".join(path.read_bytes() for path in site.state.rglob("*") if path.is_file())

    assert b"dana" in stored
    assert user["token"].encode() not in stored
    assert user["link"].partition("=")[2].encode() not in stored


def test_a_link_works_once_and_a_new_token_replaces_the_old(site, daemon, clock):
    first = add_user(site, "dana", "operator")
    given = pass_of(site, first)
    assert sign_in(site, first["link"]).status_code == 401

    assert as_json(site, "user", "link", "dana", "--keep-token")["token"] is None
    assert ask(site, "/", secret=first["token"]).status_code == 200
    second = as_json(site, "user", "link", "dana")
    secrets = first["token"], second["token"], given
    assert [ask(site, "/", secret=one).status_code for one in secrets] == [401, 200, 200]

    expiry, _user_id, signature = given.split(".")
    assert ask(site, "/", secret=f"{expiry}.{signature}").status_code == 401  # the owner's form
    clock.advance(users.TICKET_S + 600)
    assert sign_in(site, second["link"]).status_code == 401
    clock.advance(PASS_S)
    assert ask(site, "/", secret=given).status_code == 401


def test_removing_a_user_ends_their_streams_and_a_namesake_inherits_nothing(site, daemon):
    user = add_user(site, "dana", "operator")
    secrets = user["token"], pass_of(site, user)
    streams = [ask(site, "/live", secret=one, stream=True, timeout=60) for one in secrets]
    assert [stream.status_code for stream in streams] == [200, 200]

    worktrain(site, "user", "remove", "dana")

    assert [ask(site, "/", secret=one).status_code for one in secrets] == [401, 401]
    for stream in streams:
        assert len(list(zip(range(6), stream.iter_content(None), strict=False))) < 6
    add_user(site, "dana", "operator")
    assert [ask(site, "/", secret=one).status_code for one in secrets] == [401, 401]


def test_console_url_adds_only_its_own_host_and_origin(site, daemon):
    def status(host, origin=None):
        return ask(site, "/api/v2/tree", headers={"Host": host, "Origin": origin}).status_code

    assert status("wt.example") == 403
    site.configure(consoleUrl="HTTPS://WT.example:443/")
    daemon.reload()

    for host in "wt.example", "wt.example:443", "127.0.0.1:3456":
        assert status(host) == status(host, "https://wt.example") == 200
    for host in "wt.example:8443", "x.wt.example", "wt.example.org":
        assert status(host) == 403
    for origin in "http://wt.example", "https://wt.example:8443", "http://127.0.0.1:3456", "null":
        assert status("wt.example", origin) == 403


@pytest.mark.parametrize(
    "value",
    ["wt.example", "https://wt.example/train", "ftp://wt.example", "https://a:b@wt.example", True],
)
def test_an_unusable_console_url_is_refused(site, value):
    site.configure(consoleUrl=value)

    with pytest.raises(UserError, match=r"consoleUrl is .* no path, such as"):
        load_config(environ=site.env, triggers=False)


def test_commands_find_a_console_that_listens_on_another_address(site):
    site.env["WORKRAIL_CONSOLE_HOST"] = "127.0.0.2"
    site.trigger()
    with pytest.raises(UserError, match="Set consoleUrl"):
        load_config(environ=site.env)
    site.configure(consoleUrl="https://wt.example")
    site.start_here()

    output = worktrain(site, "console", "--no-open").stdout

    assert output.split()[-1].startswith("https://wt.example/#ticket=")
    assert as_json(site, "status")["daemon"]["consoleHost"] == "127.0.0.2"
    with pytest.raises(OSError, match="refused"):
        ask(site, "/")


def test_an_operator_starts_runs_only_in_a_triggers_folder_and_the_owner_anywhere(site, daemon):
    def start(folder, secret=None):
        body = {"workflowId": "two-steps", "goal": "Do it", "workspacePath": str(folder)}
        return ask(site, "/api/v2/auto/dispatch", "POST", secret, json=body)

    token = add_user(site, "dana", "operator")["token"]
    (other := site.root / "other").mkdir()
    (site.workspace / "link").symlink_to(other)

    for folder in other, site.root / "missing", site.workspace / "link", site.workspace / "..":
        refused = start(folder, token)
        assert refused.status_code == 403
        assert str(site.workspace) in refused.json()["error"]
    assert start(f"{site.workspace}/", token).status_code == start(other).status_code == 200
    assert [run.workspace for run in site.all_runs()] == [str(site.workspace), str(other)]


def test_the_reason_for_a_refused_reload_holds_no_secret(site, daemon):
    site.trigger(workflowId=site.env["ANTHROPIC_API_KEY"])

    error = ask(site, "/api/v2/reload", "POST", json={}).json()["error"]

    assert "[secret]" in error
    assert site.env["ANTHROPIC_API_KEY"] not in error


def test_retry_is_offered_only_where_it_would_be_accepted(site, daemon, clock):
    db, dana = open_db(site), add_user(site, "dana", "operator")["token"]

    def failed(**fields):
        return add_run(db, "Fails", clock.now(), Ended(RunState.ERROR, "stall"), **fields).id

    old, elsewhere, triggered = failed(trigger_id="hook"), failed(), failed(trigger_id="hook")
    chained = failed(trigger_id="hook", context={"previousRun": {}})
    db.execute("INSERT INTO pruned_requests VALUES (?)", [old])

    for run_id, secret, is_accepted in [
        (old, None, False),
        (elsewhere, dana, False),
        (chained, dana, False),
        (elsewhere, None, True),
        (triggered, dana, True),
    ]:
        order = f"/api/v2/sessions/{run_id}/retry"
        offered = [order in ask(site, at, secret=secret).text for at in ("/", f"/runs/{run_id}")]
        assert [*offered, ask(site, order, "POST", secret).ok] == [is_accepted] * 3
    assert "session retry" not in worktrain(site, "status", old).stdout
