"""From the text of a workflow file to a checked definition."""

import re
from typing import Any

from pydantic import ValidationError

from workrail_actors.workflows.checks import structural_problems
from workrail_actors.workflows.definition import STEP_ID, Definition
from workrail_actors.workflows.mismatches import mismatches
from workrail_actors.workflows.problems import InvalidWorkflow, Place, Problem
from workrail_actors.workflows.syntax import Document

_HEAD = {"id": "stand-in", "name": "-", "description": "-", "version": "0.0.0"}
# Steps refer to these, so without them sound steps would look broken.
_DECLARATIONS = frozenset({"assessments", "extensionPoints", "functionDefinitions"})


def read_definition(text: str, origin: str) -> Definition:
    """JSON, or YAML if `origin` ends in .yml or .yaml. Raises InvalidWorkflow."""
    document = Document(text.removeprefix("\ufeff"), origin)
    data = document.values()
    if not isinstance(data, dict):
        fix = "Write one object with id, name, description, version and steps."
        raise InvalidWorkflow(document.placed([Problem((), "This is not a workflow.", fix)]))
    workflow_id = data["id"] if isinstance(data.get("id"), str) else None
    try:
        definition = Definition.of(data, document)
    except ValidationError as error:
        problems = mismatches(error, Definition)
        problems += _problems_of_the_rest(data, [problem.path for problem in problems], document)
    else:
        problems = list(structural_problems(definition))
        if not problems:
            return definition
    raise InvalidWorkflow(document.placed(problems), workflow_id)


def _problems_of_the_rest(
    data: dict[str, Any], broken: list[Place], document: Document
) -> list[Problem]:
    """Put stand-ins for the misshapen parts, so that one reading finds the other errors too."""
    keys = {place[0] for place in broken}
    if keys & _DECLARATIONS or ("steps",) in broken:
        return []
    rest: dict[str, Any] = _HEAD | {
        key: value for key, value in data.items() if key == "steps" or key not in keys
    }
    owners = {
        place[:4] if len(place) > 3 and place[2] == "body" else place[:2]
        for place in broken
        if place[0] == "steps"
    }
    # Body steps first, while their loop is still there.
    for owner in sorted(owners, key=len, reverse=True):
        steps = rest["steps"] if len(owner) == 2 else rest["steps"][owner[1]]["body"]
        steps[owner[-1]] = _stand_in(steps[owner[-1]], owner)
    return list(structural_problems(Definition.of(rest, document)))


def _stand_in(step: Any, place: Place) -> dict[str, Any]:
    step = step if isinstance(step, dict) else {}
    step_id = step.get("id")
    if not (
        isinstance(step_id, str) and re.fullmatch(STEP_ID, step_id) and 3 <= len(step_id) <= 64
    ):
        step_id = "-".join(map(str, ("stand-in", *place)))
    stand_in = {"id": step_id, "title": "-"}
    body = step.get("body")
    if len(place) == 2 and step.get("type") == "loop" and body and isinstance(body, str | list):
        loop = {"type": "for", "count": 1, "maxIterations": 1}
        return stand_in | {"type": "loop", "loop": loop, "body": body}
    return stand_in | {"prompt": "-"}
