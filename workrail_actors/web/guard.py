"""What holds for every request to the control port, whatever its route."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workrail_actors.errors import UserError
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.runs import UnknownRun
from workrail_actors.web.access import names_this_machine
from workrail_actors.web.bodies import Refusal

_STATUSES = {UnknownRun: 404, StoreUnavailable: 503}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'none'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Turns away other sites' pages, and tells the browser to confine ours."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_confined(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        objection = _objection(Request(scope)) if scope["type"] == "http" else None
        app = Refusal(403, objection, success=False).response if objection else self._app
        await app(scope, receive, send_confined)


def _objection(request: Request) -> str | None:
    if not names_this_machine(request):
        return "This port answers only to localhost and 127.0.0.1. From afar, use `ssh -L`."
    own = f"http://{request.headers['host']}"
    if request.headers.get("origin", own) != own:
        return "A page from another origin cannot use this port."
    return None


@contextmanager
def refusing_mistakes() -> Iterator[None]:
    """Turns the sender's mistakes into Refusals."""
    try:
        yield
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise Refusal(400, "; ".join(faults), success=False) from error
    except UserError as error:
        raise Refusal(_STATUSES.get(type(error), 400), str(error), success=False) from error
