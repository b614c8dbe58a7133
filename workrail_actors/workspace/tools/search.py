"""The `Glob` and `Grep` tools.

Patterns come from the model or from a repository, so each has a size limit and a time limit.
"""

import heapq
import math
import os
import re
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, product
from pathlib import Path
from typing import Annotated, BinaryIO, Literal, NamedTuple

import regex
from pydantic import AliasChoices, Field
from pydantic.json_schema import SkipJsonSchema
from wcmatch import glob as wcglob

from workrail_actors.workspace.sandbox.files import Folder, open_file, open_in, status_of, walk
from workrail_actors.workspace.tools.base import (
    PAGE,
    ToolContext,
    ToolFailure,
    ToolResult,
    WorkspaceTool,
)
from workrail_actors.workspace.tools.files import clip_line, is_binary

_NO_MATCHES = "(no matches)"
_MOST_PATHS = 100
_GLOB_SKIPS = ("node_modules", ".git", "dist", "build")
_LONGEST_LINE = 500
_LONGEST_PATTERN = 4_000
_MOST_REPEATS = 100_000
_MATCH_TIMEOUT_S = 2.0  # a match cannot be cancelled, so this also limits how long a cancel waits
_BLOCK_BYTES = 1 << 20
_WILDCARD = re.compile(r"[*?\[{\\]")
# The extensions of each `type`. Any other type is taken as an extension.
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

_LineCount = Annotated[int, Field(ge=0, le=1000)]
_Line = tuple[int, str, bool]  # its number, its text, and whether it matches


class Glob(WorkspaceTool):
    """List files that match a glob such as `src/**/*.py`, newest first."""

    name = "Glob"
    only_reads = True
    summary_keys = ("pattern",)

    pattern: str = Field(min_length=1)
    path: str = ""

    def run(self, call: ToolContext) -> ToolResult:
        # Start in the folder that the pattern begins with, which is quicker.
        literal = _WILDCARD.split(self.pattern)[0]
        start = literal[: literal.rfind("/") + 1]
        with call.resolved(os.path.join(self.path, start)) as top:  # noqa: PTH118
            try:
                matches = self._find(call, top, self.pattern[len(start) :])
                found = heapq.nsmallest(_MOST_PATHS + 1, matches)
            except FileNotFoundError:
                if not start:
                    raise
                found = []
        lines = [call.display_path(path) for _, path in found]
        if len(lines) > _MOST_PATHS:
            lines[-1] = f"[Only the newest {_MOST_PATHS} are shown. Narrow the pattern.]"
        return ToolResult("\n".join(lines) or _NO_MATCHES)

    def _find(self, call: ToolContext, top: Path, pattern: str) -> Iterator[tuple[int, Path]]:
        wanted, named = _compile_glob(pattern, any_depth=False), _names_in(pattern)
        for folder, _ in _walk(call, top, named):
            below = folder.path.parts[len(top.parts) :]
            if "**" not in pattern and len(below) >= pattern.count("/"):
                folder.folders.clear()
            for name in set(_GLOB_SKIPS) - named:
                folder.folders.pop(name, None)
            for name in folder.others:
                call.check_deadline()
                if _matches(wanted, "/".join((*below, name))):
                    with suppress(FileNotFoundError):
                        yield -os.lstat(name, dir_fd=folder.fd).st_mtime_ns, folder.path / name


