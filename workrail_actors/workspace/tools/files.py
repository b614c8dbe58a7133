"""The `Read`, `Write` and `Edit` tools."""

import codecs
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pydantic import AliasChoices, Field

from workrail_actors import images
from workrail_actors.workspace.sandbox.files import open_file, replace_file
from workrail_actors.workspace.tools import rewriting
from workrail_actors.workspace.tools.base import (
    PAGE,
    SeenFile,
    ToolContext,
    ToolFailure,
    ToolResult,
    WorkspaceTool,
)

_LONGEST_LINE = 2_000  # characters shown
_LONGEST_READ = 1 << 16  # bytes of one line held in memory
_CUT = " [... line cut]"
# The model is offered the first. Workflows spell it both ways, and so do models.
_PATH_KEYS = ("file_path", "filePath")
_FILE_PATH = AliasChoices(*_PATH_KEYS)


class Read(WorkspaceTool):
    """Read a text file as numbered lines, or see an image. `offset` counts lines from 0."""

    name = "Read"
    only_reads = True
    summary_keys = _PATH_KEYS

    path: str = Field(validation_alias=_FILE_PATH, min_length=1)
    offset: int = Field(default=0, ge=0)
    limit: int | None = Field(default=None, ge=1)

    def run(self, call: ToolContext) -> ToolResult:
        with call.resolved(self.path) as path, open_file(call.sandbox.bounds, path) as file:
            if images.is_image(os.pread(file.fileno(), 12, 0)) and is_binary(file):
                return self._show_image(file)
            _require_text(file, self.path)
            version = _version(os.fstat(file.fileno()))
            seen = call.seen_files.get(path)
            if not seen or seen.version != version:
                seen = SeenFile(version)
            page, call.seen_files[path] = self._page(call, file, seen)
        return ToolResult(page)

    def _show_image(self, file: BinaryIO) -> ToolResult:
        try:
            image = images.prepare_image(file.read(images.MAX_FILE_BYTES + 1))
        except images.UnusableImage as error:
            raise ToolFailure(f"{self.path} cannot be shown: {error}.") from error
        return ToolResult(image.description, images=(image,))

    def _page(self, call: ToolContext, file: BinaryIO, seen: SeenFile) -> tuple[str, SeenFile]:
        """The lines that were asked for, and what the agent has seen once it has them."""
        shown: list[str] = []
        notes: list[str] = []
        number, room, not_utf8 = 0, PAGE, False
        for number, line in enumerate(_lines(call, file), 1):
            if number <= self.offset:
                continue
            text = line.decode("utf-8-sig" if number == 1 else "utf-8", "replace")
            text = text.removesuffix("\r\n").removesuffix("\n")
            text = f"{number}\t{clip_line(call, text, _LONGEST_LINE)}"
            room -= len(text) + 1
            if room < 0 or len(shown) == self.limit:
                notes.append(f"[More follows: continue with offset {number - 1}.]")
                break
            shown.append(text)
            not_utf8 |= "\ufffd" in text and "\ufffd".encode() not in line
            if len(text) > _LONGEST_LINE and text.endswith(_CUT):
                seen = seen._replace(cut_line=seen.cut_line or number)
            elif not line.endswith(b"\n"):
                notes.append("[No newline at the end of the file.]")
        else:
            seen = seen._replace(to_the_end=seen.to_the_end or self.offset <= seen.lines)
        if self.offset <= seen.lines:
            seen = seen._replace(lines=max(seen.lines, self.offset + len(shown)))
        if not_utf8:
            notes.insert(0, "[\ufffd stands for bytes that are not UTF-8. Edit only ASCII text.]")
        empty = f"(the file ends at line {number})" if number else "(empty file)"
        return "\n".join(shown + notes) or empty, seen


class Write(WorkspaceTool):
    """Write a whole file, making its folders. Read an existing file first."""

    name = "Write"
    summary_keys = _PATH_KEYS

    path: str = Field(validation_alias=_FILE_PATH, min_length=1)
    content: str

    def run(self, call: ToolContext) -> ToolResult:
        with call.resolved(self.path) as path, _naming(call, path):
            content = rewriting.encoded(self.content)
            try:
                old, status = _load(call, path)
            except FileNotFoundError:
                status = None
            else:
                content = rewriting.overwritten(old, self.content, call.sandbox.masker)
                _require_seen_whole(call.seen_files[path])
            call.seen_files[path] = SeenFile(_save(call, path, content), to_the_end=True)
        name = call.display_path(path)
        return ToolResult(f"Wrote {len(content):,} bytes to {name}.{_hard_link_note(status)}")


