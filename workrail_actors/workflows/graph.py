"""A workflow's steps, conditions and loops as a Mermaid flowchart."""

import re
from collections.abc import Sequence
from itertools import count

from workrail_actors.text import one_line
from workrail_actors.workflows.compiled import Loop, Step, Workflow
from workrail_actors.workflows.conditions import describe
from workrail_actors.workflows.values import coerced

# Edges that have no target yet: the node that each starts from, and its label.
_Ends = list[tuple[str, str]]


def mermaid(workflow: Workflow) -> str:
    chart = _Chart()
    start = chart.node("([{}])", workflow.name, [])
    chart.node("([{}])", "done", chart.chain(workflow.steps, [(start, "")]))
    return "\n".join(["flowchart TD", *chart.nodes, *chart.edges]) + "\n"


class _Chart:
    def __init__(self) -> None:
        # Edges come last, since Mermaid puts a node in the subgraph that first names it.
        self.nodes: list[str] = []
        self.edges: list[str] = []
        self._indent = "  "
        self._names = (f"n{number}" for number in count(1))

    def node(self, shape: str, label: str, ends: _Ends) -> str:
        name = next(self._names)
        self.nodes.append(f"{self._indent}{name}{shape.replace('{}', _quoted(label))}")
        self._link(ends, name)
        return name

    def chain(self, steps: Sequence[Step | Loop], ends: _Ends) -> _Ends:
        for step in steps:
            bypass: _Ends = []
            if step.conditions:
                nested = len(step.conditions) > 1
                test = " and ".join(describe(each, nested=nested) for each in step.conditions)
                choice = self.node("{{}}", test, ends)
                ends, bypass = [(choice, "yes")], [(choice, "no")]
            if isinstance(step, Loop):
                ends = self._loop(step, ends)
            else:
                shape = "[[{}]]" if step.delegations else "[{}]"
                ends = [(self.node(shape, _label(step), ends), "")]
            ends += bypass
        return ends

    def _loop(self, loop: Loop, ends: _Ends) -> _Ends:
        self.nodes.append(f"  subgraph {next(self._names)} [{_quoted(loop.title)}]")
        self._indent = "    "
        head = self.node("{{}}", f"{_rule(loop)} (at most {loop.rule.max_iterations})", ends)
        self._link(self.chain(loop.body, [(head, "pass")]), head)
        self._indent = "  "
        self.nodes.append("  end")
        return [(head, "leave")]

    def _link(self, ends: _Ends, target: str) -> None:
        for end, label in ends:
            arrow = f"-->|{label}|" if label else "-->"
            self.edges.append(f"  {end} {arrow} {target}")


def _label(step: Step) -> str:
    marks = [item.workflow_id for item in step.delegations]
    if step.verify_command:
        marks.append(f"verify: {step.verify_command}")
    if step.gate:
        when = f" if {describe(step.gate.condition)}" if step.gate.condition else ""
        marks.append(("approval" if step.gate.kind == "human_approval" else "confirm") + when)
    return f"{step.title} ({'; '.join(marks)})" if marks else step.title


def _rule(loop: Loop) -> str:
    rule = loop.rule
    if rule.type == "for":
        return f"{coerced(rule.count)} times"
    if rule.type == "forEach":
        return f"for each of {rule.items}"
    return loop.ending


def _quoted(label: str) -> str:
    """The label in quotes, with Mermaid's and HTML's special characters escaped."""
    text = one_line(label).replace('"', "'") or "-"
    return '"' + re.sub(r"[#&<>`%$\\]", lambda found: f"#{ord(found[0])};", text) + '"'
