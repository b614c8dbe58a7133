"""The workflow file format, as pydantic models. The JSON Schema is generated from them."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, Discriminator, Field, JsonValue, PrivateAttr, Tag
from pydantic_core import PydanticCustomError, to_jsonable_python

from workrail_actors.workflows import shapes
from workrail_actors.workflows.conditions import Condition
from workrail_actors.workflows.document import Document
from workrail_actors.workflows.limits import MAX_PASSES
from workrail_actors.workflows.problems import Location
from workrail_actors.workflows.shapes import Number, Some, StrictModel, Text, Text64, length

_NUMBER = "(0|[1-9][0-9]*)"
_LABEL = f"({_NUMBER}|[0-9]*[a-zA-Z-][0-9a-zA-Z-]*)"
SEMVER = (
    rf"^{_NUMBER}\.{_NUMBER}\.{_NUMBER}(-{_LABEL}(\.{_LABEL})*)?"
    r"(\+[0-9a-zA-Z-]+(\.[0-9a-zA-Z-]+)*)?$"
)
WORKFLOW_ID = r"^([a-z0-9_-]+|[a-z][a-z0-9_-]+\.[a-z][a-z0-9_-]+)$"
STEP_ID = "^[a-z0-9-]+$"
SLUG = "^[a-z][a-z0-9_-]*$"
SLOT_ID = "^[a-z][a-z0-9_]*$"
IDENTIFIER = "^[A-Za-z_$][A-Za-z0-9_$]*$"
FUNCTION_REFERENCE = r"^[A-Za-z_$][A-Za-z0-9_$]*\(\)$"
# Each pattern in words, for error messages.
PATTERN_HINTS = {
    SEMVER: "three numbers, such as 1.0.0",
    WORKFLOW_ID: "lower-case letters, digits, - and _, with one dot at most",
    STEP_ID: "only lower-case letters, digits and -",
    SLUG: "a lower-case letter, then lower-case letters, digits, - and _",
    SLOT_ID: "a lower-case letter, then lower-case letters, digits and _",
    IDENTIFIER: "a letter, then letters, digits and _",
    FUNCTION_REFERENCE: "the form name()",
}


def _refuse_repeats(items: Sequence[object]) -> Sequence[object]:
    first: dict[str, int] = {}
    for index, item in enumerate(items):
        key = json.dumps(to_jsonable_python(item), sort_keys=True)
        if first.setdefault(key, index) != index:
            raise PydanticCustomError(
                "repeat", "Item {again} repeats item {first}", {"again": index, "first": first[key]}
            )
    return items


T = TypeVar("T")
Unique = Annotated[
    tuple[T, ...], AfterValidator(_refuse_repeats), Field(json_schema_extra={"uniqueItems": True})
]
Flag = Annotated[bool, Field(strict=True)]
Text128 = Annotated[str, length(1, 128)]
Text256 = Annotated[str, length(1, 256)]
Text512 = Annotated[str, length(1, 512)]
Text4096 = Annotated[str, length(1, 4096)]
JsonObject = dict[str, JsonValue]
StepId = Annotated[str, Field(pattern=STEP_ID), length(3, 64)]
Identifier = Annotated[str, Field(pattern=IDENTIFIER)]


def _by_key(key: str, default: str | None = None, *, expected: str) -> Discriminator:
    """Picks a union's member by one key, so that only that member's errors are reported."""

    def tag(value: Any) -> str:
        found = value.get(key, default) if isinstance(value, dict) else getattr(value, key, default)
        return f"<{found}>"

    return Discriminator(tag, custom_error_type=f"unknown_{key}", custom_error_message=expected)


def _text_or(other: str) -> Discriminator:
    return Discriminator(lambda value: "<text>" if isinstance(value, str) else other)


class TextPart(StrictModel):
    kind: Literal["text"]
    text: str


class RefPart(StrictModel):
    kind: Literal["ref"]
    ref_id: Text


BlockPart = Annotated[
    Annotated[TextPart, Tag("<text>")] | Annotated[RefPart, Tag("<ref>")],
    _by_key("kind", expected="'text' or 'ref'"),
]
BlockValue = Annotated[
    Annotated[str, Tag("<text>")] | Annotated[tuple[BlockPart, ...], Tag("<parts>")],
    _text_or("<parts>"),
]


class PromptBlocks(StrictModel):
    """A prompt in sections, which are shown in this order."""

    goal: BlockValue = ""
    constraints: tuple[BlockValue, ...] = ()
    procedure: tuple[BlockValue, ...] = ()
    output_required: dict[str, str] = Field(default_factory=dict)
    verify: tuple[BlockValue, ...] = ()


class Fragment(StrictModel):
    """Text added to the prompt when its condition holds."""

    id: Annotated[Text64, Field(pattern=SLUG)]
    when: Condition | None = None
    text: Text4096


class TemplateCall(StrictModel):
    """Replaces this step with the steps of a routine."""

    template_id: Text = Field(description="wr.templates.routine.<name>")
    args: JsonObject = Field(default_factory=dict)


class Gate(StrictModel):
    """A confirmation. Unattended, `human_approval` parks the run until a person decides."""

    kind: shapes.GateKind
    condition: Condition | None = None


def _confirmation_tag(value: object) -> str:
    if isinstance(value, dict):
        return "<gate>" if "kind" in value else "<condition>"
    return "<flag>"


Confirmation = Annotated[
    Annotated[Flag, Tag("<flag>")]
    | Annotated[Condition, Tag("<condition>")]
    | Annotated[Gate, Tag("<gate>")],
    Discriminator(_confirmation_tag),
]


class OutputContract(StrictModel):
    """An artifact that the step must submit."""

    contract_ref: Text = Field(description="Such as wr.contracts.loop_control.")
    required: Flag = True


class Rule(StrictModel):
    """A test of the step's notes."""

    type: Literal["contains", "length", "regex", "schema"]
    message: Text = Field(description="What the agent is told when the rule fails.")
    condition: Condition | None = None
    value: str | None = None
    min: Annotated[Number, Field(ge=0)] | None = None
    max: Annotated[Number, Field(ge=0)] | None = None
    pattern: str | None = None
    flags: str = ""
    schema_: JsonObject | None = Field(None, alias="schema")


