"""Other people's clients, each going by the default text alone."""

import json
import re
import subprocess
from pathlib import Path

import anyio.from_thread
import pytest

from tests.support.catalogs import put
from tests.support.editors import WORKRAIL, Desk, line_of_steps
from tests.support.waiting import lacking, tool

HERE = Path(__file__).parent
HEADINGS = ["Step 0", "Workflow Complete"]

pytestmark = pytest.mark.parametrize("transport", ["stdio", "http"])


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("clients").resolve())
    del desk.env["WORKRAIL_JSON_RESPONSES"]
    put(desk.home / "workflows/line.json", line_of_steps(1))
    with desk.cleanup:
        desk.serve()
        yield desk


@pytest.fixture
def server(desk, transport):
    return WORKRAIL if transport == "stdio" else f"http://127.0.0.1:{desk.port}/mcp"


def from_npm(path):
    if not (HERE / "node_modules" / path).exists():
        lacking("run scripts/mcp-test-clients to install the MCP clients")
    return HERE / "node_modules" / path


def walk(desk, call):
    start = {"workflowId": "team.line", "workspacePath": str(desk.workspace), "goal": "Test"}
    texts = [call("start_workflow", start)]
    while block := re.search("```json\n(.*)\n```", texts[-1]):
        output = {"output": {"notesMarkdown": "Done."}}
        texts.append(call("continue_workflow", json.loads(block[1]) | output))
    return [re.search("^# (.*)", text, re.MULTILINE)[1] for text in texts]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_the_python_client_drives_a_workflow_to_its_end(desk, transport, server, mode):
    from mcp import Client, MCPError, StdioServerParameters

    if transport == "stdio":
        server = StdioServerParameters(command=server, env=desk.env)
    with (
        anyio.from_thread.start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server, mode=mode)) as client,
    ):
        assert (client.protocol_version >= "2026-07-28") == (mode == "auto")
        assert len(portal.call(client.list_tools).tools) == 7
        (resource,) = portal.call(client.list_resources).resources
        tags = json.loads(portal.call(client.read_resource, resource.uri).contents[0].text)
        assert tags["workflows"]["team.line"] == {"tags": ["team"]}
        assert portal.call(client.list_resource_templates).resource_templates == []
        assert "resume_session" in client.instructions
        with pytest.raises(MCPError, match="Did you mean 'start_workflow'") as unknown:
            portal.call(client.call_tool, "stärt_workflow", {})
        assert unknown.value.code == -32602

        assert walk(desk, lambda *c: portal.call(client.call_tool, *c).content[0].text) == HEADINGS


def test_the_typescript_client_drives_a_workflow_to_its_end(desk, server):
    from_npm("@modelcontextprotocol/sdk")
    command = [tool("node"), HERE / "client.mjs", desk.workspace, server]

    assert subprocess.check_output(command, env=desk.env, text=True).splitlines() == HEADINGS


def test_the_inspector_drives_a_workflow_to_its_end(desk, transport, server):
    inspector = [tool("node"), from_npm(".bin/mcp-inspector"), "--cli", server]
    if transport == "stdio":
        inspector += [word for pair in desk.env.items() for word in ("-e", "=".join(pair))]

    def call(name, arguments):
        words = ["--method", "tools/call", "--tool-name", name]
        for key, value in arguments.items():
            words += ["--tool-arg", f"{key}={json.dumps(value)}"]
        output = subprocess.check_output([*inspector, *words], env=desk.env)
        return json.loads(output)["content"][0]["text"]

    assert walk(desk, call) == HEADINGS
    strict = [*inspector, "--method", "tools/list", "--strict"]
    assert subprocess.run(strict, env=desk.env, capture_output=True, check=True).stderr == b""
