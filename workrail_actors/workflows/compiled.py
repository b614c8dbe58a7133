"""A compiled workflow. It needs no other file, so a run can store (pin) its own copy."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from workrail_actors.workflows import definition
from workrail_actors.workflows.conditions import Condition, describe
from workrail_actors.workflows.contracts import LOOP_CONTROL
from workrail_actors.workflows.criteria import walk
from workrail_actors.workflows.prompts import TOKEN
from workrail_actors.workflows.shapes import Effort, ModelTier


class _Compiled(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Step(_Compiled):
    """A step as it is shown and checked, after routines and generated steps are expanded."""

    kind: Literal["step"]
    id: str
    title: str
    prompt: str = ""
    # All must hold: a step of a routine has its caller's and its own.
    conditions: tuple[Condition, ...] = ()
    fragments: tuple[definition.Fragment, ...] = ()
    agent_role: str | None = None
    guidance: tuple[str, ...] = ()
    model_tier: ModelTier | None = None
    effort: Effort | None = None
    gate: definition.Gate | None = None
    notes_optional: bool = False
    contract: definition.OutputContract | None = None
    criteria: definition.Criteria = ()
    assessment_refs: tuple[str, ...] = ()
    consequences: tuple[definition.Consequence, ...] = ()
    function_names: tuple[str, ...] = ()
    functions: tuple[definition.Function, ...] = ()
    delegations: tuple[definition.Delegation, ...] = ()
    # Set on the step that declares it. Never templated, so context values cannot reach a shell.
    verify_command: str | None = None
    # The same command, set on the generated "Verify" step if that has no prompt of its own.
    asks_to_run: str | None = None

    @property
    def controls_loop(self) -> bool:
        return self.contract is not None and self.contract.contract_ref == LOOP_CONTROL

    @property
    def needs_notes(self) -> bool:
        return not self.notes_optional and self.contract is None


class Loop(_Compiled):
    """A loop, with its body expanded."""

    kind: Literal["loop"]
    id: str
    title: str
    conditions: tuple[Condition, ...]
    rule: definition.LoopRule
    # What controls a `while` or an `until`; None when the loop-control artifact does.
    test: Condition | None
    body: tuple[Step, ...]
    functions: tuple[definition.Function, ...]

    @property
    def ending(self) -> str:
        """What ends a `while` or an `until`, in words."""
        return f"{self.rule.type} {describe(self.test)}" if self.test else "until a step says stop"

    @cached_property
    def reads_item_fields(self) -> bool:
        return any(f"{{{{{self.rule.item_var}." in step.prompt for step in self.body)


class PinnedReference(_Compiled):
    """A reference, with the path that it had at compile time, or None if it was missing."""

    declared: definition.Reference
    path: str | None


class Binding(_Compiled):
    """An extension point's default, and the project's override if it has one."""

    slot_id: str
    default: str
    override: str | None

    @property
    def value(self) -> str:
        return self.default if self.override is None else self.override


class Workflow(_Compiled):
    """The compiled workflow that the engine runs."""

    id: str
    name: str
    description: str
    version: str
    model_tier: ModelTier | None
    metrics_profile: definition.MetricsProfile
    meta_guidance: tuple[str, ...]
    assessments: dict[str, definition.Assessment]
    functions: tuple[definition.Function, ...]
    references: tuple[PinnedReference, ...]
    bindings: tuple[Binding, ...]
    steps: tuple[Annotated[Step | Loop, Field(discriminator="kind")], ...]

    def to_json(self) -> str:
        # In a condition, an absent `equals` differs from a null one.
        return self.model_dump_json(by_alias=True, exclude_unset=True)

    @classmethod
    def from_json(cls, text: str) -> "Workflow":
        return cls.model_validate_json(text)

    @cached_property
    def hash(self) -> str:
        return f"sha256:{hashlib.sha256(self.to_json().encode()).hexdigest()}"

    def all_steps(self) -> Iterator[Step]:
        """Every step in order, those of loop bodies included."""
        for node in self.steps:
            yield from node.body if isinstance(node, Loop) else (node,)

    @cached_property
    def readers(self) -> Mapping[str, int]:
        """For each context key, a bit mask of the top-level steps whose conditions read it."""
        readers: dict[str, int] = {}
        for index, step in enumerate(self.steps):
            for condition in step.conditions:
                for key in condition.variables:
                    readers[key] = readers.get(key, 0) | 1 << index
        return readers

    @cached_property
    def keys_read(self) -> frozenset[str]:
        """The context keys that any condition, loop, delegation or template reads."""
        loops = [node for node in self.steps if isinstance(node, Loop)]
        keys = {key for loop in loops for key in (loop.rule.items, loop.rule.count)}
        conditions = [each for loop in loops for each in (*loop.conditions, loop.test)]
        for step in self.all_steps():
            conditions += [*step.conditions, step.gate.condition if step.gate else None]
            conditions += (fragment.when for fragment in step.fragments)
            conditions += (item.run_condition for item in step.delegations)
            rules = (rule for _, rule in walk(step.criteria, ()))
            conditions += (rule.condition for rule in rules if isinstance(rule, definition.Rule))
            keys.update(key for item in step.delegations for key in item.context_mapping)
            for text in step.title, step.prompt, *(fragment.text for fragment in step.fragments):
                keys.update(path.partition(".")[0] for path in TOKEN.findall(text))
        keys.update(key for each in conditions if each for key in each.variables)
        return frozenset(key for key in keys if isinstance(key, str))

    @property
    def runs_commands(self) -> bool:
        """Whether any step has a verification command."""
        return any(step.verify_command for step in self.all_steps())

    def binding_drift(self, overrides: Mapping[str, str]) -> list[tuple[str, str, str]]:
        """Slot, pinned value and current value of each pinned override that has changed."""
        return [
            (binding.slot_id, binding.override, current)
            for binding in self.bindings
            if binding.override is not None
            and (current := overrides.get(binding.slot_id, binding.default)) != binding.override
        ]
