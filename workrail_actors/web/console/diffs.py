"""A stored diff, by file. It may have been cut short anywhere, which `unidiff` would refuse."""

import re
from dataclasses import dataclass
from itertools import groupby

_KINDS = {"+": "added", "-": "removed", "@": "hunk", "\\": "hunk"}


@dataclass(frozen=True, slots=True)
class FileDiff:
    name: str
    stretches: tuple[tuple[str, str], ...]  # runs of lines of one kind: the kind, and their text
    added: int
    removed: int


def by_file(diff: str) -> list[FileDiff]:
    return [_file(part) for part in re.split(r"^diff --git ", diff, flags=re.MULTILINE) if part]


def _file(part: str) -> FileDiff:
    head, mark, hunks = part.removesuffix("\n").partition("\n@@")
    names, *remarks = head.split("\n")
    # A file with no hunks, such as a binary or a renamed one, has only its header to show.
    lines = (mark[1:] + hunks).split("\n") if mark else [f" {remark}" for remark in remarks]
    kinds = [_KINDS.get(line[:1], "") for line in lines]
    stretches = tuple(
        (kind, "\n".join(line.removesuffix("\r") for _, line in group))
        for kind, group in groupby(zip(kinds, lines, strict=True), key=lambda pair: pair[0])
    )
    name = re.split(r' "?b/', names, maxsplit=1)[-1].removesuffix('"')
    return FileDiff(name, stretches, kinds.count("added"), kinds.count("removed"))
