"""Who may use the daemon: the control token, users' tokens, origin checks and sign-in."""

import asyncio
import hmac
import ipaddress
import os
import secrets
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from workrail_actors.clock import DAY_S, Clock
from workrail_actors.domain.orders import Channel
from workrail_actors.domain.users import OWNER, User
from workrail_actors.private_files import private_opener
from workrail_actors.store import users
from workrail_actors.store.database import Database, Db
from workrail_actors.web.errors import ErrorResponse, errors_as_responses

_RELAY_HEADERS = (
    "origin",
    "forwarded",
    "x-forwarded-for",
    "x-forwarded-host",
    "x-forwarded-proto",
    "x-real-ip",
    "via",
)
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
RECHECK_EVERY_S = 0.5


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
    relayed |= request.scope["http_version"] == "1.0"  # nginx's default, which adds no header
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
        raise _unauthorized("the token in ~/.workrail/control.token")


def _unauthorized(token: str) -> ErrorResponse:
    message = f"Send `Authorization: Bearer TOKEN`, with {token}"
    return ErrorResponse(401, message, {"WWW-Authenticate": "Bearer"})


class Guard:
    """Middleware that refuses cross-origin requests, and adds security headers to responses."""

    def __init__(self, app: ASGIApp, console_url: Callable[[], str | None]) -> None:
        self._app, self._console_url = app, console_url

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_SECURITY_HEADERS)
                if headers.get("content-type", "").startswith("text/event-stream"):
                    headers["X-Accel-Buffering"] = "no"  # or nginx would hold live updates back
            await send(message)

        is_http = scope["type"] == "http"
        problem = _origin_problem(Request(scope), self._console_url()) if is_http else None
        app = ErrorResponse(403, problem).as_json(success=False) if problem else self._app
        await app(scope, receive, send_with_headers)


def _origin_problem(request: Request, console_url: str | None) -> str | None:
    host = request.headers.get("host", "").lower()
    origins = [None, console_url]
    if names_this_machine(request):
        origins.append(f"http://{host}")
    elif not (console_url and host in _host_headers(console_url)):
        return (
            "This port answers only to localhost, 127.0.0.1 and consoleUrl. "
            "For remote use, set consoleUrl to this address, or use `ssh -L`."
        )
    if request.headers.get("origin") not in origins:
        return "A page from another origin cannot use this port. Behind a proxy, check consoleUrl."
    return None


def _host_headers(console_url: str) -> tuple[str, str]:
    """The `Host` for this address, with and without its port: proxies pass on either."""
    url = urlsplit(console_url)
    port = url.port or (443 if url.scheme == "https" else 80)
    name = url.netloc.removesuffix(f":{port}")
    return name, f"{name}:{port}"


class SignIn:
    """Tells who sent a request, and signs a browser in without showing it a token.

    A link holds a single-use ticket. The page redeems that for a pass, which it keeps in
    localStorage. A pass is signed with the control token, so it survives a restart, and stops
    working when that token is replaced or its user is removed.
    """

    def __init__(self, token: str, store: Database, clock: Clock) -> None:
        self._token, self._store, self._clock = token, store, clock
        self._tickets: dict[str, float] = {}  # the owner's; only the event loop's thread uses it

    def ticket(self, request: Request) -> str:
        require_token(request, self._token)  # a pass must not be able to renew itself
        now = self._clock.now()
        self._tickets = {key: expiry for key, expiry in self._tickets.items() if expiry > now}
        self._tickets[ticket := secrets.token_urlsafe(16)] = now + TICKET_S
        return ticket

    async def redeem(self, ticket: str) -> str:
        now = self._clock.now()
        expiry = str(int(now + PASS_S))
        if self._tickets.pop(ticket, 0) > now:
            return self._make_pass(expiry)
        with errors_as_responses():
            if user := await run_in_threadpool(users.redeem, self._store, ticket, now):
                return self._make_pass(f"{expiry}.{user.id}")
        message = "This link has expired or was already used. Get another with `worktrain console`"
        raise ErrorResponse(401, f"{message}, or ask the owner for one.")

    async def identify(self, request: Request) -> tuple[User | None, Channel]:
        """Who sent the request, if its token or pass is valid, and through what."""
        header = request.headers.get("authorization", "")
        if header_equals(header, f"Bearer {self._token}"):
            is_cli = request.headers.get("user-agent") == "worktrain"
            return OWNER, "command line" if is_cli else "API"
        given = header.removeprefix("Bearer ")
        claims = given.rpartition(".")[0]
        if hmac.compare_digest(given.encode(), self._make_pass(claims).encode()):
            expiry, _, user_id = claims.partition(".")
            if int(expiry) <= self._clock.now():
                return None, "console"
            return await self._find(users.with_id, user_id) if user_id else OWNER, "console"
        is_token = given.startswith(users.TOKEN_PREFIX)
        return await self._find(users.with_token, given) if is_token else None, "API"

    def authorize(self, request: Request) -> None:
        """Raises ErrorResponse unless the request may read."""
        if not request.user:
            raise _unauthorized("the token in ~/.workrail/control.token, or a user's token")

    def authorize_change(self, request: Request) -> None:
        """Raises ErrorResponse unless the request may start runs and give orders."""
        self.authorize(request)
        if not request.user.may_act:
            message = f"{request.user.name} is a viewer, and can change nothing. Ask an operator."
            raise ErrorResponse(403, message)

    async def _find(self, query: Callable[[Db, str], User | None], key: str) -> User | None:
        def read() -> User | None:
            with self._store.reading() as db:
                return query(db, key)

        return await run_in_threadpool(read)

    def _make_pass(self, claims: str) -> str:
        signature = hmac.digest(self._token.encode(), f"console pass {claims}".encode(), "sha256")
        return f"{claims}.{signature.hex()}"


class Authentication:
    """Middleware that sets `request.user`, and `request.auth` to the channel that they used.

    It also ends an open stream once its user is removed, or its pass expires.
    """

    def __init__(self, app: ASGIApp, sign_in: SignIn) -> None:
        self._app, self._sign_in = app, sign_in

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, streaming = Request(scope), False
        scope["user"], scope["auth"] = await self._sign_in.identify(request)
        if not request.user or request.user.is_owner:
            return await self._app(scope, receive, send)

        async def send_and_watch(message: Message) -> None:
            nonlocal streaming
            streaming = message.get("more_body", False)
            await send(message)

        response = asyncio.ensure_future(self._app(scope, receive, send_and_watch))
        try:
            while not (await asyncio.wait([response], timeout=RECHECK_EVERY_S))[0]:
                if streaming and not (await self._sign_in.identify(request))[0]:
                    response.cancel()
                    await asyncio.wait([response])
                    if streaming:
                        await send({"type": "http.response.body"})
                    return None
            return response.result()
        finally:
            response.cancel()
