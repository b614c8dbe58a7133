"""A connection to one MCP server, with blocking calls. Importing this loads the `mcp` SDK."""

import base64
import json
import os
import re
import shutil
import tempfile
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
import httpx2
import mcp_types as types
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from workrail_actors import __version__
from workrail_actors.cancel import Cancel
from workrail_actors.domain.mcp_servers import McpServer, expand
from workrail_actors.http import ca_bundle, proxy_for
from workrail_actors.images import Image, UnusableImage, prepare_image
from workrail_actors.llm.client import tls_context
from workrail_actors.masking import Masker
from workrail_actors.private_files import private_folder
from workrail_actors.settings import Settings
from workrail_actors.text import one_line
from workrail_actors.trusted_path import is_trusted, trusted_path
from workrail_actors.workspace.sandbox.variables import host_environment
from workrail_actors.workspace.tools.base import ToolResult

T = TypeVar("T")

_MAX_IMAGES = 5  # in one result
_START_SECONDS = 120  # `npx` and `uvx` may have to download the server first
_UNKNOWN = "The outcome is unknown: check what the call did before you repeat it."


class McpFailure(Exception):
    """The server could not be started or reached, or gave no answer."""


class McpRefusal(McpFailure):
    """The server answered a request with an error."""


class McpConnection:
    """Runs the SDK's asynchronous client on a thread of its own. Methods may raise Cancelled."""

    def __init__(
        self, server: McpServer, settings: Settings, masker: Masker, cancel: Cancel
    ) -> None:
        self._server, self._settings, self._masker, self._cancel = server, settings, masker, cancel
        self._expand = partial(expand, settings=settings)
        self._start_limit_s = max(server.timeout_seconds, _START_SECONDS)
        self._cleanup = ExitStack()
        self._client: Client | None = None
        self._http_status = 0  # of the latest POST: the SDK's errors do not give it
        self.tools: dict[str, types.Tool] = {}

    def open(self) -> None:
        """Start or reach the server, and list its tools. Raises McpFailure."""
        self._stderr = self._cleanup.enter_context(tempfile.TemporaryFile("a+"))  # noqa: SIM115
        if self._server.command:
            transport = stdio_client(self._local_command(), self._stderr)
        else:
            transport = self._http_transport()
        self._portal = self._cleanup.enter_context(start_blocking_portal(name="mcp-client"))
        ready: Future[Client] = Future()

        async def hold_open() -> None:
            name = types.Implementation(name="worktrain", version=__version__)
            client = Client(transport, client_info=name, cache=None, validate_tool_results=False)
            async with client:
                ready.set_result(client)
                await anyio.sleep_forever()

        holding = self._portal.start_task_soon(hold_open)
        self._cleanup.callback(holding.cancel)
        try:
            self._client = self._first_result(self._start_limit_s, ready, holding)
            self._request(self._list_tools)
        except McpFailure as error:
            raise McpFailure(f"{error}{self._diagnosis()}") from error

    def close(self) -> None:
        """Disconnect. A local server is stopped."""
        self._client = None
        self._cleanup.close()

    def answers(self) -> bool:
        """Whether the server still answers. The newest protocol has no ping, so list its tools."""
        try:
            self._request(self._list_tools)
        except McpFailure:
            return False
        return True

    def call(self, tool: str, arguments: dict[str, Any]) -> ToolResult:
        """Call a tool. The result is neither masked nor shortened."""
        try:
            return _as_result(self._request(lambda client: client.call_tool(tool, arguments)))
        except McpRefusal as error:
            return ToolResult(str(error), is_error=True)
        except McpFailure as error:
            self.close()  # it may still be at work, or stuck
            return ToolResult(f"{error} {_UNKNOWN}", is_error=True)

    async def _list_tools(self, client: Client) -> None:
        page = await client.list_tools()
        tools = [*page.tools]
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        self.tools = {tool.name: tool for tool in tools}

    def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        if not self._client:
            raise McpFailure("The server is not connected.")
        future = self._portal.start_task_soon(send, self._client)
        try:
            result: T = self._first_result(self._server.timeout_seconds, future)
            return result
        finally:
            future.cancel()

    def _first_result(self, limit_s: float, *futures: Future[Any]) -> Any:
        """Wait for any of the futures, within the time limit. Raises McpFailure."""
        finished = threading.Event()
        for future in futures:
            future.add_done_callback(lambda _: finished.set())
        with self._cancel.interrupting(finished.set):
            finished.wait(limit_s)
        if not (done := [future for future in futures if future.done()]):
            self._cancel.check()
            raise McpFailure(f"The server did not answer in {limit_s:g} s (timeoutSeconds).")
        try:
            return done[0].result()
        except Exception as error:  # the SDK lets through those of HTTP, pipes and validation
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            text = self._masker.text(str(cause)) or type(cause).__name__
            answered = isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError)
            if answered and self._http_status < 500:
                raise McpRefusal(f"The server refused: {one_line(text, 2000)}.") from error
            raise McpFailure(f"The connection failed: {one_line(text, 300)}.") from error

    def _diagnosis(self) -> str:
        if self._http_status >= 300:
            return f" Its HTTP status was {self._http_status}. Check url and headers."
        file = self._stderr.fileno()
        end = os.pread(file, 8192, max(os.fstat(file).st_size - 8192, 0))
        printed = one_line(self._masker.text(end.decode(errors="replace")))[-500:]
        return printed and f" It printed: {printed}"

    def _local_command(self) -> StdioServerParameters:
        """A local server runs outside the sandbox, so it must load nothing that a run can write."""
        server, settings = self._server, self._settings
        command, *args = (self._expand(word) for word in (server.command, *server.args))
        command, *args = (os.path.expanduser(word) for word in (command, *args))  # noqa: PTH111
        own = {name: self._expand(value) for name, value in server.env.items()}
        env = host_environment(settings) | {"PATH": trusted_path(settings)} | own
        program = shutil.which(command, path=env["PATH"])
        if not (program and Path(program).is_absolute()):
            raise McpFailure(
                f"There is no program {command!r} on PATH, outside the folders that runs can "
                "write. Give its full path in `command`, and its arguments in `args`."
            )
        for word in program, *args, *own.values():
            for path in re.split("[=:]", word):
                if path.startswith("/") and not is_trusted(settings, Path(path)):
                    raise McpFailure(
                        f"It names {path}, which runs can write, and it would run outside the "
                        "sandbox. Keep the server and its files elsewhere."
                    )
        # An empty folder, as `npx` and `python -m` load code from the one that they start in.
        parent = private_folder(settings.home / "mcp-servers")
        folder = tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)
        cwd = self._cleanup.enter_context(folder)
        return StdioServerParameters(command=program, args=args, env=env, cwd=cwd)

    @asynccontextmanager
    async def _http_transport(self) -> AsyncIterator[Any]:
        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._http_status = response.status_code

        url, settings = self._expand(self._server.url), self._settings
        http = httpx2.AsyncClient(
            headers={name: self._expand(value) for name, value in self._server.headers.items()},
            verify=tls_context(ca_bundle(settings)),
            proxy=proxy_for(settings, url),
            trust_env=False,
            timeout=None,  # `_first_result` has the limit
            event_hooks={"response": [note_status]},
        )
        async with (
            http,
            streamable_http_client(
                url, http_client=http, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


def _as_result(result: types.CallToolResult) -> ToolResult:
    texts: list[str] = []
    images: list[Image] = []
    for block in result.content:
        match block:
            case types.TextContent(text=text):
                texts.append(text)
            case types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, text=text)):
                texts.append(f"{uri}:\n{text}")
            case types.ResourceLink(name=name, uri=uri):
                texts.append(f"{name}: {uri}")
            # The model API takes no image in an error.
            case types.ImageContent(data=data) if len(images) < _MAX_IMAGES and not result.is_error:
                try:
                    images.append(prepare_image(base64.b64decode(data)))
                    texts.append(f"[{images[-1].description}]")
                except (UnusableImage, ValueError) as error:
                    texts.append(f"[An image cannot be shown: {error}.]")
            case _:
                texts.append(f"[Content of the type {block.type} is left out.]")
    if not texts and result.structured_content is not None:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return ToolResult("\n".join(texts) or "(no output)", bool(result.is_error), tuple(images))
