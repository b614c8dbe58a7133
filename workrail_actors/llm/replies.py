"""The result of a model call: a reply assembled from its stream, or a classified error."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from workrail_actors.llm.conversation import CHARS_PER_TOKEN
from workrail_actors.store.transcripts import ContentBlock
from workrail_actors.store.usage_totals import Usage

_TOO_LONG = re.compile(r"(prompt|input) is too long|exceeds? (the )?context (limit|window)", re.I)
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
# The field that holds the text in each kind of delta.
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


@dataclass(frozen=True, slots=True)
class Reply:
    """A complete reply from the model."""

    content: list[ContentBlock]
    stop_reason: str
    usage: Usage


@dataclass(frozen=True, slots=True)
class Transient:
    """An error that is worth retrying, such as a rate limit or a dropped connection."""

    message: str
    retry_after_s: float = 0


@dataclass(frozen=True, slots=True)
class CredentialsRejected:
    """The API refused the key or the account. It stops every run until the operator fixes it."""

    message: str


@dataclass(frozen=True, slots=True)
class TooLong:
    """The prompt does not fit the model's context window."""

    message: str


@dataclass(frozen=True, slots=True)
class Invalid:
    """The API refused the request, and would refuse it again."""

    message: str


Fault = Transient | CredentialsRejected | TooLong | Invalid


def classify(status: int, body: object, retry_after: str | None) -> Fault:
    """Decide what kind of error an API response is."""
    error = body.get("error", body) if isinstance(body, dict) else body
    details = error if isinstance(error, dict) else {"message": error}
    kind = str(details.get("type") or "")
    message = f"{kind or f'HTTP {status}'}: {str(details.get('message') or 'no details')[:500]}"
    if status == 200:
        status = _STATUS_OF_TYPE.get(kind, 500)
    if status in (401, 402, 403) or (status == 400 and _NO_FUNDS.search(message)):
        return CredentialsRejected(message)
    if status == 413 or (status == 400 and _TOO_LONG.search(message)):
        return TooLong(message)
    if status in (408, 409, 429, 499) or status >= 500:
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
        self._stop_reason: str | None = None

    def add(self, event: Mapping[str, Any]) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
            case "content_block_delta" if field := _DELTAS.get(event["delta"]["type"]):
                self._fragments[event["index"], field].append(event["delta"][field])
            case "message_delta":
                self._count(event.get("usage"))
                self._stop_reason = event["delta"].get("stop_reason")

    def _count(self, usage: Mapping[str, Any] | None) -> None:
        self._counts |= {name: count for name, count in (usage or {}).items() if count}

    @property
    def usage(self) -> Usage:
        """The tokens used so far. An unfinished stream is billed too, so estimate its output."""
        names = ("input", "output", "cache_read_input", "cache_creation_input")
        usage = Usage(*(self._counts.get(f"{name}_tokens", 0) for name in names))
        if self._stop_reason:
            return usage
        received = sum(len(text) for texts in self._fragments.values() for text in texts)
        return replace(usage, output_tokens=max(usage.output_tokens, received // CHARS_PER_TOKEN))

    def reply(self) -> Reply | Transient:
        if self._stop_reason is None:
            return Transient("the reply ended early")
        for (index, field), fragments in self._fragments.items():
            block, whole = self._blocks[index], "".join(fragments)
            if field == "partial_json":
                block["input"] = _arguments(whole)
            else:
                block[field] = (block.get(field) or "") + whole
        # The API sends empty text blocks, but rejects them in a request.
        content = [b for b in self._blocks.values() if b["type"] != "text" or b["text"].strip()]
        return Reply(content, self._stop_reason, self.usage)


def _arguments(text: str) -> dict[str, Any]:
    """Parse a tool call's input. It is empty if cut off, so that half a command never runs."""
    try:
        arguments = json.loads(text, parse_constant=str)
    except (ValueError, RecursionError):
        return {}
    return arguments if isinstance(arguments, dict) else {}
