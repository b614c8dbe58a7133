"""The base model and field types of the workflow format. No value is coerced to another type."""

import json
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError, to_jsonable_python

T = TypeVar("T")

_NULLABLE = frozenset({"equals", "not_equals", "default"})


class StrictModel(BaseModel):
    """An immutable object with camelCase keys, none of them unknown or null."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_null(cls, value: object, info: ValidationInfo) -> object:
        if value is None and info.field_name not in _NULLABLE:
            raise PydanticCustomError("null", "Input should not be null")
        return value


def _refuse_repeats(items: Sequence[object]) -> Sequence[object]:
    first: dict[str, int] = {}
    for index, item in enumerate(items):
        key = json.dumps(to_jsonable_python(item), sort_keys=True)
        if first.setdefault(key, index) != index:
            raise PydanticCustomError(
                "repeat", "Item {again} repeats item {first}", {"again": index, "first": first[key]}
            )
    return items


def whole(value: object) -> object:
    """Turn 3.0 into 3, as JSON does not tell them apart."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def length(shortest: int, longest: int | None = None) -> Any:
    return Field(min_length=shortest, max_length=longest)


Flag = Annotated[bool, Field(strict=True)]
Number = Annotated[float, Field(strict=True)]
Text = Annotated[str, length(1)]
Text64 = Annotated[str, length(1, 64)]
Text128 = Annotated[str, length(1, 128)]
Text256 = Annotated[str, length(1, 256)]
Text512 = Annotated[str, length(1, 512)]
Text4096 = Annotated[str, length(1, 4096)]
JsonObject = dict[str, JsonValue]
ModelTier = Literal["lightweight", "mid", "heavy"]
GateKind = Literal["coordinator_eval", "human_approval"]
Some = Annotated[tuple[T, ...], length(1)]
Unique = Annotated[
    tuple[T, ...], AfterValidator(_refuse_repeats), Field(json_schema_extra={"uniqueItems": True})
]
