"""Signed continue, checkpoint and resume tokens. They hold their own data, and are not stored."""

import hmac
import re
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass
from enum import StrEnum
from itertools import cycle

from workrail_actors.mcp.replies import Failure

# In base64 these make the 24 characters that clients expect.
_NODE_BYTES, _ATTEMPT_BYTES, _SIGNATURE_BYTES = 6, 4, 8
_FORM = re.compile(r"(ct|ck|st)_([A-Za-z0-9_-]{24})")
_COPY_ADVICE = "Copy the token exactly from the latest reply, or find the run with resume_session."


class TokenKind(StrEnum):
    CONTINUE = "ct"
    CHECKPOINT = "ck"
    RESUME = "st"


@dataclass(frozen=True, slots=True)
class Token:
    """Names a node of a run, and one attempt at its step."""

    kind: TokenKind
    node: int
    attempt: int = 0  # 0 until the step is rehydrated


def fresh_attempt() -> int:
    return 1 + secrets.randbelow(256**_ATTEMPT_BYTES - 1)


def _xor(payload: bytes, signature: bytes) -> bytes:
    """Mask or unmask the payload. Its zero bytes would be a row of As, which models miscount."""
    return bytes(byte ^ mask for byte, mask in zip(payload, cycle(signature)))


class Signer:
    """Writes tokens as signed text, and reads them back."""

    def __init__(self, key: bytes) -> None:
        self._key = key

    def write(self, token: Token) -> str:
        payload = token.node.to_bytes(_NODE_BYTES) + token.attempt.to_bytes(_ATTEMPT_BYTES)
        digest = hmac.digest(self._key, token.kind.encode() + payload, "sha256")
        signature = digest[:_SIGNATURE_BYTES]
        return f"{token.kind}_{urlsafe_b64encode(signature + _xor(payload, signature)).decode()}"

    def read(self, text: str, *kinds: TokenKind) -> Token:
        match = _FORM.fullmatch(text.strip())
        if not match or match[1] not in kinds:
            message = f"This tool takes a token of the form {kinds[0]}_ and 24 characters."
            raise Failure("TOKEN_INVALID_FORMAT", message, _COPY_ADVICE)
        raw = urlsafe_b64decode(match[2])
        payload = _xor(raw[_SIGNATURE_BYTES:], raw[:_SIGNATURE_BYTES])
        node, attempt = int.from_bytes(payload[:_NODE_BYTES]), int.from_bytes(payload[_NODE_BYTES:])
        token = Token(TokenKind(match[1]), node, attempt)
        if not hmac.compare_digest(self.write(token), match[0]):
            message = "The token was altered, or comes from another data directory."
            raise Failure("TOKEN_BAD_SIGNATURE", message, _COPY_ADVICE)
        return token
