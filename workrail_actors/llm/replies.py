"""The result of a model call: a reply assembled from its stream, or a classified error."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

from workrail_actors.llm.conversation import CHARS_PER_TOKEN, estimate_tokens
from workrail_actors.store.transcripts import ContentBlock
from workrail_actors.store.usage_totals import Usage

# The wordings of Anthropic, Bedrock, vLLM, llama.cpp and LiteLLM.
_TOO_LONG = re.compile(
    r"(prompt|input) is too long|exceeds? (the )?(available )?context (limit|window|size)"
    r"|maximum context length|ContextWindowExceeded",
    re.I,
)
_SPEND_LIMIT = re.compile(
    r"spend_limit_reached|API usage limits|budget[ _](has been )?exceeded", re.I
)
_BAD_THINKING = re.compile(r"signature\W+in\W+thinking|thinking\W+blocks.*cannot be modified", re.I)
# llama.cpp and Ollama say this with status 500, but no retry would help.
_NO_VISION = re.compile(r"image input is not supported|data required for image input", re.I)
_NO_FUNDS = re.compile(r"credit balance|usage limit|organization has been disabled", re.I)
# An error in mid-stream comes with status 200, so only its type tells what it is.
_STATUS_OF_TYPE = {
    "invalid_request_error": 400,
    "validationException": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}
# How fast a model is assumed to write, where its output cannot be seen.
TOKENS_PER_SECOND = 50
# Our own stop reason. When tool input is streamed eagerly, the API does not check its JSON.
INVALID_TOOL_INPUT = "invalid_tool_input"
# The field that holds the text in each kind of delta.
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


@dataclass(frozen=True, slots=True)
class Bill:
    """The tokens that one call used."""

    # One entry, or after a fallback one for each model, by its id, with the one that answered last.
    attempts: list[tuple[str | None, Usage]]
    estimated: bool
    fell_back: bool


@dataclass(frozen=True, slots=True)
class Reply:
    """A complete reply from the model."""

    content: list[ContentBlock]
    stop_reason: str
    bill: Bill
    refusal: str = ""  # the category and the explanation, if the model refused

    @property
    def usage(self) -> Usage:
        """That of the model that answered."""
        return self.bill.attempts[-1][1]


@dataclass(frozen=True, slots=True)
class Transient:
    """An error that is worth retrying, such as a rate limit or a dropped connection."""

    message: str
    retry_after_s: float = 0
    timed_out: bool = False  # the request was sent, so the model may have worked on it


@dataclass(frozen=True, slots=True)
class CredentialsRejected:
    """The API refused the key or the account. It stops every run until the operator fixes it."""

    message: str


@dataclass(frozen=True, slots=True)
class SpendLimit:
    """The account has reached its spend limit at the provider, which may last for weeks."""

    message: str


@dataclass(frozen=True, slots=True)
class ThinkingRejected:
    """A signed thinking block no longer fits its conversation, so that one cannot continue."""

    message: str


@dataclass(frozen=True, slots=True)
class TooLong:
    """The prompt does not fit the model's context window."""

    message: str


@dataclass(frozen=True, slots=True)
class Invalid:
    """The API refused the request, and would refuse it again."""

    message: str


Fault = Transient | CredentialsRejected | SpendLimit | ThinkingRejected | TooLong | Invalid


def classify(status: int, body: object, retry_after: str | None) -> Fault:
    """Decide what kind of error an API response is."""
    if isinstance(body, list) and body:  # as Vertex AI sends it
        body = body[0]
    error = body.get("error", body) if isinstance(body, dict) else body
    details = error if isinstance(error, dict) else {"message": error}
    kind = str(details.get("type") or "")
    message = f"{kind or f'HTTP {status}'}: {str(details.get('message') or 'no details')[:500]}"
    if status == 200:
        status = _STATUS_OF_TYPE.get(kind, 500)
    if status in (400, 429) and _SPEND_LIMIT.search(f"{message} {details.get('details')}"):
        return SpendLimit(message)
    if _BAD_THINKING.search(message):
        return ThinkingRejected(message)
    if status in (401, 402, 403) or (status == 400 and _NO_FUNDS.search(message)):
        return CredentialsRejected(message)
    if status == 413 or (status == 400 and _TOO_LONG.search(message)):
        return TooLong(message)
    if (status in (408, 409, 429, 499) or status >= 500) and not _NO_VISION.search(message):
        return Transient(message, _seconds(retry_after))
    return Invalid(message)


def _seconds(header: str | None) -> float:
    try:
        seconds = float(header or 0)
    except ValueError:
        return 0
    return seconds if math.isfinite(seconds) else 0


