"""The requests that the Messages API answers with 400, so that the scripted model does too."""

import json
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import Any

Json = dict[str, Any]
MAX_CACHE_MARKS = 4


def violation(request: Json) -> str | None:
    return next(_violations(request), None)


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _violations(request: Json) -> Iterator[str]:
    for name in "model", "max_tokens", "messages":
        if not request.get(name):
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
    if (
        sum("cache_control" in block for block in blocks + request.get("tools", []))
        > MAX_CACHE_MARKS
    ):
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
    yield from _unpaired(messages)


def _unpaired(messages: list[Json]) -> Iterator[str]:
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
