"""The tools and the tags resource on the MCP SDK.

No session is kept. A token says all there is to know of a client, so any process can answer any
request, and a client notices no restart.
"""

from collections.abc import Iterable
from typing import Any

import anyio.to_thread
import mcp_types as types
from mcp import MCPError
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from workrail_actors import __version__
from workrail_actors.mcp.envelope import Failure
from workrail_actors.mcp.identity import MAX_MESSAGE_BYTES
from workrail_actors.mcp.tools import TOOLS, Tools
from workrail_actors.text import did_you_mean, one_line, well_formed
from workrail_actors.workflows.values import compact

CALL_TIMEOUT_S = 30
TAGS = types.Resource(
    uri="workrail://tags",
    name="Workflow tags",
    description="The tags to pass to list_workflows, and when each fits.",
    mime_type="application/json",
)


def transport(tools: Tools) -> StreamableHTTPSessionManager:
    """Good for one `run()`."""
    described = {
        name: types.Tool(
            name=name,
            description=tool.description,
            input_schema=tool.takes.input_schema(),
            annotations=types.ToolAnnotations(
                read_only_hint=tool.read_only,
                idempotent_hint=tool.idempotent,
                destructive_hint=False,
            ),
        )
        for name, tool in TOOLS.items()
    }

    async def list_tools(_context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(described.values()))

    async def call_tool(_context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in TOOLS:
            name = one_line(params.name, 100)
            return _result([f"Unknown tool: {name}.{did_you_mean(name, TOOLS)}"], failed=True)
        try:
            return _result(await _in_time(tools, params), failed=False)
        except Failure as failure:
            return _result([compact(failure.body)], failed=True)

    async def list_resources(_context: Any, _params: Any) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[TAGS])

    async def read_resource(
        _context: Any, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        if params.uri != TAGS.uri:
            raise MCPError(types.INVALID_PARAMS, f"The only resource is {TAGS.uri}.")
        text = await anyio.to_thread.run_sync(tools.tags)
        contents = types.TextResourceContents(uri=TAGS.uri, mime_type=TAGS.mime_type, text=text)
        return types.ReadResourceResult(contents=[contents])

    server: Server[Any] = Server(
        "workrail-server",
        version=__version__,
        get_tool_input_schema=lambda name: described[name].input_schema if name in TOOLS else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_read_resource=read_resource,
    )
    return StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_MESSAGE_BYTES
    )


async def _in_time(tools: Tools, params: types.CallToolRequestParams) -> list[str]:
    with anyio.move_on_after(CALL_TIMEOUT_S):
        return await anyio.to_thread.run_sync(
            tools.call, params.name, params.arguments or {}, abandon_on_cancel=True
        )
    raise Failure(
        "INTERNAL_ERROR",
        f"{params.name} took over {CALL_TIMEOUT_S} s.",
        "A workflow source may be slow: `workrail sources` shows them. Then call again.",
    )


def _result(texts: Iterable[str], *, failed: bool) -> types.CallToolResult:
    # A file's name, which a listing may quote, need not be valid UTF-8.
    content: list[Any] = [types.TextContent(text=well_formed(text)) for text in texts]
    return types.CallToolResult(content=content, is_error=failed)
