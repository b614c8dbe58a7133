"""Downloads a trigger's `referenceUrls` for the agent, which has no network access."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from urllib.parse import urljoin, urlsplit

from workrail_actors.cancel import Cancel
from workrail_actors.domain.delivery_settings import without_credentials
from workrail_actors.http import MAX_REDIRECTS, HttpClient, HttpError, HttpRefused
from workrail_actors.masking import MASK
from workrail_actors.settings import Settings

MAX_REFERENCE_BYTES = 2 * 1024 * 1024


def with_credentials(stored: Sequence[str], configured: Sequence[str]) -> tuple[str, ...]:
    """A run's URLs, with the passwords and queries that its trigger now has for them."""
    unused, urls = list(configured), []
    for url in stored:
        same = (one for one in unused if without_credentials(one) == without_credentials(url))
        urls.append(whole := next(same, url))
        if whole in unused:
            unused.remove(whole)
    return tuple(urls)


def fetch_references(urls: Sequence[str], settings: Settings, cancel: Cancel) -> dict[str, str]:
    """Return each URL's text by file name. If a download fails, its text is the reason."""
    with ThreadPoolExecutor(4) as pool:
        texts = pool.map(partial(_fetch, settings=settings, cancel=cancel), urls)
        names = (_file_name(number, url) for number, url in enumerate(urls, 1))
        return dict(zip(names, texts, strict=True))


def _file_name(number: int, url: str) -> str:
    parts = urlsplit(url)
    name = parts.path.rstrip("/").rpartition("/")[2] or parts.hostname or ""
    return f"reference-{number}-{re.sub(r'[^A-Za-z0-9.-]+', '-', name)[-60:]}"


def _fetch(url: str, settings: Settings, cancel: Cancel) -> str:
    try:
        with closing(HttpClient(settings, cancel)) as http:
            return _text_at(url, http)
    except (HttpError, ValueError) as error:
        parts, reason = urlsplit(url), str(error)
        for secret in filter(None, [parts.netloc.rpartition("@")[0], parts.query]):
            reason = reason.replace(secret, MASK)
        return f"This reference could not be fetched: {reason}."


def _text_at(url: str, http: HttpClient) -> str:
    for _ in range(MAX_REDIRECTS):
        reply = http.exchange("GET", url, max_bytes=MAX_REFERENCE_BYTES)
        if not (300 <= reply.status < 400 and "Location" in reply.headers):
            break
        target = urljoin(url, reply.headers["Location"])
        # A redirect to another host could reach the operator's private network.
        if (host := urlsplit(target).hostname) != urlsplit(url).hostname:
            reason = f"it redirects to {host}, which referenceUrls does not name"
            raise HttpRefused(reason, reply.status)
        url = target
    if reply.status != 200:
        raise HttpRefused(f"the server answered {reply.status}", reply.status)
    if b"\0" in reply.body:
        raise HttpRefused("it is not text", reply.status)
    return reply.text
