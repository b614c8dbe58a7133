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
from workrail_actors.workflows.shapes import (
    Number,
    Some,
    StrictModel,
    Text,
    Text64,
    example,
    length,
)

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
    WORKFLOW_ID: "lower-case letters, digits, - and _, with one dot at most. "
    "Each side of a dot starts with a letter and has at least two characters",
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
Tier = Annotated[
    shapes.ModelTier, Field(description="How capable a model the work needs. The innermost wins.")
]


def _by_key(key: str, default: str | None = None, *, expected: str) -> Discriminator:
    """Picks a union's member by one key, so that only that member's errors are reported."""

    def tag(value: Any) -> str:
        found = value.get(key, default) if isinstance(value, dict) else getattr(value, key, default)
        return f"<{found}>"

    return Discriminator(tag, custom_error_type=f"unknown_{key}", custom_error_message=expected)


def _text_or(other: str) -> Discriminator:
    return Discriminator(lambda value: "<text>" if isinstance(value, str) else other)


class TextPart(StrictModel):
    kind: Literal["text"] = Field(description="`text` for your own words.")
    text: str = Field(description="The words to insert.")


class RefPart(StrictModel):
    kind: Literal["ref"] = Field(description="`ref` for built-in text.")
    ref_id: Text = Field(description="The built-in text to insert.")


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

    goal: BlockValue = Field("", description="What the step is to achieve.")
    constraints: tuple[BlockValue, ...] = Field((), description="Rules to keep, shown as a list.")
    procedure: tuple[BlockValue, ...] = Field(
        (), description="What to do, shown as a numbered list."
    )
    output_required: dict[str, str] = Field(
        default_factory=dict, description="What to produce, by name. It is shown, not enforced."
    )
    verify: tuple[BlockValue, ...] = Field((), description="What to check before submitting.")


class Fragment(StrictModel):
    """Text added to the prompt when its condition holds."""

    id: Annotated[Text64, Field(pattern=SLUG)] = Field(
        description="Unique among the step's fragments."
    )
    when: Condition | None = Field(None, description="The text is left out while this is false.")
    text: Text4096 = Field(description="Added to the prompt. {{name}} is filled from the context.")


class TemplateCall(StrictModel):
    """Replaces this step with the steps of a routine."""

    template_id: Text = Field(description="The routine, as wr.templates.routine.<name>.")
    args: JsonObject = Field(
        default_factory=dict,
        description="A value for each {name} in the routine's titles and prompts.",
    )


class Gate(StrictModel):
    """A confirmation. Unattended, `human_approval` parks the run until a person decides."""

    kind: shapes.GateKind = Field(
        description="Unattended, only `human_approval` always waits for a person."
    )
    condition: Condition | None = Field(None, description="The gate applies only if this is true.")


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

    contract_ref: Text = Field(description="The kind of artifact, which decides its fields.")
    required: Flag = Field(True, description="If false, the artifact may be left out.")


class Rule(StrictModel):
    """A test of the step's notes."""

    type: Literal["contains", "length", "regex", "schema"] = Field(
        description="The test: it uses `value`, `min` and `max`, `pattern` or `schema`."
    )
    message: Text = Field(description="What the agent is told when the rule fails.")
    condition: Condition | None = Field(
        None, description="While this is false, the rule counts as passed."
    )
    value: str | None = Field(None, description="contains: the text to find, in the same case.")
    min: Annotated[Number, Field(ge=0)] | None = Field(
        None, description="length: the fewest characters."
    )
    max: Annotated[Number, Field(ge=0)] | None = Field(
        None, description="length: the most characters."
    )
    pattern: str | None = Field(None, description="regex: a JavaScript regular expression to find.")
    flags: str = Field("", description="regex: JavaScript's flags, such as i.")
    schema_: JsonObject | None = Field(
        None,
        alias="schema",
        description="schema: the JSON Schema (draft 7) that the notes must fit.",
    )


class Composition(StrictModel):
    """Exactly one of `and`, `or` and `not`, over rules and further compositions."""

    and_: "tuple[Criterion, ...] | None" = Field(
        None, alias="and", description="Passes if all of these do."
    )
    or_: "tuple[Criterion, ...] | None" = Field(
        None, alias="or", description="Passes if any of these does."
    )
    not_: "Criterion | None" = Field(None, alias="not", description="Passes if this fails.")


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
    id: Text64 = Field(description="The name under which the agent submits its level.")
    purpose: Text256 = Field(description="What the agent is to judge.")
    levels: Annotated[Unique[Text64], length(2)] = Field(description="The answers to choose from.")
    required: Flag = Field(True, description="If false, the agent may leave it out.")


