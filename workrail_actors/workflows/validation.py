"""Finds the errors that the schema cannot: repeated ids, unknown references, missing parts."""

from collections.abc import Collection, Iterable, Mapping

from workrail_actors.text import camel_case, did_you_mean
from workrail_actors.validation import type_name
from workrail_actors.workflows import definition as syntax
from workrail_actors.workflows.contracts import CONTRACTS
from workrail_actors.workflows.criteria import criteria_problems
from workrail_actors.workflows.definition import Definition, LoopStep, StandardStep
from workrail_actors.workflows.limits import MAX_STEPS
from workrail_actors.workflows.problems import Location, Problem, Problems
from workrail_actors.workflows.prompts import BINDING, FEATURES, REFS, prompt_of
from workrail_actors.workflows.values import compact

ROUTINE_PREFIX = "wr.templates.routine."
TOO_MANY_STEPS = Problem(
    ("steps",),
    f"The workflow has more than {MAX_STEPS:,} steps, routines' and generated ones included.",
    "Use a loop, or split it.",
)


def structural_problems(definition: Definition) -> Problems:
    steps = list(definition.walk())
    if len(steps) > MAX_STEPS:
        yield TOO_MANY_STEPS
        return
    yield from _duplicates(((*location, "id"), step.id) for location, step, _ in steps)
    yield from _duplicate_ids(("assessments",), (item.id for item in definition.assessments))
    yield from _duplicate_ids(("references",), (item.id for item in definition.references))
    slots = (point.slot_id for point in definition.extension_points)
    yield from _duplicate_ids(("extensionPoints",), slots, "slotId")
    for index, assessment in enumerate(definition.assessments):
        dimensions = (dimension.id for dimension in assessment.dimensions)
        yield from _duplicate_ids(("assessments", index, "dimensions"), dimensions)
    for index, feature in enumerate(definition.features):
        yield from _unknown(("features", index), feature, "a feature", FEATURES)

    top_level = {step.id: (("steps", n), step) for n, step in enumerate(definition.steps)}
    for location, step, loop in steps:
        match step:
            case LoopStep():
                yield from _loop_problems(step, location, top_level)
            case syntax.ParallelStep(synthesis=synthesis):
                contract = synthesis.output_contract if synthesis else None
                yield from _contract_problems(contract, (*location, "synthesis"))
            case StandardStep():
                yield from step_problems(step, location, definition, loop)


def _duplicates(ids: Iterable[tuple[Location, str]]) -> Problems:
    seen: set[str] = set()
    for location, name in ids:
        if name in seen:
            yield Problem(location, f"The id {name!r} is used twice.", "Rename one of them.")
        seen.add(name)


def _duplicate_ids(location: Location, ids: Iterable[str], key: str = "id") -> Problems:
    return _duplicates(((*location, index, key), name) for index, name in enumerate(ids))


def _unknown(location: Location, name: str, what: str, known: Collection[str]) -> Problems:
    if name not in known:
        if not known:
            fix = "Declare it, or remove this."
        elif len(known) > 50:
            fix = "Check its spelling."
        else:
            fix = did_you_mean(name, known).lstrip() or f"Use one of: {', '.join(known)}."
        yield Problem(location, f"{name!r} is not {what}.", fix)


def _loop_problems(
    step: LoopStep, location: Location, top_level: Mapping[str, tuple[Location, syntax.TopStep]]
) -> Problems:
    rule = step.loop
    needs = {"for": ("`count`", rule.count), "forEach": ("`items`", rule.items)}
    test = rule.condition or rule.condition_source
    needed, present = needs.get(rule.type, ("`condition` or `conditionSource`", test))
    if present is None:
        yield Problem((*location, "loop"), f"A `{rule.type}` loop needs {needed}.", "Add it.")
    if not isinstance(step.body, str):
        return
    if step.body not in top_level:
        # The loader replaces invalid steps with placeholders, which should not be suggested.
        written = [name for name in top_level if not name.startswith("stand-in-")]
        yield from _unknown((*location, "body"), step.body, "the id of a top-level step", written)
        return
    body_location, body = top_level[step.body]
    if isinstance(body, LoopStep):
        cause = f"{step.body!r} is a loop, and loops do not nest."
        yield Problem((*location, "body"), cause, "Name an ordinary step.")
        return
    for key in ("runCondition", "verification", "audit"):
        if key in map(camel_case, body.model_fields_set):
            cause = f"Loop {step.id!r} names this step as its body, so it cannot have `{key}`."
            fix = "Move the step into a `body` list."
            yield Problem((*body_location, key), cause, fix)


def step_problems(
    step: StandardStep, location: Location, definition: Definition, loop: LoopStep | None
) -> Problems:
    """The errors of one step, whether it is from the file or from a routine."""
    yield from _prompt_problems(step, location, definition)
    yield from _contract_problems(step.output_contract, location)
    yield from _assessment_problems(step, location, definition)
    yield from criteria_problems(step.validation_criteria, (*location, "validationCriteria"))
    if step.audit and not (step.audit.prompt or step.audit.rubric):
        yield Problem((*location, "audit"), "This is empty.", "Add `prompt` or `rubric`.")
    for index, call in enumerate(step.function_calls):
        functions = functions_of(step, definition, loop)
        yield from _call_problems(call, (*location, "functionCalls", index), functions)


