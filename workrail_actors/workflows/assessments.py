"""Reading the agent's assessments, and the follow-ups that they call for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workrail_actors.workflows.artifacts import AssessmentArtifact
from workrail_actors.workflows.contracts import ASSESSMENT, CONTRACTS
from workrail_actors.workflows.definition import Assessment, Consequence
from workrail_actors.workflows.values import folded


@dataclass(frozen=True, slots=True)
class Rating:
    dimension_id: str
    level: str
    rationale: str | None


@dataclass(frozen=True, slots=True)
class Assessed:
    assessment_id: str
    dimensions: tuple[Rating, ...]
    normalization_notes: tuple[str, ...]


def example_of(assessment: Assessment) -> dict[str, object]:
    return {
        "kind": CONTRACTS[ASSESSMENT].kind,
        "assessmentId": assessment.id,
        # No real level, which would steer the judgement.
        "dimensions": {dimension.id: "<level>" for dimension in assessment.dimensions},
    }


def read_assessment(
    declared: Assessment, artifacts: Sequence[object], *, alone: bool
) -> Assessed | list[str]:
    """The assessment as handed in, or its issues. `alone`: the step asks for no other."""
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
            alike = [known for known in dimension.levels if folded(known) == folded(level)]
            if len(alike) != 1:
                issues.append(f"{level!r} is not a level of {dimension.id!r}. {choices}")
                continue
            notes.append(f"Read level {level!r} of {dimension.id!r} as {alike[0]!r}.")
            level = alike[0]
        ratings.append(Rating(dimension.id, level, rationale))
    return issues or Assessed(declared.id, tuple(ratings), tuple(notes))


def followups(
    consequences: Sequence[Consequence], assessed: Sequence[Assessed]
) -> Iterator[tuple[Assessed, Rating, str]]:
    """For each consequence that fires: the first dimension at its level, and its guidance."""
    for consequence in consequences:
        trigger = consequence.when
        fired = (
            (assessment, rating, consequence.effect.guidance)
            for assessment in assessed
            if trigger.for_assessment in (None, assessment.assessment_id)
            for rating in assessment.dimensions
            if rating.level == trigger.any_equals_level
        )
        if first := next(fired, None):
            yield first
