"""Warnings: what is valid, but is unlikely to do what its author meant."""

import re
from collections.abc import Iterator, Sequence

from workrail_actors.workflows import definition as syntax
from workrail_actors.workflows.conditions import Condition
from workrail_actors.workflows.contracts import LOOP_CONTROL
from workrail_actors.workflows.criteria import walk
from workrail_actors.workflows.definition import Definition, LoopStep, Rule, StandardStep, TopStep
from workrail_actors.workflows.problems import Location, Problem, Problems
from workrail_actors.workflows.prompts import BINDING, TOKEN, prompt_of
from workrail_actors.workflows.validation import functions_of

_KEPT_ON_ROUTINE_CALL = {"id", "title", "template_call", "run_condition"}
_NO_EFFECT = {"ask_for_files", "has_validation", "function_calls"}
_SPACED_TOKEN = re.compile(r"\{\{ *([\w.]+) *\}\}")


def warnings_of(definition: Definition) -> tuple[Problem, ...]:
    return definition.document.placed(_warnings(definition))


def _warnings(definition: Definition) -> Problems:
    for location in definition.document.repeated_keys():
        yield Problem(location, "This key appears twice, and only the last counts.", "Remove one.")
    yield from _scope_warnings(definition.function_definitions, (), "workflow")
    by_id = {step.id: step for step in definition.steps}
    for location, step, loop in definition.walk():
        for at, condition in conditions_of(step):
            if condition is not None and condition.model_fields_set:
                yield from _condition_warnings(condition, (*location, *at))
        yield from _binding_warnings(step, location)
        if isinstance(step, LoopStep):
            body = [by_id[step.body]] if isinstance(step.body, str) else step.body
            yield from _loop_warnings(step, body, location)
        elif isinstance(step, StandardStep):
            yield from _step_warnings(step, location, definition, loop)


def conditions_of(step: TopStep) -> Iterator[tuple[Location, Condition | None]]:
    """Each place in the step that can hold a condition, with what it holds."""
    yield ("runCondition",), step.run_condition
    match step.require_confirmation:
        case Condition() as condition:
            yield ("requireConfirmation",), condition
        case syntax.Gate() as gate:
            yield ("requireConfirmation", "condition"), gate.condition
    match step:
        case LoopStep(loop=rule):
            yield ("loop", "condition"), rule.condition
            if isinstance(rule.condition_source, syntax.ContextSource):
                yield ("loop", "conditionSource", "condition"), rule.condition_source.condition
        case syntax.ParallelStep():
            for index, delegation in enumerate(step.parallel_delegations):
                yield ("parallelDelegations", index, "runCondition"), delegation.run_condition
        case StandardStep():
            for index, fragment in enumerate(step.prompt_fragments):
                yield ("promptFragments", index, "when"), fragment.when
            for location, node in walk(step.validation_criteria, ("validationCriteria",)):
                if isinstance(node, Rule):
                    yield (*location, "condition"), node.condition


def _condition_warnings(condition: Condition, location: Location) -> Problems:
    for at, node in condition.nodes(location):
        if node.var is None and node.decider is None:
            cause = "Without `var`, `and`, `or` or `not`, this makes the whole condition false."
            yield Problem(at, cause, "Add `var`, naming the context key to test.")
            continue
        for name in sorted(node.model_fields_set - {"var", node.decider}):
            decider = (node.decider or "var").rstrip("_")
            cause = f"This is ignored, as only `{decider}` is tested here."
            yield Problem((*at, name.rstrip("_")), cause, "Make each test an item of an `and`.")
        if node.var and "." in node.var:
            cause = f"{node.var!r} is read as one key, not as a path."
            yield Problem((*at, "var"), cause, "Have a step set a flat key, and test that.")
        operands = node.in_ or () if node.decider == "in_" else (node.equals, node.not_equals)
        if any(isinstance(operand, list | dict) for operand in operands):
            cause = "A list or an object never equals anything."
            yield Problem(at, cause, "Compare with text, a number or a boolean, or use `in`.")


