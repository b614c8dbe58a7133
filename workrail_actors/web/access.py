"""Who may send a webhook, and who may use the control API."""

import hashlib
import hmac
import ipaddress
import os
import secrets
from pathlib import Path

from starlette.datastructures import Headers
from starlette.requests import Request

from workrail_actors.private import private_opener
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
