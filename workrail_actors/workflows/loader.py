"""Parses and validates a workflow file, and reports all of its errors at once."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

from pydantic import ValidationError

from workrail_actors.validation import mismatches
from workrail_actors.workflows.compiler import FindRoutine, call_problems
from workrail_actors.workflows.definition import PATTERN_HINTS, Definition
from workrail_actors.workflows.document import Document
from workrail_actors.workflows.problems import InvalidWorkflow, Location, Problem
from workrail_actors.workflows.validation import structural_problems

_PLACEHOLDER_HEADER = {"id": "stand-in", "name": "-", "description": "-", "version": "0.0.0"}
# Steps refer to these, so without them valid steps would be reported as invalid.
_DECLARATIONS = frozenset({"assessments", "extensionPoints", "functionDefinitions"})
_DEPENDANTS: dict[str | int, str] = {
    "assessmentRefs": "assessmentConsequences",
    "functionDefinitions": "functionCalls",
}


def read_definition(text: str, origin: str, routine: FindRoutine | None = None) -> Definition:
    """Parse JSON, or YAML if `origin` ends in .yml or .yaml. Raises InvalidWorkflow.

    The compiler finds bad routine calls. With `routine`, they are also reported here if the file
    has other errors.
    """
    document = Document(text.removeprefix("\ufeff"), origin)
    data = document.values()
    if not isinstance(data, dict):
        fix = "Write one object with id, name, description, version and steps."
        raise InvalidWorkflow(document.placed([Problem((), "This is not a workflow.", fix)]))
    workflow_id = data["id"] if isinstance(data.get("id"), str) else None
    problems: list[Problem] = []
    definition: Definition | None
    try:
        definition = Definition.of(data, document)
    except ValidationError as error:
        problems = [
            Problem(m.path, m.cause, m.fix) for m in mismatches(error, Definition, PATTERN_HINTS)
        ]
        definition = _valid_part(data, [problem.path for problem in problems], document)
    if definition:
        problems += structural_problems(definition)
        if not problems:
            return definition
        if routine:
            problems += call_problems(definition, cache(routine))
    raise InvalidWorkflow(document.placed(problems), workflow_id)


def _valid_part(
    data: dict[str, Any], broken: list[Location], document: Document
) -> Definition | None:
    """The definition with placeholders for its invalid parts, so that the rest can be checked."""
    keys = {location[0] for location in broken}
    if keys & _DECLARATIONS or ("steps",) in broken:
        return None
    rest: dict[str, Any] = _PLACEHOLDER_HEADER | _without(data, keys - {"steps"})
    by_step: dict[Location, set[str | int]] = defaultdict(set)
    for location in broken:
        if location[0] == "steps":
            depth = 4 if len(location) > 3 and location[2] == "body" else 2
            by_step[location[:depth]].update(location[depth : depth + 1])
    # Body steps first, while their loop is still there.
    for location in sorted(by_step, key=len, reverse=True):
        steps = rest["steps"] if len(location) == 2 else rest["steps"][location[1]]["body"]
        steps[location[-1]] = _with_placeholders(steps[location[-1]], by_step[location], location)
    return Definition.of(rest, document)


def _with_placeholders(step: Any, broken: set[str | int], location: Location) -> dict[str, Any]:
    placeholder: dict[str, Any] = {"id": "-".join(map(str, ("stand-in", *location))), "title": "-"}
    if not broken or "type" in broken:
        # Nothing in it was checked, but a loop may name it.
        named = isinstance(step, dict) and re.fullmatch("[a-z0-9-]{3,64}", str(step.get("id")))
        return placeholder | {"prompt": "-"} | ({"id": named[0]} if named else {})
    kept = _without(step, broken | {_DEPENDANTS[key] for key in broken if key in _DEPENDANTS})
    match kept.get("type"):
        case "loop":
            body = [placeholder | {"id": f"{placeholder['id']}-body", "prompt": "-"}]
            placeholder |= {"loop": {"type": "for", "count": 1, "maxIterations": 1}, "body": body}
        case "parallel":
            placeholder["parallelDelegations"] = [{"workflowId": "-"}]
        case _ if kept.keys().isdisjoint(("promptBlocks", "templateCall")):
            placeholder["prompt"] = "-"
    return placeholder | kept


def _without(data: dict[str, Any], keys: set[str | int]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in keys}
