"""One HTTP connection to the primary, whose every answer states its length.

`http.client` would bring TLS and the e-mail parser into the memory of each editor's bridge.
"""

import re
import select
import socket
import time
from collections.abc import Mapping

from workrail_actors.mcp.identity import HOST

_STATUS = re.compile(rb"HTTP/1\.[01] (\d{3})\b")
_MAX_LINE_BYTES, _MAX_HEADERS, _MAX_BODY_BYTES = 8192, 100, 2**28


class NotHttp(OSError):
    pass


class Link:
    """Every failure is an OSError."""

    def __init__(self, port: int, timeout_s: float) -> None:
        self._port = port
        self.socket = socket.socket()
        self._reader = self.socket.makefile("rb")
        self.used_at = time.monotonic()
        try:
            self.socket.settimeout(timeout_s)
            self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.socket.connect((HOST, port))
            # With no listener, the kernel may pick that very port for our end, and connect it.
            if self.socket.getsockname() == (HOST, port):
                raise ConnectionRefusedError
        except OSError:
            self.close()
            raise

    def send(self, method: str, path: str, headers: Mapping[str, str], body: bytes = b"") -> None:
        fields = {"Host": f"{HOST}:{self._port}", "Content-Length": len(body), **headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        self.socket.sendall(f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body)

    def readable(self, timeout_s: float | None) -> bool:
        """Whether an answer, or the connection's end, has come."""
        return bool(select.select([self.socket], [], [], timeout_s)[0])

    def receive(self) -> tuple[int, bytes]:
        status, length = _STATUS.match(self._line()), 0
        if not status:
            raise NotHttp
        for _ in range(_MAX_HEADERS):
            name, _colon, value = self._line().strip().lower().partition(b":")
            if not name:
                break
            if name == b"content-length" and value.strip().isdigit():
                length = min(int(value[:20]), _MAX_BODY_BYTES)
        body = self._reader.read(length)
        if len(body) < length:
            raise ConnectionResetError
        self.used_at = time.monotonic()
        return int(status[1]), body

    def close(self) -> None:
        self._reader.close()
        self.socket.close()

    def _line(self) -> bytes:
        if line := self._reader.readline(_MAX_LINE_BYTES):
            return line
        raise ConnectionResetError
