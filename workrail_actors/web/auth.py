"""Who may use the daemon: the control token, origin checks and console sign-in."""

import hmac
import ipaddress
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workrail_actors.clock import DAY_S, Clock
from workrail_actors.errors import UserError
from workrail_actors.private_files import private_opener
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.runs import UnknownRun
from workrail_actors.validation import error_summary
from workrail_actors.web.bodies import Refusal

_RELAY_HEADERS = ("origin", "forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
_STATUSES = {UnknownRun: 404, StoreUnavailable: 503}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; form-action 'none'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
TICKET_S = 600
PASS_S = 30 * DAY_S


def header_equals(header: str, expected: str) -> bool:
    # Starlette decodes headers as Latin-1, so this restores the bytes that were sent.
    return hmac.compare_digest(header.encode("latin-1", "replace"), expected.encode())


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def names_this_machine(request: Request) -> bool:
    """Whether the `Host` header is a loopback name. This stops DNS rebinding."""
    host = request.headers.get("host", "").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return is_loopback(name)


def is_direct(request: Request) -> bool:
    """Whether a request comes from this machine, and not from a browser, a proxy or a tunnel."""
    relayed = any(name in request.headers for name in _RELAY_HEADERS)
    peer = request.client.host if request.client else None
    return is_loopback(peer) and names_this_machine(request) and not relayed


def control_token(path: Path) -> str:
    """Read the control token, creating its file with mode 0600 if there is none."""
    with open(path, "a+", encoding="utf-8", opener=private_opener) as file:
        os.fchmod(file.fileno(), 0o600)
        file.seek(0)
        if not (token := file.read().strip()):
            file.write(token := secrets.token_urlsafe(32))
    return token


def require_token(request: Request, token: str) -> None:
    if not header_equals(request.headers.get("authorization", ""), f"Bearer {token}"):
        raise Refusal(
            401,
            "Send `Authorization: Bearer TOKEN`, with the token in ~/.workrail/control.token",
            {"WWW-Authenticate": "Bearer"},
            success=False,
        )


class Guard:
    """Middleware that refuses cross-origin requests, and adds security headers to responses."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        problem = _origin_problem(Request(scope)) if scope["type"] == "http" else None
        app = Refusal(403, problem, success=False).response if problem else self._app
        await app(scope, receive, send_with_headers)


def _origin_problem(request: Request) -> str | None:
    if not names_this_machine(request):
        return "This port answers only to localhost and 127.0.0.1. For remote use: `ssh -L`."
    own = f"http://{request.headers['host']}"
    if request.headers.get("origin", own) != own:
        return "A page from another origin cannot use this port."
    return None


@contextmanager
def errors_as_refusals() -> Iterator[None]:
    """Turn ValidationError and UserError into HTTP error responses."""
    try:
        yield
    except ValidationError as error:
        raise Refusal(400, error_summary(error), success=False) from error
    except UserError as error:
        raise Refusal(_STATUSES.get(type(error), 400), str(error), success=False) from error


class SignIn:
    """Signs a browser in without showing it the token. Use it only on the event loop's thread.

    The token buys a short-lived, single-use ticket. The page redeems that for a pass, which it
    keeps in localStorage. A pass is signed with the token, so it survives a restart, and stops
    working when the token is replaced.
    """

    def __init__(self, token: str, clock: Clock) -> None:
        self._token, self._clock = token, clock
        self._tickets: dict[str, float] = {}

    def ticket(self, request: Request) -> str:
        require_token(request, self._token)  # a pass must not be able to renew itself
        now = self._clock.now()
        self._tickets = {key: expiry for key, expiry in self._tickets.items() if expiry > now}
        self._tickets[ticket := secrets.token_urlsafe(16)] = now + TICKET_S
        return ticket

    def redeem(self, ticket: str) -> str:
        now = self._clock.now()
        if self._tickets.pop(ticket, 0) <= now:
            message = "This link has expired or was already used. Run `worktrain console`."
            raise Refusal(401, message, success=False)
        return self._make_pass(str(int(now + PASS_S)))

    def authorize(self, request: Request) -> None:
        """Raises Refusal unless the request has a pass or the token."""
        given = request.headers.get("authorization", "").removeprefix("Bearer ")
        expiry = given.partition(".")[0]
        genuine = hmac.compare_digest(given.encode(), self._make_pass(expiry).encode())
        if not (genuine and int(expiry) > self._clock.now()):
            require_token(request, self._token)

    def _make_pass(self, expiry: str) -> str:
        signature = hmac.digest(self._token.encode(), f"console pass {expiry}".encode(), "sha256")
        return f"{expiry}.{signature.hex()}"
