"""From the text of a workflow file to a checked definition."""

import re
from collections import defaultdict
from functools import cache
from typing import Any

from pydantic import ValidationError

from workrail_actors.workflows.compiler import FindRoutine, call_problems
from workrail_actors.workflows.definition import Definition
from workrail_actors.workflows.document import Document
from workrail_actors.workflows.mismatches import mismatches
from workrail_actors.workflows.problems import InvalidWorkflow, Location, Problem
from workrail_actors.workflows.validation import structural_problems

_PLACEHOLDER_HEADER = {"id": "stand-in", "name": "-", "description": "-", "version": "0.0.0"}
# Steps refer to these, so without them sound steps would look broken.
_DECLARATIONS = frozenset({"assessments", "extensionPoints", "functionDefinitions"})
_DEPENDANTS: dict[str | int, str] = {
    "assessmentRefs": "assessmentConsequences",
    "functionDefinitions": "functionCalls",
}


def read_definition(text: str, origin: str, routine: FindRoutine | None = None) -> Definition:
    """JSON, or YAML if `origin` ends in .yml or .yaml. Raises InvalidWorkflow.

    Bad routine calls are found by compiling; given `routine`, they also join a file's other errors.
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
        problems = mismatches(error, Definition)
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
    """Put stand-ins for the misshapen parts, so that one reading finds the other errors too."""
    keys = {place[0] for place in broken}
    if keys & _DECLARATIONS or ("steps",) in broken:
        return None
    rest: dict[str, Any] = _PLACEHOLDER_HEADER | _without(data, keys - {"steps"})
    by_step: dict[Location, set[str | int]] = defaultdict(set)
    for place in broken:
        if place[0] == "steps":
            depth = 4 if len(place) > 3 and place[2] == "body" else 2
            by_step[place[:depth]].update(place[depth : depth + 1])
    # Body steps first, while their loop is still there.
    for place in sorted(by_step, key=len, reverse=True):
        steps = rest["steps"] if len(place) == 2 else rest["steps"][place[1]]["body"]
        steps[place[-1]] = _with_placeholders(steps[place[-1]], by_step[place], place)
    return Definition.of(rest, document)


def _with_placeholders(step: Any, broken: set[str | int], place: Location) -> dict[str, Any]:
    stand_in: dict[str, Any] = {"id": "-".join(map(str, ("stand-in", *place))), "title": "-"}
    if not broken or "type" in broken:
        # Nothing in it was checked, but a loop may name it.
        named = isinstance(step, dict) and re.fullmatch("[a-z0-9-]{3,64}", str(step.get("id")))
        return stand_in | {"prompt": "-"} | ({"id": named[0]} if named else {})
    kept = _without(step, broken | {_DEPENDANTS[key] for key in broken if key in _DEPENDANTS})
    match kept.get("type"):
        case "loop":
            body = [stand_in | {"id": f"{stand_in['id']}-body", "prompt": "-"}]
            stand_in |= {"loop": {"type": "for", "count": 1, "maxIterations": 1}, "body": body}
        case "parallel":
            stand_in["parallelDelegations"] = [{"workflowId": "-"}]
        case _ if kept.keys().isdisjoint(("promptBlocks", "templateCall")):
            stand_in["prompt"] = "-"
    return stand_in | kept


def _without(data: dict[str, Any], keys: set[str | int]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in keys}
