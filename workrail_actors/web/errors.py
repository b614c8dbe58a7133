"""Answering a request with an HTTP error."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse

from workrail_actors.errors import UserError
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.runs import UnknownRun
from workrail_actors.text import well_formed
from workrail_actors.validation import error_summary

_STATUSES = {UnknownRun: 404, StoreUnavailable: 503}


class ErrorResponse(Exception):
    """Raise it to answer with an HTTP error. `fields` are added to the JSON body."""

    def __init__(
        self, status: int, message: str, headers: Mapping[str, str] | None = None, **fields: Any
    ) -> None:
        self.status, self.message = status, well_formed(message)
        self._headers, self._fields = headers, fields

    def as_json(self, **more: Any) -> JSONResponse:
        body = {"error": self.message, **self._fields, **more}
        return JSONResponse(body, self.status, self._headers)


async def send_error(_request: Request, error: Exception, **fields: Any) -> JSONResponse:
    """An app's handler for ErrorResponse."""
    assert isinstance(error, ErrorResponse)
    return error.as_json(**fields)


@contextmanager
def errors_as_responses() -> Iterator[None]:
    """Turn ValidationError and UserError into ErrorResponse."""
    try:
        yield
    except ValidationError as error:
        raise ErrorResponse(400, error_summary(error)) from error
    except UserError as error:
        raise ErrorResponse(_STATUSES.get(type(error), 400), str(error)) from error
