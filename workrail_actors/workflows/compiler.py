"""Compiles a definition: inlines routines, and adds verification, audit and synthesis steps."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, Literal

from workrail_actors.workflows import definition as syntax
from workrail_actors.workflows.compiled import Binding, Loop, PinnedReference, Step, Workflow
from workrail_actors.workflows.conditions import Condition
from workrail_actors.workflows.definition import Definition, LoopStep, StandardStep
from workrail_actors.workflows.limits import MAX_STEPS
from workrail_actors.workflows.problems import InvalidWorkflow, Location, Problem
from workrail_actors.workflows.prompts import ARGUMENT, bullets, prompt_of
from workrail_actors.workflows.validation import ROUTINE_PREFIX, TOO_MANY_STEPS, step_problems
from workrail_actors.workflows.values import coerced

Conditions = tuple[Condition, ...]
# Takes a bare name, such as `design-review`.
FindRoutine = Callable[[str], Definition | None]


def compile_workflow(
    definition: Definition,
    *,
    routine: FindRoutine,
    bindings: Mapping[str, str],
    resolve_reference: Callable[[str, Literal["workspace", "package"]], str | None],
) -> Workflow:
    """The workflow that a run pins. Raises InvalidWorkflow."""
    slots = tuple(
        Binding(slot_id=point.slot_id, default=point.default, override=bindings.get(point.slot_id))
        for point in definition.extension_points
    )
    expansion = _Expansion(definition, routine, {slot.slot_id: slot.value for slot in slots})
    steps = tuple(expansion.top_level())
    if expansion.problems:
        raise InvalidWorkflow(definition.document.placed(expansion.problems), definition.id)
    return Workflow(
        id=definition.id,
        name=definition.name,
        description=definition.description,
        version=definition.version,
        model_tier=definition.model_tier,
        metrics_profile=definition.metrics_profile,
        meta_guidance=definition.meta_guidance,
        assessments={assessment.id: assessment for assessment in definition.assessments},
        functions=definition.function_definitions,
        references=tuple(
            PinnedReference(declared=item, path=resolve_reference(item.source, item.resolve_from))
            for item in definition.references
        ),
        bindings=slots,
        steps=steps,
    )


class _Expansion:
    """Expands each step of the file into the steps that run, and collects the errors."""

    def __init__(
        self, definition: Definition, routine: FindRoutine, bindings: Mapping[str, str]
    ) -> None:
        self._definition = definition
        self._routine = cache(routine)
        self._bindings = bindings
        self._written = {step.id: (location, step) for location, step, _ in definition.walk()}
        self._count = 0
        self.problems: list[Problem] = []

    def top_level(self) -> Iterator[Step | Loop]:
        for location, step, loop in self._definition.walk():
            if isinstance(step, LoopStep):
                yield self._loop(step)
            elif loop is None:
                yield from self._steps(step, location, None)

    def _loop(self, loop: LoopStep) -> Loop:
        ids = [loop.body] if isinstance(loop.body, str) else [step.id for step in loop.body]
        body = tuple(
            step
            for location, written in (self._written[step_id] for step_id in ids)
            if not isinstance(written, LoopStep)
            for step in self._steps(written, location, loop)
        )
        source = loop.loop.condition_source
        if isinstance(source, syntax.ContextSource):
            test: Condition | None = source.condition
        else:
            by_artifact = source is not None or any(step.controls_loop for step in body)
            test = None if by_artifact else loop.loop.condition
        return Loop(
            kind="loop",
            id=loop.id,
            title=loop.title,
            conditions=_conditions(loop),
            rule=loop.loop,
            test=test,
            body=body,
            functions=loop.function_definitions,
        )

    def _steps(
        self, written: syntax.BodyStep, location: Location, loop: LoopStep | None
    ) -> list[Step]:
        if self._count > MAX_STEPS:
            return []
        if isinstance(written, syntax.ParallelStep):
            steps = list(_parallel(written))
        elif written.template_call:
            steps = []
            for part in _inline_routine(written, location, self._definition, loop, self._routine):
                if isinstance(part, Problem):
                    self.problems.append(part)
                else:
                    steps += self._standard(part, location, _conditions(written))
        else:
            steps = list(self._standard(written, location, ()))
        self._count += len(steps)
        if self._count > MAX_STEPS:
            self.problems.append(TOO_MANY_STEPS)
        return steps

    def _standard(
        self, written: StandardStep, location: Location, outer: Conditions
    ) -> Iterator[Step]:
        prompt = prompt_of(written, self._definition.features, self._bindings)
        for slot, value in self._bindings.items():
            if "{{wr." in value and value in prompt:
                cause = f"The value bound to {slot!r} holds `{{{{wr.`."
                self.problems.append(Problem(location, cause, "Bind the slot to plain text."))
        verification, audit = written.verification, written.audit
        step = _step(
            written,
            outer,
            prompt=prompt,
            fragments=written.prompt_fragments,
            agent_role=written.agent_role,
            guidance=written.guidance,
            model_tier=written.model_tier,
            contract=written.output_contract,
            criteria=written.validation_criteria,
            assessment_refs=written.assessment_refs,
            consequences=written.assessment_consequences,
            function_names=tuple(name.removesuffix("()") for name in written.function_references),
            functions=written.function_definitions,
            verify_command=verification and verification.command,
        )
        if written.effort:  # set only if given, so that other workflows keep their hash
            step = step.model_copy(update={"effort": written.effort})
        yield step
        if verification and verification.command and not verification.prompt:
            yield _generated(step, "verification", "Verify", asks_to_run=verification.command)
        elif verification:
            prompt = verification.prompt or "Run the project's checks, and fix what fails."
            yield _generated(step, "verification", "Verify", prompt=prompt)
        if audit:
            review = "Review the work just done against this rubric, and fix what falls short:"
            prompt = audit.prompt or f"{review}\n{bullets(audit.rubric)}"
            yield _generated(step, "audit", "Audit", prompt=prompt)


def _parallel(written: syntax.ParallelStep) -> Iterator[Step]:
    step = _step(written, (), delegations=written.parallel_delegations)
    yield step
    if synthesis := written.synthesis:
        prompt = synthesis.prompt or "Merge the delegated results, and settle where they disagree."
        contract = synthesis.output_contract
        yield _generated(step, "synthesis", "Synthesis", prompt=prompt, contract=contract)


def _conditions(written: syntax.TopStep) -> Conditions:
    return (written.run_condition,) if written.run_condition else ()


def _step(written: syntax.BodyStep, outer: Conditions, **fields: Any) -> Step:
    match written.require_confirmation:
        case syntax.Gate() as declared:
            fields["gate"] = declared
        case Condition() as condition:
            fields["gate"] = syntax.Gate(kind="coordinator_eval", condition=condition)
        case True:
            fields["gate"] = syntax.Gate(kind="coordinator_eval")
    fields |= {"conditions": outer + _conditions(written), "notes_optional": written.notes_optional}
    # Empty fields are left unset, which keeps them out of the pinned copy.
    given = {name: value for name, value in fields.items() if value}
    return Step(kind="step", id=written.id, title=written.title, **given)


def _generated(parent: Step, suffix: str, label: str, **fields: Any) -> Step:
    return Step(
        kind="step",
        id=f"{parent.id}__{suffix}",
        title=f"{label}: {parent.title}",
        conditions=parent.conditions,
        notes_optional=True,
        **fields,
    )


def _inline_routine(
    caller: StandardStep,
    location: Location,
    definition: Definition,
    loop: LoopStep | None,
    find: FindRoutine,
) -> Iterator[StandardStep | Problem]:
    """The steps of the routine that `caller` calls, if it calls one, and the errors of the call."""
    call = caller.template_call
    if call is None or not call.template_id.startswith(ROUTINE_PREFIX):
        return
    location = (*location, "templateCall")
    name = call.template_id.removeprefix(ROUTINE_PREFIX)
    routine = find(name)
    if routine is None:
        fix = "Use the name of one that `workrail list` shows, without `wr.routine-`."
        yield Problem((*location, "templateId"), f"No routine is named {name!r}.", fix)
        return

    args = {k: coerced(v) for k, v in call.args.items() if isinstance(v, str | int | float)}

    def filled(text: str) -> str:
        return ARGUMENT.sub(lambda token: args.get(token[1], token[0]), text)

    for step in routine.steps:
        if not isinstance(step, StandardStep) or step.prompt is None:
            cause = f"Step {step.id!r} of routine {name!r} has no `prompt`."
            yield Problem(location, cause, "Give it one, or start the routine as a workflow.")
            continue
        for key in ARGUMENT.findall(f"{step.title} {step.prompt}"):
            if key not in args:
                cause = f"Routine {name!r} needs this argument."
                fix = "Give it as text, a number, true or false."
                yield Problem((*location, "args", key), cause, fix)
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
            yield Problem(location, cause, problem.fix)
        yield inlined


def call_problems(definition: Definition, find: FindRoutine) -> Iterator[Problem]:
    """The errors in the definition's routine calls."""
    for location, step, loop in definition.walk():
        if isinstance(step, StandardStep):
            parts = _inline_routine(step, location, definition, loop, find)
            yield from (part for part in parts if isinstance(part, Problem))
