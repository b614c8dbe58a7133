"""Output contracts: the artifacts that a step can require, with their fields and examples."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    WithJsonSchema,
)

from workrail_actors.validation import mismatches, schema_of
from workrail_actors.workflows.shapes import Some, StrictModel, Text, Text64, length, whole
from workrail_actors.yaml_files import dotted

_Whole = BeforeValidator(whole)
Natural = Annotated[int, Field(strict=True, ge=0), _Whole]
Text200 = Annotated[str, length(1, 200)]
Text300 = Annotated[str, length(1, 300)]
Lines6 = Annotated[tuple[Text200, ...], length(0, 6)]
Lines8 = Annotated[tuple[Text200, ...], length(0, 8)]
Lines10 = Annotated[tuple[Text200, ...], length(0, 10)]
Confidence = Literal["high", "medium", "low"]
UtcTime = Annotated[
    str,
    Field(
        pattern=r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])T([01]\d|2[0-3])(:[0-5]\d){1,2}(\.\d+)?Z$",
        description="UTC ISO time",
    ),
]
Uuid = Annotated[
    str, Field(pattern="^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$", description="UUID")
]


class _AllowsExtraKeys(StrictModel):
    model_config = ConfigDict(extra="ignore")


class Artifact(StrictModel):
    kind: str


class Versioned(Artifact):
    version: Annotated[int, Field(strict=True, ge=1, le=1, description="1"), _Whole]


class LoopMetadata(StrictModel):
    reason: Annotated[str, length(0, 1024)] = ""
    issues_found: Natural = 0
    iteration_index: Natural = 0
    confidence: Annotated[int, Field(strict=True, ge=0, le=100), _Whole] | None = None


class LoopControl(Artifact):
    decision: Literal["continue", "stop"]
    loop_id: Annotated[Text64, Field(pattern="^[a-z0-9_-]+$")] | None = None
    metadata: LoopMetadata | None = None


class ReviewFinding(_AllowsExtraKeys):
    severity: Literal["critical", "major", "minor", "nit"]
    summary: Text
    # Any value is accepted: a finding with no usable place is posted in the review's body.
    path: Annotated[Any, WithJsonSchema({"type": "string"})] = None
    line: Annotated[Any, WithJsonSchema({"type": "integer"})] = None
    finding_category: (
        Literal["correctness", "security", "architecture", "ux", "performance", "testing", "style"]
        | None
    ) = None


class ReviewVerdict(Artifact):
    verdict: Literal["clean", "minor", "blocking"]
    confidence: Confidence
    summary: Text
    findings: tuple[ReviewFinding, ...]


class GateVerdict(Versioned):
    verdict: Literal["approved", "rejected", "uncertain"]
    confidence: Confidence
    rationale: Annotated[str, length(20)]


class RejectedDirection(_AllowsExtraKeys):
    direction: Text200
    reason: Text300


class CodeLocation(_AllowsExtraKeys):
    path: Text300
    relevance: Annotated[str, length(1, 150)]


class DiscoveryHandoff(Versioned):
    selected_direction: Text
    design_doc_path: str
    confidence_band: Confidence
    key_invariants: Annotated[tuple[Text200, ...], length(0, 12)]
    rejected_directions: Annotated[tuple[RejectedDirection, ...], length(0, 5)] = ()
    implementation_constraints: Lines8 = ()
    key_codebase_locations: Annotated[tuple[CodeLocation, ...], length(0, 10)] = ()
    selection_tier: (
        Literal["strong_recommendation", "provisional_recommendation", "insufficient_signal"] | None
    ) = None


class ShapingHandoff(Versioned):
    pitch_path: Text
    selected_shape: Text200
    appetite: Annotated[str, length(1, 100)]
    key_constraints: Lines8
    rabbit_holes: Lines6
    out_of_scope: Lines6
    validation_checklist: Lines10


class Correction(_AllowsExtraKeys):
    assumed: Text200
    actual: Text200


class CodingHandoff(Versioned):
    branch_name: Text | None = None
    key_decisions: Lines8
    known_limitations: Lines6
    tests_added: Lines10
    files_changed: Annotated[tuple[Text300, ...], length(0, 20)]
    corrected_assumptions: Annotated[tuple[Correction, ...], length(0, 6)] = ()


class Freshness(_AllowsExtraKeys):
    oldest_captured_at: UtcTime
    newest_captured_at: UtcTime


class TeamConstraints(_AllowsExtraKeys):
    team_size: Annotated[int, Field(strict=True, gt=0), _Whole]
    technical_capabilities: Some[str]
    exclusions: tuple[str, ...] = ()


class Defensibility(_AllowsExtraKeys):
    cannibalization: str
    power: Literal[
        "Counter-Positioning",
        "Switching Costs",
        "Network Economies",
        "Scale Economies",
        "Cornered Resource",
        "Process Power",
        "Branding",
        "None_Imitable",
    ]


class Idea(_AllowsExtraKeys):
    raw_idea: Text
    problem: Text
    baseline: Text
    appetite_hint: Literal["small_batch", "big_batch"]
    no_gos_hints: tuple[str, ...]
    constraints: TeamConstraints
    evidence_top_k: Annotated[tuple[Uuid, ...], length(0, 10)]
    defensibility_claim: Defensibility


class DifferentiationHandoff(Versioned):
    schema_version: Literal["1.0.0"]
    generated_at: UtcTime
    evidence_freshness: Freshness
    validation_checklist: Lines10
    shaping_handoff: Idea


class CoordinatorSignal(Artifact):
    signal_kind: Literal["progress", "finding", "data_needed", "approval_needed", "blocked"]
    payload: dict[str, Any]
    session_id: str = ""


class ReasonedLevel(StrictModel):
    level: Text
    rationale: Annotated[str, length(1, 512)] | None = None


SubmittedLevel = Annotated[
    Annotated[Text, Tag("<text>")] | Annotated[ReasonedLevel, Tag("<reasoned>")],
    Discriminator(lambda value: "<reasoned>" if isinstance(value, dict) else "<text>"),
]


class AssessmentArtifact(Artifact):
    assessment_id: Text64 | None = None
    summary: Annotated[str, length(0, 1024)] = ""
    dimensions: Annotated[dict[str, SubmittedLevel], length(1)]


LOOP_CONTROL = "wr.contracts.loop_control"
ASSESSMENT = "wr.contracts.assessment"


@dataclass(frozen=True, slots=True)
class Contract:
    """A kind of artifact, the model that validates it, and sample fields to show the agent."""

    kind: str
    model: type[Artifact]
    sample: dict[str, object]

    @property
    def example(self) -> dict[str, object]:
        version = {"version": 1} if issubclass(self.model, Versioned) else {}
        return {"kind": self.kind, **version, **self.sample}

    def among(self, artifacts: Iterable[object]) -> list[dict[str, Any]]:
        """The artifacts of this contract's kind."""
        return [
            item for item in artifacts if isinstance(item, dict) and item.get("kind") == self.kind
        ]

    def issues(self, artifact: object) -> list[str]:
        """What is wrong with the artifact, field by field."""
        try:
            self.model.model_validate(artifact)
        except ValidationError as error:
            return [f"{dotted(p.path)}: {p.cause} {p.fix}" for p in mismatches(error, self.model)]
        return []

    def fields(self) -> str:
        """The fields and their limits in a line, with `?` after the optional ones."""
        root = schema_of(self.model)

        def outline(schema: dict[str, Any]) -> str:
            if "$ref" in schema:
                return outline(root["$defs"][schema["$ref"].rpartition("/")[2]])
            if "properties" in schema:
                required = schema.get("required", ())
                fields = (
                    f"{name}{'' if name in required else '?'}: {outline(inner)}"
                    for name, inner in schema["properties"].items()
                    if name != "kind"
                )
                return f"{{{', '.join(fields)}}}"
            if "enum" in schema or "const" in schema:
                return "|".join(schema.get("enum") or [schema["const"]])
            maximum = schema.get("maxItems") or schema.get("maxLength") or schema.get("maximum")
            name = f"[{outline(schema['items'])}]" if "items" in schema else schema["type"]
            minimum = f">={schema['minLength']}" if schema.get("minLength", 0) > 1 else ""
            limits = f"{minimum}<={maximum}" if maximum else minimum
            return schema.get("description") or f"{name}{limits}"

        return outline(root)


