"""Patterns that the model or a repository wrote, matched so that none can hang the daemon."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import regex
from wcmatch import glob

from workrail_actors.workspace.tools.base import ToolFailure

# One match cannot be cancelled, so this also bounds how long a cancel waits.
MATCH_TIMEOUT_S = 2.0
_LONGEST_PATTERN = 4_000
_MOST_REPEATS = 100_000
_GLOB = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX


def expression(pattern: str, *, ignore_case: bool) -> regex.Pattern[str]:
    # Compiling unrolls counted repeats, and nested ones multiply.
    counts = [int(count) or 1 for count in regex.findall(r"\{\s*(\d{1,12})", pattern)]
    nested = regex.search(r"[)}][?+\s]*\{", pattern)
    repeats = math.prod(counts) if nested else sum(counts)
    if len(pattern) > _LONGEST_PATTERN or repeats > _MOST_REPEATS:
        raise ToolFailure("The pattern is too large. Use a shorter one, with smaller {counts}.")
    try:
        return regex.compile(
            pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0), cache_pattern=False
        )
    except (regex.error, RecursionError, ValueError) as error:
        raise ToolFailure(f"The pattern is not a valid regular expression: {error}.") from error


class Wildcard:
    """A glob over relative paths. With `anywhere`, one without a slash matches at any depth."""

    def __init__(self, pattern: str, *, anywhere: bool, braces: bool = True) -> None:
        if anywhere and "/" not in pattern:
            pattern = f"**/{pattern}"
        pattern = pattern.removeprefix("./").lstrip("/")
        if len(pattern) > _LONGEST_PATTERN:
            raise ToolFailure("The glob is too long.")
        try:
            translated, _ = glob.translate(pattern, flags=_GLOB | (glob.BRACE if braces else 0))
            self._expression = regex.compile("|".join(translated) or "(?!)")
        except Exception as error:  # wcmatch and bracex export no common error
            raise ToolFailure(f"The glob cannot be used: {error}.") from error

    def matches(self, path: str) -> bool:
        return bool(self._expression.match(path, timeout=MATCH_TIMEOUT_S))


@dataclass(frozen=True, slots=True)
class IgnoreRule:
    """One line of a `.gitignore`."""

    folder: str  # absolute, with a final slash
    wildcard: Wildcard
    only_folders: bool
    negated: bool


def ignore_rules(folder: str, text: str) -> list[IgnoreRule]:
    rules = []
    for line in map(str.rstrip, text.splitlines()):
        if line and not line.startswith("#"):
            with suppress(ToolFailure):
                wildcard = Wildcard(line.removeprefix("!").rstrip("/"), anywhere=True, braces=False)
                rules.append(IgnoreRule(folder, wildcard, line.endswith("/"), line.startswith("!")))
    return rules


def is_ignored(last_first: Iterable[IgnoreRule], path: str, *, is_folder: bool) -> bool:
    for rule in last_first:
        if (is_folder or not rule.only_folders) and rule.wildcard.matches(path[len(rule.folder) :]):
            return not rule.negated
    return False
