"""Error messages for triggers.yml, each with the line, the cause and the fix."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import ErrorDetails
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from workrail_actors.text import did_you_mean
from workrail_actors.validation import yaml_error_message
from workrail_actors.yaml_files import KeyPath, dotted

_ENTRY = re.compile(r"\s*(?:- +)?(?P<key>\w+):\s*(?P<value>.*?)\s*")
_SECRET_KEY = re.compile(r"secret|token|key|url", re.IGNORECASE)
_WITHOUT_EFFECT = ("queueType", "queueLabel")


@dataclass(frozen=True, slots=True)
class KeyProblem:
    """An error or a warning about one key of a trigger. A fatal one disables that trigger."""

    path: KeyPath
    message: str
    fatal: bool = True


def _quoted_form(line: str) -> str | None:
    entry = _ENTRY.fullmatch(line)
    if not entry or not entry["value"]:
        return None
    value = "..." if _SECRET_KEY.search(entry["key"]) else entry["value"]
    if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1]
    escaped = value.replace("'", "''")
    return f"{entry['key']}: '{escaped}'"


def syntax_error(error: YAMLError, lines: list[str]) -> tuple[int, str]:
    """Explain a YAML error, with its line. The parser's excerpt is left out: it may be secret."""
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        return 1, "not valid YAML: it contains a control character. Save it as plain UTF-8 text."
    if isinstance(error, DuplicateKeyError):
        return error.problem_mark.line + 1, "this key is already set above. Keep one of the two."
    # An unclosed quote, or a key with no space after it, is noticed lines after it began.
    began = error.context_mark if str(error.context).startswith("while scanning") else None
    number = min((began or error.problem_mark).line, len(lines) - 1)
    line = lines[number]
    if re.match(r" *\t", line):
        fix = "Indent with spaces, not tabs."
    elif line.startswith("```"):
        fix = "Remove the ``` lines, which were copied from a Markdown page."
    elif any(":\xa0" in near for near in lines[max(number - 1, 0) : number + 1]):
        fix = "There is a no-break space after a colon, here or on the line above. Retype it."
    elif item := re.fullmatch(r"\s*- +([@`%*!].*?)\s*", line):
        escaped = item[1].replace("'", "''")
        fix = f"Quote the value: - '{escaped}'"
    elif re.match(r"\s*(- +)?\w+:\S", line):
        fix = "Put a space after the colon."
    elif re.search(r":\s+([\"'@`%*!&\[{]|.*:(\s|$))", line) and (form := _quoted_form(line)):
        fix = f"Quote the value: {form}"
    else:
        fix = "Check that the keys of one trigger line up, each as `key: value`."
    return number + 1, f"not valid YAML: {error.problem}. {fix}"


def cut_by_comment(path: KeyPath, line: str) -> Iterator[KeyProblem]:
    """Report a value that a comment cuts short: unquoted, `goal: Fix #12` means `Fix`."""
    entry = _ENTRY.fullmatch(line)
    if not entry or entry["key"] != path[-1] or entry["value"].startswith(tuple("'\"|>")):
        return
    if comment := re.search(r"(?:^|\s)#(\S?)", entry["value"]):
        yield KeyProblem(
            path,
            f"{dotted(path)} is cut at the #, which starts a comment in YAML. "
            f"To keep it all, write {_quoted_form(line)}",
            fatal=bool(comment[1]),
        )


def invalid(error: ErrorDetails, entry: Any) -> KeyProblem:
    """Explain a validation error in the trigger `entry`."""
    # A tagged union puts its tag into the path, where the file has no such key.
    path = [part for part in error["loc"] if part != entry.get("provider")]
    return KeyProblem(path, yaml_error_message(error, dotted(path)))


def unknown_keys(block: Any, kind: Any, path: KeyPath = ()) -> Iterator[KeyProblem]:
    """Warn of each key in `block` that no model in the type annotation `kind` has."""
    models = list(_models_in(kind))
    if isinstance(block, list):
        for index, item in enumerate(block):
            yield from unknown_keys(item, kind, [*path, index])
    if not models or not isinstance(block, dict):
        return
    if get_origin(kind) is dict:  # its keys are names that the user chose
        for key, value in block.items():
            yield from unknown_keys(value, get_args(kind)[1], [*path, str(key)])
        return
    fields = {f.alias or name: f for model in models for name, f in model.model_fields.items()}
    names = {name for model in models for name in model.model_fields}
    for key, value in block.items():
        here = [*path, str(key)]
        if key in fields:
            yield from unknown_keys(value, fields[key].annotation, here)
        elif key not in names and key not in _WITHOUT_EFFECT:
            hint = did_you_mean(str(key), fields)
            yield KeyProblem(here, f"unknown key {dotted(here)} is ignored.{hint}", fatal=False)


def _models_in(kind: Any) -> Iterator[type[BaseModel]]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        yield kind
    for inner in get_args(kind):
        yield from _models_in(inner)