def functions_of(
    step: StandardStep, definition: Definition, loop: LoopStep | None
) -> dict[str, syntax.Function]:
    of_loop = loop.function_definitions if loop else ()
    of_workflow = definition.function_definitions
    return syntax.functions_in_scope(of_workflow, of_loop, step.function_definitions)


def _prompt_problems(step: StandardStep, location: Location, definition: Definition) -> Problems:
    fragments = (*location, "promptFragments")
    yield from _duplicate_ids(fragments, (fragment.id for fragment in step.prompt_fragments))
    for index, fragment in enumerate(step.prompt_fragments):
        if "{{wr." in fragment.text:
            cause = "A fragment cannot hold `{{wr.`."
            yield Problem((*fragments, index, "text"), cause, "Move that into the prompt.")

    given = sum(part is not None for part in (step.prompt, step.prompt_blocks, step.template_call))
    if given != 1:
        keys = "`prompt`, `promptBlocks` and `templateCall`"
        fix = "Keep only one." if given else "Add one."
        yield Problem(location, f"Step {step.id!r} needs exactly one of {keys}.", fix)
    elif step.template_call:
        if not step.template_call.template_id.startswith(ROUTINE_PREFIX):
            cause = f"{step.template_call.template_id!r} is not a template."
            fix = f"Write {ROUTINE_PREFIX}<name>."
            yield Problem((*location, "templateCall", "templateId"), cause, fix)
    else:
        location = (*location, "promptBlocks" if step.prompt_blocks else "prompt")
        blocks = step.prompt_blocks
        unknown_refs = list(_ref_problems(blocks, location)) if blocks else []
        slots = {point.slot_id: "-" for point in definition.extension_points}
        prompt = prompt_of(step, definition.features, slots)
        yield from unknown_refs
        if not prompt and not unknown_refs:
            yield Problem(location, "No section has any text.", "Add `goal` or another section.")
        yield from _binding_problems(prompt, location, slots)


def _ref_problems(blocks: syntax.PromptBlocks, location: Location) -> Problems:
    values = [((*location, "goal"), blocks.goal)]
    for section in ("constraints", "procedure", "verify"):
        values += (((*location, section, n), v) for n, v in enumerate(getattr(blocks, section)))
    for at, value in values:
        for index, part in enumerate(() if isinstance(value, str) else value):
            if isinstance(part, syntax.RefPart):
                yield from _unknown((*at, index, "refId"), part.ref_id, "a built-in ref", REFS)


def _binding_problems(prompt: str, location: Location, slots: Collection[str]) -> Problems:
    undeclared = [slot for slot in BINDING.findall(prompt) if slot not in slots]
    for slot in undeclared:
        yield from _unknown(location, slot, "a slot of `extensionPoints`", slots)
    if "{{wr." in prompt and not undeclared:
        cause = f"{prompt[prompt.index('{{wr.') :][:40]!r} cannot be resolved."
        fix = "Only {{wr.bindings.<slotId>}} is allowed, in a prompt or a plain block value."
        yield Problem(location, cause, fix)


def _contract_problems(contract: syntax.OutputContract | None, location: Location) -> Problems:
    if contract:
        location = (*location, "outputContract", "contractRef")
        yield from _unknown(location, contract.contract_ref, "a contract", CONTRACTS)


def _assessment_problems(
    step: StandardStep, location: Location, definition: Definition
) -> Problems:
    refs = step.assessment_refs
    if not refs:
        if step.assessment_consequences:
            cause = "Consequences need an assessment."
            yield Problem((*location, "assessmentConsequences"), cause, "Add `assessmentRefs`.")
        return
    declared = {assessment.id: assessment for assessment in definition.assessments}
    for index, ref in enumerate(refs):
        yield from _unknown((*location, "assessmentRefs", index), ref, "in `assessments`", declared)
    triggers = [consequence.when for consequence in step.assessment_consequences]
    for index, trigger in enumerate(triggers):
        at = (*location, "assessmentConsequences", index, "when")
        scope = (trigger.for_assessment,) if trigger.for_assessment else refs
        if trigger in triggers[:index]:
            yield Problem(at, "An earlier consequence has the same trigger.", "Merge the two.")
        elif scope[0] not in refs:
            yield from _unknown((*at, "forAssessment"), scope[0], "in `assessmentRefs`", refs)
        elif all(ref in declared for ref in scope):
            dimensions = [dimension for ref in scope for dimension in declared[ref].dimensions]
            levels = dict.fromkeys(level for dimension in dimensions for level in dimension.levels)
            what = "a level of these assessments"
            yield from _unknown((*at, "anyEqualsLevel"), trigger.any_equals_level, what, levels)


def _call_problems(
    call: syntax.FunctionCall, location: Location, functions: Mapping[str, syntax.Function]
) -> Problems:
    if call.name not in functions:
        yield from _unknown((*location, "name"), call.name, "a function in scope", functions)
        return
    for parameter in functions[call.name].parameters:
        at = (*location, "args", parameter.name)
        value = call.args.get(parameter.name)
        if parameter.name not in call.args:
            if parameter.required:
                yield Problem(at, f"{call.name} requires this argument.", "Add it.")
        elif type_name(value) != parameter.type:
            cause = f"This is of type {type_name(value)}."
            yield Problem(at, cause, f"Pass a value of type {parameter.type}.")
        elif parameter.enum is not None and compact(value) not in map(compact, parameter.enum):
            fix = f"Use one of {compact(parameter.enum)}."
            yield Problem(at, f"{compact(value)} is not allowed.", fix)