class ReplyAssembler:
    """Builds a reply from stream events.

    The SDK's accumulator parses a tool's input again for every fragment, which is quadratic.
    """

    def __init__(self) -> None:
        self._blocks: dict[int, ContentBlock] = {}
        self._fragments: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._counts: dict[str, Any] = {}
        self._ending: Mapping[str, Any] = {}
        self._open_block = ""
        self._thinking_since = self._thinking_s = 0.0
        self.began = False

    def add(self, event: Mapping[str, Any]) -> None:
        match event.get("type"):
            case "message_start":
                self.began = True
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                self._open_block = event["content_block"]["type"]
                self._thinking_since = monotonic()
            case "content_block_delta" if field := _DELTAS.get(event["delta"]["type"]):
                self._fragments[event["index"], field].append(event["delta"][field])
            case "content_block_stop":
                self._thinking_s, self._open_block = self._seconds_thinking(), ""
            case "message_delta":
                self._count(event.get("usage"))
                if event["delta"].get("stop_reason"):
                    self._ending = event["delta"]

    def _count(self, usage: Mapping[str, Any] | None) -> None:
        self._counts |= {name: count for name, count in (usage or {}).items() if count}

    def _seconds_thinking(self) -> float:
        still = "thinking" in self._open_block
        return self._thinking_s + (monotonic() - self._thinking_since if still else 0)

    @property
    def may_be_silent(self) -> bool:
        """Whether the model is writing what the API may hide or hold back."""
        return self._open_block not in ("", "text")

    def bill(self, request: Mapping[str, Any]) -> Bill:
        """The tokens used. Those that the API did not report are estimated."""
        attempts = [(a.get("model"), _usage(a)) for a in self._counts.get("iterations", ())]
        if any(a.get("type") == "fallback_message" for a in self._counts.get("iterations", ())):
            return Bill(attempts, estimated=False, fell_back=True)
        usage = reported = _usage(self._counts)
        if usage.total == usage.output_tokens:
            usage = replace(usage, input_tokens=estimate_tokens(request))
        # `message_start` has a placeholder of one output token.
        if not self._ending or usage.output_tokens <= 1:
            received = sum(len(text) for texts in self._fragments.values() for text in texts)
            thought = int(self._seconds_thinking() * TOKENS_PER_SECOND)
            guess = min(received // CHARS_PER_TOKEN + thought, request["max_tokens"])
            usage = replace(usage, output_tokens=max(usage.output_tokens, guess))
        return Bill([(None, usage)], estimated=usage != reported, fell_back=False)

    def add_whole(self, message: Mapping[str, Any]) -> None:
        """Take a reply that was not streamed."""
        self._blocks = dict(enumerate(message.get("content") or ()))
        self.add({"type": "message_start", "message": message})
        self.add({"type": "message_delta", "delta": message})

    def reply(self, request: Mapping[str, Any]) -> Reply | Transient:
        if not self._ending:
            return Transient("the reply ended early")
        stop_reason, blocks = self._ending["stop_reason"], self._kept_blocks()
        for (index, field), fragments in self._fragments.items():
            if not (block := blocks.get(index)):
                continue
            whole = "".join(fragments)
            if field != "partial_json":
                block[field] = (block.get(field) or "") + whole
            elif (arguments := _arguments(whole)) is not None:
                block["input"] = arguments
            else:
                block["input"] = {}
                if stop_reason in ("tool_use", "end_turn"):  # a gateway may say either
                    stop_reason = INVALID_TOOL_INPUT
        content = [block for block in blocks.values() if _can_be_sent_back(block)]
        details = self._ending.get("stop_details") or {}
        refusal = ": ".join(str(details[k]) for k in ("category", "explanation") if details.get(k))
        return Reply(content, stop_reason, self.bill(request), refusal[:500])

    def _kept_blocks(self) -> dict[int, ContentBlock]:
        """After a fallback, the thinking and calls of the model that refused must be left out."""
        last = max((i for i, b in self._blocks.items() if b["type"] == "fallback"), default=0)
        kept = ("text", "fallback")
        return {i: b for i, b in self._blocks.items() if i >= last or b["type"] in kept}


def _can_be_sent_back(block: ContentBlock) -> bool:
    """The API sends empty text blocks, but rejects them in a request."""
    return block["type"] != "text" or bool(block["text"].strip())


def _usage(counts: Mapping[str, Any]) -> Usage:
    names = ("input", "output", "cache_read_input", "cache_creation_input")
    values = (counts.get(f"{name}_tokens") for name in names)
    return Usage(*(max(value, 0) if isinstance(value, int) else 0 for value in values))


def _arguments(text: str) -> dict[str, Any] | None:
    """Parse a tool call's input. None if it is cut off or is not a JSON object."""
    try:
        arguments = json.loads(text or "{}", parse_constant=str, strict=False)
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None