class Composition(StrictModel):
    """Exactly one of `and`, `or` and `not`, over rules and further compositions."""

    and_: "tuple[Criterion, ...] | None" = Field(None, alias="and")
    or_: "tuple[Criterion, ...] | None" = Field(None, alias="or")
    not_: "Criterion | None" = Field(None, alias="not")


def _criterion_tag(value: object) -> str:
    combines = isinstance(value, dict) and not value.keys().isdisjoint(("and", "or", "not"))
    return "<composition>" if combines or isinstance(value, Composition) else "<rule>"


Criterion = Annotated[
    Annotated[Rule, Tag("<rule>")] | Annotated[Composition, Tag("<composition>")],
    Discriminator(_criterion_tag),
]
Criteria = Annotated[
    Annotated[tuple[Rule, ...], Tag("<rules>")] | Annotated[Composition, Tag("<composition>")],
    Discriminator(
        lambda value: "<rules>" if _criterion_tag(value) == "<rule>" else "<composition>"
    ),
]


class Dimension(StrictModel):
    id: Text64
    purpose: Text256
    levels: Annotated[Unique[Text64], length(2)]
    required: Flag = True


class Assessment(StrictModel):
    """A judgement that the agent makes by choosing a level for each dimension."""

    id: Text64
    purpose: Text256
    dimensions: Some[Dimension]


class ConsequenceTrigger(StrictModel):
    any_equals_level: Text64
    for_assessment: Text64 | None = None


class ConsequenceEffect(StrictModel):
    kind: Literal["require_followup"]
    guidance: Text512


class Consequence(StrictModel):
    """Blocks the step while any dimension is at a level."""

    when: ConsequenceTrigger
    effect: ConsequenceEffect


class Parameter(StrictModel):
    name: Text
    type: Literal["string", "number", "boolean", "array", "object"]
    required: Flag = False
    description: str = ""
    enum: tuple[JsonValue, ...] | None = None
    default: JsonValue = None


class Function(StrictModel):
    """A named piece of prose. Nothing executes."""

    name: Identifier
    definition: Text
    scope: Literal["workflow", "loop", "step"] | None = None
    parameters: tuple[Parameter, ...] = ()


class FunctionCall(StrictModel):
    name: Text
    args: JsonObject


