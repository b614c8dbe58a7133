"""Checking what the agent hands in against all that the step asks for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from workrail_actors.workflows.assessments import Assessed, example_of, followups, read_assessment
from workrail_actors.workflows.compiled import Step, Workflow
from workrail_actors.workflows.conditions import Context
from workrail_actors.workflows.contracts import ASSESSMENT, CONTRACTS
from workrail_actors.workflows.criteria import Undecidable, failures
from workrail_actors.workflows.values import WHITESPACE, clipped, compact

CRITERIA = "wr.validationCriteria"
MAX_BLOCKERS = 10

BlockerCode = Literal[
    "ASSESSMENT_FOLLOWUP_REQUIRED",
    "INVALID_REQUIRED_OUTPUT",
    "INVARIANT_VIOLATION",
    "MISSING_REQUIRED_NOTES",
    "MISSING_REQUIRED_OUTPUT",
]


@dataclass(frozen=True, slots=True)
class Blocker:
    code: BlockerCode
    # As MCP clients get it, such as {"kind": "workflow_step", "stepId": "plan"}.
    pointer: Mapping[str, str]
    message: str
    # For a follow-up, the author's guidance.
    suggested_fix: str
    # One by one and whole; `message` has as many of them as fit.
    issues: tuple[str, ...] = ()

    @property
    def retryable(self) -> bool:
        return self.code != "INVARIANT_VIOLATION"


def _blocker(
    code: BlockerCode,
    pointer: Mapping[str, str],
    message: str,
    fix: str,
    issues: Sequence[str] = (),
) -> Blocker:
    message = clipped(" ".join((message, *issues)), 512)
    whole_issues = tuple(clipped(issue, 2048) for issue in issues[:50])
    return Blocker(code, pointer, message, clipped(fix, 1024), whole_issues)


def _on_contract(ref: str) -> dict[str, str]:
    return {"kind": "output_contract", "contractRef": ref}


def check_answer(
    workflow: Workflow, step: Step, notes: str, artifacts: Sequence[object], context: Context
) -> tuple[tuple[Blocker, ...], tuple[Assessed, ...]]:
    """Every reason not to accept the answer, and the assessments that it holds."""
    blockers = [*_notes_blockers(step, notes, context), *_contract_blockers(step, artifacts)]
    assessed = []
    for ref in step.assessment_refs:
        declared = workflow.assessments[ref]
        result = read_assessment(declared, artifacts, alone=len(step.assessment_refs) == 1)
        if isinstance(result, Assessed):
            assessed.append(result)
        else:
            message = f"Assessment {ref!r} is not valid."
            fix = f"Send it in `artifacts`, like {compact(example_of(declared))}"
            pointer = _on_contract(ASSESSMENT)
            blockers.append(_blocker("INVALID_REQUIRED_OUTPUT", pointer, message, fix, result))
    if len(assessed) == len(step.assessment_refs):
        blockers += _followup_blockers(step, assessed)
    blockers.sort(key=lambda blocker: (blocker.code, *blocker.pointer.values()))
    return tuple(blockers[:MAX_BLOCKERS]), tuple(assessed)


def _notes_blockers(step: Step, notes: str, context: Context) -> Iterator[Blocker]:
    pointer = _on_contract(CRITERIA)
    if not notes.strip(WHITESPACE):
        fix = "Send `notesMarkdown`: what you did, found and decided."
        if step.needs_notes:
            on_step = {"kind": "workflow_step", "stepId": step.id}
            yield _blocker("MISSING_REQUIRED_NOTES", on_step, "This step needs notes.", fix)
        if step.criteria:
            message = "This step's requirements apply to its notes, and there are none."
            yield _blocker("MISSING_REQUIRED_OUTPUT", pointer, message, fix)
        return
    try:
        issues = failures(step.criteria, notes, context)
    except Undecidable as error:
        fix = "The workflow's author has to mend its validationCriteria."
        yield _blocker("INVARIANT_VIOLATION", {"kind": "context_budget"}, str(error), fix)
        return
    if issues:
        message = "The notes do not meet this step's requirements."
        fix = "Send the whole notes again, with these points met."
        yield _blocker("INVALID_REQUIRED_OUTPUT", pointer, message, fix, issues)


def _contract_blockers(step: Step, artifacts: Sequence[object]) -> Iterator[Blocker]:
    if step.contract is None:
        return
    contract = CONTRACTS[step.contract.contract_ref]
    pointer = _on_contract(step.contract.contract_ref)
    fix = f"Send it in `artifacts`, like {compact(contract.example)}"
    found = contract.among(artifacts)
    if not found:
        if step.contract.required:
            message = f"This step needs a {contract.kind} artifact."
            yield _blocker("MISSING_REQUIRED_OUTPUT", pointer, message, fix)
    elif issues := contract.issues(found[0]):
        message = f"The {contract.kind} artifact is not valid."
        yield _blocker("INVALID_REQUIRED_OUTPUT", pointer, message, fix, issues)


def _followup_blockers(step: Step, assessed: Sequence[Assessed]) -> Iterator[Blocker]:
    for assessment, rating, guidance in followups(step.consequences, assessed):
        pointer = {
            "kind": "assessment_dimension",
            "assessmentId": assessment.assessment_id,
            "dimensionId": rating.dimension_id,
        }
        message = (
            f"You rated {rating.dimension_id!r} of {assessment.assessment_id!r} as "
            f"{rating.level!r}. Do the follow-up, then assess again."
        )
        yield _blocker("ASSESSMENT_FOLLOWUP_REQUIRED", pointer, message, guidance)
