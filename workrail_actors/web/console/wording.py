"""A workflow's conditions, loops and titles in plain words, for the step diagram."""

import re

from workrail_actors.workflows import values
from workrail_actors.workflows.compiled import Loop
from workrail_actors.workflows.conditions import Condition

# Each comparison's words, and those of its negation.
_COMPARISONS = {
    "equals": ("is", "is not"),
    "not_equals": ("is not", "is"),
    "gt": ("is above", "is not above"),
    "gte": ("is at least", "is not at least"),
    "lt": ("is below", "is not below"),
    "lte": ("is at most", "is not at most"),
    "contains": ("contains", "does not contain"),
    "in_": ("is", "is not"),
}
# A variable, as it is written or as the agent is shown one that has no value.
_VARIABLE = re.compile(r"\{\{([^{}]*)\}\}|\[unset: ([\w.]+)[^\]]*\]")
_WORD_BREAK = re.compile(r"[\s_.]+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def name_in_words(name: str) -> str:
    """`needsPRReview` is "needs PR review"."""
    words = filter(None, _WORD_BREAK.split(name))
    return " ".join(word if word[1:].isupper() else word.lower() for word in words)


def without_variables(text: str) -> str:
    """The text, with the name in words for each variable that is not filled in."""
    return _VARIABLE.sub(lambda found: f"[{name_in_words(found[1] or found[2] or '')}]", text)


def condition_in_words(node: Condition, *, negated: bool = False, nested: bool = False) -> str:
    """Such as "task size is “large” and risk is not “low”"."""
    name = node.decider
    if node.var is not None:
        if name is None:
            return f"{name_in_words(node.var)} is {'not set' if negated else 'set'}"
        operand = getattr(node, name)
        listed = " or ".join(map(_value, operand)) if name == "in_" else _value(operand)
        return f"{name_in_words(node.var)} {_COMPARISONS[name][negated]} {listed or 'nothing'}"
    if name == "not_" and node.not_:
        return condition_in_words(node.not_, negated=not negated, nested=nested)
    parts = getattr(node, name) if name else ()
    if not parts:
        holds = name == "and_" if name else not (nested or node.model_fields_set)
        return "true" if holds != negated else "false"
    joint = " and " if (name == "and_") != negated else " or "
    inner = nested or len(parts) > 1
    text = joint.join(condition_in_words(part, negated=negated, nested=inner) for part in parts)
    return f"({text})" if nested and len(parts) > 1 else text


def loop_in_words(loop: Loop) -> str:
    rule = loop.rule
    limit = f"at most {rule.max_iterations} pass{'es' if rule.max_iterations > 1 else ''}"
    if rule.type == "forEach":
        return f"for each of {name_in_words(rule.items or '')}, {limit}"
    if rule.type == "for":
        count = name_in_words(rule.count) if isinstance(rule.count, str) else rule.count
        return f"repeat count: {count}, {limit}"
    ending = (
        f"{rule.type} {condition_in_words(loop.test)}" if loop.test else "until a step says stop"
    )
    return f"{ending}, {limit}"


def _value(value: object) -> str:
    if isinstance(value, str):
        return f"“{without_variables(value)}”" if value else "empty"
    text = values.coerced(value) if values.is_number(value) else values.compact(value)
    return without_variables(text)
