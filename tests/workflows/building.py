"""Small workflows for tests, and walking them."""

import json
from pathlib import Path

import pytest

from workrail_actors.workflows.compiler import compile_workflow
from workrail_actors.workflows.contracts import CONTRACTS
from workrail_actors.workflows.engine import Moved, Submission, advance, start
from workrail_actors.workflows.loader import read_definition
from workrail_actors.workflows.problems import InvalidWorkflow
from workrail_actors.workflows.render import render_step
from workrail_actors.workflows.state import pending_step

RELEASE = Path(__file__).with_name("fixtures") / "release.yml"
CONTROL = {"contractRef": "wr.contracts.loop_control"}
STOP = {"kind": "wr.loop_control", "decision": "stop"}
GO_ON = {"kind": "wr.loop_control", "decision": "continue"}


def step(step_id="work", **fields):
    prompt = {} if {"promptBlocks", "templateCall"} & fields.keys() else {"prompt": "Do it."}
    return {"id": step_id, "title": step_id.title(), **prompt, **fields}


def loop(rule, *body, loop_id="repeat", **fields):
    rule = {"maxIterations": 3, **rule}
    return {"id": loop_id, "type": "loop", "title": "Loop", "loop": rule, "body": body, **fields}


def parallel(*delegations, **fields):
    head = {"id": "fan-out", "type": "parallel", "title": "Fan out"}
    return {**head, "parallelDelegations": delegations, **fields}


def text_of(*steps, **fields):
    head = {"id": "sample", "name": "Sample", "description": "A sample.", "version": "1.0.0"}
    return json.dumps({**head, "steps": steps, **fields}, indent=1)


def define(*steps, **fields):
    return read_definition(text_of(*steps, **fields), "sample.json")


def compiled(definition, routines=None, bindings=None, files=()):
    return compile_workflow(
        definition,
        routine=(routines or {}).get,
        bindings=bindings or {},
        resolve_reference=lambda source, base: f"/{base}/{source}" if source in files else None,
    )


def build(*steps, routines=None, bindings=None, **fields):
    return compiled(define(*steps, **fields), routines, bindings)


def problems(*steps, **fields):
    with pytest.raises(InvalidWorkflow) as caught:
        build(*steps, **fields)
    return caught.value.problems


def release(**options):
    return compiled(read_definition(RELEASE.read_text(), RELEASE.name), **options)


class Run:
    def __init__(self, workflow, **context):
        self.workflow = workflow
        self.started = start(workflow, context)
        self.state = self.started.state

    @property
    def pending(self):
        return self.state.pending

    def view(self, unattended=False):
        return render_step(self.workflow, self.state, unattended=unattended)

    def send(self, *artifacts, notes="Done.", **context):
        result = advance(self.workflow, self.state, Submission(notes, artifacts, context))
        self.state = getattr(result, "state", self.state)
        return result

    def finish(self, notes=lambda step: "Done.", **context):
        """Give every step what it asks for, and return the ids of the steps shown."""
        shown = []
        while self.pending:
            step = pending_step(self.workflow, self.state)
            shown.append(self.view().step_id)
            result = self.send(*self._artifacts(step), notes=notes(step), **context)
            assert isinstance(result, Moved), result
        return shown

    def _artifacts(self, step):
        if step.contract:
            yield CONTRACTS[step.contract.contract_ref].example
        barred = {consequence.when.any_equals_level for consequence in step.consequences}
        for ref in step.assessment_refs:
            levels = {
                dimension.id: next(level for level in dimension.levels if level not in barred)
                for dimension in self.workflow.assessments[ref].dimensions
            }
            yield {"kind": "wr.assessment", "assessmentId": ref, "dimensions": levels}
