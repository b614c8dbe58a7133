"""Warnings about context keys that a workflow reads, but that nothing seems to set.

An agent sets a key because some prose asks it to. So a key counts as set if the workflow's text, or
that of a routine that it calls, has its name anywhere outside a `{{template}}`.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from workrail_actors.text import nearest
from workrail_actors.workflows.compiler import FindRoutine
from workrail_actors.workflows.definition import (
    Definition,
    LoopStep,
    ParallelStep,
    StandardStep,
    TopStep,
)
from workrail_actors.workflows.engine import UNATTENDED_CONTEXT
from workrail_actors.workflows.lint import conditions_of
from workrail_actors.workflows.problems import Location, Problem, Problems
from workrail_actors.workflows.prompts import TOKEN, prompt_of
from workrail_actors.workflows.tags import is_routine
from workrail_actors.workflows.validation import ROUTINE_PREFIX

_SET_BY_HOST = frozenset({"goal", "workspacePath", *UNATTENDED_CONTEXT})
# The parts of a file that hold no prose for the agent.
_NOT_PROSE = frozenset(
    {"id", "type", "kind", "tags", "var", "loop", "runCondition", "when", "contextMapping"}
)
_BRACED = re.compile(r"\$?\{+\s*([^{}]*?)\s*\}+")
_CLOSE_SPELLING = 0.75
_EFFECTS = {
    "condition": "this condition always sees it as unset",
    "template": "the agent is shown it as unset",
    "loop": "the run cannot enter this loop",
    "delegation": "the child does not get it",
}


@dataclass(frozen=True, slots=True)
class _Read:
    """One place where a context key is read."""

    key: str
    kind: Literal["condition", "template", "loop", "delegation"]
    location: Location
    loop: LoopStep | None  # the loop whose variables are visible there


def key_warnings(definition: Definition, routine: FindRoutine) -> Problems:
    reads = [read for at, step, loop in definition.walk() for read in _reads(step, at, loop)]
    keys = _Keys(definition, routine, reads)
    for read in reads:
        if problem := keys.problem_with(read):
            yield Problem(read.location, *problem)


class _Keys:
    """What a workflow's text says about which keys are set."""

    def __init__(self, definition: Definition, routine: FindRoutine, reads: list[_Read]) -> None:
        steps = [step for _, step, _ in definition.walk()]
        calls = (step.template_call for step in steps if isinstance(step, StandardStep))
        routines = (
            routine(call.template_id.removeprefix(ROUTINE_PREFIX)) for call in calls if call
        )
        files = (definition, *filter(None, routines))
        values = [file.document.values() for file in files]
        self._prose = TOKEN.sub(" ", "\n".join(_prose(values)))
        self._words = set(re.findall(r"\w+", self._prose)) | _SET_BY_HOST
        self._loops = [step for step in steps if isinstance(step, LoopStep)]
        self._has_metrics = definition.metrics_profile != "none"
        self._likely = _SET_BY_HOST | {read.key for read in reads if self._is_set(read.key)}
        # A routine's caller sets its keys, and a first step can only show what the run began with.
        self._inputs = {
            read.key
            for read in reads
            if is_routine(definition.id)
            or (read.kind == "template" and read.location[1] == 0 and read.loop is None)
        }

    def problem_with(self, read: _Read) -> tuple[str, str] | None:
        """The cause and the fix, if the key is unlikely to have a value where it is read."""
        key, visible = read.key, _variables(read.loop)
        if braced := _BRACED.fullmatch(key):
            cause = "This takes the name of a context key, and is not a template."
            return cause, f"Write {braced[1]!r}, without braces."
        if "." in key:
            cause = f"{key!r} is read as one key, not as a path."
            fix = "Have a step set a flat key, and name that."
            return None if read.kind == "condition" else (cause, fix)  # `lint` has the conditions
        if key in visible:
            return None
        owner = next((loop for loop in self._loops if key in _variables(loop)), None)
        if owner and not self._is_assigned(key):
            cause = f"{key!r} has a value only inside loop {owner.id!r}."
            return cause, "Move this into the loop's body, or have a step set another key."
        if self._is_set(key):
            return None
        meant = nearest(key, visible) or _respelt(key, self._likely) or _respelt(key, self._words)
        # Prose often has an input's name in another case or form, such as "Ticket" for `ticket`.
        is_typo = meant and (meant in self._likely or sorted(meant) == sorted(key))
        if key in self._inputs and not is_typo:
            return None
        fix = "Have a step set it or, if a run starts with it, name it in `preconditions`."
        if meant:
            fix = f"Did you mean {meant!r}?"
        elif visible:
            fix = f"This loop sets {', '.join(visible)}. For another key, have a step set it."
        return f"No step mentions {key!r}, so {_EFFECTS[read.kind]}.", fix

    def _is_set(self, key: str) -> bool:
        if key in self._words or (self._has_metrics and key.startswith("metrics_")):
            return True
        return not re.fullmatch(r"\w+", key) and key in self._prose

    def _is_assigned(self, key: str) -> bool:
        """Whether the prose treats the word as a key. A loop variable is often an ordinary word."""
        name = re.escape(key)
        return bool(re.search(rf"[`'\"]{name}[`'\"]|\b{name} ?=|\b[Ss]et {name}\b", self._prose))


