"""The Web actor: serves an ASGI app. Its socket outlives it, so a restart refuses no connection."""

import asyncio
import errno
import logging
import socket
import ssl
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from workrail_actors.errors import UserError
from workrail_actors.supervision.actor import Incarnation, SupervisedActor

HEADERS_TIMEOUT_S = 10
MAX_HEADER_BYTES = 64 * 1024
START_TIMEOUT_S = 30
_TOO_LARGE = b"431 Request Header Fields Too Large"


@dataclass(frozen=True, slots=True)
class ServerDied:
    cause: BaseException


def listen(host: str, port: int, setting: str) -> socket.socket:
    """Open a listening socket. `setting` is the name to suggest if the port is taken."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        fix = f"Stop what uses the port, or set {setting} to another."
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            fix = f"Set {setting.replace('_PORT', '_HOST')} to an address of this machine."
        raise UserError(f"Cannot listen on {host}:{port}: {cause}. {fix}") from error
    # Accepted sockets inherit this. asyncio sets it only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _is_not_shutdown_noise(record: logging.LogRecord) -> bool:
    """Requests in progress are cancelled at shutdown, and uvicorn would log each as a crash."""
    cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (cancelled or "timeout graceful shutdown" in str(record.msg))


logging.getLogger("uvicorn.error").addFilter(_is_not_shutdown_noise)


class Web(SupervisedActor[ServerDied]):
    def __init__(
        self,
        incarnation: Incarnation,
        app: ASGIApp,
        listener: socket.socket,
        keep_alive_s: int = 5,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        super().__init__(incarnation)
        self._listener = listener
        self._server = _Server(
            uvicorn.Config(
                app,
                http=_BoundedHttp,
                ws="none",
                loop="asyncio",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                server_header=False,
                date_header=False,
                timeout_keep_alive=keep_alive_s,
                ssl_context_factory=(lambda *_: tls) if tls else None,
                timeout_graceful_shutdown=0,
            )
        )
        self._thread = threading.Thread(target=self._serve, name=incarnation.name, daemon=True)

    def begin(self) -> None:
        self._thread.start()
        self._server.serving.result(START_TIMEOUT_S)

    def handle(self, message: ServerDied) -> None:
        raise RuntimeError("the HTTP server stopped") from message.cause

    def end(self) -> None:
        if self._thread.is_alive():
            self._server.finish()
            self._thread.join(2)

    def _serve(self) -> None:
        try:
            self._server.run([self._listener.dup()])
        except BaseException as error:  # uvicorn reports failure with SystemExit
            if not self._server.serving.done():
                self._server.serving.set_exception(RuntimeError(repr(error)))
            self.incarnation.tell(ServerDied(error))


class _Server(uvicorn.Server):
    """Sleeps until it is told to finish, where uvicorn would wake ten times a second."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.serving: Future[None] = Future()
        self._finished: Future[None] = Future()

    def finish(self) -> None:
        self._finished.set_result(None)

    async def main_loop(self) -> None:
        self.serving.set_result(None)
        await asyncio.wrap_future(self._finished)


class _BoundedHttp(HttpToolsProtocol):
    """Limits the size of a request's headers and the time they take, which uvicorn does not."""

    _header_bytes: int | None = 0  # None while a body is being read
    _header_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._await_headers()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._await_headers()
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > MAX_HEADER_BYTES:
            self._refuse(_TOO_LARGE)

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        self._stop_timer()
        size = len(self.url) + sum(len(name) + len(value) for name, value in self.headers)
        if size > MAX_HEADER_BYTES:
            self._refuse(_TOO_LARGE)
            raise ValueError("the headers are too large")  # stops the parser
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()

    def _await_headers(self) -> None:
        self._header_timer = self._header_timer or self.loop.call_later(
            HEADERS_TIMEOUT_S, self._refuse, b"408 Request Timeout"
        )

    def _stop_timer(self) -> None:
        if self._header_timer:
            self._header_timer.cancel()
        self._header_timer = None

    def _refuse(self, status: bytes) -> None:
        if not self.transport.is_closing():
            response = b"HTTP/1.1 %b\r\ncontent-length: 0\r\nconnection: close\r\n\r\n" % status
            self.transport.write(response)
            self.transport.close()
