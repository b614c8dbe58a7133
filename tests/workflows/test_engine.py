import json

import pytest

from tests.workflows.building import CONTROL, STOP, Run, build, release, step
from workrail_actors.workflows.contracts import CONTRACTS
from workrail_actors.workflows.engine import Blocked, Moved

TWO = [step("one"), step("two")]


def codes(result):
    return [blocker.code for blocker in result.blockers] if isinstance(result, Blocked) else []


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_a_workflow_that_uses_most_of_the_format_runs_to_its_end():
    assert Run(release()).finish(packages=[{"name": "a"}]) == [
        "survey",
        "build",
        "build__verification",
        "reviews",
        "reviews__synthesis",
        "decide",
        "publish",
        "publish__audit",
    ]


def test_context_merges_shallowly_null_deletes_and_the_old_state_is_unchanged():
    run = Run(build(*TWO), a={"x": 1}, b=1, c=1)
    sent = {"y": 2}
    run.send(a=sent, b=None)
    sent.clear()

    assert run.state.context == {"a": {"y": 2}, "c": 1}
    assert run.started.state.context == {"a": {"x": 1}, "b": 1, "c": 1}


@pytest.mark.parametrize(
    "context",
    [
        {"__proto__": 1},
        {"eat_token": "x"},
        {"metrics_outcome": "fine"},
        {"metrics_outcome": ["success"]},
        {"x": "é" * 131_072},
        {"x": nested(64)},
        {"x": float("nan")},
    ],
)
def test_context_past_its_limits_is_refused(context):
    assert Run(build(*TWO)).send(**context).code == "VALIDATION_ERROR"


@pytest.mark.parametrize(
    "context", [{"metrics_outcome": None}, {"x": "x" * (262_144 - 8)}, {"x": nested(63)}]
)
def test_context_at_its_limits_is_taken(context):
    assert isinstance(Run(build(*TWO)).send(**context), Moved)


def test_an_unattended_agent_cannot_change_its_mode():
    moved = Run(build(*TWO), is_autonomous="true").send(is_autonomous=None)
    assert moved.state.context == {"is_autonomous": "true"}
    assert "is_autonomous" in moved.notices[0]


def test_a_blocked_attempt_is_counted_and_its_context_reaches_the_retry_and_its_gate():
    run = Run(build(step("one", requireConfirmation={"var": "risky"}), step("two")))

    blocked = run.send(notes=" \n", risky=True)
    assert codes(blocked) == ["MISSING_REQUIRED_NOTES"]
    assert blocked.blockers[0].pointer == {"kind": "workflow_step", "stepId": "one"}
    assert (run.pending, run.state.blocks) == ("one", 1)
    assert run.send().gate == "coordinator_eval"
    assert (run.pending, run.state.blocks) == ("two", 0)


@pytest.mark.parametrize(
    ("confirmation", "gate"),
    [
        (False, None),
        (True, "coordinator_eval"),
        ({}, "coordinator_eval"),
        ({"var": "unset"}, None),
        ({"kind": "human_approval"}, "human_approval"),
        ({"kind": "human_approval", "condition": {"var": "sent"}}, "human_approval"),
        ({"kind": "human_approval", "condition": {"var": "unset"}}, None),
    ],
)
def test_the_gate_is_judged_on_the_merged_context(confirmation, gate):
    assert Run(build(step(requireConfirmation=confirmation))).send(sent=1).gate == gate


@pytest.mark.parametrize(
    ("fields", "artifacts", "expected"),
    [
        ({"notesOptional": True}, [], []),
        ({"outputContract": CONTROL}, [{"kind": "other"}, 7, STOP], []),
        ({"outputContract": CONTROL}, [], ["MISSING_REQUIRED_OUTPUT"]),
        ({"outputContract": CONTROL}, [STOP | {"x": 1}, STOP], ["INVALID_REQUIRED_OUTPUT"]),
        ({"outputContract": CONTROL | {"required": False}}, [], []),
        (
            {"outputContract": CONTROL | {"required": False}},
            [STOP | {"decision": "halt"}],
            ["INVALID_REQUIRED_OUTPUT"],
        ),
    ],
)
def test_a_contract_replaces_notes_and_judges_the_first_of_its_kind(fields, artifacts, expected):
    assert codes(Run(build(step(**fields))).send(*artifacts, notes="")) == expected


