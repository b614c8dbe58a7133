"""Choosing the next step."""

import math
from dataclasses import dataclass, replace

from workrail_actors.workflows.compiled import Loop, Step, Workflow
from workrail_actors.workflows.conditions import Context, describe, holds
from workrail_actors.workflows.state import State, current_loop, with_loop_variables
from workrail_actors.workflows.values import clipped, compact, is_number, type_name


@dataclass(frozen=True, slots=True)
class SkippedStep:
    step_id: str
    reason: str


@dataclass(frozen=True, slots=True)
class Selected:
    state: State
    notices: tuple[str, ...]
    skipped: tuple[SkippedStep, ...]


class MissingLoopInput(Exception):
    """Its message names the context key, and says what to send."""


def select_next(workflow: Workflow, state: State, *, stop: bool = False) -> Selected:
    """The state after the pending step, if any. `stop` is that step's loop decision."""
    search = _Search(state.context)
    loop = current_loop(workflow, state)
    spot = search.in_loop(loop, state.loop_pass, state.body_index + 1, stop) if loop else None
    index, frontier, skipped, retest = state.index, state.frontier, state.skipped, state.retest
    # A scan from the top, less the steps whose answer cannot have changed.
    while spot is None and (retest or frontier < len(workflow.steps)):
        is_new = not retest
        index = frontier if is_new else (retest & -retest).bit_length() - 1
        frontier += is_new
        retest &= ~(1 << index)
        node = workflow.steps[index]
        if not search.admits(node, state.context, report=is_new):
            skipped |= 1 << index
            continue
        skipped &= ~(1 << index)
        spot = search.enter(node) if isinstance(node, Loop) else (node, 0, 0)
    step, loop_pass, body_index = spot or (None, 0, 0)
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
    return Selected(state, tuple(search.notices), tuple(search.skips.values()))


# A step, its pass and its index in the body.
_Position = tuple[Step, int, int]


class _Search:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.notices: list[str] = []
        self.skips: dict[str, SkippedStep] = {}

    def admits(self, node: Step | Loop, context: Context, *, report: bool = True) -> bool:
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
        if not self._goes_on(loop, 0):
            self.skips[loop.id] = SkippedStep(loop.id, "the loop had no pass to make")
        return self.in_loop(loop, 0, 0, stop=False)

    def in_loop(self, loop: Loop, loop_pass: int, start: int, stop: bool) -> _Position | None:
        """The loop's next step from this point on, or None when the loop is over."""
        if stop and loop.rule.type in ("while", "until") and loop.test is None:
            return None
        while self._goes_on(loop, loop_pass):
            if loop_pass >= loop.rule.max_iterations:
                self.notices.append(self._cap_notice(loop))
                break
            context = with_loop_variables(loop, loop_pass, self._context)
            for index in range(start, len(loop.body)):
                if self.admits(loop.body[index], context):
                    return loop.body[index], loop_pass, index
            loop_pass, start = loop_pass + 1, 0
        return None

    def _goes_on(self, loop: Loop, loop_pass: int) -> bool:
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
        raise MissingLoopInput(
            f"Loop {loop.id!r} needs the context key {key!r} to hold {wanted}, but {found}. "
            f"Send the same request again with {key!r} in its context."
        )

    def _cap_notice(self, loop: Loop) -> str:
        cap = loop.rule.max_iterations
        notice = f"Loop {loop.id!r} ended at its cap of {cap} {'pass' if cap == 1 else 'passes'}"
        if loop.rule.type in ("while", "until"):
            return f"{notice}, before it was finished."
        left = math.ceil(self._passes_wanted(loop, cap)) - cap
        return f"{notice}; {'items' if loop.rule.type == 'forEach' else 'passes'} left: {left}."
