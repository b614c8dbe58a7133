"""A loopback server that speaks the Messages API, with scripted replies. Tests use it too."""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from workrail_actors.demo.api_rules import violation
from workrail_actors.demo.server import Json, Response, StandIn

# Takes a request's body. None hangs up without an answer.
Script = Callable[[Json], Response | None]


def say(text: str) -> Json:
    return {"type": "text", "text": text}


def call(tool: str, /, **arguments: Any) -> Json:
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": tool, "input": arguments}


def reply_events(
    content: Sequence[Json], stop_reason: str | None = None, usage: Json | None = None
) -> Iterator[Json]:
    calls = any(block["type"] == "tool_use" for block in content)
    counts = {"input_tokens": 1000, "output_tokens": 50} | (usage or {})
    message = {"id": "msg_scripted", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": message | {"usage": counts | {"output_tokens": 1}}}
    for index, block in enumerate(content):
        empty, deltas = _in_pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": stop_reason or ("tool_use" if calls else "end_turn")}
    yield {
        "type": "message_delta",
        "delta": ending,
        "usage": {"output_tokens": counts["output_tokens"]},
    }
    yield {"type": "message_stop"}


def _in_pieces(block: Json) -> tuple[Json, list[Json]]:
    if block["type"] == "tool_use":
        text = json.dumps(block["input"])
        halves = text[: len(text) // 2], text[len(text) // 2 :]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": h} for h in halves]
    fields = [name for name in ("text", "thinking", "signature") if name in block]
    return dict.fromkeys(fields, ""), [
        {"type": f"{name}_delta", name: block[name]} for name in fields
    ]


def stream(events: Sequence[Json]) -> Response:
    lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Response(200, "".join(lines).encode(), {"content-type": "text/event-stream"})


def reply(*content: Json, stop_reason: str | None = None, usage: Json | None = None) -> Response:
    return stream(list(reply_events(content, stop_reason, usage)))


def error(status: int, kind: str, message: str, **headers: str) -> Response:
    body = json.dumps({"type": "error", "error": {"type": kind, "message": message}})
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response(status, body.encode(), {"content-type": "application/json", **named})


class ScriptedModel(StandIn):
    """Refuses what the real API refuses, and keeps each reason in `refused`."""

    def __init__(self, script: Script) -> None:
        super().__init__()
        self.script = script
        self.refused: list[str] = []

    def answer(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> Response | None:
        if (method, path) != ("POST", "/v1/messages"):
            return error(404, "not_found_error", f"no route {path}")
        if not (headers.get("x-api-key") or headers.get("authorization")):
            return error(401, "authentication_error", "an API key is required")
        request = json.loads(body)
        if reason := violation(request):
            self.refused.append(reason)
            return error(400, "invalid_request_error", reason)
        return self.script(request)
