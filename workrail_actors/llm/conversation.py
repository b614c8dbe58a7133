"""Building and reading a conversation: a system message, then user and assistant messages."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from workrail_actors.store.transcripts import ContentBlock, Message
from workrail_actors.text import head_and_tail, map_strings

_CACHE = {"cache_control": {"type": "ephemeral"}}
_SHORTEST_EXCERPT = 300
# Prose has about four characters to a token; code and JSON have fewer.
CHARS_PER_TOKEN = 3


def text_message(role: Any, text: str) -> Message:
    return Message(role, [{"type": "text", "text": text}])


def with_tools(system: Message, tools: Sequence[Mapping[str, Any]]) -> Message:
    """Pin the tools in the system message: signed thinking is valid only with the same tools."""
    return Message("system", [*system.content, {"type": "tools", "tools": tools}])


def pinned_tools(messages: Sequence[Message]) -> list[dict[str, Any]] | None:
    """The conversation's tools. None for one that was stored without them."""
    return next((b["tools"] for b in messages[0].content if b["type"] == "tools"), None)


def result_message(call: ContentBlock, text: str, is_error: bool) -> Message:
    block = {"type": "tool_result", "tool_use_id": call["id"], "content": text or "(no output)"}
    return Message("user", [block | {"is_error": True} if is_error else block])


def is_output(block: ContentBlock) -> bool:
    """Whether a block is neither thinking nor the mark of a change to a fallback model."""
    return "thinking" not in block["type"] and block["type"] != "fallback"


def calls_in(content: Sequence[ContentBlock]) -> list[ContentBlock]:
    return [block for block in content if block["type"] == "tool_use"]


def text_in(content: Sequence[ContentBlock]) -> str:
    return "\n".join(block["text"] for block in content if block["type"] == "text")


def latest_calls(messages: Sequence[Message]) -> tuple[list[ContentBlock], list[ContentBlock]]:
    """The latest reply's tool calls: those that have a result, and those that have none yet."""
    for results, message in enumerate(reversed(messages)):
        if message.role == "assistant":
            calls = calls_in(message.content)
            return calls[:results], calls[results:]
    return [], []


def request_body(messages: Sequence[Message], *, cached: bool = True) -> dict[str, Any]:
    """The `system` and `messages` of an API request, with marks for prompt caching."""
    system, *rest = messages
    turns = [
        {"role": role, "content": [block for message in group for block in message.content]}
        for role, group in groupby(rest, key=lambda message: message.role)
    ]
    if cached:
        # Also mark the previous user turn, where the last request wrote the cache. The API looks
        # back only 20 blocks from a mark, and a turn with many tool calls is longer than that.
        prompts: list[Any] = [turn["content"] for turn in turns if turn["role"] == "user"]
        for content in prompts[-2:]:
            content[-1] = content[-1] | _CACHE
    return {"system": [system.content[0] | _CACHE], "messages": turns}


def abridged(messages: Sequence[Message], budget: int) -> list[Message]:
    """Shorten messages to about `budget` characters, starting with a reply.

    Long values lose their middle, and then the oldest messages are dropped. Thinking blocks are
    dropped too, as they are valid only in the conversation that they came from.
    """
    limit = max(budget // max(len(messages), 1), _SHORTEST_EXCERPT)
    kept: list[Message] = []
    for message in reversed(messages):
        blocks = [block for block in message.content if is_output(block)]
        content = map_strings(blocks, lambda text: head_and_tail(text, limit))
        budget -= len(json.dumps(content))
        if budget < 0 and any(later.role == "assistant" for later in kept):
            break
        if content:
            kept.append(Message(message.role, content))
    while kept and kept[-1].role != "assistant":
        kept.pop()
    return kept[::-1]
