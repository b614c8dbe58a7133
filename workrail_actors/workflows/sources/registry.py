"""Workflows from an HTTP registry, which is asked anew at each look."""

import json
import time
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlsplit

from workrail_actors.errors import UserError
from workrail_actors.workflows.sources.source import Rejected, Scan, Source, WorkflowFile

MAX_REPLY_BYTES = 20_000_000
RETRY_SECONDS = 30


class Registry:
    def __init__(self, url: str, key: str, seconds: float) -> None:
        """Raises ValueError for a malformed URL."""
        parts = urlsplit(url.rstrip("/"))
        shown = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.source = Source("remote", "external", shown)
        self._url = parts.geturl()
        self._key = key
        self._seconds = seconds
        self._last_seen: dict[str, WorkflowFile] = {}
        self._failure: str | None = None
        self._retry_at = 0.0

    def scan(self, wanted: str | None = None) -> Scan:
        # A registry that is down would otherwise cost every look its whole timeout.
        if time.monotonic() >= self._retry_at:
            try:
                return self._everything() if wanted is None else self._only(wanted)
            except UserError as error:
                self._failure = f"{self.source.location}: {error} Check WORKFLOW_REGISTRY_URL."
                self._retry_at = time.monotonic() + RETRY_SECONDS
        files = (file for file in self._last_seen.copy().values() if wanted in (None, file.id))
        return Scan(tuple(files), failure=self._failure)

    def _everything(self) -> Scan:
        match self._get("/workflows"):
            case {"workflows": list(items)} | {"data": list(items)}:
                scan = self._scan_of(items)
                self._last_seen = {file.id: file for file in scan.files}
                return scan
            case _:
                raise UserError('GET /workflows did not give {"workflows": [...]}.')

    def _only(self, wanted: str) -> Scan:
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
                case {"id": str(its_id)} if its_id not in files:
                    text = json.dumps(item, ensure_ascii=False)
                    files[its_id] = WorkflowFile(its_id, f"{base}/{quote(its_id, safe='')}", text)
                case _:
                    error = f'{base}: item {number} has no "id" of its own. Give it one.'
                    rejected.append(Rejected(self.source, base, (error,)))
        return Scan(tuple(files.values()), tuple(rejected))

    def _get(self, path: str) -> Any:
        """The JSON at `path`, or None for a 404."""
        import requests  # here, as few people have a registry
        import urllib3

        deadline = time.monotonic() + self._seconds
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        body = bytearray()
        try:
            with requests.get(
                self._url + path, headers=headers, timeout=self._seconds, stream=True
            ) as reply:
                if reply.status_code == 404:
                    return None
                if reply.status_code in (401, 403):
                    raise UserError("refused the key in WORKFLOW_REGISTRY_API_KEY.")
                if reply.status_code != 200:
                    raise UserError(f"answered GET {path} with status {reply.status_code}.")
                while chunk := reply.raw.read1(65536, decode_content=True):
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise UserError(f"sent more than {MAX_REPLY_BYTES:,} bytes.")
                    if time.monotonic() > deadline:
                        raise UserError(f"took more than {self._seconds:g} s to answer.")
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            # Only the kind of error, as its text can quote the key or the URL's password.
            raise UserError(f"gave no answer ({type(error).__name__}).") from error
        try:
            return json.loads(body)
        except (ValueError, RecursionError) as error:
            raise UserError(f"answered GET {path} with something that is not JSON.") from error