class Assessment(StrictModel):
    """A judgement that the agent makes by choosing a level for each dimension."""

    id: Text64 = Field(description="The name that a step gives in `assessmentRefs`.")
    purpose: Text256 = Field(description="What the judgement is for.")
    dimensions: Some[Dimension] = Field(description="The things to rate.")


class ConsequenceTrigger(StrictModel):
    """The rating that blocks the step."""

    any_equals_level: Text64 = Field(description="Fires if any dimension is at this level.")
    for_assessment: Text64 | None = Field(
        None, description="Look at only this one of the step's assessments."
    )


class ConsequenceEffect(StrictModel):
    """What the agent must do before it assesses again."""

    kind: Literal["require_followup"] = Field(description="Always `require_followup`.")
    guidance: Text512 = Field(description="What the blocked agent is told to do.")


class Consequence(StrictModel):
    """Blocks the step while any dimension is at a level."""

    when: ConsequenceTrigger
    effect: ConsequenceEffect


class Parameter(StrictModel):
    name: Text = Field(description="The key in a call's `args`.")
    type: Literal["string", "number", "boolean", "array", "object"] = Field(
        description="The JSON type of its value."
    )
    required: Flag = Field(False, description="Whether every call must give it.")
    description: str = Field("", description="What it means, for readers of the file.")
    enum: tuple[JsonValue, ...] | None = Field(None, description="The only values allowed.")
    default: JsonValue = Field(None, description="Its usual value, for readers of the file.")


class Function(StrictModel):
    """A named piece of prose. Nothing executes."""

    name: Identifier = Field(description="Steps refer to it as name().")
    definition: Text = Field(description="The prose that the agent is shown.")
    scope: Literal["workflow", "loop", "step"] | None = Field(
        None, description="If given, it must be the level that declares the function."
    )
    parameters: tuple[Parameter, ...] = Field(
        (), description="What `functionCalls` are checked against."
    )


Functions = Annotated[
    tuple[Function, ...], Field(description="Named pieces of prose. The innermost of a name wins.")
]


class FunctionCall(StrictModel):
    name: Text = Field(description="A function in scope.")
    args: JsonObject = Field(description="A value for each parameter.")


class Verification(StrictModel):
    """Adds a step that checks this one."""

    command: Annotated[str, length(1, 1024)] | None = Field(
        None, description="Unattended, the host runs this, and the step passes only if it exits 0."
    )
    prompt: Text4096 | None = Field(
        None, description="What the added step asks, in place of running the command."
    )


class Audit(StrictModel):
    """Adds a step that reviews this one. Needs `prompt` or `rubric`."""

    prompt: Text4096 | None = Field(None, description="What the added step asks.")
    rubric: Some[Text] = Field((), description="Points to review against, if there is no `prompt`.")


class _AnyStep(StrictModel):
    id: StepId = Field(description="Unique in the workflow, loop bodies included.")
    title: Text128 = Field(
        description="The heading. In a step, {{name}} is filled from the context."
    )
    run_condition: Condition | None = Field(None, description="Skipped while this is false.")
    require_confirmation: Confirmation = Field(
        False, description="Makes the step a gate: true, a condition, or {kind, condition}."
    )
    notes_optional: Flag = Field(False, description="Accept the step without notes.")


