"""A forge's JSON API: redirects, pages, ETags, rate limits, and what each failure means."""

import json
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlencode, urljoin, urlsplit

from workrail_actors.http import (
    MAX_REDIRECTS,
    Gone,
    HttpClient,
    HttpError,
    HttpRefused,
    HttpResponse,
    RateLimited,
    TryLater,
    WriteTimedOut,
)
from workrail_actors.text import one_line

# Enough for 1,500 watched pull requests. They are read in turn, so once they do not fit, none hits.
CACHE_BYTES = 64 * 1024 * 1024
PAGE_SIZE = 100
FIRST_PAUSE_SECONDS = 60
MAX_PAUSE_SECONDS = 3600


class Credentials(ABC):
    """The authentication headers for a request."""

    @abstractmethod
    def headers(self) -> Mapping[str, str]: ...

    def renew(self) -> bool:
        """Called after a 401. Returns True if the next `headers` will carry a new token."""
        return False


@dataclass(frozen=True, slots=True)
class Quota:
    """What is left of the forge's rate limit."""

    remaining: int
    limit: int | None
    reset: float  # by the local clock


class ForgeApi:
    """Calls a forge's REST API. Not thread-safe. A path is relative to `root`, or a full URL."""

    def __init__(
        self, root: str, credentials: Credentials, client: HttpClient, clock: Callable[[], float]
    ) -> None:
        self.root = root
        self.quota: Quota | None = None  # as of the last answer; not every forge has one
        self.clock_skew = 0.0  # how far the forge's clock is ahead of ours
        self._credentials, self._http, self._clock = credentials, client, clock
        self._cache: OrderedDict[str, HttpResponse] = OrderedDict()
        self._cached_bytes = 0
        self._paused_until = 0.0
        self._next_pause = FIRST_PAUSE_SECONDS

    def get(self, path: str, **query: str | int) -> Any:
        return _decode(self._get(self._url(path, query)))

    def header(self, path: str, name: str) -> str | None:
        """One header of the response to a GET."""
        return self._request("GET", self._url(path, {}), {}, None).headers.get(name)

    def download(self, path: str) -> str:
        """A text that the forge may keep on another host, which is not sent the token."""
        url = self._url(path, {})
        for _ in range(MAX_REDIRECTS):
            headers = self._credentials.headers() if self._same_origin(url) else {}
            reply = self._http.exchange("GET", url, headers)
            if reply.status not in (301, 302, 307, 308) or "Location" not in reply.headers:
                break
            url = urljoin(url, reply.headers["Location"])
        if reply.status >= 300:
            raise self._failure(f"GET {path}", reply)
        return reply.text

    def pages(self, path: str, **query: str | int) -> Iterator[Any]:
        """Yield every entry of a paginated list, fetching each page only when it is needed."""
        query["per_page"] = PAGE_SIZE
        url, visited = self._url(path, query), set()
        while url not in visited:
            visited.add(url)
            reply = self._get(url)
            entries = _decode(reply)
            if not isinstance(entries, list):
                raise TryLater(f"GET {urlsplit(url).path} did not give a list", reply.status)
            yield from entries
            if link := reply.next_page:
                link = urljoin(url, link)
                # Behind a reverse proxy, a forge's links may have its internal address.
                url = link if self._same_origin(link) else urljoin(url, f"?{urlsplit(link).query}")
            elif reply.status == 304 and len(entries) == PAGE_SIZE:
                # A full last page keeps its ETag when more pages are added after it.
                url = self._url(path, query | {"page": len(visited) + 1})

    def send(self, method: str, path: str, body: Any = None) -> Any:
        """Send a write. It is retried only after a 401 or a redirect, which apply nothing."""
        encoded = None if body is None else json.dumps(body).encode()
        headers = {} if body is None else {"Content-Type": "application/json"}
        return _decode(self._request(method, self._url(path, {}), headers, encoded))

    def _url(self, path: str, query: Mapping[str, str | int]) -> str:
        url = self.root + path if path.startswith("/") else path
        return f"{url}?{urlencode(query)}" if query else url

    def _same_origin(self, url: str) -> bool:
        return origin_of(url) == origin_of(self.root)

    def _get(self, url: str) -> HttpResponse:
        cached = self._cache.get(url)
        headers = {"If-None-Match": cached.headers["ETag"]} if cached else {}
        reply = self._request("GET", url, headers, None)
        if cached and reply.status == 304:
            self._cache.move_to_end(url)
            return replace(cached, status=304)
        if cached:
            self._cached_bytes -= _size(self._cache.pop(url))
        if "ETag" in reply.headers:
            self._cache[url] = reply
            self._cached_bytes += _size(reply)
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= _size(self._cache.popitem(last=False)[1])
        return reply

    def _request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> HttpResponse:
        if self._clock() < self._paused_until:
            raise self._rate_limited(None)
        reply = self._follow_redirects(method, url, headers, body)
        self._update_quota_and_skew(reply)
        if reply.status == 401 and self._credentials.renew():
            reply = self._follow_redirects(method, url, headers, body)
            self._update_quota_and_skew(reply)
        if reply.status >= 300 and reply.status != 304:
            raise self._failure(f"{method} {urlsplit(url).path}", reply)
        self._next_pause = FIRST_PAUSE_SECONDS
        return reply

    def _follow_redirects(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None
    ) -> HttpResponse:
        """Follow redirects with the same method and body, so writes reach a renamed repository."""
        for _ in range(MAX_REDIRECTS):
            if not self._same_origin(url):
                raise HttpRefused(
                    f"{self.root} redirected to {one_line(origin_of(url), 100)}. The token is not "
                    "sent there. If that is the forge's right address, put it in baseUrl.",
                    302,
                )
            sent = {**self._credentials.headers(), **headers}
            reply = self._http.exchange(method, url, sent, body)
            if reply.status not in (301, 302, 307, 308) or "Location" not in reply.headers:
                break
            url = urljoin(url, reply.headers["Location"])
        return reply

    def _update_quota_and_skew(self, reply: HttpResponse) -> None:
        with suppress(ValueError):
            skew = parsedate_to_datetime(reply.headers.get("Date", "")).timestamp() - self._clock()
            # Date has whole seconds, so ignore a small difference.
            self.clock_skew = skew if abs(skew) > 3 else 0.0
        remaining, limit, reset = _rate_limit_headers(reply)
        separate_quota = reply.headers.get("X-RateLimit-Resource", "core") != "core"
        if remaining is not None and reset is not None and not separate_quota:
            self.quota = Quota(remaining, limit, reset - self.clock_skew)

    def _failure(self, request: str, reply: HttpResponse) -> HttpError:
        # GitHub reports its limit on new comments and reviews without the words "rate limit".
        if reply.status in (403, 422) and "submitted too quickly" in reply.text:
            self._paused_until = self._clock() + FIRST_PAUSE_SECONDS
            return self._rate_limited(reply.status)
        if reply.status in (403, 429) and (pause := self._rate_limit_wait(reply)) is not None:
            self._paused_until = self._clock() + min(pause, MAX_PAUSE_SECONDS)
            return self._rate_limited(reply.status)
        try:
            body = reply.json()
        except ValueError:
            body = None
        message = f"{request} got {reply.status}{_explanation(body)}"
        if reply.status == 401:
            return TryLater(f"{message}. The token is wrong, expired or revoked.", 401)
        if reply.status == 403 and (needed := reply.headers.get("X-Accepted-GitHub-Permissions")):
            message += f". Give the token this permission: {one_line(needed, 100)}"
        if reply.status == 504 and not request.startswith("GET"):  # a proxy has stopped waiting
            return WriteTimedOut(message, reply.status)
        if reply.status == 408 or reply.status >= 500:
            return TryLater(message, reply.status)
        return (Gone if reply.status in (404, 410) else HttpRefused)(message, reply.status, body)

    def _rate_limit_wait(self, reply: HttpResponse) -> float | None:
        """Seconds until the rate limit ends, or None if the response is a permission error."""
        if (seconds := reply.headers.get("Retry-After", "")).isdecimal():
            return int(seconds)
        remaining, _, reset = _rate_limit_headers(reply)
        if remaining == 0 and reset:
            return max(reset - self.clock_skew - self._clock(), 1)
        if reply.status == 429 or "rate limit" in reply.text.lower():
            pause, self._next_pause = self._next_pause, self._next_pause * 2
            return pause
        return None

    def _rate_limited(self, status: int | None) -> RateLimited:
        host, until = urlsplit(self.root).hostname, self._paused_until
        return RateLimited(f"{host}'s rate limit lasts until {iso(until)}", until, status)


