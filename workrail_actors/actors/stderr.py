"""A long-running process's own few lines, and its actors' tracebacks, on standard error."""

import logging

from workrail_actors.masking import Masker
from workrail_actors.text import printable


class _Safe(logging.Formatter):
    def __init__(self, masker: Masker) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        self._masker = masker

    def format(self, record: logging.LogRecord) -> str:
        return printable(self._masker.text(super().format(record)))


def log_to_stderr(masker: Masker) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Safe(masker))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("workrail_actors").setLevel(logging.INFO)
