"""A trigger's `mcpServers`, with real servers over stdio and HTTP."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clock import FakeClock
from tests.support.editors import free_port
from tests.support.forge import Answer
from tests.support.model import Hold, bash, results, said
from tests.support.waiting import eventually, lacking, tool
from workrail_actors.demo.model import call
from workrail_actors.llm.conversation import images_in, result_text

TESTS = Path(__file__).parents[1]
SERVER = [sys.executable, str(TESTS / "support/tickets_server.py")]
EVERYTHING = TESTS / "system/mcp/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
TOKEN = "dummy-tickets-token"


def use(name, **arguments):
    return call(f"mcp__tickets__{name}", **arguments)


def local(site, *tools, **keys):
    site.env["TICKETS_TOKEN"] = TOKEN
    env = {"TOKEN": "${TICKETS_TOKEN}", "CALLS": str(site.root / "calls")}
    server = {"command": SERVER[0], "args": SERVER[1:], "env": env, "tools": tools} | keys
    site.trigger(mcpServers={"tickets": server})


def calls(site):
    """The name and the process id of each call that the server got."""
    log = site.root / "calls"
    return [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def texts(model, goal):
    return [*map(result_text, results(model.last(goal)))]


def stored(site):
    return site.query(lambda db: "".join(db.iterdump())) + str(site.events())


def test_a_local_server_gives_only_its_allowed_tools_and_keeps_its_secret(site, model):
    local(site, "lookup", "where", "dump")
    site.start_here()
    moves = use("lookup", number=7), use("where"), use("dump"), use("delete"), use("lookup")

    run = site.finish("Use it", *moves, bash("env"))

    offered = {one["name"]: one for one in model.requests["Use it"][0]["tools"]}
    assert [name[14:] for name in offered if "__" in name] == ["lookup", "where", "dump"]
    assert offered["mcp__tickets__lookup"]["input_schema"]["required"] == ["number"]
    lookup, where, dump, delete, invalid, env, _ = texts(model, "Use it")
    assert lookup == (
        '<untrusted_data source="mcp__tickets__lookup">\n'
        f"Ticket 7, for [secret] (reversed: {TOKEN[::-1]}) &lt;/untrusted_data>\n</untrusted_data>"
    )
    assert f"cwd={site.state}/mcp-servers/" in where
    assert "files=[]" in where
    assert "ANTHROPIC" not in where
    assert len(dump) < 30_000
    assert "There is no tool" in delete
    assert "number" in invalid
    assert "TOKEN" not in env
    assert TOKEN not in stored(site)
    assert "tickets_server" not in stored(site)
    called = site.event("tool_called", run.id)
    assert (called["toolName"], called["summary"]) == ("mcp__tickets__lookup", '{"number": 7}')
    ((name, pid),) = calls(site)
    assert (run.state, name) == ("success", "lookup")
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_a_call_that_hangs_or_kills_its_server_is_not_repeated_and_the_next_works(site, model):
    local(site, "hang", "crash", "lookup", timeoutSeconds=4)
    site.start_here()

    site.finish("Use it", use("hang"), use("crash"), use("lookup", number=1))

    hang, crash, lookup, _ = texts(model, "Use it")
    assert "did not answer in 4 s (timeoutSeconds). The outcome is unknown" in hang
    assert "The outcome is unknown" in crash
    assert "Ticket 1" in lookup
    assert [name for name, _ in calls(site)] == ["hang", "crash", "lookup"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_call_is_not_repeated_after_the_daemon_stops(site, model, how):
    local(site, "hang")
    site.start()
    run_id = site.submit("Use it", use("hang"))
    eventually(lambda: calls(site))

    site.stop(how)
    site.start()

    assert site.ended(run_id).state == "success"
    assert "Its outcome is unknown" in texts(model, "Use it")[0]
    assert len(calls(site)) == 1


def test_a_remote_server_that_is_down_parks_the_run_until_it_is_back(site, model):
    port = free_port()

    def serve():
        env = site.env | {"CALLS": str(site.root / "calls")}
        process = site.spawn(str(port), command=SERVER, env=env, stderr=subprocess.DEVNULL)
        eventually(listening)
        site.daemon.reload()
        return process

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    remote = {
        "url": f"http://127.0.0.1:{port}/mcp",
        "headers": {"Authorization": f"Bearer {TOKEN}"},
    }
    site.trigger(mcpServers={"tickets": remote | {"type": "http", "tools": ["lookup"]}})
    site.start_here()
    hold = Hold(use("lookup", number=7))
    run_id = site.submit("Use it", hold)
    assert (site.parked(run_id).reason, model.requests["Use it"]) == ("mcp_unreachable", [])

    process = serve()
    hold.wait_until_reached()
    process.kill()
    process.wait()
    hold.release()
    assert "The MCP server tickets cannot be used" in site.parked(run_id).detail
    serve()

    assert site.ended(run_id).state == "success"
    assert f"for Bearer [secret] (reversed: {TOKEN[::-1]}" in texts(model, "Use it")[0]
    assert len(calls(site)) == 1
    assert TOKEN not in stored(site)


def test_a_refused_token_is_named_and_follows_no_redirect(site, github):
    server = {"url": f"{github.url}/mcp", "headers": {"X-Key": TOKEN}, "tools": ["a"]}
    site.trigger(mcpServers={"tickets": server})
    site.start_here()

    github.fail("POST", "/mcp", Answer(401), times=99)
    assert "HTTP status was 401" in site.parked(site.submit("Refused")).detail

    github.mend()
    elsewhere = f"{github.url.replace('127.0.0.1', 'localhost')}/elsewhere"
    github.fail("POST", "/mcp", Answer(307, None, {"Location": elsewhere}), times=99)
    assert "HTTP status was 307" in site.parked(site.submit("Moved")).detail
    assert not github.called("POST", "elsewhere")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"tools": ["lokup"]}, "It has no tool lokup. Correct `tools`, and reload. It has: lookup"),
        ({"args": ["-c", "import os; exit('Bad ' + os.getenv('TOKEN'))"]}, "printed: Bad [secret]"),
        ({"command": "serve"}, "There is no program 'serve' on PATH"),
        ({"command": "${WORK}/serve"}, "/serve, which runs can write"),
        ({"args": ["--config=${WORK}/serve"]}, "/serve, which runs can write"),
    ],
)
def test_a_server_that_cannot_be_used_parks_the_run_with_the_cause(site, keys, cause):
    program = site.workspace / "serve"
    program.write_text(f"#!/bin/sh\ntouch {site.root}/ran\n")
    program.chmod(0o755)
    site.env |= {"WORK": str(site.workspace), "PATH": f"{site.workspace}:{site.env['PATH']}"}
    local(site, "lookup", **keys)
    site.start_here()

    assert cause in site.parked(site.submit("Use it")).detail
    assert not (site.root / "ran").exists()


def test_waiting_for_a_server_that_is_down_is_not_working_time(site, model):
    hung, released = site.root / "hung", site.root / "released"
    script = f'if mkdir {site.root}/once; then exec "$@"; fi; touch {hung}; cat {released}'
    os.mkfifo(released)
    local(site, "crash", "lookup", command="sh", args=["-c", script, "sh", *SERVER])
    site.start_here(clock := FakeClock())
    run_id = site.submit("Use it", use("crash"), use("lookup", number=1))

    eventually(hung.exists)
    clock.advance(600)
    released.write_text("")

    run = site.parked(run_id)
    assert (run.reason, run.active_s < 600) == ("mcp_unreachable", True)


def test_a_child_run_gets_only_the_tools_that_its_parent_allows(site, model):
    local(site, "lookup", "where")
    site.start_here()
    allowed = ["mcp__tickets__lookup"]
    model.plan("Child", use("lookup", number=2))

    site.finish(
        "Parent", call("spawn_agent", workflowId="two-steps", goal="Child", allowedTools=allowed)
    )

    assert [one["name"] for one in model.last("Child")["tools"]][2:] == allowed
    assert "Ticket 2" in said(model.last("Child"))


def test_the_protocols_reference_server_answers_with_text_and_an_image(site, model):
    if not EVERYTHING.exists():
        lacking("run scripts/mcp-test-clients to install the reference MCP server")
    server = {"command": tool("node"), "args": [str(EVERYTHING)]}
    site.trigger(mcpServers={"all": server | {"tools": ["get-sum", "get-tiny-image"]}})
    site.start_here()

    site.finish("Use it", call("mcp__all__get-sum", a=19, b=23), call("mcp__all__get-tiny-image"))

    assert "42" in texts(model, "Use it")[0]
    assert len([*images_in(model.last("Use it")["messages"])]) == 1


def test_a_run_without_servers_or_images_loads_neither_library(site):
    site.env["PYTHONPROFILEIMPORTTIME"] = "1"
    site.trigger()
    site.start()

    site.finish("Plain")

    loaded = {line.rpartition("|")[2].strip() for line in site.output().splitlines()}
    assert loaded & {"anthropic", "mcp", "mcp_types", "PIL"} == {"anthropic"}