class Verification(StrictModel):
    """Adds a step that checks this one."""

    command: Annotated[str, length(1, 1024)] | None = Field(
        None, description="Unattended, the host runs this, and the step passes only if it exits 0."
    )
    prompt: Text4096 | None = None


class Audit(StrictModel):
    """Adds a step that reviews this one. Needs `prompt` or `rubric`."""

    prompt: Text4096 | None = None
    rubric: Some[Text] = ()


class _AnyStep(StrictModel):
    id: StepId = Field(description="Unique in the workflow, loop bodies included.")
    title: Text128
    run_condition: Condition | None = Field(None, description="Skipped while this is false.")
    require_confirmation: Confirmation = False
    notes_optional: Flag = False


class StandardStep(_AnyStep):
    """One thing to do. Needs exactly one of `prompt`, `promptBlocks` and `templateCall`."""

    prompt: Annotated[str, length(1, 8192)] | None = Field(
        None, description="What to do. {{name}} is filled from the context."
    )
    prompt_blocks: PromptBlocks | None = None
    template_call: TemplateCall | None = None
    prompt_fragments: Some[Fragment] = ()
    agent_role: Annotated[str, length(10, 1024)] | None = None
    guidance: tuple[str, ...] = Field((), description="Tips shown with the step.")
    output_contract: OutputContract | None = None
    validation_criteria: Criteria = ()
    assessment_refs: Annotated[Unique[Text64], length(1)] = ()
    assessment_consequences: Annotated[tuple[Consequence, ...], length(1, 10)] = ()
    verification: Verification | None = None
    audit: Audit | None = None
    function_references: tuple[Annotated[str, Field(pattern=FUNCTION_REFERENCE)], ...] = ()
    function_definitions: tuple[Function, ...] = ()
    function_calls: tuple[FunctionCall, ...] = ()
    model_tier: shapes.ModelTier | None = None
    ask_for_files: Flag = False
    has_validation: Flag = False


class Delegation(StrictModel):
    """Another workflow for a child agent to run."""

    workflow_id: Text128
    goal: str = ""
    run_condition: Condition | None = None
    context_mapping: dict[str, str] = Field(
        default_factory=dict, description="From this run's context key to the child's."
    )
    args: dict[str, str] = Field(default_factory=dict)
    model_tier: shapes.ModelTier | None = None
    allowed_tools: Some[Text] = ()


class Synthesis(StrictModel):
    """Adds a step that merges the children's results."""

    prompt: Text4096 | None = None
    output_contract: OutputContract | None = None


class ParallelStep(_AnyStep):
    """Tells the agent to run other workflows in parallel."""

    type: Literal["parallel"]
    parallel_delegations: Annotated[Unique[Delegation], length(1)]
    synthesis: Synthesis | None = None


class ArtifactSource(StrictModel):
    """The loop goes on until a body step submits `wr.loop_control` with `stop`."""

    kind: Literal["artifact_contract"]
    contract_ref: Text
    loop_id: str | None = None


class ContextSource(StrictModel):
    kind: Literal["context_variable"]
    condition: Condition


ConditionSource = Annotated[
    Annotated[ArtifactSource, Tag("<artifact_contract>")]
    | Annotated[ContextSource, Tag("<context_variable>")],
    _by_key("kind", expected="'artifact_contract' or 'context_variable'"),
]
LoopCount = Annotated[
    Annotated[Text, Tag("<text>")] | Annotated[Number, Field(gt=0, le=MAX_PASSES), Tag("<number>")],
    _text_or("<number>"),
]


class LoopRule(StrictModel):
    type: Literal["while", "until", "for", "forEach"]
    max_iterations: Annotated[int, Field(strict=True, ge=1, le=MAX_PASSES)]
    count: LoopCount | None = Field(
        None, description="for: a number, or a context key holding one."
    )
    items: Text | None = Field(None, description="forEach: a context key holding a list.")
    condition: Condition | None = None
    condition_source: ConditionSource | None = None
    iteration_var: Identifier = Field("currentIteration", description="Counts from 1.")
    item_var: Identifier = "currentItem"
    index_var: Identifier = Field("currentIndex", description="Counts from 0.")


