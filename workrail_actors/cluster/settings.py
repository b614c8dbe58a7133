"""The settings that a daemon and its workers share. This module needs no Temporal."""

import importlib.util
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from workrail_actors.errors import UserError
from workrail_actors.settings import LOOPBACK, Settings

KEY = "WORKRAIL_CLUSTER_KEY"
URL = "WORKRAIL_CLUSTER_URL"
TIMEOUT = "WORKRAIL_CLUSTER_TIMEOUT_SECONDS"
SECRET_VARIABLES = (KEY, "TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA")
_DEFAULT_URL = "http://127.0.0.1:3300"
_SHORTEST_KEY = 32
_MAKE_KEY = "Make one with `openssl rand -hex 32`, and give the daemon and each worker the same."


@dataclass(frozen=True, slots=True)
class ClusterSettings:
    key: str = field(repr=False)
    temporal: dict[str, str] = field(repr=False)  # the SDK's own variables
    url: str  # where the daemon serves git objects and large messages
    timeout_s: float  # how long a worker may be silent before it counts as lost
    key_files: tuple[Path, ...]  # which no run may read

    @classmethod
    def load(cls, settings: Settings) -> Self:
        """Raises UserError if a setting is missing or wrong, or the extra is not installed."""
        key = settings.get(KEY).strip()
        if not key:
            raise UserError(f"{KEY} is not set. {_MAKE_KEY}")
        if len(key) < _SHORTEST_KEY:
            raise UserError(f"{KEY} has fewer than {_SHORTEST_KEY} characters. {_MAKE_KEY}")
        if not settings.get("TEMPORAL_ADDRESS"):
            raise UserError("TEMPORAL_ADDRESS is not set. Set it to Temporal's host:port.")
        if (timeout_s := settings.number(TIMEOUT, 20)) < 2:
            raise UserError(f"{TIMEOUT} must be 2 or more.")
        if not importlib.util.find_spec("temporalio"):
            raise UserError("Workers need Temporal's SDK: pip install 'workrail-actors[cluster]'")
        return cls(
            key,
            {name: v for name, v in settings.values.items() if name.startswith("TEMPORAL_")},
            _checked_url(settings.get(URL, _DEFAULT_URL).strip().rstrip("/")),
            timeout_s,
            tuple(filter(None, [settings.path("TEMPORAL_TLS_CLIENT_KEY_PATH")])),
        )

    @property
    def address(self) -> str:
        return self.temporal["TEMPORAL_ADDRESS"]

    @property
    def uses_tls(self) -> bool:
        return self.url.startswith("https:")

    @property
    def listen_at(self) -> tuple[str, int]:
        """The URL's host may be a load balancer, so the daemon listens on every address."""
        parts = urlsplit(self.url)
        host, port = parts.hostname or "", parts.port or 0
        return host if host in LOOPBACK else "::" if ":" in host else "0.0.0.0", port


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_plain = parts.hostname and parts.port is not None and parts.username is None
    except ValueError:
        is_plain = False
    if not is_plain or url not in (f"http://{parts.netloc}", f"https://{parts.netloc}"):
        raise UserError(
            f"{URL} must be a scheme, a host and a port at which workers reach the daemon, such "
            "as https://worktrain.example.invalid:3300."
        )
    if parts.scheme == "http" and parts.hostname not in LOOPBACK:
        raise UserError(
            f"{URL} is {url}, so source code and secrets would cross the network unencrypted. "
            f"Write https://{parts.netloc}. It needs no certificate: one is made from {KEY}."
        )
    return url
