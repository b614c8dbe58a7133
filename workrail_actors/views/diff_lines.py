"""Telling the lines of a diff apart, so that the console and the terminal can colour them."""

from collections.abc import Iterable, Iterator
from typing import Literal

LineKind = Literal["header", "hunk", "added", "removed", "context", "gap"]

# "[" starts the note that stands for the middle of a shortened diff.
_KINDS: dict[str, LineKind] = {"+": "added", "-": "removed", "@": "hunk", "\\": "hunk", "[": "gap"}


def classified(lines: Iterable[str]) -> Iterator[tuple[LineKind, str]]:
    """Each line with its kind. Within a hunk, `--- x` is a removed line and no header."""
    in_header = False
    for line in lines:
        in_header = line.startswith("diff ") or (in_header and not line.startswith(("@@", "[")))
        yield "header" if in_header else _KINDS.get(line[:1], "context"), line.removesuffix("\r")
