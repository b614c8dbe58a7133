"""The `Glob` and `Grep` tools."""

import heapq
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, Literal

import regex
from pydantic import Field

from workrail_actors.workspace.sandbox.files import Folder, open_file, open_in, status_of, walk
from workrail_actors.workspace.tools.base import PAGE, Tool, ToolContext, ToolResult
from workrail_actors.workspace.tools.files import clipped, is_binary
from workrail_actors.workspace.tools.patterns import (
    MATCH_TIMEOUT_S,
    IgnoreRule,
    Wildcard,
    expression,
    ignore_rules,
    is_ignored,
)

_NO_MATCHES = "(no matches)"
_MOST_PATHS = 100
_GLOB_SKIPS = ("node_modules", ".git", "dist", "build")
_LONGEST_LINE = 500
_BLOCK = 1 << 20
# Any other type is taken as an extension.
_TYPES = {
    "c": "c h",
    "cpp": "cpp cc cxx hpp hh hxx h",
    "csharp": "cs",
    "css": "css scss",
    "elixir": "ex exs",
    "html": "html htm",
    "js": "js jsx mjs cjs vue",
    "kotlin": "kt kts",
    "markdown": "md markdown mdx",
    "py": "py pyi",
    "ruby": "rb gemspec",
    "rust": "rs",
    "sh": "sh bash zsh",
    "ts": "ts tsx mts cts",
    "yaml": "yaml yml",
}
_TYPE_ALIASES = {"python": "py", "javascript": "js", "typescript": "ts", "md": "markdown"}


class Glob(Tool):
    """List files that match a glob such as `src/**/*.py`, newest first."""

    pattern: str = Field(min_length=1)
    path: str = ""

    def run(self, call: ToolContext) -> ToolResult:
        # Starting at the pattern's fixed folders is quicker, and lets it name a skipped one.
        fixed = re.split(r"[*?\[{\\]", self.pattern)[0]
        start = fixed[: fixed.rfind("/") + 1]
        with call.at(os.path.join(self.path, start)) as top:  # noqa: PTH118
            try:
                found = heapq.nsmallest(
                    _MOST_PATHS + 1, self._matches(call, top, self.pattern[len(start) :])
                )
            except FileNotFoundError:
                if not start:
                    raise
                found = []
        lines = [call.shown(path) for _, path in found]
        if len(lines) > _MOST_PATHS:
            lines[-1] = f"[Only the newest {_MOST_PATHS} are shown. Narrow the pattern.]"
        return ToolResult("\n".join(lines) or _NO_MATCHES)

    def _matches(self, call: ToolContext, top: Path, pattern: str) -> Iterator[tuple[int, Path]]:
        wildcard = Wildcard(pattern, anywhere=False)
        skipped = [name for name in _GLOB_SKIPS if name not in pattern.split("/")]
        for folder in _project_folders(call, top):
            below = folder.path.parts[len(top.parts) :]
            if "**" not in pattern and len(below) >= pattern.count("/"):
                folder.folders.clear()
            for name in skipped:
                folder.folders.pop(name, None)
            for name in folder.others:
                call.seconds_left()
                if wildcard.matches("/".join((*below, name))):
                    with suppress(FileNotFoundError):
                        yield -os.lstat(name, dir_fd=folder.fd).st_mtime_ns, folder.path / name


