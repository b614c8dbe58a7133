"""Building and reading a conversation: a system message, then user and assistant messages."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from workrail_actors.images import Image
from workrail_actors.store.transcripts import ContentBlock, Message
from workrail_actors.text import head_and_tail, map_strings

_CACHE = {"cache_control": {"type": "ephemeral"}}
MARKED_TURNS = 4  # the latest turns, two of which are the user's and carry a mark for the cache
_SHORTEST_EXCERPT = 300
# Prose has about four characters to a token; code and JSON have fewer.
CHARS_PER_TOKEN = 3
# An image costs by its area, whatever its size in bytes. This is about that of a 1080p screenshot.
TOKENS_PER_IMAGE = 2_500
_MOST_TOKENS_PER_IMAGE = 5_000
# The API takes 100 images in a request, and Bedrock 20 MB.
MAX_IMAGES, MAX_IMAGE_CHARS = 80, 16_000_000


def text_message(role: Any, text: str) -> Message:
    return Message(role, [{"type": "text", "text": text}])


def with_tools(system: Message, tools: Sequence[Mapping[str, Any]]) -> Message:
    """Pin the tools in the system message: signed thinking is valid only with the same tools."""
    return Message("system", [*system.content, {"type": "tools", "tools": tools}])


def pinned_tools(messages: Sequence[Message]) -> list[dict[str, Any]] | None:
    """The conversation's tools. None for one that was stored without them."""
    return next((b["tools"] for b in messages[0].content if b["type"] == "tools"), None)


def result_message(
    call: ContentBlock, text: str, is_error: bool, images: Sequence[Image] = ()
) -> Message:
    block = {"type": "tool_result", "tool_use_id": call["id"], "content": text or "(no output)"}
    if images:
        block["content"] = [{"type": "text", "text": block["content"]}, *map(image_block, images)]
    return Message("user", [block | {"is_error": True} if is_error else block])


def result_text(result: ContentBlock) -> str:
    content = result["content"]
    return content if isinstance(content, str) else text_in(content)


def image_block(image: Image) -> ContentBlock:
    source = {"type": "base64", "media_type": image.media_type, "data": image.data}
    return {"type": "image", "source": source}


def images_in(parts: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, str]]:
    """The source of each image in these blocks, or in these messages of a request."""
    for part in parts:
        if part.get("type") == "image":
            yield part["source"]
        elif isinstance(part.get("content"), list):
            yield from images_in(part["content"])


def without_images(parts: Iterable[ContentBlock], note: str) -> list[ContentBlock]:
    """Copy blocks, or the messages of a request, with a note in place of each image."""

    def copy(part: ContentBlock) -> ContentBlock:
        if part.get("type") == "image":
            return {"type": "text", "text": note}
        if isinstance(part.get("content"), list):
            return part | {"content": without_images(part["content"], note)}
        return part

    return [*map(copy, parts)]


def estimate_tokens(request: Mapping[str, Any]) -> int:
    """About how many input tokens a request has."""
    sizes = [len(image["data"]) for image in images_in(request["messages"])]
    characters = len(json.dumps(request)) - sum(sizes)
    return characters // CHARS_PER_TOKEN + len(sizes) * TOKENS_PER_IMAGE


def most_tokens(request: Mapping[str, Any], counted: int) -> int:
    """An upper bound on a request's input tokens: no token is shorter than a byte.

    `counted` covers all but the last message, by the API's own count. It is 0 if there is none.
    """
    new = {"messages": request["messages"][-1:]} if counted else request
    sizes = [len(image["data"]) for image in images_in(new["messages"])]
    text = json.dumps(new, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    return counted + len(text) - sum(sizes) + len(sizes) * _MOST_TOKENS_PER_IMAGE


def text_only(message: Message) -> Message:
    return Message(message.role, without_images(message.content, "[An image was here.]"))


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


class RequestBuilder:
    """A conversation in the API's form. Adding to it costs the same however long it is."""

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._system: list[ContentBlock] = []
        self._turns: list[dict[str, Any]] = []  # never changed in place: requests share them
        self._image_sizes: list[int] = []
        for message in messages:
            self.add(message)

    def add(self, message: Message) -> None:
        self._image_sizes += (len(image["data"]) for image in images_in(message.content))
        if message.role == "system":
            self._system = [message.content[0] | _CACHE]
            return
        continues = self._turns and self._turns[-1]["role"] == message.role
        earlier = self._turns.pop()["content"] if continues else []
        self._turns.append({"role": message.role, "content": [*earlier, *message.content]})

    @property
    def has_too_many_images(self) -> bool:
        """Whether the images are near the limits of one request, however few tokens they cost."""
        return len(self._image_sizes) > MAX_IMAGES or sum(self._image_sizes) > MAX_IMAGE_CHARS

    def body(self, *, cached: bool = True) -> dict[str, Any]:
        """The `system` and `messages` of a request, with marks for prompt caching."""
        # Also mark the previous user turn, where the last request wrote the cache. The API looks
        # back only 20 blocks from a mark, and a turn with many tool calls is longer than that.
        latest = self._turns[-MARKED_TURNS:]
        marked = [
            _with_mark(turn) if cached and turn["role"] == "user" else turn for turn in latest
        ]
        return {"system": self._system, "messages": self._turns[:-MARKED_TURNS] + marked}


def _with_mark(turn: dict[str, Any]) -> dict[str, Any]:
    *earlier, last = turn["content"]
    return turn | {"content": [*earlier, last | _CACHE]}


def abridged(messages: Sequence[Message], budget: int) -> list[Message]:
    """Shorten messages to about `budget` characters, starting with a reply.

    Images are dropped, long values lose their middle, and then the oldest messages go. Thinking
    blocks are dropped too, as they are valid only in the conversation that they came from.
    """
    limit = max(budget // max(len(messages), 1), _SHORTEST_EXCERPT)
    kept: list[Message] = []
    for message in reversed(messages):
        blocks = [block for block in text_only(message).content if is_output(block)]
        content = map_strings(blocks, lambda text: head_and_tail(text, limit))
        budget -= len(json.dumps(content))
        if budget < 0 and any(later.role == "assistant" for later in kept):
            break
        if content:
            kept.append(Message(message.role, content))
    while kept and kept[-1].role != "assistant":
        kept.pop()
    return kept[::-1]
