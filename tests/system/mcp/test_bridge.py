"""The sixteen ways in which a bridge and its primary are known to fail."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS

from tests.support.catalogs import flow, put
from tests.support.editors import HELLO, WORKRAIL, alive, free_port, ps
from tests.support.waiting import eventually
from workrail_actors import __version__
from workrail_actors.mcp.identity import MAX_MESSAGE_BYTES, identity_of
from workrail_actors.mcp.logs import MAX_FILE_BYTES
from workrail_actors.settings import load_settings

DIE_AT_START = "import os; os._exit(1)"
DIE_AFTER_STORING = """
import os
from workrail_actors.mcp.tools import Tools
def call(*arguments, real=Tools.call, order=fault.with_name("die")):
    reply = real(*arguments)
    if order.exists():
        if order.read_text() != "always":
            order.unlink()
        os.kill(os.getpid(), 9)
    return reply
Tools.call = call
"""
# The primary wins the election, and then starts only when the test lets it.
START_SLOWLY = """
import sys
def wait(event, arguments, go=fault.with_name("go")):
    import time
    while event == "import" and arguments[0] == "workrail_actors.actors" and not go.exists():
        time.sleep(0.01)
sys.addaudithook(wait)
"""


def occupy(desk, health):
    """Another program on the port. Gives the list of the paths that it is asked for."""
    asked, body = [], json.dumps(health).encode()

    class Other(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def bound():
        # A killed primary shows as dead a moment before its last thread releases the port.
        with suppress(OSError):
            return ThreadingHTTPServer(("127.0.0.1", desk.port), Other)

    server = desk.cleanup.enter_context(eventually(bound))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    desk.cleanup.callback(server.shutdown)
    return asked


def holding_for(seconds):
    """The command of a bridge that waits only this long for a primary."""
    script = (
        f"from workrail_actors.mcp.bridge import connection; connection.HOLD_S = {seconds}\n"
        "from workrail_actors.cli.workrail import main; main()"
    )
    return [sys.executable, "-c", script]


def attachments(desk, editor):
    return len(desk.logged("bridge_attached", editor.process.pid))


@pytest.mark.parametrize("change", [{"version": "3.121.0"}, {"version": None, "settings": None}])
def test_b1_a_primary_of_another_version_is_left_running_and_is_not_used(desk, change):
    bystander = desk.run(["cat"])
    health = identity_of(load_settings(desk.env)) | change | {"pid": bystander.pid}
    asked = occupy(desk, {key: value for key, value in health.items() if value})

    assert desk.editor().greet().finish()["isComplete"]

    assert bystander.poll() is None
    assert asked == ["/workrail-health"]


def test_b1_after_an_upgrade_the_old_bridge_continues_its_run_through_the_new_primary(desk):
    editor = desk.editor().greet()
    step = editor.start()
    desk.fault("import workrail_actors; workrail_actors.__version__ = '99.0.0'")

    desk.kill_primary()

    eventually(lambda: attachments(desk, editor) == 2)
    assert json.loads(desk.http("GET", "/workrail-health")[1])["version"] == "99.0.0"
    assert editor.finish(step)["isComplete"]
    assert not editor.serves_itself


def test_b1_a_frozen_primary_is_not_killed_and_no_request_hangs_on_it(desk):
    editor = desk.editor(command=holding_for(0.5)).greet()
    step, primary = editor.start(), desk.primary()

    os.kill(primary, signal.SIGSTOP)
    second = editor.advance(step)
    os.kill(primary, signal.SIGCONT)

    assert second["pending"]["stepId"] == "step-1"
    eventually(lambda: attachments(desk, editor) == 2)
    assert editor.finish(second)["isComplete"]
    assert desk.rows("SELECT count(*) FROM mcp_nodes WHERE parent") == [(3,)]
    assert desk.primary() == primary


def test_b2_a_silent_bridge_keeps_a_primary_up_waits_for_its_client_and_leaves_with_it(desk):
    editor = desk.editor()
    eventually(lambda: attachments(desk, editor))

    first = desk.kill_primary()

    assert eventually(desk.primary) != first
    assert editor.answered == []
    assert editor.greet().finish()["isComplete"]
    assert editor.leave() == 0


@pytest.mark.parametrize("state", ["connecting", "reconnecting"])
def test_b3_a_bridge_leaves_with_its_client_even_while_it_has_no_primary(desk, state):
    if state == "connecting":
        desk.fault(DIE_AT_START)
    editor = desk.editor()
    if state == "reconnecting":
        editor.greet()
        desk.fault(DIE_AT_START)
        desk.kill_primary()
        eventually(lambda: desk.logged("bridge_lost"))

    assert editor.leave() == 0
    assert [r["reason"] for r in desk.logged("bridge_stopped")] == ["standard input closed"]


def test_b3_a_fatal_error_ends_the_bridge_with_its_cause(desk):
    put(desk.home / "data/workrail.sqlite3", "This is not a database, but it is long enough. " * 9)
    editor = desk.editor(stderr=subprocess.PIPE)

    assert editor.start()["code"] == -32603
    assert editor.process.wait(60) == 1
    assert b"workrail.sqlite3 cannot be opened" in editor.process.stderr.read()


def test_b4_b5_many_bridges_a_stale_lock_file_and_one_death_give_one_primary_each(desk):
    put(desk.home / "data/primary.lock", {"pid": os.getpid(), "port": desk.port})
    editors = [desk.editor() for _ in range(6)]
    for editor in editors:
        editor.greet()

    first = desk.kill_primary()
    eventually(lambda: all(attachments(desk, editor) == 2 for editor in editors))

    primaries = eventually(lambda: desk.logged("primary_started", desk.primary()))
    attached = {record["reason"] for record in desk.logged("bridge_attached")}
    assert attached == {f"to the primary, pid {pid}" for pid in (first, primaries[0]["pid"])}
    assert len(desk.logged("bridge_spawned")) == 2


def test_b5_a_second_primary_of_one_data_directory_is_refused_whatever_its_port(desk):
    first = desk.serve()
    env = {"WORKRAIL_TRANSPORT": "http", "WORKRAIL_HTTP_PORT": str(free_port())}

    second = desk.run(env=env, stderr=subprocess.PIPE)

    assert second.wait(60) == 1
    assert f"pid {first.pid}".encode() in second.stderr.read()


def test_b6_a_closed_stderr_does_no_harm_and_a_closed_stdout_is_a_clean_exit(desk):
    put(desk.home / "config.json", {"WORKRAIL_HTTP_PROT": "draws a warning"})
    unread, pipe = os.pipe()
    os.close(unread)
    broken = desk.editor(stderr=pipe)
    closed = desk.editor(command=["sh", "-c", 'exec "$0" 2>&-', WORKRAIL])
    assert broken.greet().finish()["isComplete"]
    assert closed.greet().finish()["isComplete"]

    deaf = desk.run(stdout=pipe)
    os.close(pipe)
    deaf.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    deaf.stdin.flush()

    assert deaf.wait(60) == 0
    assert "Serving MCP" in (desk.logs / "primary.log").read_text()


def test_b7_the_first_healthy_answer_means_that_mcp_is_ready(desk):
    desk.serve()

    status, body = desk.http("POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/list"})

    assert (status, len(json.loads(body)["result"]["tools"])) == (200, 7)


def test_b7_a_port_that_accepts_and_never_answers_does_not_hang_the_bridge(desk):
    desk.cleanup.enter_context(socket.create_server(("127.0.0.1", desk.port)))
    editor = desk.editor()

    assert editor.greet().finish()["isComplete"]
    assert editor.serves_itself


def test_b3_b8_b9_three_spaced_respawns_are_tried_then_the_bridge_stays_and_keeps_checking(desk):
    editor = desk.editor(command=holding_for(4))  # a fourth respawn would be due after 2 s
    step = editor.greet().start()
    desk.fault(f"open({str(desk.root / 'tries')!r}, 'a', 1).write('try\\n'); {DIE_AT_START}")

    desk.kill_primary()

    assert (step := editor.advance(step))["pending"]["stepId"] == "step-1"
    eventually(lambda: len(desk.logged("bridge_spawned")) == 1 + 3)
    desk.serve()
    eventually(lambda: attachments(desk, editor) == 2)
    assert editor.finish(step)["isComplete"]
    assert (desk.root / "tries").read_text().count("try") == 3
    # Lower bounds, which load cannot break.
    _, first, second, third = desk.logged("bridge_spawned")
    assert second["ts"] - first["ts"] >= 250
    assert third["ts"] - second["ts"] >= 500
    assert "0 more" in third["reason"]
    assert editor.answered == editor.asked


def test_b9_a_script_that_does_not_wait_gets_one_answer_for_each_line_that_needs_one(desk):
    editor = desk.editor()
    editor.send("initialize", HELLO)
    for _ in range(100):
        editor.send("tools/list")
    editor.send("no/such/method")
    editor.write(b'\r\n{"jsonrpc": "2.0", "method": "notifications/cancelled"}\r\n{"broken')
    editor.write(b'\xef\xbb\xbf{"jsonrpc": "2.0", "id": "last", "method": "ping"}\r')
    assert editor.receive()["result"]["protocolVersion"] == HELLO["protocolVersion"]
    eventually(lambda: attachments(desk, editor))

    assert editor.leave() == 0

    assert sorted(editor.answered, key=str) == sorted([*editor.asked, None, "last"], key=str)


def test_b10_clients_with_the_same_ids_stay_apart_and_need_no_handshake_after_a_restart(desk):
    one, other = desk.editor().greet(), desk.editor().greet()
    steps = [one.start(), other.start()]
    desk.kill_primary(signal.SIGTERM)

    for editor, step, more in zip((one, other), steps, ({"notes": "Done."}, {}), strict=True):
        arguments = {"continueToken": step["continueToken"], **more}
        editor.send("tools/call", {"name": "continue_workflow", "arguments": arguments})

    texts = [editor.receive()["result"]["content"][0]["text"] for editor in (one, other)]
    assert [json.loads(text)["pending"]["stepId"] for text in texts] == ["step-1", "step-0"]
    assert one.answered == other.answered == [1, 2, 3]


def test_b11_an_advance_or_a_start_whose_reply_was_lost_is_replayed(desk):
    desk.fault(DIE_AFTER_STORING)
    editor = desk.editor().greet()
    step, first = editor.start(), desk.primary()

    put(desk.root / "faults/die", "")
    step = editor.advance(step)

    assert desk.primary() != first
    assert (step["pending"]["stepId"], step.get("notices")) == ("step-1", None)
    assert desk.rows("SELECT step_id FROM mcp_nodes WHERE parent") == [("step-0",)]

    put(desk.root / "faults/die", "")
    assert editor.finish()["isComplete"]
    assert editor.finish(step)["isComplete"]
    assert not (desk.root / "faults/die").exists()
    assert desk.rows("SELECT count(*) FROM mcp_runs") == [(2,)]


def test_b11_a_call_that_crashes_every_primary_is_given_up_and_does_not_end_the_bridge(desk):
    desk.fault(DIE_AFTER_STORING)
    editor = desk.editor(command=holding_for(600)).greet()
    step = editor.start()

    put(desk.root / "faults/die", "always")
    assert editor.advance(step)["code"] == -32603
    (desk.root / "faults/die").unlink()

    assert editor.finish(step)["isComplete"]


def test_no_editor_sees_an_error_however_long_the_next_primary_takes_to_start(desk):
    patient, hasty = (desk.editor(command=holding_for(s)).greet() for s in (600, 0.1))
    steps = patient.start(), hasty.start()
    desk.fault(START_SLOWLY)
    desk.kill_primary()

    arguments = {"continueToken": steps[0]["continueToken"], "notes": "Done."}
    patient.send("tools/call", {"name": "continue_workflow", "arguments": arguments})
    assert hasty.finish(steps[1])["isComplete"]
    assert hasty.finish()["isComplete"]
    assert (desk.primary(), patient.answered) == (None, patient.asked[:-1])
    put(desk.root / "faults/go", "")

    assert "step-1" in patient.receive()["result"]["content"][0]["text"]
    eventually(lambda: attachments(desk, hasty) == 2)
    assert not hasty.serves_itself


def test_the_handshake_and_the_lists_wait_for_no_primary_and_equal_its_answers(desk):
    def stateless(version):
        keys = "io.modelcontextprotocol/"
        return {"_meta": {f"{keys}protocolVersion": version, f"{keys}clientCapabilities": {}}}

    lists = "tools/list", "resources/list", "resources/templates/list"
    usual = [(method, None) for method in lists]
    for version in *HANDSHAKE_PROTOCOL_VERSIONS, *MODERN_PROTOCOL_VERSIONS, "1999-01-01":
        usual += [("initialize", HELLO | {"protocolVersion": version}), *usual[:3]]
    for version in MODERN_PROTOCOL_VERSIONS:
        usual += [(method, stateless(version)) for method in ("server/discover", *lists)]
    wrong = [
        ("server/discover", None),
        ("server/discover", stateless("2999-01-01")),
        ("tools/list", {"cursor": 1}),
        ("tools/list", {"_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}}),
        ("initialize", {"protocolVersion": "2025-06-18"}),
    ]
    desk.fault(START_SLOWLY)
    editor = desk.editor(command=holding_for(600))

    early = [editor.request(*request)["result"] for request in usual]
    for request in wrong:
        editor.send(*request)
    assert desk.logged("bridge_attached") == []
    put(desk.root / "faults/go", "")

    assert all("error" in editor.receive() for _ in wrong)
    assert [editor.request(*request)["result"] for request in usual] == early
    assert not editor.serves_itself


def test_b12_each_call_names_its_workspace_and_other_settings_get_their_own_server(desk):
    put(desk.workspace / ".workrail/workflows/here.json", flow("team.here"))
    put(desk.root / "other/.workrail/workflows/there.json", flow("team.there"))
    put(desk.workspace / "relative/own.json", flow("team.own"))
    editor = desk.editor(env={"WORKFLOW_STORAGE_PATH": "relative"}).greet()
    step = editor.start()

    def listed(by, workspace):
        answer = by.call("list_workflows", workspacePath=str(workspace), tags=["team"])
        return [item["workflowId"].removeprefix("team.") for item in answer["workflows"]]

    assert listed(editor, desk.root / "other") == ["line", "own", "there"]
    assert not editor.serves_itself
    unlike = desk.editor().greet()
    assert listed(unlike, desk.workspace) == ["here", "line"]
    assert unlike.serves_itself
    assert unlike.finish(step)["isComplete"]
    env = {"WORKFLOW_STORAGE_PATH": "relative", "WORKRAIL_DATA_DIR": str(desk.root / "data")}
    assert desk.editor(env=env).greet().advance(step)["code"] == "TOKEN_BAD_SIGNATURE"


def test_b13_the_primary_is_outside_the_process_tree_and_session_of_its_client(desk):
    editor = desk.editor(start_new_session=True).greet()
    primary = desk.primary()
    assert int(ps("ppid", primary)) != editor.process.pid
    assert os.getsid(primary) != os.getsid(editor.process.pid)

    os.killpg(editor.process.pid, signal.SIGKILL)
    editor.process.wait()

    assert desk.editor().greet().finish()["isComplete"]
    assert desk.primary() == primary
    assert not (desk.home / "data/daemon.lock").exists()


def test_b14_a_crashing_tool_is_contained_and_repeated_signals_end_even_a_stuck_process(desk):
    desk.fault("from workrail_actors.mcp.runs import Runs; Runs.find = lambda *_: 1 / 0")
    editor = desk.editor().greet()
    assert editor.call("resume_session", workspacePath="/")["code"] == "INTERNAL_ERROR"
    assert editor.finish()["isComplete"]
    assert "ZeroDivisionError" in eventually(lambda: desk.logged("tool_crashed"))[0]["traceback"]
    primary = desk.primary()

    # Nobody reads its answers, which are more than a pipe holds.
    stuck = desk.run(stdout=subprocess.PIPE)
    stuck.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}\n' * 200)
    stuck.stdin.flush()
    stuck.stdout.read(1)
    editor.leave()
    for pid in stuck.pid, primary:
        for number in signal.SIGTERM, signal.SIGTERM, signal.SIGHUP:
            os.kill(pid, number)

    assert stuck.wait(60) == 0
    eventually(lambda: not alive(primary))
    assert len(desk.logged("primary_stopped", primary)) == 1
    assert "Traceback" not in (desk.logs / "primary.log").read_text()


@pytest.mark.parametrize("port_is_taken", [False, True])
def test_b15_a_full_context_passes_both_through_the_primary_and_without_it(desk, port_is_taken):
    if port_is_taken:
        occupy(desk, {"service": "something else"})
    editor = desk.editor().greet()
    step = editor.start()

    assert "limit" in editor.advance(step, "x" * MAX_MESSAGE_BYTES)["message"]
    assert editor.advance(step, context={"text": "\1" * 43_000})["kind"] == "ok"
    assert editor.serves_itself == port_is_taken
    assert editor.leave() == 0


def test_b15_a_bridge_whose_port_is_taken_in_mid_run_continues_the_run_by_itself(desk):
    editor = desk.editor().greet()
    step = editor.start()
    desk.fault(DIE_AT_START)
    desk.kill_primary()

    occupy(desk, {"service": "something else"})

    assert editor.finish(step)["isComplete"]
    assert editor.serves_itself


def test_b16_each_start_and_end_is_logged_with_its_reason_in_files_of_bounded_size(desk):
    for name in "bridges.jsonl", "primary.log":
        put(desk.logs / name, '{"kind": "old"}\n' * (MAX_FILE_BYTES // 10))
    for day in range(1, 29):
        put(desk.logs / f"2020-01-{day:02}.jsonl", "")
    editor = desk.editor(env={"WORKRAIL_IDLE_SECONDS": "2"}).greet()
    primary = desk.primary()

    editor.process.terminate()
    eventually(lambda: not alive(primary))

    (bridge,), (stopped,) = desk.logged("bridge_stopped"), desk.logged("primary_stopped", primary)
    facts = [bridge[key] for key in ("pid", "parentPid", "version", "reason")]
    assert facts == [editor.process.pid, os.getpid(), __version__, "SIGTERM"]
    assert stopped["reason"] == "no bridge and no request for 2 s"
    assert stopped["version"] == __version__
    assert all(path.stat().st_size <= MAX_FILE_BYTES for path in desk.logs.iterdir())
    assert not (desk.logs / "2020-01-01.jsonl").exists()
