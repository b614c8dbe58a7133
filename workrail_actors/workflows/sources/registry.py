"""Workflows from an HTTP registry, which is queried on every scan."""

import json
import time
from contextlib import closing
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlsplit

from workrail_actors.cancel import Cancel
from workrail_actors.errors import UserError
from workrail_actors.http import HttpClient, HttpRefused, TryLater
from workrail_actors.settings import Settings
from workrail_actors.workflows.sources.source import Rejected, Scan, Source, WorkflowFile

MAX_REPLY_BYTES = 20_000_000
RETRY_SECONDS = 30


class Registry:
    """The source at WORKFLOW_REGISTRY_URL. While it is down, its last answer is used."""

    def __init__(self, settings: Settings) -> None:
        """Raises ValueError for a malformed URL."""
        parts = urlsplit(settings.get("WORKFLOW_REGISTRY_URL").strip().rstrip("/"))
        shown = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.source = Source("remote", "external", shown)
        self._url = parts.geturl()
        self._settings = settings
        self._key = settings.get("WORKFLOW_REGISTRY_API_KEY").strip()
        self._timeout_s = settings.number("WORKFLOW_REGISTRY_TIMEOUT", 10_000) / 1000
        self._last_seen: dict[str, WorkflowFile] = {}
        self._failure: str | None = None
        self._retry_at = 0.0

    def scan(self, wanted: str | None = None) -> Scan:
        # Pause after a failure, or every scan would wait for the whole timeout.
        if time.monotonic() >= self._retry_at:
            try:
                return self._fetch_all() if wanted is None else self._fetch_one(wanted)
            except UserError as error:
                self._failure = f"{self.source.location}: {error} Check WORKFLOW_REGISTRY_URL."
                self._retry_at = time.monotonic() + RETRY_SECONDS
        files = (file for file in self._last_seen.copy().values() if wanted in (None, file.id))
        return Scan(tuple(files), failure=self._failure)

    def _fetch_all(self) -> Scan:
        match self._get("/workflows"):
            case {"workflows": list(items)} | {"data": list(items)}:
                scan = self._scan_of(items)
                self._last_seen = {file.id: file for file in scan.files}
                return scan
            case _:
                raise UserError('GET /workflows did not give {"workflows": [...]}.')

    def _fetch_one(self, wanted: str) -> Scan:
        item = self._get(f"/workflows/{quote(wanted, safe='')}")
        scan = self._scan_of([] if item is None else [item])
        files = tuple(file for file in scan.files if file.id == wanted)
        self._last_seen.pop(wanted, None)
        self._last_seen.update((file.id, file) for file in files)
        return replace(scan, files=files)

    def _scan_of(self, items: list[Any]) -> Scan:
        base = f"{self.source.location}/workflows"
        files: dict[str, WorkflowFile] = {}
        rejected = []
        for number, item in enumerate(items, start=1):
            match item:
                case {"id": str(item_id)} if item_id not in files:
                    origin = f"{base}/{quote(item_id, safe='')}"
                    text = json.dumps(item, ensure_ascii=False)
                    files[item_id] = WorkflowFile(item_id, origin, text)
                case _:
                    error = f'{base}: item {number} has no unique "id". Give it one.'
                    rejected.append(Rejected(self.source, base, (error,)))
        return Scan(tuple(files.values()), tuple(rejected))

    def _get(self, path: str) -> Any:
        """The JSON at `path`, or None for a 404."""
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        try:
            with closing(HttpClient(self._settings, Cancel(), self._timeout_s)) as http:
                reply = http.exchange(
                    "GET", self._url + path, headers, None, MAX_REPLY_BYTES, follow_redirects=True
                )
        except HttpRefused as error:
            raise UserError(f"sent more than {MAX_REPLY_BYTES:,} bytes.") from error
        except (TryLater, ValueError) as error:
            # Name only the type of a library's error: its text can quote the key or a password.
            cause = error.__cause__ if isinstance(error, TryLater) else error
            reason = type(cause).__name__ if cause else error
            raise UserError(f"gave no answer ({reason}).") from error
        if reply.status == 404:
            return None
        if reply.status in (401, 403):
            raise UserError("refused the key in WORKFLOW_REGISTRY_API_KEY.")
        if reply.status != 200:
            raise UserError(f"answered GET {path} with status {reply.status}.")
        try:
            return json.loads(reply.body)
        except (ValueError, RecursionError) as error:
            raise UserError(f"answered GET {path} with something that is not JSON.") from error