_Standard = Annotated[StandardStep, Tag("<standard>")]
_Parallel = Annotated[ParallelStep, Tag("<parallel>")]
BodyStep = Annotated[
    _Standard | _Parallel,
    _by_key("type", "standard", expected="'parallel', or leave it out (loops do not nest)"),
]


class LoopStep(_AnyStep):
    """Repeats its body."""

    type: Literal["loop"]
    loop: LoopRule
    body: Annotated[
        Annotated[Text, Tag("<text>")] | Annotated[Some[BodyStep], Tag("<steps>")],
        _text_or("<steps>"),
    ] = Field(description="A list of steps, or the id of one top-level step.")
    function_definitions: tuple[Function, ...] = ()


TopStep = Annotated[
    _Standard | _Parallel | Annotated[LoopStep, Tag("<loop>")],
    _by_key("type", "standard", expected="'loop' or 'parallel', or leave it out"),
]


class Preferences(StrictModel):
    recommended_autonomy: (
        Literal["guided", "full_auto_stop_on_user_deps", "full_auto_never_stop"] | None
    ) = None
    recommended_risk_policy: Literal["conservative", "balanced", "aggressive"] | None = None


class ExtensionPoint(StrictModel):
    """Text that a project may replace, written `{{wr.bindings.<slotId>}}` in a prompt."""

    slot_id: Annotated[str, Field(pattern=SLOT_ID), length(2, 64)]
    purpose: Text256
    default: Text128
    accepted_kinds: tuple[Literal["routine", "workflow"], ...] = ()


class Reference(StrictModel):
    """A document that the agent is pointed to at the start."""

    id: Annotated[str, Field(pattern=SLUG), length(2, 64)]
    title: Text128
    source: Text512
    purpose: Text512
    authoritative: Flag
    resolve_from: Literal["workspace", "package"] = "workspace"


MetricsProfile = Literal["coding", "review", "research", "design", "ticket", "none"]


class Definition(StrictModel):
    """A workflow: steps that an agent is shown one at a time."""

    schema_: str = Field("", alias="$schema", description="For editors; otherwise ignored.")
    id: Annotated[str, Field(pattern=WORKFLOW_ID), length(3, 64)]
    name: Text128
    description: Text512
    version: Annotated[str, Field(pattern=SEMVER)]
    steps: Some[TopStep]
    meta_guidance: Unique[Text256] = Field((), description="Rules shown at start and on resume.")
    preconditions: Unique[Text256] = ()
    clarification_prompts: Unique[Text256] = ()
    about: Text4096 | None = None
    examples: Annotated[Unique[Annotated[str, length(10, 120)]], length(1, 6)] = ()
    recommended_preferences: Preferences | None = None
    validated_against_spec_version: Annotated[int, Field(strict=True, ge=1)] | None = None
    model_tier: shapes.ModelTier | None = None
    metrics_profile: MetricsProfile = "none"
    features: Unique[Text128] = ()
    assessments: tuple[Assessment, ...] = ()
    extension_points: tuple[ExtensionPoint, ...] = ()
    references: tuple[Reference, ...] = ()
    function_definitions: tuple[Function, ...] = ()

    _document: Document = PrivateAttr()

    @classmethod
    def of(cls, data: object, document: Document) -> "Definition":
        definition = cls.model_validate(data)
        definition._document = document
        return definition

    @property
    def document(self) -> Document:
        return self._document

    def walk(self) -> Iterator[tuple[Location, TopStep, LoopStep | None]]:
        """Every step as written, with its location and the loop that runs it."""
        loops = [step for step in self.steps if isinstance(step, LoopStep)]
        named = {loop.body: loop for loop in loops if isinstance(loop.body, str)}
        for index, step in enumerate(self.steps):
            yield ("steps", index), step, named.get(step.id)
            if isinstance(step, LoopStep) and not isinstance(step.body, str):
                for position, inner in enumerate(step.body):
                    yield ("steps", index, "body", position), inner, step


def functions_in_scope(
    workflow: Iterable[Function], loop: Iterable[Function], step: Iterable[Function]
) -> dict[str, Function]:
    """By name. The innermost wins, and one declared outside its own `scope` is ignored."""
    levels = {"workflow": workflow, "loop": loop, "step": step}
    return {
        function.name: function
        for level, functions in levels.items()
        for function in functions
        if function.scope in (None, level)
    }