class Grep(WorkspaceTool):
    """Search files by regular expression. By default lists 250 files, or lines with `context`.
    Skips ignored folders unless named.
    """

    name = "Grep"
    only_reads = True
    summary_keys = ("pattern",)

    pattern: str = Field(min_length=1)
    path: str = ""
    glob: str = ""
    type: str = ""
    output_mode: Literal["files_with_matches", "content", "count"] | None = None
    head_limit: int = Field(default=250, ge=0)
    context: _LineCount = Field(default=0, validation_alias=AliasChoices("context", "-C"))
    ignore_case: bool = Field(default=False, validation_alias="-i")
    # Models send grep's flags without being told of them, so the schema leaves these out.
    after: SkipJsonSchema[_LineCount | None] = Field(default=None, validation_alias="-A")
    before: SkipJsonSchema[_LineCount | None] = Field(default=None, validation_alias="-B")

    def run(self, call: ToolContext) -> ToolResult:
        wanted = _compile_regex(self.pattern, ignore_case=self.ignore_case)
        shown: list[str] = []
        room = PAGE
        with call.resolved(self.path) as top:
            found = (
                line
                for name, file in self._files(call, top)
                if not is_binary(file)
                for line in self._report(call, name, file, wanted)
            )
            for line in found:
                room -= len(line) + 1
                if room < 0 or 0 < self.head_limit == len(shown):
                    shown.append("[There is more. Narrow the search.]")
                    break
                shown.append(line)
        return ToolResult("\n".join(shown) or _NO_MATCHES)

    def _files(self, call: ToolContext, top: Path) -> Iterator[tuple[str, BinaryIO]]:
        """Each file to search, with the name to show."""
        bounds = call.sandbox.bounds
        if not stat.S_ISDIR(status_of(bounds, top).st_mode):
            with open_file(bounds, top) as file:
                yield call.display_path(top), file
            return
        negated, glob = self.glob.startswith("!"), self.glob.removeprefix("!") or "*"
        if not _WILDCARD.search(glob):  # a plain name may be a folder's
            plain = glob.removeprefix("./").strip("/") if "/" in glob else f"**/{glob}"
            glob = plain + "{,/**}"
        wanted = _compile_glob(glob, any_depth=True)
        kind = _TYPE_ALIASES.get(self.type, self.type)
        endings = tuple(f".{ending}" for ending in _TYPES.get(kind, kind).split()) or ("",)
        for folder, names in _files_not_ignored(call, top, set() if negated else _names_in(glob)):
            shown = _prefix(call.display_path(folder.path))
            # Models write a glob relative to the workspace as often as relative to `path`.
            spellings = {_prefix(folder.path.relative_to(top)), shown}
            for name in names:
                call.check_deadline()
                if not name.endswith(endings) or (
                    self.glob and any(_matches(wanted, s + name) for s in spellings) == negated
                ):
                    continue
                try:
                    if bounds.has_rule(folder.path, name):
                        file = open_file(bounds, folder.path / name)
                    else:
                        file = open_in(folder.fd, name)
                except OSError:
                    continue  # a symlink, a pipe, or a file that the run may not read
                with file:
                    yield shown + name, file

    def _report(
        self, call: ToolContext, name: str, file: BinaryIO, wanted: regex.Pattern[str]
    ) -> Iterator[str]:
        before = self.context if self.before is None else self.before
        after = self.context if self.after is None else self.after
        lines = _search(call, file, wanted, every_line=bool(before or after))
        match self.output_mode or ("content" if before or after else "files_with_matches"):
            case "files_with_matches" if any(matched for _, _, matched in lines):
                yield name
            case "count" if count := sum(matched for _, _, matched in lines):
                yield f"{name}:{count}"
            case "content":
                yield from _with_context(call, name, lines, before, after)


def _with_context(
    call: ToolContext, name: str, lines: Iterator[_Line], before: int, after: int
) -> Iterator[str]:
    """Format the matching lines and those around them, as grep does."""
    unprinted: deque[_Line] = deque(maxlen=before + 1)
    last_printed = print_until = 0
    for number, line, matched in lines:
        unprinted.append((number, clip_line(call, line, _LONGEST_LINE), matched))
        if matched:
            print_until = number + after
        if number <= print_until:
            if (before or after) and last_printed and unprinted[0][0] > last_printed + 1:
                yield "--"
            for at, text, is_match in unprinted:
                yield f"{name}:{at}:{text}" if is_match else f"{name}-{at}-{text}"
            last_printed = number
            unprinted.clear()


def _search(
    call: ToolContext, file: BinaryIO, wanted: regex.Pattern[str], *, every_line: bool
) -> Iterator[_Line]:
    """Test the file's lines. Blocks without a match are left out, unless `every_line`."""
    first = 1
    # One search rules out a whole block, unless the pattern could look past the end of a line.
    by_block = not re.search(r"\(\?(?!:|i[:)])|\[\^|\\[AZz]|[*+]\+", wanted.pattern)
    while block := file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES):
        call.check_deadline()
        text = block.decode("utf-8-sig", "replace").replace("\r\n", "\n")
        possible = not by_block or wanted.search(text, timeout=_MATCH_TIMEOUT_S, concurrent=True)
        if not possible and first == 1 and len(block) < _BLOCK_BYTES:
            return  # that was the whole file
        if possible or every_line:
            for number, line in enumerate(text.removesuffix("\n").split("\n"), first):
                call.check_deadline()
                yield number, line, bool(possible and wanted.search(line, timeout=_MATCH_TIMEOUT_S))
        first += text.count("\n")


def _compile_regex(pattern: str, *, ignore_case: bool) -> regex.Pattern[str]:
    # Compiling unrolls counted repeats, and nested ones multiply.
    counts = [int(count) or 1 for count in regex.findall(r"\{\s*(\d{1,12})", pattern)]
    nested = regex.search(r"[)}][?+\s]*\{", pattern)
    repeats = math.prod(counts) if nested else sum(counts)
    if len(pattern) > _LONGEST_PATTERN or repeats > _MOST_REPEATS:
        raise ToolFailure("The pattern is too large. Use a shorter one, with smaller {counts}.")
    flags = regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0)
    try:
        return regex.compile(pattern, flags, cache_pattern=False)
    except (regex.error, RecursionError, ValueError) as error:
        raise ToolFailure(f"The pattern is not a valid regular expression: {error}.") from error


