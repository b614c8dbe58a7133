"""The base model and field types of the workflow format. No value is coerced to another type."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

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


def whole(value: object) -> object:
    """Turn 3.0 into 3, as JSON does not tell them apart."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def example(**keys: Any) -> ConfigDict:
    """A model's configuration with an example, which editors and error messages show."""
    return ConfigDict(json_schema_extra={"examples": [keys]})


def length(shortest: int, longest: int | None = None) -> Any:
    return Field(min_length=shortest, max_length=longest)


Number = Annotated[float, Field(strict=True)]
Text = Annotated[str, length(1)]
Text64 = Annotated[str, length(1, 64)]
ModelTier = Literal["lightweight", "mid", "heavy"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
GateKind = Literal["coordinator_eval", "human_approval"]
Some = Annotated[tuple[T, ...], length(1)]
