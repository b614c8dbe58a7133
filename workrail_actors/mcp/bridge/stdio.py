"""The bridge process: answers each request on standard input exactly once, and shuts down."""

import os
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NoReturn

from workrail_actors.errors import UserError
from workrail_actors.mcp.bridge import messages
from workrail_actors.mcp.bridge.connection import Connection, Upstream
from workrail_actors.mcp.bridge.early_answers import early_answer
from workrail_actors.mcp.bridge.messages import INTERNAL_ERROR, INVALID_REQUEST, RpcRequest
from workrail_actors.mcp.identity import MAX_MESSAGE_BYTES
from workrail_actors.mcp.logs import log_bridge_event, logs_of
from workrail_actors.settings import Settings
from workrail_actors.signals import STOPPING, forward_signals
from workrail_actors.text import printable

MAX_IN_FLIGHT = 64
# Limited, so that a request that crashes the primary cannot crash every new one.
MAX_CRASHES = 3


class Relay:
    """Sends each request upstream on its own thread, with retries, and writes the answer."""

    def __init__(
        self, connection: Connection, output: BinaryIO, logs: Path, end: Callable[[str], None]
    ) -> None:
        self._connection, self._output, self._logs, self._end = connection, output, logs, end
        self._write_lock = threading.Lock()
        self._pending = 0
        self._answered = threading.Condition()
        self._handshake: threading.Thread | None = None
        self._version: str | None = None

    def read(self, lines: BinaryIO) -> None:
        for request in filter(None, map(messages.parse_request, lines)):
            with self._answered:
                self._answered.wait_for(lambda: self._pending < MAX_IN_FLIGHT)
                self._pending += 1
            thread = threading.Thread(
                target=self._serve, args=(request, self._handshake), daemon=True
            )
            thread.start()
            if request.method == "initialize":
                self._handshake = thread

    def drain(self, seconds: float) -> None:
        """Wait for the pending requests to be answered."""
        with self._answered:
            self._answered.wait_for(lambda: not self._pending, seconds)

    def _serve(self, request: RpcRequest, handshake: threading.Thread | None) -> None:
        if handshake:  # a script may send requests before `initialize` is answered
            handshake.join()
        answer = self._answer(replace(request, version=self._version))
        try:
            with self._write_lock:
                self._output.write(answer + b"\n")
                self._output.flush()
        except OSError:
            self._end("standard output closed")
        finally:
            with self._answered:
                self._pending -= 1
                self._answered.notify_all()

    def _answer(self, request: RpcRequest) -> bytes:
        if len(request.body) > MAX_MESSAGE_BYTES:
            limit = f"{MAX_MESSAGE_BYTES // 2**20} MiB"
            return request.error(INVALID_REQUEST, f"The request is over the limit of {limit}.")
        # A primary has the last word, as it may be a newer release.
        if not self._connection.is_connected and (answer := early_answer(request)):
            return self._checked(request, answer)
        upstream, crashes, asked_at = None, 0, time.monotonic()
        while crashes < MAX_CRASHES:
            try:
                if not (upstream := self._connection.upstream(upstream, asked_at)):
                    break
                return self._checked(request, upstream.post(request))
            except messages.Unanswered as failure:
                crashes += failure.crashed
            except UserError as error:
                return request.error(INTERNAL_ERROR, f"WorkRail's server cannot start: {error}")
        return request.error(
            INTERNAL_ERROR,
            "WorkRail's server is not answering. Retry the same call in a few seconds. "
            f"If this goes on, restart this MCP server; the cause is logged in {self._logs}.",
        )

    def _checked(self, request: RpcRequest, body: bytes) -> bytes:
        """The body if it is a JSON-RPC answer to this request, and otherwise an error answer."""
        answer = messages.parse_object(body)
        if "jsonrpc" not in answer or (request.id is not None and answer.get("id") != request.id):
            excerpt = body[:300].decode(errors="replace")
            return request.error(INVALID_REQUEST, f"The server refused the request: {excerpt}")
        if request.method == "initialize" and "result" in answer:
            self._version = answer["result"].get("protocolVersion")
        return body


# How long to wait for pending answers when a script closes standard input after its last request.
DRAIN_S = 3.0
_FINAL_DRAIN_S = 0.5


def run_bridge(
    settings: Settings, primary_module: str, embed: Callable[[Settings], Upstream]
) -> NoReturn:
    """Relay until the editor exits or a signal arrives.

    `python -m primary_module` starts a primary. `embed` starts a server in this process.
    """
    # Other threads put a reason to stop here, and this thread acts on the first.
    stop_reasons: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()
    forward_signals(lambda received: stop_reasons.put(received.name), *STOPPING)
    threading.excepthook = lambda crash: stop_reasons.put(_fatal(crash.exc_value))
    logs = logs_of(settings)
    log_bridge_event(logs, "bridge_started", "a client ran workrail")
    connection = Connection(settings, primary_module, embed)
    relay = Relay(connection, os.fdopen(1, "wb", closefd=False), logs, stop_reasons.put)

    def read() -> None:
        with suppress(ConnectionResetError):  # some clients give a socket, not a pipe
            relay.read(os.fdopen(0, "rb", closefd=False))
        relay.drain(DRAIN_S)
        stop_reasons.put("standard input closed")

    for work in connection.keep_connected, read:
        threading.Thread(target=work, daemon=True).start()
    reason = stop_reasons.get()
    log_bridge_event(logs, "bridge_stopped", str(reason))
    connection.close()
    relay.drain(_FINAL_DRAIN_S)
    if isinstance(reason, Exception):
        complain(str(reason))
    # A normal exit waits for the streams' locks, which a thread blocked on a pipe may hold.
    os._exit(1 if isinstance(reason, Exception) else 0)


def complain(message: str) -> None:
    """Write to standard error, which the client may have closed."""
    with suppress(OSError):
        os.write(2, printable(f"workrail: {message}\n").encode())


def _fatal(error: BaseException | None) -> UserError:
    return error if isinstance(error, UserError) else UserError(f"the bridge crashed: {error!r}")