class Grep(Tool):
    """Search files by regular expression, line by line. Skips what .gitignore names."""

    pattern: str = Field(min_length=1)
    path: str = ""
    glob: str = ""
    type: str = ""
    output_mode: Literal["files_with_matches", "content", "count"] = "files_with_matches"
    head_limit: int = Field(default=250, ge=0)
    context: int = Field(default=0, ge=0, le=1000)
    ignore_case: bool = Field(default=False, validation_alias="-i")

    def run(self, call: ToolContext) -> ToolResult:
        wanted = expression(self.pattern, ignore_case=self.ignore_case)
        shown: list[str] = []
        room = PAGE
        with call.at(self.path) as top:
            found = (
                line
                for path, file in self._files(call, top)
                for line in self._report(call, call.shown(path), file, wanted)
            )
            for line in found:
                room -= len(line) + 1
                if room < 0 or 0 < self.head_limit == len(shown):
                    shown.append("[There is more. Narrow the search.]")
                    break
                shown.append(line)
        return ToolResult("\n".join(shown) or _NO_MATCHES)

    def _files(self, call: ToolContext, top: Path) -> Iterator[tuple[Path, BinaryIO]]:
        bounds = call.sandbox.bounds
        if not stat.S_ISDIR(status_of(bounds, top).st_mode):
            with open_file(bounds, top) as file:
                yield top, file
            return
        wildcard = Wildcard(self.glob.removeprefix("!") or "*", anywhere=True)
        kind = _TYPE_ALIASES.get(self.type, self.type)
        endings = tuple(f".{ending}" for ending in _TYPES.get(kind, kind).split()) or ("",)
        for folder, name in _not_ignored(call, top):
            path = folder.path / name
            # Models write a glob from the workspace as often as from `path`.
            named = any(map(wildcard.matches, {str(path.relative_to(top)), call.shown(path)}))
            if named == self.glob.startswith("!") or not name.endswith(endings):
                continue
            try:
                has_own_rule = bounds.rule_for(path).path == path
                file = open_file(bounds, path) if has_own_rule else open_in(folder.fd, name)
            except OSError:
                continue  # a symlink, a pipe, or closed to the run
            with file:
                yield path, file

    def _report(
        self, call: ToolContext, name: str, file: BinaryIO, wanted: regex.Pattern[str]
    ) -> Iterator[str]:
        if is_binary(file):
            return
        lines = _searched(call, file, wanted, every_line=self.context > 0)
        match self.output_mode:
            case "files_with_matches":
                if any(hit for _, _, hit in lines):
                    yield name
            case "count":
                if count := sum(hit for _, _, hit in lines):
                    yield f"{name}:{count}"
            case "content":
                yield from self._with_context(call, name, lines)

    def _with_context(
        self, call: ToolContext, name: str, lines: Iterator[tuple[int, str, bool]]
    ) -> Iterator[str]:
        waiting: list[tuple[int, str, bool]] = []
        shown = until = 0
        for number, line, hit in lines:
            waiting.append((number, clipped(call, line, _LONGEST_LINE), hit))
            until = number + self.context if hit else until
            del waiting[: -self.context - 1]
            if number <= until:
                if self.context and shown and waiting[0][0] > shown + 1:
                    yield "--"
                for at, text, matched in waiting:
                    yield f"{name}:{at}:{text}" if matched else f"{name}-{at}-{text}"
                shown, waiting = number, []


def _searched(
    call: ToolContext, file: BinaryIO, wanted: regex.Pattern[str], *, every_line: bool
) -> Iterator[tuple[int, str, bool]]:
    """Each line's number and text, and whether it matches. Blocks with no match may be left out."""
    first = 1
    # One search of a whole block rules most out, unless the pattern could see past a line's end.
    by_block = not re.search(r"\(\?|\[\^|\\[AZz]|[*+]\+", wanted.pattern)
    while block := file.read(_BLOCK) + file.readline(_BLOCK):
        call.seconds_left()
        text = block.decode("utf-8-sig", "replace").replace("\r\n", "\n")
        possible = not by_block or wanted.search(text, timeout=MATCH_TIMEOUT_S, concurrent=True)
        if possible or every_line:
            for number, line in enumerate(text.removesuffix("\n").split("\n"), first):
                call.seconds_left()
                yield number, line, bool(possible and wanted.search(line, timeout=MATCH_TIMEOUT_S))
        first += text.count("\n")


def _project_folders(call: ToolContext, top: Path) -> Iterator[Folder]:
    """Without virtual environments below `top`, whose new files would crowd out all others."""
    for folder in walk(call.sandbox.bounds, top):
        call.seconds_left()
        if folder.path != top and "pyvenv.cfg" in folder.others:
            folder.folders.clear()
        else:
            yield folder


def _not_ignored(call: ToolContext, top: Path) -> Iterator[tuple[Folder, str]]:
    above = [path for path in top.parents if path.is_relative_to(call.sandbox.workspace)]
    rules = [rule for path in above for rule in _ignore_file(call, path)]
    if is_ignored(rules, str(top), is_folder=True):
        rules = []  # it was asked for by name
    for folder in _project_folders(call, top):
        prefix = _with_slash(folder.path)
        rules = [rule for rule in rules if prefix.startswith(rule.folder)]
        if ".gitignore" in folder.others:
            rules = _ignore_file(call, folder.path) + rules
        for name in (*folder.folders, *folder.others):
            call.seconds_left()
            is_folder = name in folder.folders
            if name == ".git" or is_ignored(rules, prefix + name, is_folder=is_folder):
                folder.folders.pop(name, None)
            elif not is_folder:
                yield folder, name


def _ignore_file(call: ToolContext, folder: Path) -> list[IgnoreRule]:
    """The folder's rules, last first."""
    try:
        with open_file(call.sandbox.bounds, folder / ".gitignore") as file:
            text = file.read(1 << 15).decode("utf-8-sig", "replace")
    except OSError:
        return []
    return ignore_rules(_with_slash(folder), text)[::-1]


def _with_slash(folder: Path) -> str:
    return f"{folder}/".replace("//", "/")
