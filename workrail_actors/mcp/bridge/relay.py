"""Giving each request on standard input exactly one answer on standard output."""

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from workrail_actors.mcp.bridge.connection import Connection
from workrail_actors.mcp.bridge.messages import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    RpcRequest,
    Unanswered,
    parsed,
    request_in,
)
from workrail_actors.mcp.identity import MAX_MESSAGE_BYTES

MOST_AT_ONCE = 64
# A request that itself kills the primary must not be fed to every new one.
MOST_TRIES = 3

_MAY_HAVE_STARTED = (
    "WorkRail's server stopped during start_workflow, so the run may exist. "
    "Look for it with resume_session, and retry if it is not there."
)


class Relay:
    def __init__(
        self, connection: Connection, output: BinaryIO, logs: Path, end: Callable[[str], None]
    ) -> None:
        self._connection, self._output, self._logs, self._end = connection, output, logs, end
        self._writing = threading.Lock()
        self._owed = 0
        self._answered = threading.Condition()
        self._handshake: threading.Thread | None = None
        self._version: str | None = None

    def read(self, lines: BinaryIO) -> None:
        for request in filter(None, map(request_in, lines)):
            with self._answered:
                self._answered.wait_for(lambda: self._owed < MOST_AT_ONCE)
                self._owed += 1
            thread = threading.Thread(
                target=self._serve, args=(request, self._handshake), daemon=True
            )
            thread.start()
            if request.method == "initialize":
                self._handshake = thread

    def drain(self, seconds: float) -> None:
        """Wait for the answers that are still owed."""
        with self._answered:
            self._answered.wait_for(lambda: not self._owed, seconds)

    def _serve(self, request: RpcRequest, handshake: threading.Thread | None) -> None:
        if handshake:  # a script may not have waited for its answer
            handshake.join()
        answer = self._answer(replace(request, version=self._version))
        try:
            with self._writing:
                self._output.write(answer + b"\n")
                self._output.flush()
        except OSError:
            self._end("standard output closed")
        finally:
            with self._answered:
                self._owed -= 1
                self._answered.notify_all()

    def _answer(self, request: RpcRequest) -> bytes:
        if len(request.body) > MAX_MESSAGE_BYTES:
            limit = f"{MAX_MESSAGE_BYTES // 2**20} MiB"
            return request.error(INVALID_REQUEST, f"The request is over the limit of {limit}.")
        upstream = None
        for _ in range(MOST_TRIES):
            if not (upstream := self._connection.upstream(other_than=upstream)):
                break
            try:
                return self._checked(request, upstream.post(request))
            except Unanswered as failure:
                if failure.sent and not request.repeatable:
                    return request.error(INTERNAL_ERROR, _MAY_HAVE_STARTED)
        return request.error(
            INTERNAL_ERROR,
            "WorkRail's server is not answering. Retry the same call in a few seconds. "
            f"If this goes on, restart this MCP server; the cause is logged in {self._logs}.",
        )

    def _checked(self, request: RpcRequest, body: bytes) -> bytes:
        """The body, if the client will take it as the answer to this request."""
        answer = parsed(body)
        if "jsonrpc" not in answer or (request.id is not None and answer.get("id") != request.id):
            said = body[:300].decode(errors="replace")
            return request.error(INVALID_REQUEST, f"The server refused the request: {said}")
        if request.method == "initialize" and "result" in answer:
            self._version = answer["result"].get("protocolVersion")
        return body