@pytest.mark.parametrize("ref", CONTRACTS)
def test_each_contract_takes_the_example_that_it_shows_and_no_unknown_field(ref):
    run = Run(build(step(outputContract={"contractRef": ref})))
    example = json.loads(run.view().prompt.split("```json")[1].split("```")[0])

    assert "surplus" in run.send(example | {"surplus": 1}).blockers[0].message
    assert isinstance(run.send(example), Moved)


def test_a_malformed_artifact_gets_an_issue_for_each_field_and_a_bounded_message():
    ref = "wr.contracts.coding_handoff"
    artifact = CONTRACTS[ref].example | {"version": True, "filesChanged": ["é" * 301] * 15}
    (blocker,) = Run(build(step(outputContract={"contractRef": ref}))).send(artifact).blockers

    assert blocker.pointer == {"kind": "output_contract", "contractRef": ref}
    assert [issue.split(":")[0] for issue in blocker.issues[:2]] == ["version", "filesChanged[0]"]
    assert len(blocker.issues) == 16
    assert len(blocker.message.encode()) <= 512


def assessment(name):
    dimensions = [
        {"id": "Depth of it", "purpose": "p", "levels": ["low", "high"]},
        {"id": "reach", "purpose": "p", "levels": ["low", "ok", "OK"], "required": False},
    ]
    return {"id": name, "purpose": "p", "dimensions": dimensions}


def rated(depth, name=None, **more):
    named = {"assessmentId": name} if name else {}
    return {"kind": "wr.assessment", **named, "dimensions": {"Depth of it": depth, **more}}


def assessing(*refs, trigger=None, **fields):
    if trigger:
        effect = {"kind": "require_followup", "guidance": "Dig deeper."}
        fields["assessmentConsequences"] = [{"when": trigger, "effect": effect}]
    declared = [assessment("a"), assessment("b")]
    return Run(build(step(assessmentRefs=refs, **fields), assessments=declared))


def test_a_level_is_stored_in_its_declared_form_with_a_note():
    (assessed,) = assessing("a").send(rated({"level": " HIGH", "rationale": "Why."})).assessments
    assert [(r.level, r.rationale) for r in assessed.dimensions] == [("high", "Why.")]
    assert len(assessed.normalization_notes) == 1


@pytest.mark.parametrize(
    ("refs", "artifacts"),
    [
        ("a", []),
        ("a", [rated("high", "b"), rated("high", "a")]),
        ("a", [rated("middling")]),
        ("a", [rated(3)]),
        ("a", [rated("high", reach="Ok")]),
        ("a", [rated("high", unknown="low")]),
        ("a", [{"kind": "wr.assessment", "dimensions": {"reach": "low"}}]),
        ("ab", [rated("low", "a"), rated("high")]),
    ],
)
def test_an_invalid_assessment_blocks_and_no_consequence_is_judged(refs, artifacts):
    (blocker,) = assessing(*refs, trigger={"anyEqualsLevel": "low"}).send(*artifacts).blockers
    assert blocker.code == "INVALID_REQUIRED_OUTPUT"
    assert blocker.pointer["contractRef"] == "wr.contracts.assessment"


def test_a_consequence_fires_once_in_its_scope_until_the_level_is_gone():
    run = assessing("a", "b", trigger={"anyEqualsLevel": "low", "forAssessment": "b"})

    (blocker,) = run.send(rated("low", "b", reach="low"), rated("low", "a")).blockers
    assert (blocker.code, blocker.suggested_fix) == ("ASSESSMENT_FOLLOWUP_REQUIRED", "Dig deeper.")
    assert list(blocker.pointer.values()) == ["assessment_dimension", "b", "Depth of it"]
    assert isinstance(run.send(rated("high", "b"), rated("low", "a")), Moved)


def test_contract_assessments_and_criteria_are_all_enforced_together():
    rule = {"type": "contains", "value": "x", "message": "Say x."}
    run = assessing("a", outputContract=CONTROL, validationCriteria=[rule])
    assert [(b.code, b.pointer["contractRef"]) for b in run.send().blockers] == [
        ("INVALID_REQUIRED_OUTPUT", "wr.contracts.assessment"),
        ("INVALID_REQUIRED_OUTPUT", "wr.validationCriteria"),
        ("MISSING_REQUIRED_OUTPUT", "wr.contracts.loop_control"),
    ]
