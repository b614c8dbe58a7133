"""Shared pydantic helpers: tolerant input, short JSON Schemas and readable error messages."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import ErrorDetails, from_json

from workrail_actors.text import counted, did_you_mean, nearest

JsonSchema = dict[str, Any]


def without_nulls(value: Any, *, nulls: tuple[Any, ...] = (None,)) -> Any:
    """Drop an object's null keys: models and people write null to mean "not given"."""
    if isinstance(value, dict):
        return {key: item for key, item in value.items() if item not in nulls}
    return value


def decode_json_text(value: Any) -> Any:
    """Decode an object or a list that was sent as JSON text, as some models and clients do."""
    try:
        return from_json(value) if isinstance(value, str) else value
    except ValueError:
        return value


class PlainSchema(GenerateJsonSchema):
    """Generates a JSON Schema without the nulls, empty defaults and titles that pydantic adds."""

    def nullable_schema(self, schema: Any) -> JsonSchema:
        return self.generate_inner(schema["schema"])  # in our models, None means absent

    def default_schema(self, schema: Any) -> JsonSchema:
        if schema.get("default") in (None, (), ""):
            return self.generate_inner(schema["schema"])
        return super().default_schema(schema)

    def tagged_union_schema(self, schema: Any) -> JsonSchema:
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


@cache
def schema_of(model: type[BaseModel]) -> JsonSchema:
    return model.model_json_schema(schema_generator=PlainSchema)


@cache
def tool_schema(model: type[BaseModel], *keywords: str) -> JsonSchema:
    """A tool's input schema: its structure plus the given keywords, as tokens cost money.

    References are inlined, because not every client follows them.
    """
    root = schema_of(model)
    kept = {"type", "enum", "required", *keywords}

    def trim(schema: JsonSchema) -> JsonSchema:
        schema = _resolve(schema, root)
        trimmed = {key: value for key, value in schema.items() if key in kept}
        if "items" in schema:
            trimmed["items"] = trim(schema["items"])
        if "properties" in schema:
            trimmed["properties"] = {name: trim(s) for name, s in schema["properties"].items()}
        return trimmed

    return trim({key: value for key, value in root.items() if key != "description"})


def _resolve(schema: JsonSchema, root: JsonSchema) -> JsonSchema:
    return root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def error_summary(error: ValidationError) -> str:
    """Pydantic's own messages on one line, as `key: message; key: message`."""
    return "; ".join(
        f"{'.'.join(map(str, detail['loc']))}: {detail['msg']}".removeprefix(": ")
        for detail in error.errors()
    )


_TYPE_NAMES = (
    (type(None), "null"),
    (bool, "boolean"),
    ((int, float), "number"),
    (str, "string"),
    (list, "array"),
)
_WANTED_TYPES = {
    "string_type": "text in quotes",
    "bool_type": "true or false, without quotes",
    "int_type": "a whole number, without quotes",
    "float_type": "a number, without quotes",
    "tuple_type": "a list",
}


def type_name(value: object) -> str:
    """The JSON name of a value's type."""
    return next((name for kind, name in _TYPE_NAMES if isinstance(value, kind)), "object")


class Mismatch(NamedTuple):
    """One way in which data does not fit its model. `cause` and `fix` are whole sentences."""

    path: tuple[str | int, ...]
    cause: str
    fix: str


def mismatches(
    error: ValidationError, model: type[BaseModel], pattern_hints: Mapping[str, str] | None = None
) -> list[Mismatch]:
    """Reword each error as a cause and a fix. `pattern_hints` puts regular expressions in words."""
    details = [detail for detail in error.errors() if not _is_side_effect(detail)]
    return [_reword(detail, model, pattern_hints or {}) for detail in details]


def _is_side_effect(detail: ErrorDetails) -> bool:
    """Pydantic also reports a list as too short when its items are invalid."""
    return detail["type"] == "too_short" and len(detail["input"]) >= detail["ctx"]["min_length"]