class Edit(WorkspaceTool):
    """Replace exact text in a file that you have read. It must occur once, unless `replace_all`."""

    name = "Edit"
    summary_keys = _PATH_KEYS

    path: str = Field(validation_alias=_FILE_PATH, min_length=1)
    old_string: str = Field(min_length=1)
    new_string: str
    replace_all: bool = False

    def run(self, call: ToolContext) -> ToolResult:
        if self.old_string == self.new_string:
            raise ToolFailure("old_string and new_string are the same, so nothing would change.")
        with call.resolved(self.path) as path, _naming(call, path):
            old, status = _load(call, path)
            content, count = rewriting.edited(
                old,
                self.old_string,
                self.new_string,
                call.sandbox.masker,
                replace_all=self.replace_all,
            )
            # Lines may have moved, so a partial read has to start again from the top.
            version = _save(call, path, content)
            call.seen_files[path] = call.seen_files[path]._replace(version=version, lines=0)
        places = "1 place" if count == 1 else f"{count} places"
        return ToolResult(f"Edited {call.display_path(path)} in {places}.{_hard_link_note(status)}")


def is_binary(file: BinaryIO) -> bool:
    return b"\0" in os.pread(file.fileno(), 8192, 0)


def clip_line(call: ToolContext, line: str, limit: int) -> str:
    """Mask a line, then shorten it. The other order could let half of a secret through."""
    line = call.sandbox.masker.text(line)
    return line if len(line) <= limit else line[:limit] + _CUT


def _lines(call: ToolContext, file: BinaryIO) -> Iterator[bytes]:
    """The file's lines. Only the start of a very long line is kept."""
    starts_line = True
    while piece := file.readline(_LONGEST_READ):
        call.check_deadline()
        if starts_line:
            yield piece
        starts_line = piece.endswith(b"\n")


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _require_text(file: BinaryIO, name: str) -> None:
    utf16 = os.pread(file.fileno(), 2, 0) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if utf16 or is_binary(file):
        cause = "starts with a UTF-16 or UTF-32 BOM" if utf16 else "has NUL bytes"
        raise ToolFailure(f"{name} is not UTF-8 text: it {cause}. Use Bash.")


@contextmanager
def _naming(call: ToolContext, path: Path) -> Iterator[None]:
    """Start each refusal in the block with the name of the file."""
    try:
        yield
    except ToolFailure as error:
        raise ToolFailure(f"{call.display_path(path)} was not written. {error}") from error


def _load(call: ToolContext, path: Path) -> tuple[bytes, os.stat_result]:
    """The bytes of a file that is about to be changed, if the agent has read this version."""
    with open_file(call.sandbox.bounds, path) as file:
        _require_text(file, "It")
        status, seen = os.fstat(file.fileno()), call.seen_files.get(path)
        if not seen or seen.version != _version(status):
            state = "has changed since you read it" if seen else "has not been read yet"
            raise ToolFailure(f"The file {state}. Read it, then try again.")
        if status.st_size > rewriting.LARGEST_FILE:
            raise ToolFailure(rewriting.TOO_LARGE)
        if stat.S_IMODE(status.st_mode) > 0o777:
            raise ToolFailure("It would lose its setuid, setgid or sticky bit. Use Bash.")
        return file.read(status.st_size), status


def _require_seen_whole(seen: SeenFile) -> None:
    if seen.cut_line:
        raise ToolFailure(
            f"Read cut line {seen.cut_line}, so the rest of it would be lost. {rewriting.USE_EDIT}"
        )
    if not seen.to_the_end:
        raise ToolFailure(
            "You have read only part of it, so the rest would be lost. "
            f"Read on from offset {seen.lines}, or change it with Edit."
        )


def _save(call: ToolContext, path: Path, content: bytes) -> tuple[int, ...]:
    """Write the file, and return its new version."""
    if ".git" in call.display_path(path).casefold().split("/"):
        raise ToolFailure("It belongs to git. Change a repository with git itself.")
    return _version(replace_file(call.sandbox.bounds, path, content))


def _hard_link_note(old: os.stat_result | None) -> str:
    # Writing through the link could change a file outside the run, such as in a package cache.
    linked = old and old.st_nlink > 1
    return " It was a hard link: its other names keep the old content." if linked else ""
