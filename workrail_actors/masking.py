"""Keeping the values of secrets out of everything that is stored, shown or sent."""

import logging
import re
import threading
from collections.abc import Iterable
from typing import Any

from workrail_actors.text import printable, well_formed

MASK = "[secret]"
# Masking a shorter value would garble ordinary words, and reveal the value by doing so.
SHORTEST_SECRET = 8


class Masker:
    """Knows every secret that the process has held, so a rotated one stays masked."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._lock = threading.Lock()
        self._secrets: tuple[str, ...] = ()
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Learn more values. Each line of a many-line one, such as a key file, counts alone."""
        parts = {part.strip() for secret in secrets for part in re.split(r"[\r\n]+", secret)}
        new = {p for p in parts if len(p) >= SHORTEST_SECRET and not p.startswith("-----")}
        with self._lock:
            # Longest first, in case one secret holds another.
            self._secrets = tuple(sorted(new.union(self._secrets), key=len, reverse=True))

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        return text

    def json(self, value: Any) -> Any:
        """A copy of a JSON value that is fit to store: every string masked and well-formed."""
        match value:
            case str():
                return self.text(well_formed(value))
            case dict():
                return {self.json(key): self.json(inner) for key, inner in value.items()}
            case list() | tuple():
                return [self.json(inner) for inner in value]
            case _:
                return value


# A long-running process's own few lines, and its actors' tracebacks, on standard error.


class _MaskingFormatter(logging.Formatter):
    def __init__(self, masker: Masker) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._masker = masker

    def format(self, record: logging.LogRecord) -> str:
        return printable(self._masker.text(super().format(record)))


def log_to_stderr(masker: Masker) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_MaskingFormatter(masker))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("workrail_actors").setLevel(logging.INFO)