def _compile_glob(glob: str, *, any_depth: bool, braces: bool = True) -> regex.Pattern[str]:
    """With `any_depth`, a glob that has no slash matches in every folder."""
    if any_depth and "/" not in glob:
        glob = f"**/{glob}"
    if len(glob) > _LONGEST_PATTERN:
        raise ToolFailure("The glob is too long.")
    flags = wcglob.GLOBSTAR | wcglob.DOTGLOB | wcglob.FORCEUNIX | (wcglob.BRACE if braces else 0)
    try:
        translated, _ = wcglob.translate(glob.removeprefix("./").lstrip("/"), flags=flags)
        return regex.compile("|".join(translated) or "(?!)")
    except Exception as error:  # wcmatch and bracex export no common error
        raise ToolFailure(f"The glob cannot be used: {error}.") from error


def _matches(glob: regex.Pattern[str], path: str) -> bool:
    return bool(glob.match(path, timeout=_MATCH_TIMEOUT_S))


def _prefix(folder: Path | str) -> str:
    """What comes before the name of a file in this folder."""
    return "" if str(folder) == "." else f"{folder}/".replace("//", "/")


def _names_in(glob: str) -> set[str]:
    return set(re.split("[/{},]", glob))


class _IgnoreRule(NamedTuple):
    prefix: str  # the folder of its .gitignore, with a final slash
    glob: regex.Pattern[str]
    only_folders: bool
    by_name: bool  # it has no slash, and so matches a name at any depth
    negated: bool


# The rules in force in a folder, strongest first; None in an ignored folder that the model named.
_Rules = list[_IgnoreRule] | None


def _walk(call: ToolContext, top: Path, named: set[str]) -> Iterator[tuple[Folder, _Rules]]:
    """The folders from `top` down, with their ignore rules. Skips unnamed virtual environments."""

    def rules_in(path: Path, outer: _Rules, *, is_named: bool, has_file: bool = True) -> _Rules:
        if outer is None:
            return None
        rules = _read_gitignore(call, path) + outer if has_file else outer
        # A folder is ignored by name, or by a rule for all of its content, such as a venv's `*`.
        if is_named and path != call.sandbox.workspace:
            ignored = _is_ignored(outer, str(path), is_folder=True)
            if ignored or _is_ignored(rules, f"{path}/any-name", is_folder=True):
                return None
        return rules

    rules: _Rules = []
    for parent in reversed(top.parents):
        if parent.is_relative_to(call.sandbox.workspace):
            rules = rules_in(parent, rules, is_named=True)
    by_folder = {top.parent: rules}
    for folder in walk(call.sandbox.bounds, top):
        call.check_deadline()
        path, has_file = folder.path, ".gitignore" in folder.others
        is_named = path == top or path.name in named
        rules = rules_in(path, by_folder[path.parent], is_named=is_named, has_file=has_file)
        by_folder[path] = rules
        if "pyvenv.cfg" in folder.others and not is_named and rules is not None:
            folder.folders.clear()  # its many new files would crowd out the project's
        else:
            yield folder, rules


def _files_not_ignored(
    call: ToolContext, top: Path, named: set[str]
) -> Iterator[tuple[Folder, list[str]]]:
    for folder, rules in _walk(call, top, named):
        prefix, files = _prefix(folder.path), []
        for name in (*folder.folders, *folder.others):
            call.check_deadline()
            is_folder = name in folder.folders
            if is_folder and name in named:
                continue
            if name == ".git" or _is_ignored(rules, prefix + name, is_folder=is_folder):
                folder.folders.pop(name, None)
            elif not is_folder:
                files.append(name)
        yield folder, files


def _read_gitignore(call: ToolContext, folder: Path) -> list[_IgnoreRule]:
    try:
        with open_file(call.sandbox.bounds, folder / ".gitignore") as file:
            text = file.read(1 << 15).decode("utf-8-sig", "replace")
    except OSError:
        return []
    prefix, rules = _prefix(folder), []
    for line in map(str.rstrip, reversed(text.splitlines())):  # the last line is the strongest
        if line and not line.startswith("#"):
            with suppress(ToolFailure):
                pattern = line.removeprefix("!").rstrip("/")
                glob = _compile_glob(pattern, any_depth=False, braces=False)
                kind = line.endswith("/"), "/" not in pattern
                rules.append(_IgnoreRule(prefix, glob, *kind, line.startswith("!")))
    return list(_merged(rules))


def _merged(rules: list[_IgnoreRule]) -> Iterator[_IgnoreRule]:
    """Fewer rules with the same effect. Among neighbours of one sign, order does not matter."""
    for _, group in groupby(rules, lambda rule: rule.negated):
        neighbours = list(group)
        for kind in product((False, True), repeat=2):
            if alike := [rule for rule in neighbours if (rule.only_folders, rule.by_name) == kind]:
                either = regex.compile("|".join(rule.glob.pattern for rule in alike))
                yield alike[0]._replace(glob=either)


def _is_ignored(rules: _Rules, path: str, *, is_folder: bool) -> bool:
    for rule in rules or ():
        start = path.rfind("/") + 1 if rule.by_name else len(rule.prefix)
        if (is_folder or not rule.only_folders) and _matches(rule.glob, path[start:]):
            return not rule.negated
    return False
