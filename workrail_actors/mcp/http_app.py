"""The primary's HTTP routes, and the check that only this user, on this machine, calls them."""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPASGIApp
from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workrail_actors.mcp.identity import ATTACH_PATH, HEALTH_PATH, MCP_PATH
from workrail_actors.mcp.server import create_transport
from workrail_actors.mcp.tools import Tools
from workrail_actors.peer import is_own_user


class Activity:
    """Tracks how long the server has been idle. An attached bridge counts as an open request."""

    def __init__(self) -> None:
        self._open = 0
        self._last = time.monotonic()

    @property
    def idle_s(self) -> float:
        return 0 if self._open else time.monotonic() - self._last

    @contextmanager
    def open_request(self) -> Iterator[None]:
        self._open += 1
        try:
            yield
        finally:
            self._last = time.monotonic()
            self._open -= 1


def primary_app(
    tools: Tools, identity: dict[str, str], activity: Activity, is_local: Callable[[Request], bool]
) -> Starlette:
    """Build the app. No route answers until the MCP SDK has started, so healthy means ready."""
    manager = create_transport(tools)

    async def health(_request: Request) -> Response:
        return JSONResponse(identity | {"pid": os.getpid()})

    async def attach(request: Request) -> Response:
        """Hold the request open, so that each side notices at once when the other exits."""
        with suppress(asyncio.CancelledError):
            while (await request.receive())["type"] != "http.disconnect":
                pass
        return Response(status_code=204)

    return Starlette(
        routes=[
            Route(MCP_PATH, _DummySessionIds(StreamableHTTPASGIApp(manager))),
            Route(HEALTH_PATH, health),
            Route(ATTACH_PATH, attach),
        ],
        middleware=[Middleware(_AccessCheck, activity, is_local)],
        lifespan=lambda _app: manager.run(),
    )


class _DummySessionIds:
    """Gives a session id to HTTP clients that require one. It is never checked or expired."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)[MCP_SESSION_ID_HEADER] = secrets.token_hex(16)
            await send(message)

        if request.method == "DELETE":
            await Response()(scope, receive, send)
        elif MCP_SESSION_ID_HEADER in request.headers or "mcp-method" in request.headers:
            # An Mcp-Method header means protocol 2026-07-28 or later, which has no sessions.
            await self._app(scope, receive, send)
        else:
            await self._app(scope, receive, send_with_id)


class _AccessCheck:
    """Refuses requests from other machines and users, and records the rest as activity."""

    def __init__(
        self, app: ASGIApp, activity: Activity, is_local: Callable[[Request], bool]
    ) -> None:
        self._app, self._activity, self._is_local = app, activity, is_local

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (refusal := self._refusal(scope)):
            await JSONResponse({"error": refusal}, 403)(scope, receive, send)
        elif scope.get("path") in (MCP_PATH, ATTACH_PATH):
            with self._activity.open_request():
                await self._app(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> str | None:
        if not self._is_local(Request(scope)):
            return "Host and Origin must name this machine, as localhost or 127.0.0.1."
        if not (scope["client"] and is_own_user(scope["client"], scope["server"])):
            return "This server is another user's. Set WORKRAIL_HTTP_PORT to a free port."
        return None
