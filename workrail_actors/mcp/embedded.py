"""The server inside an editor's own process, for when there is no primary that it can share."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

import httpx2
from anyio.from_thread import start_blocking_portal

from workrail_actors.mcp.bridge.messages import Request
from workrail_actors.mcp.server import transport
from workrail_actors.mcp.tools import Tools


class Embedded:
    """Takes the primary's place, and gets the same requests by a call instead of a socket."""

    def __init__(self, tools: Tools, stop: Callable[[], None]) -> None:
        self.close = stop
        manager = transport(tools)
        self._running = ExitStack()  # for as long as the process lives
        self._portal = self._running.enter_context(start_blocking_portal())
        self._running.enter_context(self._portal.wrap_async_context_manager(manager.run()))
        self._transport = httpx2.ASGITransport(manager.handle_request)

    def post(self, request: Request) -> bytes:
        return self._portal.call(self._post, request)

    def watch(self) -> None:
        threading.Event().wait()

    async def _post(self, request: Request) -> bytes:
        call = httpx2.Request(
            "POST", "http://localhost/mcp", headers=request.headers, content=request.body
        )
        return await (await self._transport.handle_async_request(call)).aread()
