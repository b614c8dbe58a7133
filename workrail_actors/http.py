"""Outgoing HTTP: the proxy and CA settings for all of it, and a client with a deadline.

`requests` is imported only where it is used, since the model client needs just the settings.
"""

import json
import ssl
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from workrail_actors import __version__
from workrail_actors.cancel import Cancel
from workrail_actors.settings import Settings
from workrail_actors.text import one_line

TIMEOUT_S = 30
MAX_RESPONSE_BYTES = 32 * 1024 * 1024
MAX_REDIRECTS = 5


def ca_bundle(settings: Settings) -> str | None:
    """The file or folder of CA certificates that the operator has named, if any."""
    names = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")
    return _first_set(settings, *names) or None


def proxy_for(settings: Settings, url: str) -> str | None:
    """The URL of the proxy to send this request through, or None to connect directly."""
    proxy = _proxy(settings, urlsplit(url).scheme)
    no_proxy = _first_set(settings, "no_proxy", "NO_PROXY")
    return proxy if proxy and not _matches_no_proxy(url, no_proxy) else None


def git_network_environment(settings: Settings) -> dict[str, str]:
    """The same proxy and CA settings, as the environment variables that git reads."""
    variables = {
        "http_proxy": _proxy(settings, "http"),
        "https_proxy": _proxy(settings, "https"),
        "no_proxy": _first_set(settings, "no_proxy", "NO_PROXY"),
    }
    if bundle := ca_bundle(settings):
        name = "GIT_SSL_CAPATH" if Path(bundle).is_dir() else "GIT_SSL_CAINFO"
        variables[name] = settings.get(name, bundle)
    return {name: value for name, value in variables.items() if value}


def _first_set(settings: Settings, *names: str) -> str:
    return next(filter(None, map(settings.get, names)), "")


def _proxy(settings: Settings, scheme: str) -> str:
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    proxy = _first_set(settings, *names)
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _matches_no_proxy(url: str, no_proxy: str) -> bool:
    """An entry is `*`, a domain (with or without a port), an IP address or a CIDR range."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    names = (f".{host}", f".{parts.netloc.rpartition('@')[2].lower()}")
    for entry in no_proxy.lower().replace(",", " ").split():
        domain = entry.removeprefix(f"{parts.scheme}://").lstrip(".")
        if entry == "*" or any(name.endswith(f".{domain}") for name in names):
            return True
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry, strict=False):
                return True
    return False


class HttpError(Exception):
    """A request failed. `status` is None if no response came: a write may still have happened."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def affects_all_requests(self) -> bool:
        """Whether any other request to this server would now fare no better."""
        return self.status in (None, 401) or isinstance(self, RateLimited)


class TryLater(HttpError):
    """An outage, a rate limit or a rejected token: the same request may work later."""


class WriteTimedOut(TryLater):
    """The server may still be carrying the write out, so a search for it may find nothing yet."""


class RateLimited(TryLater):
    """Nothing more should be sent before `until`, in seconds since the epoch."""

    def __init__(self, message: str, until: float, status: int | None = None) -> None:
        super().__init__(message, status)
        self.until = until


class HttpRefused(HttpError):
    """The request is wrong or not permitted, so a retry will not help. `body` is decoded JSON."""

    def __init__(self, message: str, status: int, body: Any = None) -> None:
        super().__init__(message, status)
        self.body = body


class Gone(HttpRefused):
    """A forge answered 404 or 410."""


@dataclass(frozen=True, slots=True)
class HttpResponse:
    """A response whose body has been read in full."""

    status: int
    headers: Mapping[str, str]  # names are case-insensitive
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def next_page(self) -> str | None:
        from requests.utils import parse_header_links

        links = parse_header_links(self.headers.get("Link", ""))
        return next((link["url"] for link in links if link.get("rel") == "next"), None)

    def json(self) -> Any:
        """None for an empty body. Raises ValueError for one that is not JSON."""
        return json.loads(self.body or "null")


class HttpClient:
    """Sends requests that can be cancelled and have a deadline. It never retries."""

    def __init__(self, settings: Settings, cancel: Cancel, timeout: float = TIMEOUT_S) -> None:
        import requests

        self._settings, self._cancel, self._timeout = settings, cancel, timeout
        self._session = requests.Session()
        # requests would miss the settings in .env, and let ~/.netrc replace our credentials.
        self._session.trust_env = False
        self._session.headers["User-Agent"] = f"worktrain/{__version__}"
        self._session.verify = ca_bundle(settings) or ssl.get_default_verify_paths().cafile or True

    def close(self) -> None:
        self._session.close()

    def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        max_bytes: int = MAX_RESPONSE_BYTES,
        follow_redirects: bool = False,
    ) -> HttpResponse:
        """Return the response, whatever its status. Raises TryLater if none comes, or Cancelled."""
        from requests.exceptions import InvalidHeader, ReadTimeout, SSLError

        self._cancel.check()
        outcome: Future[HttpResponse] = Future()
        finished = threading.Event()

        def fetch() -> HttpResponse:
            proxy = proxy_for(self._settings, url)
            with self._session.request(
                method,
                url,
                headers=headers,
                data=body,
                proxies={"all": proxy} if proxy else {},
                timeout=self._timeout,
                allow_redirects=follow_redirects,
                stream=True,
            ) as response:
                status, content = response.status_code, bytearray()
                for chunk in response.iter_content(64 * 1024):
                    content += chunk
                    if len(content) > max_bytes:
                        raise HttpRefused(f"the answer is over {max_bytes:,} bytes", status)
                    if finished.is_set():  # the caller has stopped waiting
                        break
                return HttpResponse(status, response.headers, bytes(content))

        def work() -> None:
            try:
                outcome.set_result(fetch())
            except Exception as error:
                outcome.set_exception(error)
            finished.set()

        # requests cannot be interrupted or given a deadline, so it runs on a thread we can abandon.
        threading.Thread(target=work, name="http", daemon=True).start()
        with self._cancel.interrupting(finished.set):
            finished.wait(self._timeout)
        host, answered = urlsplit(url).hostname, outcome.done()
        finished.set()
        if not answered or isinstance(outcome.exception(), ReadTimeout):
            self._cancel.check()
            failure = TryLater if method == "GET" else WriteTimedOut
            raise failure(f"{host} did not answer within {self._timeout:g} seconds")
        try:
            return outcome.result()
        except SSLError as error:
            raise TryLater(
                f"{host} could not be trusted: {innermost_cause(error)}. "
                "For a private CA, set SSL_CERT_FILE to its certificate."
            ) from error
        except InvalidHeader:
            # Its own message would quote the credential.
            raise TryLater(f"the token for {host} contains an invalid character") from None
        except OSError as error:
            raise TryLater(f"{host} could not be reached: {innermost_cause(error)}") from error


def innermost_cause(error: BaseException) -> str:
    """The innermost error: requests wraps it in three others, which quote the whole URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return one_line(str(error) or type(error).__name__, 200)