class StandardStep(_AnyStep):
    """One thing to do. Needs exactly one of `prompt`, `promptBlocks` and `templateCall`."""

    model_config = example(id="plan", title="Plan", prompt="Write a plan.")

    prompt: Annotated[str, length(1, 8192)] | None = Field(
        None, description="What to do. {{name}} is filled from the context."
    )
    prompt_blocks: PromptBlocks | None = None
    template_call: TemplateCall | None = None
    prompt_fragments: Some[Fragment] = Field(
        (), description="Texts added to the prompt, each under its own condition."
    )
    agent_role: Annotated[str, length(10, 1024)] | None = Field(
        None, description="Who the agent should be in this step."
    )
    guidance: tuple[str, ...] = Field((), description="Tips shown with the step.")
    output_contract: OutputContract | None = None
    validation_criteria: Criteria = Field(
        (), description="Tests of the notes: rules that must all pass, or `and`, `or` or `not`."
    )
    assessment_refs: Annotated[Unique[Text64], length(1)] = Field(
        (), description="The ids of the assessments that the agent must submit."
    )
    assessment_consequences: Annotated[tuple[Consequence, ...], length(1, 10)] = Field(
        (), description="Ratings that block the step."
    )
    verification: Verification | None = None
    audit: Audit | None = None
    function_references: tuple[Annotated[str, Field(pattern=FUNCTION_REFERENCE)], ...] = Field(
        (), description="Functions to show with the step, each as name()."
    )
    function_definitions: Functions = ()
    function_calls: tuple[FunctionCall, ...] = Field(
        (), description="Calls to check against their parameters. Nothing executes."
    )
    model_tier: Tier | None = None
    effort: shapes.Effort | None = Field(
        None, description="How hard the model works on this step, in unattended runs."
    )
    ask_for_files: Flag = Field(False, description="Has no effect.")
    has_validation: Flag = Field(False, description="Has no effect.")


class Delegation(StrictModel):
    """Another workflow for a child agent to run."""

    workflow_id: Text128 = Field(description="The workflow that the child runs.")
    goal: str = Field("", description="What the child is to achieve.")
    run_condition: Condition | None = Field(
        None, description="The child is started only if this is true."
    )
    context_mapping: dict[str, str] = Field(
        default_factory=dict, description="From this run's context key to the child's."
    )
    args: dict[str, str] = Field(
        default_factory=dict, description="Fixed inputs. They override `contextMapping`."
    )
    model_tier: Tier | None = None
    allowed_tools: Some[Text] = Field((), description="The only tools that the child may use.")


class Synthesis(StrictModel):
    """Adds a step that merges the children's results."""

    prompt: Text4096 | None = Field(None, description="How to merge the results.")
    output_contract: OutputContract | None = None


class ParallelStep(_AnyStep):
    """Tells the agent to run other workflows in parallel."""

    type: Literal["parallel"] = Field(description="`parallel` for a step that delegates.")
    parallel_delegations: Annotated[Unique[Delegation], length(1)] = Field(
        description="The workflows to run at once."
    )
    synthesis: Synthesis | None = None


class ArtifactSource(StrictModel):
    """The loop goes on until a body step submits `wr.loop_control` with `stop`."""

    kind: Literal["artifact_contract"] = Field(
        description="`artifact_contract`: the agent says when to stop."
    )
    contract_ref: Text = Field(description="The contract of the artifact that ends the loop.")
    loop_id: str | None = Field(None, description="The loop's id, for readers of the file.")


class ContextSource(StrictModel):
    kind: Literal["context_variable"] = Field(
        description="`context_variable`: a condition says when to stop."
    )
    condition: Condition = Field(description="The loop's test.")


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
    """How often the body repeats."""

    model_config = example(type="forEach", items="files", maxIterations=20)

    type: Literal["while", "until", "for", "forEach"] = Field(
        description="`for` needs `count`, `forEach` needs `items`, and the others need a test."
    )
    max_iterations: Annotated[int, Field(strict=True, ge=1, le=MAX_PASSES)] = Field(
        description="The most passes. The agent is told if this cuts the loop short."
    )
    count: LoopCount | None = Field(
        None, description="for: a number, or a context key holding one."
    )
    items: Text | None = Field(None, description="forEach: a context key holding a list.")
    condition: Condition | None = Field(
        None, description="while, until: tested at entry and after every body step."
    )
    condition_source: ConditionSource | None = Field(
        None, description="while, until: what ends the loop, in place of `condition`."
    )
    iteration_var: Identifier = Field(
        "currentIteration", description="The key that holds the number of the pass, from 1."
    )
    item_var: Identifier = Field("currentItem", description="forEach: the key that holds the item.")
    index_var: Identifier = Field(
        "currentIndex", description="forEach: the key that holds the item's index, from 0."
    )


_Standard = Annotated[StandardStep, Tag("<standard>")]
_Parallel = Annotated[ParallelStep, Tag("<parallel>")]
BodyStep = Annotated[
    _Standard | _Parallel,
    _by_key("type", "standard", expected="'parallel', or leave it out (loops do not nest)"),
]


class LoopStep(_AnyStep):
    """Repeats its body."""

    type: Literal["loop"] = Field(description="`loop` for a step that repeats others.")
    loop: LoopRule
    body: Annotated[
        Annotated[Text, Tag("<text>")] | Annotated[Some[BodyStep], Tag("<steps>")],
        _text_or("<steps>"),
    ] = Field(description="A list of steps, or the id of one top-level step.")
    function_definitions: Functions = ()


