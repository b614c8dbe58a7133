"""The two ways in which a request to another service fails."""

import json
import ssl
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.utils import parse_header_links, should_bypass_proxies

from workrail_actors import __version__
from workrail_actors.cancel import Cancel
from workrail_actors.settings import Settings
from workrail_actors.text import one_line


class HttpError(Exception):
    """`status` is None if no answer came, in which case a write may still have been applied."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class TryLater(HttpError):
    """An outage, a rate limit or a rejected token: the same request may work another time."""


class RateLimited(TryLater):
    """Nothing more should be sent before `until`, in seconds since the epoch."""

    def __init__(self, message: str, until: float, status: int | None = None) -> None:
        super().__init__(message, status)
        self.until = until


class HttpRefused(HttpError):
    """The request itself is at fault, or the token's rights. `body` is the decoded answer."""

    def __init__(self, message: str, status: int, body: Any = None) -> None:
        super().__init__(message, status)
        self.body = body

    @property
    def gone(self) -> bool:
        return self.status in (404, 410)


# One HTTP exchange, with the operator's proxy and CA settings, that ends in bounded time.


TIMEOUT_SECONDS = 30
LARGEST_REPLY = 32 * 1024 * 1024


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    headers: Mapping[str, str]  # in any letter case
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    @property
    def next_page(self) -> str | None:
        links = parse_header_links(self.headers.get("Link", ""))
        return next((link["url"] for link in links if link.get("rel") == "next"), None)

    def json(self) -> Any:
        """None for an empty body. Raises ValueError for one that is not JSON."""
        return json.loads(self.body or "null")


class HttpClient:
    """Keeps connections open between requests. It follows no redirect and retries nothing."""

    def __init__(
        self, settings: Settings, cancel: Cancel, timeout: float = TIMEOUT_SECONDS
    ) -> None:
        self._settings = settings
        self._cancel = cancel
        self._timeout = timeout
        self._session = requests.Session()
        # requests would miss the settings in .env, and let ~/.netrc replace our credentials.
        self._session.trust_env = False
        self._session.headers["User-Agent"] = f"worktrain/{__version__}"
        self._session.verify = (
            self._setting("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")
            or ssl.get_default_verify_paths().cafile
            or True
        )

    def close(self) -> None:
        self._session.close()

    def exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
        largest: int = LARGEST_REPLY,
    ) -> HttpResponse:
        """The answer, whatever its status. Raises TryLater if none comes, and Cancelled."""
        self._cancel.check()
        outcome: Future[HttpResponse] = Future()
        over = threading.Event()

        def work() -> None:
            try:
                outcome.set_result(self._exchange(method, url, headers, body, largest, over))
            except Exception as error:
                outcome.set_exception(error)
            over.set()

        # requests can be neither interrupted nor given a deadline, but its thread can be left.
        threading.Thread(target=work, name="http", daemon=True).start()
        with self._cancel.interrupting(over.set):
            over.wait(self._timeout)
        host, answered = urlsplit(url).hostname, outcome.done()
        over.set()
        if not answered:
            self._cancel.check()
            raise TryLater(f"{host} did not answer within {self._timeout:g} seconds")
        try:
            return outcome.result()
        except requests.exceptions.SSLError as error:
            raise TryLater(
                f"{host} could not be trusted: {_cause(error)}. "
                "For a private CA, set SSL_CERT_FILE to its certificate."
            ) from error
        except requests.exceptions.InvalidHeader:
            # Its own message would quote the credential.
            raise TryLater(f"the token for {host} holds a character that no token has") from None
        except OSError as error:
            raise TryLater(f"{host} could not be reached: {_cause(error)}") from error

    def _exchange(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None,
        body: bytes | None,
        largest: int,
        abandoned: threading.Event,
    ) -> HttpResponse:
        with self._session.request(
            method,
            url,
            headers=headers,
            data=body,
            proxies=self._proxies(url),
            timeout=self._timeout,
            allow_redirects=False,
            stream=True,
        ) as response:
            content = bytearray()
            for chunk in response.iter_content(64 * 1024):
                content += chunk
                if len(content) > largest:
                    raise HttpRefused(f"the answer is over {largest:,} bytes", response.status_code)
                if abandoned.is_set():
                    break
            return HttpResponse(response.status_code, response.headers, bytes(content))

    def _proxies(self, url: str) -> dict[str, str]:
        scheme = urlsplit(url).scheme
        proxy = self._setting(
            f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY"
        )
        if not proxy or should_bypass_proxies(url, self._setting("no_proxy", "NO_PROXY")):
            return {}
        return {scheme: proxy}

    def _setting(self, *names: str) -> str:
        return next(filter(None, map(self._settings.get, names)), "")


def _cause(error: BaseException) -> str:
    """The innermost error: requests wraps it in three others, which quote the whole URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return one_line(str(error) or type(error).__name__, 200)
