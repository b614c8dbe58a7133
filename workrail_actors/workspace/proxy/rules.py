"""Which requests the proxy passes on: GET, HEAD and git's fetch, to a listed host."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from workrail_actors.domain.hosts import WEB_PORTS, Host, find_entry
from workrail_actors.workspace.proxy.errors import Refused

MAX_FETCH_BYTES = 4 << 20
_FETCH_TYPE = "application/x-git-upload-pack-request"
# The lines that git's fetch sends, in protocol versions 0 to 2.
_FETCH_LINE = re.compile(
    rb"(command=(ls-refs|fetch|bundle-uri)|(agent|object-format|session-id)=[!-~]{1,100}"
    rb"|(want|have|shallow) [0-9a-f]{40,64}( [ -~]{0,400})?"
    rb"|(ref-prefix|want-ref|deepen|deepen-since|deepen-not|filter|packfile-uris) [^\0- ]{1,400}"
    rb"|done|peel|symrefs|unborn|thin-pack|ofs-delta|no-progress|include-tag|deepen-relative"
    rb"|sideband-all|wait-for-done)\n?"
)


@dataclass(frozen=True, slots=True)
class ProxyRequest:
    """A request from the sandbox. Header names are in lower case, and `host` has a port."""

    method: str
    scheme: str
    host: Host
    target: str  # the path and the query
    headers: Mapping[str, str]
    body: bytes = b""

    @property
    def authority(self) -> str:
        """The value for its Host header."""
        return str(Host(self.host.name) if self.host.port == WEB_PORTS[self.scheme] else self.host)


def require_listed(entries: tuple[str, ...], host: Host) -> str:
    """The entry that allows `host`. Raises Refused if there is none."""
    if entry := find_entry(entries, host):
        return entry
    raise Refused(host.entry, "unlisted", f"{host.entry} is not in the trigger's sandbox.hosts.")


def require_read_only(request: ProxyRequest) -> ProxyRequest:
    """The request as it may be sent on. Raises Refused if it could write."""
    headers = request.headers
    if request.method in ("GET", "HEAD"):
        if request.body:
            raise _write(request, f"A {request.method} with a body")
        if request.target.endswith("?service=git-receive-pack"):
            raise _write(request, "A git push")
        return request
    # The path alone proves nothing: many APIs would take it for the name of a file to create.
    path, _, query = request.target.partition("?")
    to_git = path.endswith("/git-upload-pack") and not query
    if request.method == "POST" and to_git and headers.get("content-type") == _FETCH_TYPE:
        body = _unzipped(request.body) if "content-encoding" in headers else request.body
        if _is_git_fetch(body):
            plain = {name: value for name, value in headers.items() if name != "content-encoding"}
            return replace(request, headers=plain, body=body)
    raise _write(request, f"A {request.method[:20]}")


def _write(request: ProxyRequest, what: str) -> Refused:
    host = request.host.entry
    detail = f"{what} to {host} is not allowed: only GET, HEAD and git's fetch are."
    return Refused(host, "write", detail)


def _unzipped(body: bytes) -> bytes:
    try:
        return zlib.decompressobj(wbits=31).decompress(body, MAX_FETCH_BYTES + 1)
    except zlib.error:
        return b""


def _is_git_fetch(body: bytes) -> bool:
    """Whether the body is nothing but a fetch's lines, each after its length in four hex digits."""
    if not 0 < len(body) <= MAX_FETCH_BYTES:
        return False
    at = 0
    while at < len(body):
        if not re.fullmatch(rb"[0-9a-f]{4}", digits := body[at : at + 4]):
            return False
        length = int(digits, 16)  # 0 and 1 are separators
        if length > 1 and not _FETCH_LINE.fullmatch(body[at + 4 : at + length]):
            return False
        at += max(length, 4)
    return at == len(body)
