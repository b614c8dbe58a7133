"""The JSON that tools answer with, and how a call fails."""

from typing import Any, Literal

Json = dict[str, Any]
Code = Literal[
    "INTERNAL_ERROR",
    "NOT_FOUND",
    "PRECONDITION_FAILED",
    "SESSION_NOT_HEALTHY",
    "TOKEN_BAD_SIGNATURE",
    "TOKEN_INVALID_FORMAT",
    "TOKEN_SCOPE_MISMATCH",
    "TOKEN_UNKNOWN_NODE",
    "VALIDATION_ERROR",
]


class Failure(Exception):
    def __init__(
        self,
        code: Code,
        message: str,
        suggestion: str,
        *,
        retry_after_ms: int | None = None,
        **details: object,
    ) -> None:
        super().__init__(message)
        retry: Json = {"kind": "not_retryable"}
        if retry_after_ms:
            retry = {"kind": "retryable_after_ms", "afterMs": retry_after_ms}
        self.body: Json = {
            "code": code,
            "message": message,
            "retry": retry,
            "details": {"suggestion": suggestion, **details},
        }


def present(**fields: object) -> Json:
    """The optional fields that have something to say."""
    return {name: value for name, value in fields.items() if value}
