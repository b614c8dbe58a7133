"""The `Read`, `Write` and `Edit` tools."""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pydantic import AliasChoices, Field

from workrail_actors.text import well_formed
from workrail_actors.workspace.sandbox.files import open_file, replace_file
from workrail_actors.workspace.tools.base import (
    PAGE,
    ToolContext,
    ToolFailure,
    ToolResult,
    WorkspaceTool,
)

_LONGEST_LINE = 2_000  # characters shown
_LONGEST_READ = 1 << 16  # bytes of one line held in memory
_LARGEST_EDIT = 16 << 20
# Workflows spell it both ways, and so do models.
_PATH_KEYS = ("filePath", "file_path")
_FILE_PATH = AliasChoices(*_PATH_KEYS)


class Read(WorkspaceTool):
    """Read a text file as numbered lines. `offset` counts lines from 0."""

    name = "Read"
    summary_keys = _PATH_KEYS

    path: str = Field(validation_alias=_FILE_PATH, min_length=1)
    offset: int = Field(default=0, ge=0)
    limit: int | None = Field(default=None, ge=1)

    def run(self, call: ToolContext) -> ToolResult:
        with call.resolved(self.path) as path, open_file(call.sandbox.bounds, path) as file:
            call.read_versions[path] = _version(os.fstat(file.fileno()))
            if is_binary(file):
                raise ToolFailure(f"{self.path} is not UTF-8 text. Inspect it with Bash.")
            return ToolResult(self._page(call, file))

    def _page(self, call: ToolContext, file: BinaryIO) -> str:
        shown: list[str] = []
        number, room = 0, PAGE
        for number, line in enumerate(_lines(call, file), 1):
            if number <= self.offset:
                continue
            text = line.decode("utf-8-sig" if number == 1 else "utf-8", "replace").rstrip("\r\n")
            text = f"{number}\t{clip_line(call, text, _LONGEST_LINE)}"
            room -= len(text) + 1
            if room < 0 or len(shown) == self.limit:
                shown.append(f"[More follows: continue with offset {number - 1}.]")
                break
            shown.append(text)
        empty = f"(the file ends at line {number})" if number else "(empty file)"
        return "\n".join(shown) or empty


class Write(WorkspaceTool):
    """Write a whole file, making its folders. Read an existing file first."""

    name = "Write"
    summary_keys = _PATH_KEYS

    path: str = Field(validation_alias=_FILE_PATH, min_length=1)
    content: str

    def run(self, call: ToolContext) -> ToolResult:
        content = well_formed(self.content).encode()
        with call.resolved(self.path) as path:
            with suppress(FileNotFoundError), _open_if_unchanged(call, path) as file:
                content = _match_line_endings(file.read(_LONGEST_READ), content)
            _save(call, path, content)
        return ToolResult(f"Wrote {len(content):,} bytes to {call.display_path(path)}.")


class Edit(WorkspaceTool):
    """Replace exact text in a file that you have read. It must occur once, unless `replace_all`."""

    name = "Edit"
    summary_keys = _PATH_KEYS

    path: str = Field(validation_alias=AliasChoices("file_path", "filePath"), min_length=1)
    old_string: str = Field(min_length=1)
    new_string: str
    replace_all: bool = False

    def run(self, call: ToolContext) -> ToolResult:
        if self.old_string == self.new_string:
            raise ToolFailure("old_string and new_string are the same, so nothing would change.")
        with call.resolved(self.path) as path:
            with _open_if_unchanged(call, path) as file:
                content = file.read(_LARGEST_EDIT + 1)
            # Edit the bytes, so that everything outside the match, such as a BOM, is unchanged.
            edited, count = self._replace(content)
            _save(call, path, edited)
        places = "1 place" if count == 1 else f"{count} places"
        return ToolResult(f"Edited {call.display_path(path)} in {places}.")

    def _replace(self, content: bytes) -> tuple[bytes, int]:
        old, new = (well_formed(text).encode() for text in (self.old_string, self.new_string))
        # Read shows no carriage returns, so the model cannot be expected to send them.
        if b"\r" not in old:
            as_crlf = old.replace(b"\n", b"\r\n")
            crlf = as_crlf in content if b"\n" in old else _is_mostly_crlf(content)
            if crlf:
                old, new = as_crlf, re.sub(rb"\r?\n", b"\r\n", new)
        count = content.count(old)
        if len(content) + max(0, count * (len(new) - len(old))) > _LARGEST_EDIT:
            raise ToolFailure(f"Edit handles files up to {_LARGEST_EDIT >> 20} MiB. Use Bash.")
        if not count:
            raise ToolFailure(
                f"old_string is not in {self.path}. Copy it exactly, with its indentation "
                "and without line numbers."
            )
        if count > 1 and not self.replace_all:
            raise ToolFailure(
                f"old_string occurs {count} times in {self.path}. "
                "Include more of the text around it, or set replace_all."
            )
        return content.replace(old, new), count


def is_binary(file: BinaryIO) -> bool:
    return b"\0" in os.pread(file.fileno(), 8192, 0)


def clip_line(call: ToolContext, line: str, limit: int) -> str:
    """Mask a line, then shorten it. The other order could let half of a secret through."""
    line = call.sandbox.masker.text(line)
    return line if len(line) <= limit else f"{line[:limit]} [... line cut]"


def _lines(call: ToolContext, file: BinaryIO) -> Iterator[bytes]:
    """The file's lines. Only the start of a very long line is kept."""
    starts_line = True
    while piece := file.readline(_LONGEST_READ):
        call.check_deadline()
        if starts_line:
            yield piece
        starts_line = piece.endswith(b"\n")


def _is_mostly_crlf(content: bytes) -> bool:
    return content.count(b"\r\n") * 2 > content.count(b"\n")


def _match_line_endings(old: bytes, new: bytes) -> bytes:
    """Give new content the old file's line endings and BOM, which Read does not show."""
    if _is_mostly_crlf(old) and b"\r" not in new:
        new = new.replace(b"\n", b"\r\n")
    bom = codecs.BOM_UTF8
    return bom + new.removeprefix(bom) if old.startswith(bom) else new


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _open_if_unchanged(call: ToolContext, path: Path) -> BinaryIO:
    file = open_file(call.sandbox.bounds, path)
    if call.read_versions.get(path) == _version(os.fstat(file.fileno())):
        return file
    file.close()
    state = (
        "has changed since you read it" if path in call.read_versions else "has not been read yet"
    )
    raise ToolFailure(f"{call.display_path(path)} {state}. Read it, then try again.")


def _save(call: ToolContext, path: Path, content: bytes) -> None:
    if ".git" in call.display_path(path).casefold().split("/"):
        raise ToolFailure(
            f"{call.display_path(path)} belongs to git. Change a repository with git itself."
        )
    call.read_versions[path] = _version(replace_file(call.sandbox.bounds, path, content))
