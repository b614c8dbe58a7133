"""Reads the handoff in a run's last notes: the commit subject, and the pull request's text."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_FENCE = re.compile(r"```json\s*(?=\{)")
_KEY = re.compile(
    r"[\s*`-]*(commit(?:Type|Scope|Subject|Body)|pr(?:Title|Body)|filesChanged)[*`]*:(.*)"
)
_BULLET = re.compile(r"\s*[-*]\s+`?([^`\s]+)")


@dataclass(frozen=True, slots=True)
class Handoff:
    """The handoff's fields. Any that the notes leave out is empty."""

    subject: str
    commit_body: str
    title: str
    body: str
    files: tuple[str, ...]
    follow_ups: tuple[str, ...]
    prose: str  # the notes without the block
    kind: str = ""  # the commit's type

    @property
    def is_fix(self) -> bool:
        return bool(re.match(r"fix([(!:]|$)", (self.kind or self.subject).lower()))


def read_handoff(notes: str) -> Handoff:
    fields, prose = _json_block(notes) or (_key_value_lines(notes), notes)

    def text(key: str) -> str:
        return value.strip() if isinstance(value := fields.get(key), str) else ""

    def texts(key: str) -> tuple[str, ...]:
        return tuple(map(str, value)) if isinstance(value := fields.get(key), list) else ()

    kind, scope, subject = map(text, ("commitType", "commitScope", "commitSubject"))
    if kind and subject and not subject.startswith((f"{kind}(", f"{kind}:", f"{kind}!:")):
        subject = f"{kind}({scope}): {subject}" if scope else f"{kind}: {subject}"
    return Handoff(
        subject,
        text("commitBody"),
        text("prTitle"),
        text("prBody"),
        texts("filesChanged"),
        texts("followUpTickets"),
        prose.strip(),
        kind=kind,
    )


def _json_block(notes: str) -> tuple[dict[str, Any], str] | None:
    """The JSON block's fields and the other notes. `prBody` may hold a fence, so parse the JSON."""
    for fence in _FENCE.finditer(notes):
        with suppress(ValueError, RecursionError):
            fields, end = json.JSONDecoder(strict=False).raw_decode(notes, fence.end())
            if fields.keys() & {"commitSubject", "prTitle"}:
                return fields, notes[: fence.start()] + notes[end:].lstrip().removeprefix("```")
    return None


def _key_value_lines(notes: str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    files: list[str] | None = None
    for line in notes.splitlines():
        if entry := _KEY.match(line):
            files = [] if entry[1] == "filesChanged" else None
            fields[entry[1]] = entry[2].strip(" *`") if files is None else files
        elif files is not None and (bullet := _BULLET.match(line)):
            files.append(bullet[1])
    return fields
