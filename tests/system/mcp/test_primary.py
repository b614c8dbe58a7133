import json
import os
import signal
import socket
import subprocess
import sys

import httpx2
import pytest

from tests.support.editors import ACCEPT, HELLO, WORKRAIL, alive, free_port
from tests.support.waiting import eventually
from workrail_actors.mcp.identity import identity_of
from workrail_actors.settings import load_settings

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
NOBODY = 65534
LOOKALIKE = f"""
import os, socket, sys
os.setuid({NOBODY})
listener = socket.create_server(("127.0.0.1", int(os.environ["WORKRAIL_HTTP_PORT"])))
print(flush=True)
link = listener.accept()[0]
link.recv(9999)
health = sys.argv[1].encode()
link.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n%b" % (len(health), health))
sys.stdin.read()
"""

needs_two_users = pytest.mark.skipif(
    sys.platform != "linux" or os.geteuid() != 0, reason="only root on Linux can act as two users"
)


def test_only_requests_that_name_this_machine_are_served(desk):
    desk.serve()

    def status(**headers):
        return desk.http("POST", "/mcp", PING, headers)[0]

    assert status() == status(Host="localhost", Origin="http://localhost:6274") == 200
    assert status(Host=f"rebound.example:{desk.port}") == 403
    for origin in "https://site.example", "http://localhost.example", "null", "http://[", "":
        assert status(Origin=origin) == 403
    assert desk.http("GET", "/workrail-health", headers={"Host": "site.example"})[0] == 403


def test_an_http_client_gets_a_session_id_that_outlives_the_primary_and_can_end_it(desk):
    def ask(method, body=None, **headers):
        url = f"http://127.0.0.1:{desk.port}/mcp"
        return httpx2.request(
            method, url, json=body, headers=ACCEPT | headers, trust_env=False, timeout=60
        )

    desk.serve()
    hello = PING | {"method": "initialize", "params": HELLO}
    mine, another = (ask("POST", hello).headers["Mcp-Session-Id"] for _ in range(2))
    session = {"Mcp-Session-Id": mine}
    desk.kill_primary(signal.SIGTERM)
    desk.serve()

    answer = ask("POST", PING, **session)

    assert mine != another
    assert answer.json()["result"] == {}
    assert "Mcp-Session-Id" not in answer.headers
    assert ask("GET", **session).status_code == 405
    assert ask("DELETE", **session).status_code == 200


@needs_two_users
def test_a_process_of_another_user_is_refused(desk):
    desk.serve()
    os.seteuid(NOBODY)
    try:
        status, body = desk.http("POST", "/mcp", PING)
    finally:
        os.seteuid(0)

    assert status == 403
    assert "another user" in json.loads(body)["error"]
    assert desk.http("POST", "/mcp", PING)[0] == 200


@needs_two_users
def test_a_bridge_does_not_use_a_lookalike_that_another_user_runs(desk):
    health = json.dumps(identity_of(load_settings(desk.env)))
    lookalike = desk.run([sys.executable, "-c", LOOKALIKE, health], stdout=subprocess.PIPE)
    lookalike.stdout.readline()

    assert desk.editor().greet().finish()["isComplete"]

    assert "another user's" in desk.logged("bridge_attached")[0]["reason"]


def test_a_bridge_set_to_another_port_than_the_primary_serves_itself_over_the_same_store(desk):
    step = desk.editor().greet().start()
    editor = desk.editor(env={"WORKRAIL_HTTP_PORT": str(free_port())}).greet()

    assert editor.finish(step)["isComplete"]
    assert editor.serves_itself


def test_a_primary_stays_while_a_bridge_is_attached_and_one_started_by_hand_stays_anyway(desk):
    desk.env["WORKRAIL_IDLE_SECONDS"] = "1"
    elsewhere = {"WORKRAIL_HTTP_PORT": str(free_port()), "WORKRAIL_DATA_DIR": str(desk.root / "b")}
    by_hand = desk.run(env=elsewhere | {"WORKRAIL_TRANSPORT": "http"})
    editor = desk.editor().greet()
    attended = desk.primary()
    eventually(lambda: desk.logged("primary_started", by_hand.pid))

    # A third primary idles out, which shows that the other two have had the time to.
    elsewhere = {"WORKRAIL_HTTP_PORT": str(free_port()), "WORKRAIL_DATA_DIR": str(desk.root / "c")}
    desk.editor(env=elsewhere).greet().leave()
    eventually(lambda: desk.logged("primary_stopped"))

    assert by_hand.poll() is None
    assert desk.primary() == attended
    editor.leave()
    eventually(lambda: not alive(attended))


def test_a_busy_port_stops_the_primary_with_the_fix(desk):
    with socket.create_server(("127.0.0.1", desk.port)):
        process = desk.run(env={"WORKRAIL_TRANSPORT": "http"}, stderr=subprocess.PIPE)

        assert process.wait(60) == 1
    assert b"set WORKRAIL_HTTP_PORT to another" in process.stderr.read()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("WORKRAIL_TRANSPORT", "sse"),
        ("WORKRAIL_HTTP_PORT", "0"),
        ("WORKRAIL_IDLE_SECONDS", "0"),
        ("WORKRAIL_HTTP_PORT", "http"),
        ("WORKRAIL_CLEAN_RESPONSE_FORMAT", "maybe"),
    ],
)
def test_a_bad_setting_is_named_at_once(desk, name, value):
    process = desk.run([WORKRAIL, "start"], env={name: value}, stderr=subprocess.PIPE)

    assert process.wait(60) == 1
    assert process.stderr.read().startswith(f"workrail: {name} is".encode())


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        (
            "cli.serving",
            {"click", "mcp", "pydantic", "pykka", "shutil", "sqlite3", "ssl", "subprocess"},
        ),
        ("primary", {"anthropic"}),
    ],
)
def test_neither_process_imports_what_it_has_no_use_for(module, unwanted):
    script = f"import sys, workrail_actors.{module}; print(*sys.modules)"

    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert not unwanted & set(loaded)
