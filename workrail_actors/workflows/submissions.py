"""Checks a submitted step against what it requires: notes, criteria, artifacts and assessments."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from workrail_actors.workflows.compiled import Step, Workflow
from workrail_actors.workflows.conditions import Context
from workrail_actors.workflows.contracts import ASSESSMENT, CONTRACTS, AssessmentArtifact
from workrail_actors.workflows.criteria import Undecidable, failures
from workrail_actors.workflows.definition import Assessment
from workrail_actors.workflows.prompts import bullets
from workrail_actors.workflows.values import WHITESPACE, clipped, compact, folded

_ENDED = re.compile(r"""[.!?:]["')]?\Z""")


@dataclass(frozen=True, slots=True)
class Rating:
    """The level that the agent chose for one dimension of an assessment."""

    dimension_id: str
    level: str
    rationale: str | None


@dataclass(frozen=True, slots=True)
class Assessed:
    """A valid assessment, with a note for each level whose spelling was corrected."""

    assessment_id: str
    dimensions: tuple[Rating, ...]
    normalization_notes: tuple[str, ...]


def example_of(assessment: Assessment) -> dict[str, object]:
    return {
        "kind": CONTRACTS[ASSESSMENT].kind,
        "assessmentId": assessment.id,
        # A placeholder, because a real level would bias the agent.
        "dimensions": {dimension.id: "<level>" for dimension in assessment.dimensions},
    }


def read_assessment(
    declared: Assessment, artifacts: Sequence[object], *, alone: bool
) -> Assessed | list[str]:
    """The submitted assessment, or its issues. `alone` means that the step asks for no other."""
    contract = CONTRACTS[ASSESSMENT]
    found = [a for a in contract.among(artifacts) if alone or a.get("assessmentId") == declared.id]
    if not found:
        return [f"No {contract.kind} artifact has assessmentId {declared.id!r}."]
    if issues := contract.issues(found[0]):
        return issues
    artifact = AssessmentArtifact.model_validate(found[0])
    if artifact.assessment_id not in (None, declared.id):
        return [f"assessmentId is {artifact.assessment_id!r}, and must be {declared.id!r}."]

    known = [dimension.id for dimension in declared.dimensions]
    issues = [
        f"{name!r} is not a dimension. Use: {', '.join(known)}."
        for name in artifact.dimensions
        if name not in known
    ]
    ratings, notes = [], []
    for dimension in declared.dimensions:
        choices = f"Use one of: {', '.join(dimension.levels)}."
        given = artifact.dimensions.get(dimension.id)
        if given is None:
            if dimension.required:
                issues.append(f"Dimension {dimension.id!r} is missing. {choices}")
            continue
        level, rationale = (
            (given, None) if isinstance(given, str) else (given.level, given.rationale)
        )
        if level not in dimension.levels:
            matching = [known for known in dimension.levels if folded(known) == folded(level)]
            if len(matching) != 1:
                issues.append(f"{level!r} is not a level of {dimension.id!r}. {choices}")
                continue
            notes.append(f"Read level {level!r} of {dimension.id!r} as {matching[0]!r}.")
            level = matching[0]
        ratings.append(Rating(dimension.id, level, rationale))
    return issues or Assessed(declared.id, tuple(ratings), tuple(notes))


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
    """One reason why a submission was not accepted."""

    code: BlockerCode
    # As MCP clients get it, such as {"kind": "workflow_step", "stepId": "plan"}.
    pointer: Mapping[str, str]
    message: str
    # For a follow-up, the author's guidance.
    suggested_fix: str
    # Each issue in full; `message` has as many of them as fit.
    issues: tuple[str, ...] = ()

    @property
    def retryable(self) -> bool:
        return self.code != "INVARIANT_VIOLATION"

    def describe(self) -> str:
        """For an agent. To save tokens, it lists only the issues that the message lacks."""
        cut_off = bullets(issue for issue in self.issues if issue not in self.message)
        return "\n".join(filter(None, (self.message, cut_off, self.suggested_fix)))


def _blocker(
    code: BlockerCode,
    pointer: Mapping[str, str],
    message: str,
    fix: str,
    issues: Sequence[str] = (),
) -> Blocker:
    # An author's message may lack a full stop, and would run into the next.
    ended = (each if _ENDED.search(each) else f"{each}." for each in issues[:-1])
    message = clipped(" ".join((message, *ended, *issues[-1:])), 512)
    whole_issues = tuple(clipped(issue, 2048) for issue in issues[:50])
    return Blocker(code, pointer, message, clipped(fix, 1024), whole_issues)


def _contract_pointer(ref: str) -> dict[str, str]:
    return {"kind": "output_contract", "contractRef": ref}


def check_submission(
    workflow: Workflow, step: Step, notes: str, artifacts: Sequence[object], context: Context
) -> tuple[tuple[Blocker, ...], tuple[Assessed, ...]]:
    """Every reason not to accept the submission, and the valid assessments in it."""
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
            pointer = _contract_pointer(ASSESSMENT)
            blockers.append(_blocker("INVALID_REQUIRED_OUTPUT", pointer, message, fix, result))
    if len(assessed) == len(step.assessment_refs):
        blockers += _followup_blockers(step, assessed)
    blockers.sort(key=lambda blocker: (blocker.code, *blocker.pointer.values()))
    return tuple(blockers[:MAX_BLOCKERS]), tuple(assessed)


def _notes_blockers(step: Step, notes: str, context: Context) -> Iterator[Blocker]:
    pointer = _contract_pointer(CRITERIA)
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
        fix = "The workflow's author has to fix its validationCriteria."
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
    pointer = _contract_pointer(step.contract.contract_ref)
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
    """For each consequence that fires, a blocker on the first dimension at its level."""
    for consequence in step.consequences:
        fired = [
            (assessment, rating)
            for assessment in assessed
            if consequence.when.for_assessment in (None, assessment.assessment_id)
            for rating in assessment.dimensions
            if rating.level == consequence.when.any_equals_level
        ]
        if not fired:
            continue
        assessment, rating = fired[0]
        pointer = {
            "kind": "assessment_dimension",
            "assessmentId": assessment.assessment_id,
            "dimensionId": rating.dimension_id,
        }
        message = (
            f"You rated {rating.dimension_id!r} of {assessment.assessment_id!r} as "
            f"{rating.level!r}. Do the follow-up, then assess again."
        )
        yield _blocker(
            "ASSESSMENT_FOLLOWUP_REQUIRED", pointer, message, consequence.effect.guidance
        )