def _loop_warnings(step: LoopStep, body: Sequence[TopStep], location: Location) -> Problems:
    rule = step.loop
    yield from _scope_warnings(step.function_definitions, location, "loop")
    if rule.type == "for" and isinstance(rule.count, float) and rule.count > rule.max_iterations:
        cause = f"The loop ends after {rule.max_iterations} passes, short of this count."
        yield Problem((*location, "loop", "count"), cause, "Raise `maxIterations`.")
    if isinstance(step.require_confirmation, syntax.Gate):
        cause = "A loop is never shown as a step, so nobody is asked."
        yield Problem((*location, "requireConfirmation"), cause, "Move this to a step.")
    calls_routine = any(isinstance(s, StandardStep) and s.template_call for s in body)
    decides = any(
        isinstance(inner, StandardStep)
        and inner.output_contract
        and inner.output_contract.contract_ref == LOOP_CONTROL
        for inner in body
    )
    if isinstance(rule.condition_source, syntax.ArtifactSource) and not (decides or calls_routine):
        cause = "No step of the body has the loop-control contract, so none is told how to stop."
        fix = f'Give the deciding step "outputContract": {{"contractRef": "{LOOP_CONTROL}"}}.'
        yield Problem((*location, "loop", "conditionSource"), cause, fix)
    if rule.condition and (rule.condition_source or decides or rule.type in ("for", "forEach")):
        cause = "This is ignored, as a count, a list, `conditionSource` or an artifact decides."
        yield Problem((*location, "loop", "condition"), cause, "Remove it, or what overrides it.")


def _step_warnings(
    step: StandardStep, location: Location, definition: Definition, loop: LoopStep | None
) -> Problems:
    if step.template_call:
        for name in sorted(step.model_fields_set - _KEPT_ON_ROUTINE_CALL - _NO_EFFECT):
            if getattr(step, name):
                cause = "This is dropped, since the routine's steps replace this step."
                fix = "Move it to a step before or after the call."
                key = StandardStep.model_fields[name].alias or name
                yield Problem((*location, key), cause, fix)
        return
    yield from _scope_warnings(step.function_definitions, location, "step")
    for index, reference in enumerate(step.function_references):
        if reference.removesuffix("()") not in functions_of(step, definition, loop):
            cause = f"No function in scope is named {reference}."
            where = (*location, "functionReferences", index)
            yield Problem(where, cause, "Define it, or remove this.")
    yield from _criteria_warnings(step, (*location, "validationCriteria"))
    for token in _SPACED_TOKEN.finditer(prompt_of(step, (), {})):
        if " " in token[0] and TOKEN.fullmatch(unspaced := token[0].replace(" ", "")):
            at = (*location, "promptBlocks" if step.prompt_blocks else "prompt")
            yield Problem(at, f"{token[0]} is shown literally.", f"To fill it, write {unspaced}.")
    if step.verification and TOKEN.search(step.verification.command or ""):
        cause = "A command is run as written; variables in it are not filled."
        yield Problem((*location, "verification", "command"), cause, "Write the command in full.")


def _criteria_warnings(step: StandardStep, location: Location) -> Problems:
    for at, node in walk(step.validation_criteria, location):
        match node:
            case syntax.Composition(or_=()):
                yield Problem((*at, "or"), "With no rules, this always fails.", "Add one.")
            case syntax.Composition(and_=()):
                yield Problem((*at, "and"), "With no rules, this always passes.", "Add one.")
            case Rule(type="contains", value=None | ""):
                cause = "Without `value`, this rule always fails."
                yield Problem(at, cause, "Add the text to find.")
            case Rule(type="length") if node.max is not None and (node.min or 0) > node.max:
                cause = "This is more than `max`, so the rule always fails."
                yield Problem((*at, "min"), cause, "Swap the two, or remove one.")
            case Rule(condition=Condition(model_fields_set=keys)) if keys and at.count("not") % 2:
                yield Problem(
                    (*at, "condition"),
                    "While this is false the rule counts as passed, which `not` makes a failure "
                    "that no notes can fix.",
                    r"Drop `not`, and forbid the text with a `regex` rule like ^(?![\s\S]*TODO).",
                )


def _binding_warnings(step: TopStep, location: Location) -> Problems:
    texts: dict[Location, str] = {("title",): step.title}
    if isinstance(step, StandardStep) and not step.template_call:
        texts["agentRole",] = step.agent_role or ""
        texts |= {("guidance", index): line for index, line in enumerate(step.guidance)}
    for at, text in texts.items():
        if token := BINDING.search(text):
            cause = f"{token[0]} is shown literally, since only a prompt is given bindings."
            yield Problem((*location, *at), cause, "Move it into the prompt.")


def _scope_warnings(
    functions: Sequence[syntax.Function], location: Location, level: str
) -> Problems:
    for index, function in enumerate(functions):
        if function.scope not in (None, level):
            cause = f"This function is ignored, as it is declared on a {level}."
            fix = f"Remove `scope`, or set it to {level!r}."
            yield Problem((*location, "functionDefinitions", index, "scope"), cause, fix)