def _reword(detail: ErrorDetails, model: type[BaseModel], hints: Mapping[str, str]) -> Mismatch:
    # Parts such as <loop> name the member of a union, and are not in the file.
    path = tuple(key for key in detail["loc"][:-1] if not str(key).startswith("<"))
    last = detail["loc"][-1:]
    if last and (detail["type"] == "extra_forbidden" or not str(last[0]).startswith("<")):
        path += last
    value, limits = detail["input"], detail.get("ctx", {})
    quoted = repr(value[:60]) if isinstance(value, str) else f"This {type_name(value)}"
    match detail["type"]:
        case "missing":
            return Mismatch(path, "This key is required.", "Add it.")
        case "extra_forbidden":
            return Mismatch(path, "This key is not known here.", _unknown_key_fix(path, model))
        case "null":
            return Mismatch(path, "This has no value.", "Give it one, or leave the key out.")
        case "unknown_kind" | "unknown_type" if isinstance(value, dict):
            key = detail["type"].removeprefix("unknown_")
            cause = f"{value[key]!r} is not allowed here." if key in value else "This is required."
            return Mismatch((*path, key), cause, f"Use {detail['msg']}.")
        case "unknown_kind" | "unknown_type" | "dict_type" | "model_type":
            example = json.dumps(_example_object(path, model, value), ensure_ascii=False)
            fix = f"Write an object, such as {example}."
            return Mismatch(path, f"{quoted} is of the wrong type.", fix)
        case "literal_error":
            return Mismatch(path, f"{quoted} is not allowed.", f"Use {limits['expected']}.")
        case "string_pattern_mismatch":
            form = hints.get(limits["pattern"], f"text that matches {limits['pattern']}")
            return Mismatch(path, f"{quoted} has the wrong form.", f"Use {form}.")
        case "string_too_short" | "too_short":
            return Mismatch(path, _size(value), f"It needs at least {limits['min_length']}.")
        case "string_too_long" | "too_long":
            return Mismatch(path, _size(value), f"Cut it to {limits['max_length']}.")
        case "repeat":
            cause = f"This repeats item {limits['first']}."
            return Mismatch((*path, limits["again"]), cause, "Remove one of them.")
        case kind if kind in _WANTED_TYPES:
            wanted = _WANTED_TYPES[kind]
            return Mismatch(path, f"{quoted} is of the wrong type.", f"Write {wanted}.")
        case _:
            wanted = detail["msg"].replace("Input should", "It must")
            return Mismatch(path, f"{quoted} is not allowed.", f"{wanted}.")


def _size(value: Any) -> str:
    unit = "character" if isinstance(value, str) else "item"
    return f"This has {counted(len(value), unit)}."


def _schemas_at(path: tuple[str | int, ...], model: type[BaseModel]) -> list[JsonSchema]:
    """The schemas that the value at the path may fit."""
    root = schema_of(model)

    def variants(schema: JsonSchema) -> Iterator[JsonSchema]:
        schema = _resolve(schema, root)
        yield schema
        for option in schema.get("anyOf", ()):
            yield from variants(option)

    schemas = [root]
    for part in path:
        inner = (
            schema.get("items") if isinstance(part, int) else schema.get("properties", {}).get(part)
            for schema in schemas
        )
        schemas = [form for schema in inner if schema for form in variants(schema)]
    return schemas


def _example_object(path: tuple[str | int, ...], model: type[BaseModel], given: object) -> object:
    """An object for the path: its schema's example, or else its required keys or its first."""
    schema = next((each for each in _schemas_at(path, model) if "properties" in each), None)
    if schema is None:
        return {"key": "value"}
    if "examples" in schema:
        example = schema["examples"][0]  # pydantic has sorted its keys
        return {name: example[name] for name in schema["properties"] if name in example}
    names = schema.get("required") or [*schema["properties"]][:1]
    # Text in place of an object with one key was most likely meant as that key's value.
    text = given if len(names) == 1 and isinstance(given, str) and len(given) <= 60 else "..."

    def sample(name: str) -> object:
        field = _schemas_at((*path, name), model)[0]
        if "const" in field or "enum" in field:
            return field.get("const") or field["enum"][0]
        by_type = {"array": ["..."], "object": {}, "boolean": True, "integer": 1, "number": 1}
        return by_type.get(field.get("type", ""), text)

    return {name: sample(name) for name in names}


def _unknown_key_fix(path: tuple[str | int, ...], model: type[BaseModel]) -> str:
    key, schemas = str(path[-1]), _schemas_at(path[:-1], model)
    known = {name for schema in schemas for name in schema.get("properties", ())}
    if key in known:
        return "It belongs to another kind of object: remove it, or set `type` or `kind` to match."
    if meant := nearest(key, known, cutoff=0.7):
        return f"Did you mean {meant!r}?"
    if len(known) > 12:
        return "Remove it."
    return f"Remove it. The keys here are {', '.join(sorted(known))}."


def yaml_error_message(detail: ErrorDetails, key: str) -> str:
    """Reword an error for a YAML file. It never quotes the value, which may be a secret."""
    match detail["type"]:
        case "missing":
            return f"{key} is missing. Add it."
        case "literal_error":
            allowed = re.findall(r"'(.*?)'", detail["ctx"]["expected"])
            hint = did_you_mean(str(detail["input"]), allowed)
            return f"{key} must be one of {', '.join(allowed)}.{hint}"
        case "model_type" | "dict_type":
            return f"{key} must be a block of indented `key: value` lines."
        case "tuple_type" | "list_type":
            return f"{key} must be a list, with `- ` before each item."
        case "string_type":
            return f"{key} must be text. Put the value in quotes."
        case _:
            cause = detail["msg"].removeprefix("Value error, ").rstrip(".")
            return f"{key}: {cause}." if key else f"{cause}."
