"""Chooses the next step: tests run conditions, and enters, repeats and ends loops."""

import math
from dataclasses import dataclass, replace

from workrail_actors.validation import type_name
from workrail_actors.workflows.compiled import Loop, Step, Workflow
from workrail_actors.workflows.conditions import Context, describe, holds
from workrail_actors.workflows.state import State, current_loop, with_loop_variables
from workrail_actors.workflows.values import clipped, compact, is_number


@dataclass(frozen=True, slots=True)
class SkippedStep:
    step_id: str
    reason: str


class MissingLoopInput(Exception):
    """A loop's count or list is missing from the context. The message says what to send."""

    def __init__(self, loop_id: str, key: str, wanted: str, found: str) -> None:
        self.key, self.wanted = key, wanted
        self.cause = (
            f"Loop {loop_id!r} needs the context key {key!r} to hold {wanted}, but {found}."
        )
        super().__init__(f"{self.cause} Send the same request again with {key!r} in its context.")


def select_next(
    workflow: Workflow, state: State, *, stop: bool
) -> tuple[State, tuple[str, ...], tuple[SkippedStep, ...]]:
    """The next state, with the notices and skips on the way. `stop` is the last loop decision."""
    search = _Search(state.context)
    loop = current_loop(workflow, state)
    position = search.in_loop(loop, state.loop_pass, state.body_index + 1, stop) if loop else None
    index, frontier, skipped, retest = state.index, state.frontier, state.skipped, state.retest
    # Equivalent to a scan from the first step, but retests a skipped step only on new input.
    while position is None and (retest or frontier < len(workflow.steps)):
        is_new = not retest
        index = frontier if is_new else _lowest_set_bit(retest)
        if is_new:
            frontier += 1
        retest &= ~(1 << index)
        node = workflow.steps[index]
        if not search.should_run(node, state.context, report=is_new):
            skipped |= 1 << index
            continue
        skipped &= ~(1 << index)
        position = search.enter(node) if isinstance(node, Loop) else (node, 0, 0)
    step, loop_pass, body_index = position or (None, 0, 0)
    state = replace(
        state,
        pending=step.id if step else None,
        index=index,
        loop_pass=loop_pass,
        body_index=body_index,
        frontier=frontier,
        skipped=skipped,
        retest=retest,
        blocks=0,
    )
    return state, tuple(search.notices), tuple(search.skips.values())


def _lowest_set_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


# A step, its pass and its index in the body.
_Position = tuple[Step, int, int]


class _Search:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.notices: list[str] = []
        self.skips: dict[str, SkippedStep] = {}

    def should_run(self, node: Step | Loop, context: Context, *, report: bool = True) -> bool:
        failed = next((c for c in node.conditions if not holds(c, context)), None)
        if failed and report and node.id not in self.skips:
            seen = ", ".join(
                f"{key} is {clipped(compact(context[key]), 60) if key in context else 'unset'}"
                for key in failed.variables
            )
            reason = f"its condition is false: {describe(failed)}" + (f" ({seen})" if seen else "")
            self.skips[node.id] = SkippedStep(node.id, reason)
        return failed is None

    def enter(self, loop: Loop) -> _Position | None:
        if not self._continues(loop, 0):
            self.skips[loop.id] = SkippedStep(loop.id, "the loop had nothing to repeat")
        return self.in_loop(loop, 0, 0, stop=False)

    def in_loop(self, loop: Loop, loop_pass: int, start: int, stop: bool) -> _Position | None:
        """The loop's next step from this point on, or None when the loop is over."""
        if stop and loop.rule.type in ("while", "until") and loop.test is None:
            return None
        while self._continues(loop, loop_pass):
            if loop_pass >= loop.rule.max_iterations:
                self.notices.append(self._limit_notice(loop))
                break
            context = with_loop_variables(loop, loop_pass, self._context)
            for index in range(start, len(loop.body)):
                if self.should_run(loop.body[index], context):
                    return loop.body[index], loop_pass, index
            loop_pass, start = loop_pass + 1, 0
        return None

    def _continues(self, loop: Loop, loop_pass: int) -> bool:
        if loop.rule.type in ("for", "forEach"):
            return loop_pass < self._passes_wanted(loop, loop_pass)
        if loop.test is None:
            return True
        context = with_loop_variables(loop, loop_pass, self._context)
        return holds(loop.test, context) == (loop.rule.type == "while")

    def _passes_wanted(self, loop: Loop, loop_pass: int) -> float:
        rule = loop.rule
        key = rule.count if rule.type == "for" else rule.items
        if not isinstance(key, str):
            return key or 0
        value = self._context.get(key)
        found = "it is not set" if value is None else f"its type is {type_name(value)}"
        if rule.type == "for":
            if is_number(value):
                return value
            wanted = "a number"
        elif not isinstance(value, list):
            wanted = "a list"
        elif loop_pass == 0 and value and loop.reads_item_fields and not isinstance(value[0], dict):
            wanted, found = "a list of objects", f"its first item's type is {type_name(value[0])}"
        else:
            return len(value)
        raise MissingLoopInput(loop.id, key, wanted, found)

    def _limit_notice(self, loop: Loop) -> str:
        cap = loop.rule.max_iterations
        notice = f"Loop {loop.id!r} ended at its cap of {cap} {'pass' if cap == 1 else 'passes'}"
        if loop.rule.type in ("while", "until"):
            return f"{notice}, before it was finished."
        left = math.ceil(self._passes_wanted(loop, cap)) - cap
        return f"{notice}; {'items' if loop.rule.type == 'forEach' else 'passes'} left: {left}."