TopStep = Annotated[
    _Standard | _Parallel | Annotated[LoopStep, Tag("<loop>")],
    _by_key("type", "standard", expected="'loop' or 'parallel', or leave it out"),
]


class Preferences(StrictModel):
    """How the author suggests running the workflow. It does not affect a run."""

    recommended_autonomy: (
        Literal["guided", "full_auto_stop_on_user_deps", "full_auto_never_stop"] | None
    ) = Field(None, description="How often the agent should stop for its user.")
    recommended_risk_policy: Literal["conservative", "balanced", "aggressive"] | None = Field(
        None, description="How much risk the agent should take."
    )


class ExtensionPoint(StrictModel):
    """Text that a project may replace, written `{{wr.bindings.<slotId>}}` in a prompt."""

    slot_id: Annotated[str, Field(pattern=SLOT_ID), length(2, 64)] = Field(
        description="Its name in prompts and in .workrail/bindings.json."
    )
    purpose: Text256 = Field(description="What the text is used for.")
    default: Text128 = Field(description="The text, unless the project replaces it.")
    accepted_kinds: tuple[Literal["routine", "workflow"], ...] = Field(
        (), description="What the text should name. It is not checked."
    )


class Reference(StrictModel):
    """A document that the agent is pointed to at the start."""

    id: Annotated[str, Field(pattern=SLUG), length(2, 64)] = Field(
        description="Unique among the references."
    )
    title: Text128 = Field(description="The document's name, as the agent is shown it.")
    source: Text512 = Field(description="Its path, relative to `resolveFrom`.")
    purpose: Text512 = Field(description="Why the agent should read it.")
    authoritative: Flag = Field(description="Whether it binds the agent, or only informs it.")
    resolve_from: Literal["workspace", "package"] = Field(
        "workspace", description="The folder that `source` starts from."
    )


MetricsProfile = Literal["coding", "review", "research", "design", "ticket", "none"]


class Definition(StrictModel):
    """A workflow: steps that an agent is shown one at a time."""

    schema_: str = Field("", alias="$schema", description="For editors; otherwise ignored.")
    id: Annotated[str, Field(pattern=WORKFLOW_ID), length(3, 64)] = Field(
        description="Its identity, such as team.fix-bug, whatever the file is called."
    )
    name: Text128 = Field(description="A short name for listings.")
    description: Text512 = Field(description="What it does. Agents choose a workflow by this.")
    version: Annotated[str, Field(pattern=SEMVER)] = Field(
        description="A semantic version, such as 1.0.0."
    )
    steps: Some[TopStep] = Field(description="Shown to the agent one at a time, from the top.")
    tags: Annotated[Unique[Annotated[Text64, Field(pattern=SLUG)]], length(1, 8)] = Field(
        (),
        description="The groups that list it, such as coding. The default is the id's namespace.",
    )
    meta_guidance: Unique[Text256] = Field((), description="Rules shown at start and on resume.")
    preconditions: Unique[Text256] = Field(
        (),
        description="What must be true before a run, for people. Name the context that it needs.",
    )
    clarification_prompts: Unique[Text256] = Field(
        (), description="Questions to settle before a run, for people."
    )
    about: Text4096 | None = Field(None, description="A longer description, for people.")
    examples: Annotated[Unique[Annotated[str, length(10, 120)]], length(1, 6)] = Field(
        (), description="Goals that suit it, shown in listings."
    )
    recommended_preferences: Preferences | None = None
    validated_against_spec_version: Annotated[int, Field(strict=True, ge=1)] | None = Field(
        None, description="The version of the format that the author last checked it against."
    )
    model_tier: Tier | None = None
    metrics_profile: MetricsProfile = Field(
        "none", description="Which metrics_* context keys the agent is asked to report."
    )
    features: Unique[Text128] = Field(
        (), description="Built-in text to add to every step that has `promptBlocks`."
    )
    assessments: tuple[Assessment, ...] = Field(
        (), description="Judgements that steps can ask for with `assessmentRefs`."
    )
    extension_points: tuple[ExtensionPoint, ...] = Field(
        (), description="Text that a project may replace."
    )
    references: tuple[Reference, ...] = Field(
        (), description="Documents that the agent is pointed to at the start."
    )
    function_definitions: Functions = ()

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
