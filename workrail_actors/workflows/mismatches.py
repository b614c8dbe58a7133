"""Pydantic's findings, reworded as a cause and a fix."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from workrail_actors.text import nearest
from workrail_actors.workflows import definition
from workrail_actors.workflows.problems import Location, Problem
from workrail_actors.workflows.schema import schema_of
from workrail_actors.workflows.values import type_name

_PATTERNS = {
    definition.SEMVER: "three numbers, such as 1.0.0",
    definition.WORKFLOW_ID: "lower-case letters, digits, - and _, with one dot at most",
    definition.STEP_ID: "only lower-case letters, digits and -",
    definition.SLUG: "a lower-case letter, then lower-case letters, digits, - and _",
    definition.SLOT_ID: "a lower-case letter, then lower-case letters, digits and _",
    definition.IDENTIFIER: "a letter, then letters, digits and _",
    definition.FUNCTION_REFERENCE: "the form name()",
}
_TYPES = {
    "string_type": "text in quotes",
    "bool_type": "true or false, without quotes",
    "int_type": "a whole number, without quotes",
    "float_type": "a number, without quotes",
    "tuple_type": "a list",
    "dict_type": "an object",
    "model_type": "an object",
}


def mismatches(error: ValidationError, model: type[BaseModel]) -> list[Problem]:
    details = error.errors(include_url=False)
    return [_reword(detail, model) for detail in details if not _is_echo(detail)]


def _is_echo(detail: ErrorDetails) -> bool:
    """A list also counts as too short when its items are invalid."""
    return detail["type"] == "too_short" and len(detail["input"]) >= detail["ctx"]["min_length"]


def _reword(detail: ErrorDetails, model: type[BaseModel]) -> Problem:
    # Parts such as <loop> name the member of a union, and are not in the file.
    place = tuple(key for key in detail["loc"][:-1] if not str(key).startswith("<"))
    last = detail["loc"][-1:]
    if last and (detail["type"] == "extra_forbidden" or not str(last[0]).startswith("<")):
        place += last
    value, limits = detail["input"], detail.get("ctx", {})
    quoted = repr(value[:60]) if isinstance(value, str) else f"This {type_name(value)}"
    match detail["type"]:
        case "missing":
            return Problem(place, "This key is required.", "Add it.")
        case "extra_forbidden":
            return Problem(place, "This key is not known here.", _instead_of(place, model))
        case "null":
            return Problem(place, "This has no value.", "Give it one, or leave the key out.")
        case "unknown_kind" | "unknown_type" if isinstance(value, dict):
            key = detail["type"].removeprefix("unknown_")
            cause = f"{value[key]!r} is not allowed here." if key in value else "This is required."
            return Problem((*place, key), cause, f"Use {detail['msg']}.")
        case "unknown_kind" | "unknown_type":
            return Problem(place, f"{quoted} is of the wrong type.", "Write an object.")
        case "literal_error":
            return Problem(place, f"{quoted} is not allowed.", f"Use {limits['expected']}.")
        case "string_pattern_mismatch":
            form = _PATTERNS.get(limits["pattern"], f"text that matches {limits['pattern']}")
            return Problem(place, f"{quoted} has the wrong form.", f"Use {form}.")
        case "string_too_short" | "too_short":
            return Problem(place, _size(value), f"It needs at least {limits['min_length']}.")
        case "string_too_long" | "too_long":
            return Problem(place, _size(value), f"Cut it to {limits['max_length']}.")
        case "repeat":
            cause = f"This repeats item {limits['first']}."
            return Problem((*place, limits["again"]), cause, "Remove one of them.")
        case kind if kind in _TYPES:
            return Problem(place, f"{quoted} is of the wrong type.", f"Write {_TYPES[kind]}.")
        case _:
            wanted = detail["msg"].replace("Input should", "It must")
            return Problem(place, f"{quoted} is not allowed.", f"{wanted}.")


def _size(value: Any) -> str:
    unit = "character" if isinstance(value, str) else "item"
    return f"This has {len(value)} {unit}{'' if len(value) == 1 else 's'}."


def _instead_of(place: Location, model: type[BaseModel]) -> str:
    key, root = str(place[-1]), schema_of(model)

    def forms(schema: dict[str, Any]) -> Iterator[dict[str, Any]]:
        if "$ref" in schema:
            schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
        yield schema
        for option in schema.get("anyOf", ()):
            yield from forms(option)

    schemas = [root]
    for part in place[:-1]:
        inner = (
            schema.get("items") if isinstance(part, int) else schema.get("properties", {}).get(part)
            for schema in schemas
        )
        schemas = [form for schema in inner if schema for form in forms(schema)]
    known = {name for schema in schemas for name in schema.get("properties", ())}
    if key in known:
        return "It belongs to another kind of object: remove it, or set `type` or `kind` to match."
    if meant := nearest(key, known, cutoff=0.7):
        return f"Did you mean {meant!r}?"
    if len(known) > 12:
        return "Remove it."
    return f"Remove it. The keys here are {', '.join(sorted(known))}."
