"""Turns a JSON-RPC line from standard input into the body and headers of an HTTP request."""

import binascii
import json
import os
from dataclasses import dataclass
from typing import Any

from workrail_actors.mcp.identity import KEY_HEADER

INVALID_REQUEST, INTERNAL_ERROR = -32600, -32603

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_NAME_KEYS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


class Unanswered(Exception):
    """The server did not answer. It `crashed` if it went away while it had the request."""

    def __init__(self, *, crashed: bool) -> None:
        self.crashed = crashed


@dataclass(frozen=True, slots=True)
class RpcRequest:
    """One JSON-RPC request from the editor."""

    body: bytes
    id: str | int | None  # None if the line is too broken to have one
    method: str
    params: dict[str, Any]
    key: str  # the same each time that it is sent, so that it takes effect once
    version: str | None = None  # the protocol version that `initialize` agreed on

    @property
    def headers(self) -> dict[str, str]:
        values: dict[str, object] = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": self.version,
            KEY_HEADER: self.key,
        }
        # From protocol 2026-07-28 there is no handshake: headers repeat these parts of the body.
        if version := _object(self.params.get("_meta")).get(VERSION_KEY):
            values["MCP-Protocol-Version"] = version
            values["Mcp-Method"] = self.method
            if self.method in _NAME_KEYS:
                values["Mcp-Name"] = self.params.get(_NAME_KEYS[self.method])
        return {name: _header(value) for name, value in values.items() if isinstance(value, str)}

    def error(self, code: int, message: str) -> bytes:
        error = {"code": code, "message": message}
        return json.dumps({"jsonrpc": "2.0", "id": self.id, "error": error}).encode()


def parse_request(line: bytes) -> RpcRequest | None:
    """The request on the line. None for a notification or a response, which the server ignores."""
    line = line.removeprefix(b"\xef\xbb\xbf").strip()
    message = parse_object(line)
    is_notification = "method" in message and "id" not in message
    if not line or is_notification or "result" in message or "error" in message:
        return None
    id_ = message.get("id")
    return RpcRequest(
        line,
        id_ if type(id_) in (str, int) else None,
        str(message.get("method")),
        _object(message.get("params")),
        os.urandom(16).hex(),
    )


def parse_object(text: bytes) -> dict[str, Any]:
    """The JSON object in the text, or an empty one."""
    try:
        return _object(json.loads(text))
    except (ValueError, RecursionError):
        return {}


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _header(value: str) -> str:
    """The value as a header, in MCP's base64 form unless it is plain ASCII."""
    value = value[:1000]
    if value.isascii() and value.isprintable() and value == value.strip():
        return value
    encoded = binascii.b2a_base64(value.encode(errors="replace"), newline=False)
    return f"=?base64?{encoded.decode()}?="
