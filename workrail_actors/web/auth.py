"""Who may send a webhook, and who may use the control API."""

import hashlib
import hmac
import ipaddress
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workrail_actors.clock import DAY_S, Clock
from workrail_actors.errors import UserError
from workrail_actors.private_files import private_opener
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.runs import UnknownRun
from workrail_actors.web.bodies import Refusal

_RELAYED = ("origin", "forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


def is_signed(headers: Headers, body: bytes, secret: str) -> bool:
    digest = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    signatures = (headers.get(name, "") for name in ("x-workrail-signature", "x-hub-signature-256"))
    proofs = [_same(signature.removeprefix("sha256=").lower(), digest) for signature in signatures]
    return any([*proofs, _same(headers.get("x-gitlab-token", ""), secret)])


def _same(header: str, expected: str) -> bool:
    # Starlette decodes headers as Latin-1, so this gives back the bytes that were sent.
    return hmac.compare_digest(header.encode("latin-1", "replace"), expected.encode())


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def names_this_machine(request: Request) -> bool:
    """A page that points its own domain at 127.0.0.1 still sends that domain as `Host`."""
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return is_loopback(name)


def is_direct(request: Request) -> bool:
    """From this machine, and neither from a browser nor through a proxy or a tunnel."""
    relayed = any(name in request.headers for name in _RELAYED)
    peer = request.client.host if request.client else None
    return is_loopback(peer) and names_this_machine(request) and not relayed


def control_token(path: Path) -> str:
    """The token in the file, which is made if there is none and is kept private."""
    with open(path, "a+", encoding="utf-8", opener=private_opener) as file:
        os.fchmod(file.fileno(), 0o600)
        file.seek(0)
        if not (token := file.read().strip()):
            file.write(token := secrets.token_urlsafe(32))
    return token


def require_token(request: Request, token: str) -> None:
    if not _same(request.headers.get("authorization", ""), f"Bearer {token}"):
        raise Refusal(
            401,
            "Send `Authorization: Bearer TOKEN`, with the token in ~/.workrail/control.token",
            {"WWW-Authenticate": "Bearer"},
            success=False,
        )


# What holds for every request to the control port, whatever its route.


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


# How a browser gets in without ever seeing the token.
#
# Whoever has the token can ask for a ticket, which works once and briefly. The page trades it for
# a pass, and keeps that in its origin's storage. A pass is signed with the token, so it outlasts
# a restart, and ends when the token is replaced.


TICKET_S = 600
PASS_S = 30 * DAY_S


class SignIn:
    """For the event loop's thread only."""

    def __init__(self, token: str, clock: Clock) -> None:
        self._token, self._clock = token, clock
        self._tickets: dict[str, float] = {}

    def ticket(self, request: Request) -> str:
        require_token(request, self._token)  # a pass must not be able to renew itself
        now = self._clock.now()
        self._tickets = {ticket: end for ticket, end in self._tickets.items() if end > now}
        self._tickets[ticket := secrets.token_urlsafe(16)] = now + TICKET_S
        return ticket

    def trade(self, ticket: str) -> str:
        now = self._clock.now()
        if self._tickets.pop(ticket, 0) <= now:
            raise Refusal(401, "This link is spent. Run `worktrain console`.", success=False)
        return self._pass(str(int(now + PASS_S)))

    def admit(self, request: Request) -> None:
        """Raises Refusal unless the request has a pass or the token."""
        given = request.headers.get("authorization", "").removeprefix("Bearer ")
        end = given.partition(".")[0]
        genuine = hmac.compare_digest(given.encode(), self._pass(end).encode())
        if not (genuine and int(end) > self._clock.now()):
            require_token(request, self._token)

    def _pass(self, end: str) -> str:
        signature = hmac.digest(self._token.encode(), f"console pass {end}".encode(), "sha256")
        return f"{end}.{signature.hex()}"
