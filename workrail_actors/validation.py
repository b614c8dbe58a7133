"""Shared pydantic helpers: tolerant input, short JSON Schemas and readable error messages."""

from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import from_json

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
