"""Checks notes against a rule's JSON Schema (draft 7), with a deadline and no network access."""

import json
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft7Validator, FormatChecker, SchemaError, ValidationError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT7

from workrail_actors.workflows.patterns import BadPattern, compile_pattern, matches, seconds_left
from workrail_actors.workflows.shapes import whole

# The library would read each `pattern` as Python's syntax.
_NO_FORMATS = FormatChecker(formats=())


class BadSchema(Exception):
    """Its message says what is wrong with the schema."""


def check_schema(schema: dict[str, Any]) -> None:
    schema = _without_schema_keys(schema)
    try:
        Draft7Validator.check_schema(schema, format_checker=_NO_FORMATS)
        root = DRAFT7.create_resource(schema)
        _check_parts(root, Registry().resolver_with_root(root))
    except SchemaError as error:
        raise BadSchema(f"at {error.json_path}, {error.message[:200]}") from None
    except Unresolvable as error:
        raise BadSchema(f"$ref {error.ref!r} is not in this schema, and none is fetched") from None
    except (BadPattern, ValueError) as error:
        raise BadSchema(f"a pattern or an address in it is not valid: {error}") from None


def _check_parts(resource: Resource[Any], resolver: Any) -> None:
    schema = resource.contents
    if isinstance(schema, dict):
        if "$ref" in schema:
            Draft7Validator.check_schema(
                resolver.lookup(schema["$ref"]).contents, format_checker=_NO_FORMATS
            )
        for pattern in (schema.get("pattern", ""), *schema.get("patternProperties", ())):
            compile_pattern(pattern, "u")
        for inner in resource.subresources():
            _check_parts(inner, resolver.in_subresource(inner))


def _without_schema_keys(value: Any) -> Any:
    """Remove `$schema` keys, which would make the library use a validator with no deadline."""
    if isinstance(value, list):
        return [_without_schema_keys(item) for item in value]
    if isinstance(value, dict):
        return {
            key: _without_schema_keys(inner)
            for key, inner in value.items()
            if not (key == "$schema" and isinstance(inner, str))
        }
    return value


def violation(notes: str, schema: dict[str, Any], deadline: float) -> str | None:
    """How the notes fail the schema, if they do. Raises TimeoutError and BadSchema."""
    try:
        value = _parse(notes)
        if isinstance(value, str) and _expects_structure(schema):
            value = _parse(value)
    except (ValueError, RecursionError):
        return "the notes are not JSON"
    validator = _validator(deadline)(_without_schema_keys(schema), registry=Registry())
    try:
        error = next(validator.iter_errors(value), None)
    except (Unresolvable, BadPattern, RecursionError, OverflowError) as failure:
        raise BadSchema(f"it cannot be applied ({type(failure).__name__})") from None
    return None if error is None else f"{error.json_path}: {error.message[:200]}"


def _parse(text: str) -> Any:
    # int() refuses NaN and Infinity.
    return json.loads(text, parse_constant=int, parse_float=lambda number: whole(float(number)))


def _expects_structure(schema: dict[str, Any]) -> bool:
    declared = schema.get("type")
    if declared is None:
        return not schema.keys().isdisjoint(("properties", "required", "items"))
    types = {declared} if isinstance(declared, str) else set(declared)
    return "string" not in types and not types.isdisjoint(("object", "array"))


def _validator(deadline: float) -> Any:
    """Draft 7, with the keywords that can run long replaced by ones that cannot."""
    standard = Draft7Validator.VALIDATORS

    def found(pattern: str, text: str) -> bool:
        return matches(pattern, "u", text, deadline)

    def pattern(_: Any, wanted: str, value: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and not found(wanted, value):
            yield ValidationError(f"does not match {wanted!r}")

    def pattern_properties(validator: Any, by_pattern: Any, value: Any, schema: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            for wanted, inner in by_pattern.items():
                if found(wanted, key):
                    yield from validator.descend(value[key], inner, path=key)

    def additional_properties(validator: Any, allowed: Any, value: Any, schema: Any) -> Any:
        if isinstance(value, dict):
            patterns = schema.get("patternProperties", ())
            rest = {k: v for k, v in value.items() if not any(found(p, k) for p in patterns)}
            named = {"properties": schema.get("properties", {})}
            yield from standard["additionalProperties"](validator, allowed, rest, named)

    def unique_items(_: Any, wanted: bool, value: Any, schema: Any) -> Iterator[ValidationError]:
        # The library compares each object with every other.
        items = value if wanted and isinstance(value, list) else ()
        if len({json.dumps(item, sort_keys=True) for item in items}) < len(items):
            yield ValidationError("has repeated items")

    def ref(*arguments: Any) -> Any:
        seconds_left(deadline)
        return standard["$ref"](*arguments)

    keywords = {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "uniqueItems": unique_items,
        "$ref": ref,
    }
    return validators.extend(Draft7Validator, keywords)  # type: ignore[no-untyped-call]
