"""Masking secrets in everything that is stored, shown, sent or logged.

What the agent writes to a file or runs is never masked.
"""

import logging
import re
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from workrail_actors.text import map_strings, printable, well_formed

MASK = "[secret]"
# Masking a shorter value would garble ordinary words, and reveal the value by doing so.
SHORTEST_SECRET = 8
# How far apart the two ends of a secret can be, where text is read in pieces.
LONGEST_SECRET = 8192


def names_a_secret(name: str) -> bool:
    """Whether a header or a variable with this name is likely to hold a secret."""
    return bool(re.search("auth|key|token|secret|password|cookie", name, re.IGNORECASE))


def without_scheme(credential: str) -> str:
    """The secret part of a header's value, such as `Bearer TOKEN`."""
    return re.sub(r"^(Bearer|Basic|Token) +", "", credential, flags=re.IGNORECASE)


class Masker:
    """Replaces secrets with `[secret]`. A rotated one stays masked; only expired ones go."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._lock = threading.Lock()
        self._secrets: tuple[str, ...] = ()
        self._expiries: dict[str, float] = {}
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Add secrets. Each line of a multi-line secret, such as a key file, is masked alone."""
        parts = {part.strip() for secret in secrets for part in re.split(r"[\r\n]+", secret)}
        new = {p for p in parts if len(p) >= SHORTEST_SECRET and not p.startswith("-----")}
        with self._lock:
            # Longest first, in case one secret contains another.
            self._secrets = tuple(sorted(new.union(self._secrets), key=len, reverse=True))

    def add_expiring(self, token: str, expires_at: float, now: float) -> None:
        """Add a token that expires, and forget those that have: each slows all masking."""
        with self._lock:
            expired = {old for old, at in self._expiries.items() if at < now}
            self._secrets = tuple(secret for secret in self._secrets if secret not in expired)
            self._expiries = {old: at for old, at in self._expiries.items() if old not in expired}
            self._expiries[token] = expires_at
        self.add([token])

    @property
    def secrets(self) -> tuple[str, ...]:
        return self._secrets

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def split(self, unfinished: str) -> tuple[str, str]:
        """Mask what is safe to pass on. The rest may end in half a secret, and waits for more."""
        lines, newline, rest = unfinished.rpartition("\n")  # no secret spans lines
        ready = self.text(lines + newline)
        if len(rest) <= 2 * LONGEST_SECRET:
            return ready, rest
        masked = self.text(rest)
        return ready + masked[:-LONGEST_SECRET], masked[-LONGEST_SECRET:]

    def stream(self, pieces: Iterable[str]) -> Iterator[str]:
        """Mask text that comes in pieces."""
        rest = ""
        for piece in pieces:
            ready, rest = self.split(rest + piece)
            if ready:
                yield ready
        if rest:
            yield self.text(rest)

    def secrets_in(self, text: str) -> list[str]:
        return [secret for secret in self._secrets if secret in text]

    def json(self, value: Any) -> Any:
        """Copy a JSON value, with every string masked and made valid for UTF-8."""
        return map_strings(value, lambda text: self.text(well_formed(text)), keys=True)


class _MaskingFormatter(logging.Formatter):
    def __init__(self, masker: Masker) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._masker = masker

    def format(self, record: logging.LogRecord) -> str:
        return printable(self._masker.text(super().format(record)))


def log_to_stderr(masker: Masker) -> None:
    """Send Python's logging, including actors' tracebacks, to standard error, masked."""
    handler = logging.StreamHandler()
    handler.setFormatter(_MaskingFormatter(masker))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("workrail_actors").setLevel(logging.INFO)
