"""`validationCriteria`: rules that a step's notes must pass."""

import time
from collections.abc import Iterator
from typing import assert_never

from workrail_actors.workflows.conditions import Context, holds
from workrail_actors.workflows.definition import Composition, Criterion, Rule
from workrail_actors.workflows.limits import CRITERIA_SECONDS
from workrail_actors.workflows.problems import Location, Problem
from workrail_actors.workflows.values import coerced, compact

# `patterns` and `notes_schema` are imported where used: they load slowly, and few files need them.

CriteriaNode = Criterion | tuple[Criterion, ...]

# A longer pattern confuses more than its message, so it is shown only to notes that fail it.
_LONGEST_PATTERN_SHOWN = 80


class Undecidable(Exception):
    """A rule could not be applied because the rule itself is faulty."""


def walk(node: CriteriaNode, location: Location) -> Iterator[tuple[Location, Criterion]]:
    if isinstance(node, tuple):
        for index, item in enumerate(node):
            yield from walk(item, (*location, index))
        return
    yield location, node
    if isinstance(node, Composition):
        for key, inner in (("and", node.and_), ("or", node.or_), ("not", node.not_)):
            yield from walk(inner or (), (*location, key))


def criteria_problems(criteria: CriteriaNode, location: Location) -> Iterator[Problem]:
    for at, node in walk(criteria, location):
        match node:
            case Composition() if len(node.model_fields_set) != 1:
                yield Problem(at, "This mixes `and`, `or` and `not`.", "Nest one in the other.")
            case Rule(type="regex", pattern=None):
                yield Problem(at, "A `regex` rule needs `pattern`.", "Add it.")
            case Rule(type="schema", schema_=None):
                yield Problem(at, "A `schema` rule needs `schema`.", "Add it.")
            case Rule(type="regex", pattern=str(pattern)):
                from workrail_actors.workflows.patterns import BadPattern, compile_pattern

                try:
                    compile_pattern(pattern, node.flags)
                except BadPattern as error:
                    cause = f"This regular expression is not valid: {error}."
                    yield Problem((*at, "pattern"), cause, "Use JavaScript's syntax.")
            case Rule(type="schema", schema_=dict(schema)):
                from workrail_actors.workflows.notes_schema import BadSchema, check_schema

                try:
                    check_schema(schema)
                except BadSchema as error:
                    cause = f"This schema is not valid: {error}."
                    yield Problem((*at, "schema"), cause, "Write self-contained draft 7.")


def failures(criteria: CriteriaNode, notes: str, context: Context) -> list[str]:
    """A message for each rule that the notes fail. Raises Undecidable."""
    deadline = time.monotonic() + CRITERIA_SECONDS

    def check(node: CriteriaNode) -> list[str]:
        match node:
            case Rule():
                applies = holds(node.condition, context)
                return _rule_failures(node, notes, deadline) if applies else []
            case Composition(or_=tuple(options)):
                messages = []
                for option in options:
                    if not (failed := check(option)):
                        return []
                    messages.append(" and ".join(failed))
                return [f"Meet one of these: {' | '.join(messages)}"]
            case Composition(not_=Rule() | Composition() as inner):
                if check(inner):
                    return []
                rules = [rule for _, rule in walk(inner, ()) if isinstance(rule, Rule)]
                messages = [*map(_with_description, rules)]
                return [f"The notes must not meet this: {'; '.join(messages)}"]
            case Composition():
                return check(node.and_ or ())
            case _:
                return [message for item in node for message in check(item)]

    try:
        return check(criteria)
    except TimeoutError:
        return [f"Checking the notes took over {CRITERIA_SECONDS:g} seconds. Send shorter notes."]


def _rule_failures(rule: Rule, notes: str, deadline: float) -> list[str]:
    match rule.type:
        case "contains":
            passed = bool(rule.value) and str(rule.value) in notes
        case "length":
            units = len(notes.encode("utf-16-le", errors="surrogatepass")) // 2
            passed = (rule.min or 0) <= units and (rule.max is None or units <= rule.max)
        case "regex":
            from workrail_actors.workflows.patterns import matches

            passed = matches(rule.pattern or "", rule.flags, notes, deadline)
        case "schema":
            from workrail_actors.workflows.notes_schema import BadSchema, violation

            try:
                detail = violation(notes, rule.schema_ or {}, deadline)
            except BadSchema as error:
                raise Undecidable(f"The step's schema is faulty: {error}.") from None
            return [f"{rule.message} ({detail})"] if detail else []
        case _:
            assert_never(rule.type)
    if passed:
        return []
    return [_with_description(rule) if _has_long_pattern(rule) else rule.message]


def _has_long_pattern(rule: Rule) -> bool:
    return rule.type == "regex" and len(rule.pattern or "") > _LONGEST_PATTERN_SHOWN


def _with_description(rule: Rule) -> str:
    return f"{rule.message} ({_describe_rule(rule)})"


def requirements(node: CriteriaNode, context: Context) -> list[str]:
    """The rules that apply, in words for the prompt. The notes must meet every line."""
    match node:
        case Rule():
            line = node.message if _has_long_pattern(node) else _with_description(node)
            return [line] if holds(node.condition, context) else []
        case Composition(or_=tuple(options)):
            each = [" and ".join(requirements(option, context)) for option in options]
            # An option with nothing that applies is already met.
            return [f"One of: [{'] or ['.join(each)}]"] if all(each) else []
        case Composition(not_=Rule() | Composition() as inner):
            forbidden = " and ".join(requirements(inner, context))
            return [f"Not this: [{forbidden}]"] if forbidden else []
        case Composition():
            return requirements(node.and_ or (), context)
        case _:
            return [line for item in node for line in requirements(item, context)]


def _describe_rule(rule: Rule) -> str:
    match rule.type:
        case "contains":
            return f"contain {compact(rule.value or '')}"
        case "length":
            limits = {"at least": rule.min or None, "at most": rule.max}
            said = [
                f"{name} {coerced(limit)}" for name, limit in limits.items() if limit is not None
            ]
            unit = (
                "character" if (rule.min if rule.max is None else rule.max) == 1 else "characters"
            )
            return f"{' and '.join(said)} {unit}" if said else "any length"
        case "regex":
            return f"match /{rule.pattern}/{rule.flags}"
        case "schema":
            return f"be only JSON that fits {compact(rule.schema_)}"
        case _:
            assert_never(rule.type)
