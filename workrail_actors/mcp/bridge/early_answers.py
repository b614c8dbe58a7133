"""The bridge's own answers to the handshake and the lists, so that no editor waits for a primary.

They equal the SDK's. A request that is unusual in any way is left to the SDK.
"""

import json
from typing import Any

from workrail_actors import __version__
from workrail_actors.mcp import greeting
from workrail_actors.mcp.bridge.messages import VERSION_KEY, RpcRequest, parse_object

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_VERSIONS = ("2026-07-28",)

_SERVER = {"name": greeting.NAME, "version": __version__}
_OFFER = {
    "capabilities": {
        "resources": {"listChanged": False, "subscribe": False},
        "tools": {"listChanged": False},
    },
    "instructions": greeting.INSTRUCTIONS,
}
_STATELESS_FIELDS = {
    "cacheScope": "private",
    "resultType": "complete",
    "ttlMs": 0,
    "_meta": {"io.modelcontextprotocol/serverInfo": _SERVER},
}


def early_answer(request: RpcRequest) -> bytes | None:
    """The response, if it needs no server."""
    result = _result(request.method, request.params)
    if result is None or request.id is None:
        return None
    message = parse_object(request.body)
    if message.get("jsonrpc") != "2.0" or message.get("params", {}) != request.params:
        return None
    answer = {"jsonrpc": "2.0", "id": request.id, "result": result}
    return json.dumps(answer, separators=(",", ":")).encode()


def _result(method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    meta = params.get("_meta", {})
    if not isinstance(meta, dict):
        return None
    if method == "initialize":
        return None if VERSION_KEY in meta else _handshake(params)
    if params.keys() - {"_meta"}:
        return None
    if VERSION_KEY not in meta:
        return _listing(method)
    capabilities = meta.get("io.modelcontextprotocol/clientCapabilities")
    if meta[VERSION_KEY] not in STATELESS_VERSIONS or not isinstance(capabilities, dict):
        return None
    if method == "server/discover":
        return _OFFER | {"supportedVersions": STATELESS_VERSIONS} | _STATELESS_FIELDS
    return (listing := _listing(method)) and listing | _STATELESS_FIELDS


def _handshake(params: dict[str, Any]) -> dict[str, Any] | None:
    match params:
        case {
            "protocolVersion": str(asked),
            "capabilities": dict(),
            "clientInfo": {"name": str(), "version": str()},
        }:
            agreed = asked if asked in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
            return _OFFER | {"protocolVersion": agreed, "serverInfo": _SERVER}
    return None


def _listing(method: str) -> dict[str, Any] | None:
    match method:
        case "tools/list":
            return {"tools": greeting.tool_list()}
        case "resources/list":
            return {"resources": [greeting.TAGS]}
        case "resources/templates/list":
            return {"resourceTemplates": []}
    return None