def _contract(name: str, model: type[Artifact], **sample: object) -> tuple[str, Contract]:
    return f"wr.contracts.{name}", Contract(f"wr.{name}", model, sample)


_TIME = "2026-01-31T12:00:00Z"
CONTRACTS = dict(
    [
        _contract("loop_control", LoopControl, decision="stop"),
        _contract(
            "review_verdict",
            ReviewVerdict,
            verdict="minor",
            confidence="high",
            summary="...",
            findings=[{"severity": "minor", "summary": "...", "path": "src/app.py", "line": 12}],
        ),
        _contract(
            "gate_verdict",
            GateVerdict,
            verdict="approved",
            confidence="high",
            rationale="Why, in a sentence or two.",
        ),
        _contract(
            "discovery_handoff",
            DiscoveryHandoff,
            selectedDirection="...",
            designDocPath="...",
            confidenceBand="high",
            keyInvariants=["..."],
        ),
        _contract(
            "shaping_handoff",
            ShapingHandoff,
            pitchPath="...",
            selectedShape="...",
            appetite="...",
            keyConstraints=["..."],
            rabbitHoles=[],
            outOfScope=[],
            validationChecklist=["..."],
        ),
        _contract(
            "coding_handoff",
            CodingHandoff,
            keyDecisions=["..."],
            knownLimitations=[],
            testsAdded=["..."],
            filesChanged=["..."],
        ),
        _contract(
            "differentiation_handoff",
            DifferentiationHandoff,
            schemaVersion="1.0.0",
            generatedAt=_TIME,
            evidenceFreshness={"oldestCapturedAt": _TIME, "newestCapturedAt": _TIME},
            validationChecklist=["..."],
            shapingHandoff={
                "rawIdea": "...",
                "problem": "...",
                "baseline": "...",
                "appetiteHint": "small_batch",
                "noGosHints": [],
                "constraints": {"teamSize": 2, "technicalCapabilities": ["..."]},
                "evidenceTopK": [],
                "defensibilityClaim": {"cannibalization": "...", "power": "Branding"},
            },
        ),
        _contract("coordinator_signal", CoordinatorSignal, signalKind="progress", payload={}),
        _contract("assessment", AssessmentArtifact, dimensions={"dimension": "level"}),
    ]
)


def says_stop(artifacts: Iterable[object]) -> bool:
    """Whether the last valid loop decision among the artifacts is to stop."""
    contract = CONTRACTS[LOOP_CONTROL]
    valid = [item for item in contract.among(artifacts) if not contract.issues(item)]
    return bool(valid) and valid[-1]["decision"] == "stop"
