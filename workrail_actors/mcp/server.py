"""Serves the tools and the tags resource through the MCP SDK.

The server is stateless. A token holds everything about a client's position, so any process can
answer any request, and clients do not notice a restart.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import anyio.to_thread
import httpx2
import mcp_types as types
from anyio.from_thread import start_blocking_portal
from mcp import MCPError
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from workrail_actors import __version__
from workrail_actors.mcp import greeting
from workrail_actors.mcp.bridge.messages import RpcRequest
from workrail_actors.mcp.identity import KEY_HEADER, MAX_MESSAGE_BYTES
from workrail_actors.mcp.logs import PRUNE_EVERY_S, prune
from workrail_actors.mcp.replies import Failure
from workrail_actors.mcp.tools import TOOLS, Tools
from workrail_actors.text import did_you_mean, one_line, well_formed
from workrail_actors.workflows.values import compact

CALL_TIMEOUT_S = 30
TAGS = types.Resource.model_validate(greeting.TAGS)


def create_transport(tools: Tools) -> StreamableHTTPSessionManager:
    """Build the SDK's server and HTTP transport. Its `run()` can be called only once."""
    sdk_tools = {tool["name"]: types.Tool.model_validate(tool) for tool in greeting.tool_list()}

    async def list_tools(_context: Any, _params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(sdk_tools.values()))

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in TOOLS:
            name = one_line(params.name, 100)
            message = f"Unknown tool: {name}.{did_you_mean(name, TOOLS)}"
            raise MCPError(types.INVALID_PARAMS, message)
        key = context.request.headers.get(KEY_HEADER, "")
        try:
            return _result(await _call_with_timeout(tools, params, key), failed=False)
        except Failure as failure:
            return _result([compact(failure.body)], failed=True)

    async def list_resources(_context: Any, _params: Any) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[TAGS])

    async def list_templates(_context: Any, _params: Any) -> types.ListResourceTemplatesResult:
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def read_resource(
        _context: Any, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        if params.uri != TAGS.uri:
            raise MCPError(types.INVALID_PARAMS, f"The only resource is {TAGS.uri}.")
        text = await anyio.to_thread.run_sync(tools.tags)
        contents = types.TextResourceContents(uri=TAGS.uri, mime_type=TAGS.mime_type, text=text)
        return types.ReadResourceResult(contents=[contents])

    server: Server[Any] = Server(
        greeting.NAME,
        version=__version__,
        instructions=greeting.INSTRUCTIONS,
        get_tool_input_schema=lambda name: sdk_tools[name].input_schema if name in TOOLS else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_resources=list_resources,
        on_list_resource_templates=list_templates,
        on_read_resource=read_resource,
    )
    return StreamableHTTPSessionManager(
        server, json_response=True, stateless=True, max_request_body_size=MAX_MESSAGE_BYTES
    )


async def _call_with_timeout(
    tools: Tools, params: types.CallToolRequestParams, key: str
) -> list[str]:
    with anyio.move_on_after(CALL_TIMEOUT_S):
        return await anyio.to_thread.run_sync(
            tools.call, params.name, params.arguments or {}, key, abandon_on_cancel=True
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


class EmbeddedServer:
    """The server run inside the bridge's process, when there is no primary that it can use."""

    def __init__(self, tools: Tools, logs: Path, stop: Callable[[], None]) -> None:
        self._logs, self.close = logs, stop
        manager = create_transport(tools)
        self._running = ExitStack()  # for as long as the process lives
        self._portal = self._running.enter_context(start_blocking_portal())
        self._running.enter_context(self._portal.wrap_async_context_manager(manager.run()))
        self._transport = httpx2.ASGITransport(manager.handle_request)

    def post(self, request: RpcRequest) -> bytes:
        return self._portal.call(self._post, request)

    def watch(self) -> None:
        """Never returns, since this server cannot be lost. Prunes the logs, as a primary does."""
        while True:
            prune(self._logs)
            time.sleep(PRUNE_EVERY_S)

    async def _post(self, request: RpcRequest) -> bytes:
        call = httpx2.Request(
            "POST", "http://localhost/mcp", headers=request.headers, content=request.body
        )
        return await (await self._transport.handle_async_request(call)).aread()
