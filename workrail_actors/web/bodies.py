"""Reading request bodies within size and time limits."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import unquote_to_bytes

from starlette.requests import ClientDisconnect, Request

from workrail_actors.web.errors import ErrorResponse

MAX_BODY_BYTES = 25 * 1024 * 1024
MAX_BYTES_IN_FLIGHT = 8 * MAX_BODY_BYTES
MAX_JSON_DEPTH = 64
BODY_TIMEOUT_S = 30


class BodyReader:
    """Reads bodies, and limits the memory that all of one server's requests hold together."""

    def __init__(self) -> None:
        self._in_flight = 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        body = bytearray()
        try:
            await self._fill(body, request)
            yield bytes(body)
        finally:
            self._in_flight -= len(body)

    async def _fill(self, body: bytearray, request: Request) -> None:
        close = {"Connection": "close"}
        too_large = f"The body is over the limit of {MAX_BODY_BYTES // 2**20} MiB"
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            raise ErrorResponse(413, too_large)
        try:
            async with asyncio.timeout(BODY_TIMEOUT_S):
                async for chunk in request.stream():
                    body += chunk
                    self._in_flight += len(chunk)
                    if len(body) > MAX_BODY_BYTES:
                        raise ErrorResponse(413, too_large)
                    if self._in_flight > MAX_BYTES_IN_FLIGHT:
                        raise ErrorResponse(
                            429, "Too many large bodies at once", {"Retry-After": "5"}
                        )
        except TimeoutError:
            raise ErrorResponse(
                408, f"The body took over {BODY_TIMEOUT_S} s to arrive", close
            ) from None
        except ClientDisconnect:
            raise ErrorResponse(400, "The body ended early", close) from None


def json_object(body: bytes) -> dict[str, Any]:
    """Parse a body as JSON, whatever its content type, or as GitHub's `payload=` form."""
    if body.startswith(b"payload="):
        field = body.removeprefix(b"payload=").partition(b"&")[0]
        body = unquote_to_bytes(field.replace(b"+", b" "))
    too_deep = ErrorResponse(400, f"The JSON is nested more than {MAX_JSON_DEPTH} deep")
    try:
        payload = json.loads(body.strip() or b"{}", parse_constant=int)  # int refuses NaN
    except RecursionError:
        raise too_deep from None
    except ValueError:
        raise ErrorResponse(400, "Invalid JSON body") from None
    if not isinstance(payload, dict):
        raise ErrorResponse(400, "Payload must be a JSON object")
    level: list[Any] = [payload]
    for _ in range(MAX_JSON_DEPTH):
        inner = (value for v in level for value in (v.values() if isinstance(v, dict) else v))
        if not (level := [value for value in inner if isinstance(value, dict | list)]):
            return payload
    raise too_deep
