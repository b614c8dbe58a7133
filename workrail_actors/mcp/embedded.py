"""The server inside an editor's own process, for when there is no primary that it can share."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import httpx2
from anyio.from_thread import start_blocking_portal

from workrail_actors.mcp.bridge.messages import RpcRequest
from workrail_actors.mcp.logs import PRUNE_EVERY_S, prune
from workrail_actors.mcp.server import transport
from workrail_actors.mcp.tools import Tools


class Embedded:
    """Takes the primary's place, and gets the same requests by a call instead of a socket."""

    def __init__(self, tools: Tools, logs: Path, stop: Callable[[], None]) -> None:
        self._logs, self.close = logs, stop
        manager = transport(tools)
        self._running = ExitStack()  # for as long as the process lives
        self._portal = self._running.enter_context(start_blocking_portal())
        self._running.enter_context(self._portal.wrap_async_context_manager(manager.run()))
        self._transport = httpx2.ASGITransport(manager.handle_request)

    def post(self, request: RpcRequest) -> bytes:
        return self._portal.call(self._post, request)

    def watch(self) -> None:
        """It cannot be lost, which leaves this thread free for the primary's one chore."""
        while True:
            prune(self._logs)
            time.sleep(PRUNE_EVERY_S)

    async def _post(self, request: RpcRequest) -> bytes:
        call = httpx2.Request(
            "POST", "http://localhost/mcp", headers=request.headers, content=request.body
        )
        return await (await self._transport.handle_async_request(call)).aread()
