"""Putting a routine's steps in the place of the step that calls it."""

import re
from collections.abc import Callable, Iterator

from workrail_actors.workflows.checks import ROUTINE_PREFIX, step_problems
from workrail_actors.workflows.definition import Definition, LoopStep, StandardStep
from workrail_actors.workflows.problems import Location, Problem
from workrail_actors.workflows.values import coerced

_ARGUMENT = re.compile(r"(?<!\{)\{([A-Za-z_]\w*)\}(?!\})", re.ASCII)

# Takes a bare name, such as `design-review`.
FindRoutine = Callable[[str], Definition | None]


def inline(
    caller: StandardStep,
    place: Location,
    definition: Definition,
    loop: LoopStep | None,
    find: FindRoutine,
) -> Iterator[StandardStep | Problem]:
    """The steps of the routine that `caller` calls, if it calls one, and the errors of the call."""
    call = caller.template_call
    if call is None or not call.template_id.startswith(ROUTINE_PREFIX):
        return
    place = (*place, "templateCall")
    name = call.template_id.removeprefix(ROUTINE_PREFIX)
    routine = find(name)
    if routine is None:
        fix = "Use the name of one that `workrail list` shows, less `wr.routine-`."
        yield Problem((*place, "templateId"), f"No routine is named {name!r}.", fix)
        return

    args = {k: coerced(v) for k, v in call.args.items() if isinstance(v, str | int | float)}

    def filled(text: str) -> str:
        return _ARGUMENT.sub(lambda token: args.get(token[1], token[0]), text)

    for step in routine.steps:
        if not isinstance(step, StandardStep) or step.prompt is None:
            cause = f"Step {step.id!r} of routine {name!r} has no `prompt`."
            yield Problem(place, cause, "Give it one, or start the routine as a workflow.")
            continue
        for key in _ARGUMENT.findall(f"{step.title} {step.prompt}"):
            if key not in args:
                cause = f"Routine {name!r} needs this argument."
                fix = "Give it as text, a number, true or false."
                yield Problem((*place, "args", key), cause, fix)
        inlined = step.model_copy(
            update={
                "id": f"{caller.id}.{step.id}",
                "title": filled(step.title),
                "prompt": filled(step.prompt),
                "guidance": step.guidance + routine.meta_guidance,
            }
        )
        for problem in step_problems(inlined, (), definition, loop):
            cause = f"In step {step.id!r} of routine {name!r}: {problem.cause}"
            yield Problem(place, cause, problem.fix)
        yield inlined


def call_problems(definition: Definition, find: FindRoutine) -> Iterator[Problem]:
    for place, step, loop in definition.walk():
        if isinstance(step, StandardStep):
            parts = inline(step, place, definition, loop, find)
            yield from (part for part in parts if isinstance(part, Problem))
