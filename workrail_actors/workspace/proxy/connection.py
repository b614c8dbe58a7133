"""The proxy's side of one HTTP/1.1 connection from the sandbox."""

import socket
from collections.abc import Iterable
from contextlib import suppress
from http.client import responses

import h11

_CHUNK = 1 << 16


class ClientConnection:
    """Reads requests and writes responses. Methods raise OSError or h11.ProtocolError."""

    def __init__(self, stream: socket.socket) -> None:
        self.stream = stream
        self._http = h11.Connection(h11.SERVER)
        self._method = b""

    def next_request(self) -> h11.Request | None:
        """None when the connection has ended, or cannot be used again."""
        if self._http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self._http.start_next_cycle()
        event = self._next_event() if self._http.their_state is h11.IDLE else None
        if not isinstance(event, h11.Request):
            return None
        self._method = event.method
        return event

    def read_body(self, limit: int) -> bytes:
        """The request's body. Reading stops once it is longer than `limit`."""
        if self._http.they_are_waiting_for_100_continue:
            self._send(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while len(body) <= limit and isinstance(event := self._next_event(), h11.Data):
            body += event.data
        return bytes(body)

    def accept_tunnel(self) -> None:
        self._send(h11.Response(status_code=200, headers=[], reason="Connection established"))

    def respond(
        self, status: int, headers: list[tuple[bytes, bytes]], body: Iterable[bytes]
    ) -> None:
        reason = responses.get(status, "")
        self._send(h11.Response(status_code=status, headers=headers, reason=reason))
        for chunk in body:
            if chunk and self._method != b"HEAD":
                self._send(h11.Data(data=chunk))
        self._send(h11.EndOfMessage())

    def fail(self, status: int, message: str, *headers: tuple[bytes, bytes]) -> None:
        """Answer with an error of the proxy's own, and end the connection."""
        body = f"{message}\n".encode()
        own = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body))]
        self.respond(status, [*own, (b"Connection", b"close"), *headers], [body])
        # Closing on an unread upload would reset the connection before the client saw the answer.
        with suppress(h11.ProtocolError):
            while self._http.their_state is h11.SEND_BODY:
                self._next_event()

    def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(self.stream.recv(_CHUNK))
        return event

    def _send(self, event: h11.Event) -> None:
        self.stream.sendall(self._http.send(event) or b"")
