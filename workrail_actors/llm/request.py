"""Finishing a request: its optional parts, which not every API accepts, and its JSON."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic_core import to_json

from workrail_actors.llm.conversation import MARKED_TURNS, images_in, without_images

FALLBACK_BETA = "server-side-fallback-2026-07-01"
# Each optional field, and the words by which an error names it.
_NAMED_BY = {
    "eager_input_streaming": ("eager_input_streaming",),
    "output_config": ("output_config", "effort"),
    "fallbacks": ("fallbacks:", "'fallbacks'", '"fallbacks"', "`fallbacks`", FALLBACK_BETA),
    "images": ("image", "Image", "vision", "multimodal", "multi-modal"),
}
_NO_IMAGES = "[An image is left out here, as this model's API refused it. Say so in your notes.]"


def with_options(
    body: Mapping[str, Any], effort: str | None, *, fallback: bool, unsupported: Collection[str]
) -> dict[str, Any]:
    """Add the optional fields to a request, except those that the API has refused."""
    full = dict(body)
    if "eager_input_streaming" not in unsupported:
        # Or the API holds back each argument until it is complete, which can take minutes.
        full["tools"] = [{**tool, "eager_input_streaming": True} for tool in body["tools"]]
    if effort and "output_config" not in unsupported:
        full["output_config"] = {"effort": effort}
    if fallback and "fallbacks" not in unsupported:
        full["fallbacks"] = "default"
    if "images" in unsupported:
        full["messages"] = without_images(body["messages"], _NO_IMAGES)
    return full


def refused_option(body: Mapping[str, Any], error: str) -> str | None:
    """The optional field of this request that the API's error complains of, if any."""
    sent = {*body, *body["tools"][0]}
    if any(images_in(body["messages"])):
        sent.add("images")
    named = (field for field, words in _NAMED_BY.items() if any(word in error for word in words))
    return next((field for field in named if field in sent), None)


class RequestEncoder:
    """Encodes one request after another. The turns that they share are encoded only once."""

    def __init__(self) -> None:
        self._turns: list[Mapping[str, Any]] = []
        self._encoded = bytearray()  # each of those turns, and a comma after it

    def encode(self, body: Mapping[str, Any]) -> bytes:
        settled, latest = body["messages"][:-MARKED_TURNS], body["messages"][-MARKED_TURNS:]
        if settled[: len(self._turns)] != self._turns:  # quick, as they are the same objects
            self._turns, self._encoded = [], bytearray()
        for turn in settled[len(self._turns) :]:
            self._turns.append(turn)
            self._encoded += to_json(turn) + b","
        others = to_json({name: value for name, value in body.items() if name != "messages"})
        return b"".join([others[:-1], b',"messages":[', self._encoded, to_json(latest)[1:], b"}"])
