"""Renders the text that the agent gets. Keep the wording short: it costs tokens on every turn."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from workrail_actors.text import paragraphs
from workrail_actors.workflows.compiled import Loop, PinnedReference, Step, Workflow
from workrail_actors.workflows.conditions import Context, holds
from workrail_actors.workflows.contracts import CONTRACTS
from workrail_actors.workflows.criteria import requirements
from workrail_actors.workflows.definition import Delegation, Function, functions_in_scope
from workrail_actors.workflows.engine import OUTCOMES
from workrail_actors.workflows.prompts import bullets, fill, with_arguments
from workrail_actors.workflows.shapes import ModelTier
from workrail_actors.workflows.state import State, current_loop, pending_step, visible_context
from workrail_actors.workflows.submissions import example_of
from workrail_actors.workflows.tags import is_routine
from workrail_actors.workflows.values import compact, is_number, shown

_OUTCOME = f"`metrics_outcome` ({'|'.join(OUTCOMES)})"
_PULL_REQUESTS = "`metrics_pr_numbers` (list)"
_FINAL_METRICS = {
    "coding": (
        _OUTCOME,
        _PULL_REQUESTS,
        "`metrics_files_changed`",
        "`metrics_lines_added`",
        "`metrics_lines_removed`",
    ),
    "review": (_OUTCOME, _PULL_REQUESTS),
    "research": (_OUTCOME,),
    "design": (_OUTCOME,),
    "ticket": (_OUTCOME,),
    "none": (),
}


@dataclass(frozen=True, slots=True)
class StepView:
    """The pending step, ready to show to the agent."""

    step_id: str
    title: str
    # Everything to tell the agent, its role included.
    prompt: str
    agent_role: str | None
    model_tier: ModelTier | None
    # Whether the agent must ask its user before it continues. Always false when unattended.
    needs_confirmation: bool


def render_step(workflow: Workflow, state: State, *, unattended: bool) -> StepView:
    step, loop = pending_step(workflow, state), current_loop(workflow, state)
    context = visible_context(workflow, state)
    confirm = not unattended and step.gate is not None and holds(step.gate.condition, context)
    functions = visible_functions(workflow, state) if step.function_names else {}
    prompt = with_arguments(step.prompt, context) if is_routine(workflow.id) else step.prompt
    parts = [
        _banner(loop, state) if loop and not step.controls_loop else "",
        f"Your role: {step.agent_role}" if step.agent_role else "",
        fill(prompt, context),
        _delegations(step.delegations, context, unattended) if step.delegations else "",
        _command(step, unattended),
        _section("Guidance", step.guidance),
        render_functions(functions[name] for name in step.function_names if name in functions),
        _section("Your notes must meet these", requirements(step.criteria, context)),
        _contract(step),
        *_assessments(workflow, step),
        "Notes are required: put what you did, found and decided in `notesMarkdown`."
        if step.needs_notes or step.criteria
        else "",
        *(fill(part.text, context) for part in step.fragments if holds(part.when, context)),
        _metrics(workflow, step),
        "Get your user's confirmation before you continue past this step." if confirm else "",
    ]
    return StepView(
        step_id=step.id,
        title=fill(step.title, context),
        prompt=paragraphs(*(part.rstrip("\n") for part in parts)),
        agent_role=step.agent_role,
        model_tier=step.model_tier,
        needs_confirmation=confirm,
    )


def _section(heading: str, items: Iterable[str]) -> str:
    lines = bullets(items)
    return f"## {heading}\n{lines}" if lines else ""


def _banner(loop: Loop, state: State) -> str:
    rule = loop.rule
    wanted: object = None
    if rule.type == "for":
        wanted = state.context.get(rule.count) if isinstance(rule.count, str) else rule.count
    elif rule.type == "forEach" and isinstance(items := state.context.get(rule.items or ""), list):
        wanted = len(items)
    total = f"at most {rule.max_iterations}"
    # A blocked attempt may have shortened the list to end before this pass.
    if is_number(wanted) and wanted > state.loop_pass:
        total = str(math.ceil(min(wanted, rule.max_iterations)))
    banner = f"Loop pass {state.loop_pass + 1} of {total}."
    return f"{banner} Build on the earlier passes." if state.loop_pass else banner


def _command(step: Step, unattended: bool) -> str:
    if step.verify_command and unattended:
        return (
            "When you submit this step, the host runs this in the workspace, and accepts the "
            f"step only if it exits 0:\n```\n{step.verify_command}\n```"
        )
    if step.asks_to_run is None:
        return ""
    if unattended:
        return f"The host ran this and it passed, so just continue:\n```\n{step.asks_to_run}\n```"
    return f"Run this, and fix what fails before you continue:\n```\n{step.asks_to_run}\n```"


def _delegations(delegations: Sequence[Delegation], context: Context, unattended: bool) -> str:
    active = [item for item in delegations if holds(item.run_condition, context)]
    if not active:
        return "No delegation applies, so there is nothing to start. Continue to the next step."
    lines = [
        "Start these in parallel with one `spawn_agent` call, passing inputs as `context`:"
        if unattended
        else "Have a subagent run each of these workflows, in parallel, and wait for them all:"
    ]
    for number, item in enumerate(active, 1):
        mapped = {child: context.get(parent) for parent, child in item.context_mapping.items()}
        inputs = {key: value for key, value in mapped.items() if value is not None} | item.args
        details = {
            "goal": item.goal or f"Run the {item.workflow_id} workflow.",
            "modelTier": item.model_tier,
            "allowedTools": ", ".join(item.allowed_tools),
        }
        lines.append(f"{number}. workflowId: {item.workflow_id}")
        lines += (f"   {name}: {value}" for name, value in details.items() if value)
        lines += (f"   input {key}: {shown(value)}" for key, value in inputs.items())
    return "\n".join(lines)


def _contract(step: Step) -> str:
    if step.contract is None:
        return ""
    contract = CONTRACTS[step.contract.contract_ref]
    heading = "Required artifact" if step.contract.required else "Optional artifact"
    fields = (
        "`decision` is `continue` for another pass, or `stop`."
        if step.controls_loop
        else f"Fields: {contract.fields()}"
    )
    return (
        f"## {heading}\nSend a `{contract.kind}` in `artifacts`. {fields}\n"
        f"```json\n{compact(contract.example)}\n```"
    )


def _assessments(workflow: Workflow, step: Step) -> Iterator[str]:
    for assessment in (workflow.assessments[ref] for ref in step.assessment_refs):
        dimensions = bullets(
            f"`{item.id}` ({'|'.join(item.levels)}{'' if item.required else '; optional'}): "
            f"{item.purpose}"
            for item in assessment.dimensions
        )
        yield (
            f"## Assessment `{assessment.id}`\n{assessment.purpose}\n{dimensions}\n"
            f"Send it in `artifacts`:\n```json\n{compact(example_of(assessment))}\n```"
        )


def _metrics(workflow: Workflow, step: Step) -> str:
    keys = []
    if workflow.metrics_profile == "coding":
        keys.append("`metrics_commit_shas` (the full list of this run's commits, if any)")
    final = workflow.steps[-1]
    candidates = reversed(final.body) if isinstance(final, Loop) else iter([final])
    last = next((s for s in candidates if s is final or not s.controls_loop), None)
    if step is last:
        keys += _FINAL_METRICS[workflow.metrics_profile]
    return f"Report in `context`: {', '.join(keys)}." if keys else ""


def visible_functions(workflow: Workflow, state: State) -> dict[str, Function]:
    loop = current_loop(workflow, state)
    own = pending_step(workflow, state).functions
    return functions_in_scope(workflow.functions, loop.functions if loop else (), own)


def render_functions(functions: Iterable[Function]) -> str:
    lines = (
        f"`{f.name}({', '.join(p.name for p in f.parameters)})`: {f.definition}" for f in functions
    )
    return _section("Functions", lines)


def render_briefing(workflow: Workflow, *, resumed: bool) -> str:
    """The workflow's rules and references, for the start of a run or of a new conversation."""
    return paragraphs(render_rules(workflow), render_references(workflow, resumed=resumed))


def render_rules(workflow: Workflow) -> str:
    return _section("Rules for the whole workflow", workflow.meta_guidance)


def render_references(workflow: Workflow, *, resumed: bool) -> str:
    return _section("References", (_reference(item, resumed) for item in workflow.references))


def _reference(reference: PinnedReference, brief: bool) -> str:
    declared = reference.declared
    line = f"{declared.title}: {reference.path or f'{declared.source} (unresolved)'}"
    authority = "authoritative" if declared.authoritative else "for information"
    return line if brief else f"{line} ({authority}). {declared.purpose}"
