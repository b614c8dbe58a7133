"""What an `outputContract` can ask for, and how each artifact is described and checked."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from workrail_actors.workflows.artifacts import (
    Artifact,
    AssessmentArtifact,
    CodingHandoff,
    CoordinatorSignal,
    DifferentiationHandoff,
    DiscoveryHandoff,
    GateVerdict,
    LoopControl,
    ReviewVerdict,
    ShapingHandoff,
    Versioned,
)
from workrail_actors.workflows.mismatches import mismatches
from workrail_actors.workflows.schema import schema_of
from workrail_actors.yaml_files import dotted

LOOP_CONTROL = "wr.contracts.loop_control"
ASSESSMENT = "wr.contracts.assessment"


@dataclass(frozen=True, slots=True)
class Contract:
    kind: str
    model: type[Artifact]
    sample: dict[str, object]

    @property
    def example(self) -> dict[str, object]:
        version = {"version": 1} if issubclass(self.model, Versioned) else {}
        return {"kind": self.kind, **version, **self.sample}

    def among(self, artifacts: Iterable[object]) -> list[dict[str, Any]]:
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
            most = schema.get("maxItems") or schema.get("maxLength") or schema.get("maximum")
            name = f"[{outline(schema['items'])}]" if "items" in schema else schema["type"]
            least = f">={schema['minLength']}" if schema.get("minLength", 0) > 1 else ""
            return schema.get("description") or f"{name}{least}{f'<={most}' if most else ''}"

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
