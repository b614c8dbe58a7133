"""Adds a private index's credential to a request, and keeps it out of the response."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from urllib.parse import quote, unquote, urlsplit

from workrail_actors.domain.hosts import Host, IndexCredential
from workrail_actors.masking import SHORTEST_SECRET
from workrail_actors.workspace.proxy.rules import ProxyRequest


def credential_for(
    request: ProxyRequest, credentials: Sequence[IndexCredential]
) -> IndexCredential | None:
    """The credential with the longest `url` that the request lies below."""
    path = request.target.partition("?")[0]
    if ".." in unquote(unquote(path)):
        return None  # the server could resolve it to a path outside the credential's
    for credential in sorted(credentials, key=lambda each: len(each.url), reverse=True):
        url = urlsplit(credential.url)
        same_server = (url.scheme, Host.of_url(credential.url)) == (request.scheme, request.host)
        if same_server and f"{path}/".startswith(f"{url.path.rstrip('/')}/"):
            return credential
    return None


def authorization(credential: IndexCredential) -> str:
    """The value of the Authorization header."""
    token = credential.token.get_secret_value()
    if credential.user is None:
        return f"Bearer {token}"
    return f"Basic {b64encode(f'{credential.user}:{token}'.encode()).decode()}"


def without_credential(chunks: Iterable[bytes], credential: IndexCredential) -> Iterator[bytes]:
    """Overwrite the credential with stars where a server repeats it. The length stays the same."""
    token = credential.token.get_secret_value()
    forms = (authorization(credential).partition(" ")[2], quote(token, safe=""), token)
    secrets = [form.encode() for form in forms if len(form) >= SHORTEST_SECRET]
    held_back = max(map(len, secrets), default=1)  # a secret may span two chunks
    pending = b""
    for chunk in chunks:
        pending += chunk
        for secret in secrets:
            pending = pending.replace(secret, b"*" * len(secret))
        yield pending[:-held_back]
        pending = pending[-held_back:]
    yield pending