def _respelt(key: str, known: Iterable[str]) -> str | None:
    """The name that a typo could have turned into `key`."""
    return nearest(key, (name for name in known if abs(len(name) - len(key)) < 3), _CLOSE_SPELLING)


def _variables(loop: LoopStep | None) -> tuple[str, ...]:
    if loop is None:
        return ()
    rule = loop.loop
    per_item = (rule.item_var, rule.index_var) if rule.type == "forEach" else ()
    return (*per_item, rule.iteration_var)


def _prose(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _prose(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key == "outputRequired" and isinstance(item, dict):
                yield from _prose([*item.items()])
            elif key not in _NOT_PROSE:
                yield from _prose(item)


def _reads(step: TopStep, location: Location, loop: LoopStep | None) -> Iterator[_Read]:
    for at, condition in conditions_of(step):
        # A loop's test sees the loop's variables, but its `runCondition` does not.
        scope = step if isinstance(step, LoopStep) and at[0] == "loop" else loop
        for where, node in condition.nodes((*location, *at)) if condition else ():
            if node.var is not None:
                yield _Read(node.var, "condition", (*where, "var"), scope)
    for at, text in _templates(step):
        for path in TOKEN.findall(text):
            yield _Read(path.partition(".")[0], "template", (*location, *at), loop)
    if isinstance(step, LoopStep):
        inputs = {"for": ("count", step.loop.count), "forEach": ("items", step.loop.items)}
        name, key = inputs.get(step.loop.type, ("", None))
        if isinstance(key, str):
            yield _Read(key, "loop", (*location, "loop", name), None)
    elif isinstance(step, ParallelStep):
        for index, delegation in enumerate(step.parallel_delegations):
            at = (*location, "parallelDelegations", index, "contextMapping")
            yield from (_Read(k, "delegation", (*at, k), loop) for k in delegation.context_mapping)


def _templates(step: TopStep) -> Iterable[tuple[Location, str]]:
    """The texts of the step whose `{{keys}}` are filled, each with its location."""
    if isinstance(step, LoopStep):
        return ()
    if isinstance(step, StandardStep) and step.template_call:
        args = step.template_call.args.items()
        return [(("templateCall", "args", k), v) for k, v in args if isinstance(v, str)]
    texts: dict[Location, str | None] = {("title",): step.title}
    if isinstance(step, ParallelStep):
        texts["synthesis", "prompt"] = step.synthesis.prompt if step.synthesis else None
    else:
        texts["promptBlocks" if step.prompt_blocks else "prompt",] = prompt_of(step, (), {})
        for index, fragment in enumerate(step.prompt_fragments):
            texts["promptFragments", index, "text"] = fragment.text
        if step.verification:
            texts["verification", "prompt"] = step.verification.prompt
        if step.audit:
            texts["audit",] = step.audit.prompt or "\n".join(step.audit.rubric)
    return [(at, text) for at, text in texts.items() if text]