def iso(moment: float) -> str:
    """Format a time as ISO 8601 in UTC."""
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def repository_id(repository: Any) -> Any:
    return repository.get("id") if isinstance(repository, dict) else None


def origin_of(url: str) -> str:
    """A URL's scheme, host and port, in a form that can be compared."""
    parts = urlsplit(url)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(default_port)}"


def _size(reply: HttpResponse) -> int:
    return len(reply.body) + 4096  # an allowance for the headers


def _rate_limit_headers(reply: HttpResponse) -> Iterator[int | None]:
    for name in "RateLimit-Remaining", "RateLimit-Limit", "RateLimit-Reset":
        value = reply.headers.get(f"X-{name}") or reply.headers.get(name, "")
        yield int(value) if value.isdecimal() else None


def _decode(reply: HttpResponse) -> Any:
    try:
        return reply.json()
    except ValueError:
        raise TryLater(
            "the answer is not JSON. Check that baseUrl is the forge's address "
            "(for GitHub Enterprise, https://HOST/api/v3).",
            reply.status,
        ) from None


def _explanation(body: Any) -> str:
    keys = ("message", "errors", "error", "error_description") if isinstance(body, dict) else ()
    details = "; ".join(str(body[key]) for key in keys if body.get(key))
    return f": {one_line(details, 300)}" if details else ""


@contextmanager
def parsing_response() -> Iterator[None]:
    """Turn errors from parsing a malformed response into TryLater, so that it is not a crash."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise TryLater(f"the forge's answer has an unexpected shape: {error!r}", 200) from error
