"""Sends an allowed request to the real host, directly or through the operator's own proxy."""

import ssl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, SSLError

from workrail_actors.domain.hosts import Host, IndexCredential
from workrail_actors.http import ca_bundle, innermost_cause, proxy_for
from workrail_actors.settings import Settings
from workrail_actors.workspace.proxy.addresses import destinations
from workrail_actors.workspace.proxy.credentials import (
    authorization,
    credential_for,
    without_credential,
)
from workrail_actors.workspace.proxy.errors import HostFailed
from workrail_actors.workspace.proxy.rules import ProxyRequest

_TIMEOUT = urllib3.Timeout(connect=15, read=180)
_CHUNK = 1 << 16
_IDLE_CONNECTIONS = 64  # for each host; uv downloads 50 files at once
_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}
# With these a server would treat the request as one with another method, host or path.
_OVERRIDES = {"x-http-method", "x-http-method-override", "x-method-override", "forwarded"}
_OVERRIDES |= {"x-forwarded-host", "x-host", "x-original-url", "x-rewrite-url"}
_NOT_SENT = _HOP_BY_HOP | _OVERRIDES | {"content-length", "expect", "proxy-authorization"}
_NOT_SENT |= {"proxy-connection"}


@dataclass(frozen=True, slots=True)
class ProxyResponse:
    """The real host's response. `body` is read from the network as it is iterated."""

    status: int
    headers: list[tuple[bytes, bytes]]
    body: Iterable[bytes]


class Upstream:
    """One sandbox's connections to the real hosts."""

    def __init__(self, settings: Settings, credentials: Sequence[IndexCredential]) -> None:
        self._settings, self._credentials = settings, credentials
        self._managers: dict[str | None, urllib3.PoolManager] = {}

    @contextmanager
    def send(self, request: ProxyRequest, entry: str) -> Iterator[ProxyResponse]:
        """Send a request that `entry` allows. Raises Refused or HostFailed.

        A redirect goes back to the client, so that its next request is checked like any other.
        """
        headers = {k: v for k, v in request.headers.items() if k.replace("_", "-") not in _NOT_SENT}
        # On a shared server, the client's own Host header could select an unlisted site.
        headers["host"] = request.authority
        if credential := credential_for(request, self._credentials):
            # Uncompressed, so that the credential can be found in the response.
            headers |= {"authorization": authorization(credential), "accept-encoding": "identity"}
        try:
            response = self._open(request, entry, headers)
        except (HTTPError, OSError) as error:
            fix = " For a private CA, the operator sets SSL_CERT_FILE for the daemon."
            problem = "trusted" if isinstance(error, SSLError) else "reached"
            message = f"{request.host.entry} could not be {problem}: {innermost_cause(error)}."
            raise HostFailed(message + (fix if problem == "trusted" else "")) from error
        try:
            yield _passed_back(response, credential)
        finally:
            response.close()  # a response that was read in full has already given up its connection
            response.release_conn()

    def close(self) -> None:
        for manager in list(self._managers.values()):
            manager.clear()

    def _open(
        self, request: ProxyRequest, entry: str, headers: Mapping[str, str]
    ) -> urllib3.BaseHTTPResponse:
        *others, last = destinations(request.host, entry)
        for destination in others:
            try:
                return self._open_at(destination, request, headers)
            except ConnectTimeoutError:  # also raised for a refused connection
                continue
        return self._open_at(last, request, headers)

    def _open_at(
        self, destination: str, request: ProxyRequest, headers: Mapping[str, str]
    ) -> urllib3.BaseHTTPResponse:
        host, tls = request.host, request.scheme == "https"
        proxy = proxy_for(self._settings, f"{request.scheme}://{host}")
        options = {"server_hostname": host.name} if tls else {}
        pool = self._manager(proxy).connection_from_host(
            destination, host.port, request.scheme, options
        )
        # A proxy gets plain HTTP as a whole URL, and TLS through a tunnel.
        origin = f"http://{Host(destination, host.port)}" if proxy and not tls else ""
        return pool.urlopen(
            request.method,
            origin + request.target,
            body=request.body or None,
            headers=headers,
            retries=False,
            redirect=False,
            assert_same_host=False,
            timeout=_TIMEOUT,
            preload_content=False,
            decode_content=False,
        )

    def _manager(self, proxy: str | None) -> urllib3.PoolManager:
        if proxy not in self._managers:
            trust = _trusted_authorities(ca_bundle(self._settings))
            if proxy:
                url = urllib3.util.parse_url(proxy)
                login = urllib3.make_headers(proxy_basic_auth=url.auth and unquote(url.auth))
                self._managers[proxy] = urllib3.ProxyManager(
                    url._replace(auth=None).url,
                    proxy_headers=login,
                    proxy_ssl_context=trust,
                    ssl_context=trust,
                    maxsize=_IDLE_CONNECTIONS,
                )
            else:
                self._managers[proxy] = urllib3.PoolManager(
                    ssl_context=trust, maxsize=_IDLE_CONNECTIONS
                )
        return self._managers[proxy]


@cache
def _trusted_authorities(bundle: str | None) -> ssl.SSLContext:
    if bundle and Path(bundle).is_dir():
        return ssl.create_default_context(capath=bundle)
    return ssl.create_default_context(cafile=bundle)


def _passed_back(
    response: urllib3.BaseHTTPResponse, credential: IndexCredential | None
) -> ProxyResponse:
    # A cookie that is given for the credential is as good as the credential.
    dropped = _HOP_BY_HOP | {"alt-svc"} | ({"set-cookie"} if credential else set())
    if "transfer-encoding" in response.headers:
        dropped.add("content-length")
    headers = [
        (name.encode("latin-1"), " ".join(value.split()).encode("latin-1"))
        for name, value in response.headers.items()
        if name.lower() not in dropped
    ]
    body = _chunks(response)
    if credential:
        headers = [(k, b"".join(without_credential([v], credential))) for k, v in headers]
        body = without_credential(body, credential)
    return ProxyResponse(response.status, headers, body)


def _chunks(response: urllib3.BaseHTTPResponse) -> Iterator[bytes]:
    try:
        yield from response.stream(_CHUNK, decode_content=False)
    except HTTPError as error:
        raise ConnectionError("the response was cut short") from error
