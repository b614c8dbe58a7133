"""A loopback server that speaks the Messages API, with scripted replies. Tests use it too."""

import base64
import hashlib
import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any

from workrail_actors.demo.server import Json, LoopbackServer, Response

# Maps a request's body to the response, or to None to hang up.
Script = Callable[[Json], Response | None]
MAX_CACHE_MARKS = 4
_IMAGE_MARKS = {
    "image/png": b"PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF",
    "image/webp": b"WEBP",
}
_BOUND = "bound:"
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_MAX_OUTPUT = {"claude-haiku-4-5": 64_000, "claude-opus-4-1": 32_000}
_WITHOUT_EFFORT = ("claude-haiku-4-5", "claude-opus-4-1")


def say(text: str) -> Json:
    """A text block."""
    return {"type": "text", "text": text}


def call(tool: str, /, **arguments: Any) -> Json:
    """A tool_use block."""
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", "name": tool, "input": arguments}


def think(request: Json) -> Json:
    """A hidden thinking block, which is valid only after this request's tools and messages."""
    return {
        "type": "thinking",
        "thinking": "",
        "signature": _signature(request, request["messages"]),
    }


def _signature(request: Json, messages: list[Json]) -> str:
    blocks = [*request["tools"], *request["system"], *(b for m in messages for b in m["content"])]
    unmarked = [{**block, "cache_control": None} for block in blocks]
    return _BOUND + hashlib.sha256(json.dumps(unmarked, sort_keys=True).encode()).hexdigest()


