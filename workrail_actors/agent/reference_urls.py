"""Fetching a trigger's `referenceUrls` for an agent that has no network."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from urllib.parse import urljoin, urlsplit

from workrail_actors.cancel import Cancel
from workrail_actors.forges.api import MOST_REDIRECTS
from workrail_actors.http import HttpClient, HttpError, HttpRefused
from workrail_actors.settings import Settings

LARGEST_REFERENCE = 2 * 1024 * 1024


def fetch_references(urls: Sequence[str], settings: Settings, cancel: Cancel) -> dict[str, str]:
    """File name to text. One that cannot be had says why instead: the run is worth more."""
    with ThreadPoolExecutor(4) as pool:
        texts = pool.map(partial(_fetch, settings=settings, cancel=cancel), urls)
        return {
            _file_name(n, url): text
            for n, (url, text) in enumerate(zip(urls, texts, strict=True), 1)
        }


def _file_name(number: int, url: str) -> str:
    parts = urlsplit(url)
    name = parts.path.rstrip("/").rpartition("/")[2] or parts.hostname or ""
    return f"reference-{number}-{re.sub(r'[^A-Za-z0-9.-]+', '-', name)[-60:]}"


def _fetch(url: str, settings: Settings, cancel: Cancel) -> str:
    try:
        with closing(HttpClient(settings, cancel)) as transport:
            return _text_at(url, transport)
    except (HttpError, ValueError) as error:
        return f"This reference could not be fetched: {error}."


def _text_at(url: str, transport: HttpClient) -> str:
    for _ in range(MOST_REDIRECTS):
        reply = transport.exchange("GET", url, largest=LARGEST_REFERENCE)
        if not (300 <= reply.status < 400 and "Location" in reply.headers):
            break
        target = urljoin(url, reply.headers["Location"])
        # The operator chose this host. Its owner must not choose another, say on our own network.
        if (host := urlsplit(target).hostname) != urlsplit(url).hostname:
            raise HttpRefused(
                f"it redirects to {host}, which referenceUrls does not name", reply.status
            )
        url = target
    if reply.status != 200:
        raise HttpRefused(f"the server answered {reply.status}", reply.status)
    if b"\0" in reply.body:
        raise HttpRefused("it is not text", reply.status)
    return reply.text
