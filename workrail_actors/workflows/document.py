"""Parses a JSON or YAML workflow file into plain values, and finds the line of each key."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

from workrail_actors.text import one_line, well_formed
from workrail_actors.workflows.limits import MAX_DEPTH, MAX_EXPANDED_BYTES, MAX_FILE_BYTES
from workrail_actors.workflows.problems import InvalidWorkflow, Location, Problem
from workrail_actors.workflows.shapes import whole

_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[^\s"\[\]{},:]+|[\[\]{},\n]')
_TOO_DEEP = f"Values are nested more than {MAX_DEPTH} deep.", "Flatten them."
_QUOTE_IT = "If it is meant as text, put it in quotes."


@dataclass(frozen=True)
class Document:
    """A workflow file's text, and the path or URL that it came from."""

    text: str
    origin: str

    @property
    def is_yaml(self) -> bool:
        return self.origin.lower().endswith((".yml", ".yaml"))

    def values(self) -> Any:
        """What the file holds, as JSON's types. Raises InvalidWorkflow."""
        if len(self.text.encode(errors="replace")) > MAX_FILE_BYTES:
            fix = "Split it into workflows or routines."
            self._refuse(f"The file is larger than {MAX_FILE_BYTES:,} bytes.", fix)
        if not self.text.strip():
            self._refuse("The file is empty.", "Write a workflow in it, or remove it.")
        try:
            return _JsonConverter().convert(self._yaml if self.is_yaml else self._json(), ())
        except _NotJson as error:
            raise InvalidWorkflow(self.placed([error.problem])) from None
        except RecursionError:
            self._refuse(*_TOO_DEEP)
        except ValueError as error:  # an impossible date, or a number of thousands of digits
            self._refuse(f"A value cannot be read: {one_line(str(error), 80)}.", _QUOTE_IT)

    def placed(self, problems: Iterable[Problem]) -> tuple[Problem, ...]:
        """The problems with their file and line, in the file's order."""
        placed = (
            replace(problem, origin=self.origin, line=self._line(problem.path))
            for problem in dict.fromkeys(problems)
        )
        return tuple(sorted(placed, key=lambda problem: problem.line))

    def repeated_keys(self) -> Iterator[Location]:
        """Keys that one object has twice. YAML does not allow that at all."""
        seen: set[Location] = set()
        repeated: Location | None = None
        for location, _ in () if self.is_yaml else _json_locations(self.text):
            if location in seen and location[: len(repeated or ())] != repeated:
                repeated = location
                yield location
            seen.add(location)

    def _json(self) -> Any:
        try:
            return json.loads(self.text)
        except json.JSONDecodeError as error:
            self._refuse(
                f"Not valid JSON at column {error.colno}: {error.msg.removesuffix(' at')}.",
                "JSON needs straight double quotes, \\n for a line break in text, and no "
                "comments or trailing commas; a .yml file allows all of those.",
                error.lineno,
            )

    @cached_property
    def _yaml(self) -> Any:
        # Imported here, as most workflows are JSON.
        from ruamel.yaml.error import YAMLError

        from workrail_actors.yaml_files import load_yaml

        try:
            return load_yaml(self.text)
        except (YAMLError, TypeError, KeyError) as error:  # the last two: unusual keys and tags
            mark = getattr(error, "problem_mark", None)
            self._refuse(
                f"Not valid YAML: {one_line(getattr(error, 'problem', None) or str(error), 160)}.",
                "Indent with spaces, write each key once, and quote text that holds ': ' or "
                "starts with a symbol such as {.",
                mark.line + 1 if mark else 1,
            )

    @cached_property
    def _json_lines(self) -> dict[Location, int]:
        return dict(_json_locations(self.text))

    def _line(self, location: Location) -> int:
        if self.is_yaml:
            from workrail_actors.yaml_files import line_of

            return line_of(self._yaml, location)
        while location and location not in self._json_lines:
            location = location[:-1]
        return self._json_lines.get(location, 1)

    def _refuse(self, cause: str, fix: str, line: int = 1) -> NoReturn:
        raise InvalidWorkflow([Problem((), cause, fix, self.origin, line)]) from None


def _json_locations(text: str) -> Iterator[tuple[Location, int]]:
    """The line of each key and list item of valid JSON.

    The YAML parser could say too, but it is far slower and refuses some valid JSON.
    """
    line = 1
    keys: list[Any] = []
    entry_starts = False
    for token in _JSON_TOKEN.findall(text):
        if token == "\n":
            line += 1
        elif token in "]}":
            keys.pop()
            entry_starts = False
        else:
            if entry_starts and len(keys) <= MAX_DEPTH:
                keys[-1] = keys[-1] + 1 if isinstance(keys[-1], int) else json.loads(token)
                yield tuple(keys), line
            if token in "[{":
                keys.append(-1 if token == "[" else "")
            entry_starts = token in "[{,"


class _NotJson(Exception):
    def __init__(self, location: Location, cause: str, fix: str) -> None:
        self.problem = Problem(location, cause, fix)


class _JsonConverter:
    """Copies parsed values, dropping the parser's own types and keeping within the limits."""

    def __init__(self) -> None:
        self._size = 0

    def convert(self, value: Any, location: Location) -> Any:
        if len(location) > MAX_DEPTH:
            raise _NotJson(location[:4], *_TOO_DEEP)
        self._size += 8 + (len(value) if isinstance(value, str) else 0)
        if self._size > MAX_EXPANDED_BYTES:
            raise _NotJson((), "The file's aliases expand too far.", "Use fewer of them.")
        match value:
            case None | bool():
                return value
            case str():
                return well_formed(value)
            case int():
                # An anchored YAML boolean is an int of a special class.
                return bool(value) if type(value).__name__ == "ScalarBoolean" else int(value)
            case float() if math.isfinite(value):
                return whole(float(value))
            case list():
                return [self.convert(item, (*location, index)) for index, item in enumerate(value)]
            case dict() if all(isinstance(key, str) for key in value):
                return {
                    self.convert(k, location): self.convert(v, (*location, k))
                    for k, v in value.items()
                }
            case dict():
                fix = "Quote it, or the text that starts with {{."
                raise _NotJson(location, "A key here is not text.", fix)
            case _:
                cause = f"{one_line(str(value), 40)} is not a JSON value."
                raise _NotJson(location, cause, _QUOTE_IT)