def reply_events(
    content: Sequence[Json], stop_reason: str | None = None, usage: Json | None = None
) -> Iterator[Json]:
    """The server-sent events of a streamed reply with this content."""
    calls = any(block["type"] == "tool_use" for block in content)
    counts = {"input_tokens": 1000, "output_tokens": 50} | (usage or {})
    message = {"id": "msg_scripted", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": message | {"usage": counts | {"output_tokens": 1}}}
    for index, block in enumerate(content):
        empty, deltas = _split_block(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": stop_reason or ("tool_use" if calls else "end_turn")}
    output = {"output_tokens": counts["output_tokens"]}
    yield {"type": "message_delta", "delta": ending, "usage": output}
    yield {"type": "message_stop"}


def _split_block(block: Json) -> tuple[Json, list[Json]]:
    """A block's empty fields at its start, and the deltas that fill them."""
    if block["type"] == "tool_use":
        text = json.dumps(block["input"])
        halves = text[: len(text) // 2], text[len(text) // 2 :]
        return {"input": {}}, [{"type": "input_json_delta", "partial_json": h} for h in halves]
    fields = [name for name in ("text", "thinking", "signature") if name in block]
    deltas = [{"type": f"{name}_delta", name: block[name]} for name in fields]
    return dict.fromkeys(fields, ""), deltas


def stream(events: Sequence[Json]) -> Response:
    lines = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return Response(200, "".join(lines).encode(), {"content-type": "text/event-stream"})


def reply(*content: Json, stop_reason: str | None = None, usage: Json | None = None) -> Response:
    return stream(list(reply_events(content, stop_reason, usage)))


def error(status: int, kind: str, message: str, **headers: str) -> Response:
    body = json.dumps({"type": "error", "error": {"type": kind, "message": message}})
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Response(status, body.encode(), {"content-type": "application/json", **named})


class ScriptedModel(LoopbackServer):
    """Replies from a script. Rejects invalid requests, and records why in `refused`."""

    def __init__(self, script: Script) -> None:
        super().__init__()
        self.script = script
        self.refused: list[str] = []
        self.refreshes: list[Json] = []  # the requests that only refreshed the prompt cache

    def answer(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes
    ) -> Response | None:
        if (method, path) != ("POST", "/v1/messages"):
            return error(404, "not_found_error", f"no route {path}")
        if not (headers.get("x-api-key") or headers.get("authorization")):
            return error(401, "authentication_error", "an API key is required")
        request = json.loads(body)
        reason = violation(request)
        if "fallbacks" in request and "server-side-fallback" not in headers.get(
            "anthropic-beta", ""
        ):
            reason = "fallbacks: Extra inputs are not permitted"
        if reason:
            self.refused.append(reason)
            return error(400, "invalid_request_error", reason)
        if request["max_tokens"]:
            return self.script(request)
        self.refreshes.append(request)
        usage = {"input_tokens": 0, "output_tokens": 0, "cache_read_input_tokens": len(body) // 4}
        message = {"type": "message", "content": [], "stop_reason": "max_tokens", "usage": usage}
        return Response(200, json.dumps(message).encode(), {"content-type": "application/json"})


def violation(request: Json) -> str | None:
    """Why the real Messages API would answer this request with 400, or None if it would not."""
    return next(_violations(request), None)


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _violations(request: Json) -> Iterator[str]:
    for name in "model", "max_tokens", "messages":
        if request.get(name) in (None, "", []):
            yield f"{name}: Field required"
    messages = request["messages"]
    if messages[0]["role"] != "user":
        yield "messages: the first message must have the role user"
    if not all(message["content"] for message in messages):
        yield "messages: content must not be empty"
    blocks = [block for message in messages for block in _blocks(message["content"])]
    blocks += _blocks(request.get("system") or [])
    if any(block["type"] == "text" and not block["text"].strip() for block in blocks):
        yield "messages: text blocks must hold more than white space"
    if any(block["type"] == "thinking" and not block.get("signature") for block in blocks):
        yield "messages: a thinking block has lost its signature"
    marks = sum("cache_control" in block for block in blocks + request.get("tools", []))
    if marks > MAX_CACHE_MARKS:
        yield f"at most {MAX_CACHE_MARKS} blocks may have cache_control"
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    if len(ids) != len(set(ids)):
        yield "messages: tool_use ids must be unique"
    if ids and not request.get("tools"):
        yield "tools: required when messages hold tool_use blocks"
    try:
        json.dumps(request, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        yield "the body holds a lone surrogate"
    yield from _tool_result_violations(messages)
    yield from _image_violations(blocks)
    yield from _option_violations(request)
    yield from _reply_violations(request)


def _image_violations(blocks: list[Json]) -> Iterator[str]:
    results = [block for block in blocks if block["type"] == "tool_result"]
    inner = [(result, part) for result in results for part in _blocks(result.get("content", []))]
    if any(result.get("is_error") and part["type"] != "text" for result, part in inner):
        yield "messages: all content must be type `text` if `is_error` is true"
    images = [b["source"] for b in blocks + [part for _, part in inner] if b["type"] == "image"]
    if len(images) > 100:
        yield "messages: too much media"
    for source in images:
        try:
            start = base64.b64decode(source["data"], validate=True)[:12]
        except ValueError:
            yield "image.source.base64: invalid base64 data"
            continue
        if len(source["data"]) > 5 * 1024 * 1024:
            yield "image.source.base64: image exceeds 5 MB maximum"
        if _IMAGE_MARKS[source["media_type"]] not in start:
            yield "image.source.base64: image does not match the provided media type"


def _option_violations(request: Json) -> Iterator[str]:
    model, max_tokens = request["model"], request["max_tokens"]
    if max_tokens > (most := _MAX_OUTPUT.get(model, 128_000)):
        yield f"max_tokens: {max_tokens} > {most}, which is the maximum for {model}"
    if not max_tokens and request.get("stream"):
        yield "max_tokens: 0 cannot be streamed"
    if effort := request.get("output_config", {}).get("effort"):
        if model in _WITHOUT_EFFORT:
            yield "This model does not support the effort parameter."
        if effort not in _EFFORTS:
            yield f"output_config.effort: must be one of {_EFFORTS}"


def _reply_violations(request: Json) -> Iterator[str]:
    """The rules for the model's earlier replies."""
    messages = request["messages"]
    for number, message in enumerate(messages):
        blocks = _blocks(message["content"])
        for index, block in enumerate(blocks):
            signature = block.get("signature", "")
            if signature.startswith(_BOUND) and signature != _signature(request, messages[:number]):
                yield (
                    f"messages.{number}.content.{index}: Invalid `signature` in `thinking` block. "
                    "The block is bound to a different conversation."
                )
            if block["type"] == "fallback" and any(
                earlier["type"] in ("thinking", "tool_use") for earlier in blocks[:index]
            ):
                yield f"messages.{number}: thinking and tool_use must not come before a fallback"


def _tool_result_violations(messages: list[Json]) -> Iterator[str]:
    turns = [
        [block for message in group for block in _blocks(message["content"])]
        for _, group in groupby(messages, key=lambda message: message["role"])
    ]
    for before, turn in pairwise([[], *turns, []]):
        asked = sorted(block["id"] for block in before if block["type"] == "tool_use")
        results = [block for block in turn if block["type"] == "tool_result"]
        if asked != sorted(block["tool_use_id"] for block in results):
            yield f"messages: the tool_use blocks {asked} need one tool_result each, straight after"
        if turn[: len(results)] != results:
            yield "messages: tool_result blocks must come first in their message"
