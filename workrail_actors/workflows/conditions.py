"""Evaluates and describes conditions, such as `runCondition`, on the run's context."""

import operator
from collections.abc import Iterator, Mapping

from pydantic import Field, JsonValue

from workrail_actors.workflows import values
from workrail_actors.workflows.problems import Location
from workrail_actors.workflows.shapes import Number, StrictModel, example

Context = Mapping[str, object]

# In the order in which they take precedence.
_SIGNS = {
    "equals": "==",
    "not_equals": "!=",
    "gt": ">",
    "gte": ">=",
    "lt": "<",
    "lte": "<=",
    "contains": "contains",
    "in_": "in",
}
_COMBINERS = ("and_", "or_", "not_")
_ORDERINGS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


class Condition(StrictModel):
    """`var` with one operator, or one of `and`, `or` and `not`."""

    model_config = example(var="risk", equals="high")

    var: str | None = Field(None, description="One context key. Dots are not paths.")
    equals: JsonValue = Field(
        None,
        description="True if the value is loosely this: case is ignored, and 5 equals its text.",
    )
    not_equals: JsonValue = Field(
        None, alias="not_equals", description="True if `equals` would be false."
    )
    gt: Number | None = Field(None, description="True if the value is a number above this.")
    gte: Number | None = Field(
        None, description="True if the value is a number, and at least this."
    )
    lt: Number | None = Field(None, description="True if the value is a number below this.")
    lte: Number | None = Field(None, description="True if the value is a number, and at most this.")
    contains: str | None = Field(
        None, description="True if the value, as text, holds this in any case."
    )
    in_: tuple[JsonValue, ...] | None = Field(
        None, alias="in", description="True if the value equals one of these."
    )
    and_: "tuple[Condition, ...] | None" = Field(
        None, alias="and", description="True if all of these are."
    )
    or_: "tuple[Condition, ...] | None" = Field(
        None, alias="or", description="True if any of these is."
    )
    not_: "Condition | None" = Field(None, alias="not", description="True if this is false.")

    @property
    def decider(self) -> str | None:
        """The name of the operator that is evaluated. Any other operators are ignored."""
        candidates = _COMBINERS if self.var is None else _SIGNS
        present = self.model_fields_set
        return next((name for name in candidates if name in present), None)

    def nodes(self, location: Location = ()) -> "Iterator[tuple[Location, Condition]]":
        """This node and every one below it."""
        yield location, self
        for key, parts in (("and", self.and_), ("or", self.or_)):
            for index, part in enumerate(parts or ()):
                yield from part.nodes((*location, key, index))
        if self.not_:
            yield from self.not_.nodes((*location, "not"))

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.var for _, node in self.nodes() if node.var is not None))


class _Malformed(Exception):
    """Makes the whole condition false, even under `not`."""


def holds(condition: Condition | None, context: Context) -> bool:
    """Whether the condition is true. An absent or empty condition is."""
    if condition is None or not condition.model_fields_set:
        return True
    try:
        return _evaluate(condition, context)
    except _Malformed:
        return False


def _evaluate(node: Condition, context: Context) -> bool:
    if node.var is not None:
        return _compare(node, context.get(node.var))
    if node.and_ is not None:
        return all(_evaluate(part, context) for part in node.and_)
    if node.or_ is not None:
        return any(_evaluate(part, context) for part in node.or_)
    if node.not_ is not None:
        return not _evaluate(node.not_, context)
    raise _Malformed


def _compare(node: Condition, value: object) -> bool:
    name = node.decider
    if name is None:
        return values.truthy(value)
    operand = getattr(node, name)
    match name:
        case "equals":
            return values.loosely_equal(value, operand)
        case "not_equals":
            return not values.loosely_equal(value, operand)
        case "contains":
            return values.folded(operand) in values.folded(values.coerced(value))
        case "in_":
            return any(values.loosely_equal(value, item) for item in operand)
        case _:
            return values.is_number(value) and bool(_ORDERINGS[name](value, operand))


def describe(node: Condition, *, nested: bool = False) -> str:
    """The condition as people write one: `size == "large" and not done`."""
    name = node.decider
    if name is None:
        return node.var or ("false" if nested or node.model_fields_set else "true")
    operand = getattr(node, name)
    if node.var is not None:
        text = values.coerced(operand) if values.is_number(operand) else values.compact(operand)
        return f"{node.var} {_SIGNS[name]} {text}"
    if name == "not_":
        return f"not ({describe(operand)})"
    if not operand:
        return "true" if name == "and_" else "false"
    text = f" {name[:-1]} ".join(describe(part, nested=True) for part in operand)
    return f"({text})" if nested and len(operand) > 1 else text
