import pytest

from tests.workflows.building import CONTROL, RELEASE, define, loop, step, text_of
from workrail_actors.workflows.lint import warnings_of
from workrail_actors.workflows.loader import read_definition
from workrail_actors.yaml_files import dotted

CALL = {"templateId": "wr.templates.routine.probe"}
UNSTOPPABLE = {"kind": "artifact_contract", "contractRef": "wr.contracts.loop_control"}
STRICT = {"type": "contains", "value": "TODO", "message": "M", "condition": {"var": "strict"}}
SLOT = "{{wr.bindings.reviewer}}"


def test_a_valid_file_has_no_warnings():
    assert warnings_of(read_definition(RELEASE.read_text(), RELEASE.name)) == ()


@pytest.mark.parametrize(
    ("doubtful", "place"),
    [
        (step(runCondition={"var": "n", "gte": 1, "lte": 5}), "runCondition.lte"),
        (step(runCondition={"or": [{"equals": 1}]}), "runCondition.or[0]"),
        (step(runCondition={"var": "n", "equals": [1]}), "runCondition"),
        (step(requireConfirmation={"not": {"var": "a.b"}}), "requireConfirmation.not.var"),
        (step(templateCall=CALL, verification={"command": "make"}), "verification"),
        (
            step(templateCall=CALL, requireConfirmation=True, askForFiles=True),
            "requireConfirmation",
        ),
        (step(functionReferences=["gone()"]), "functionReferences[0]"),
        (
            loop({"type": "while", "conditionSource": UNSTOPPABLE}, step("inner")),
            "loop.conditionSource",
        ),
        (
            step(functionDefinitions=[{"name": "f", "definition": "F", "scope": "loop"}]),
            "functionDefinitions[0].scope",
        ),
        (step(validationCriteria=[{"type": "contains", "message": "M"}]), "validationCriteria[0]"),
        (step(validationCriteria={"not": STRICT}), "validationCriteria.not.condition"),
        (step(validationCriteria={"or": []}), "validationCriteria.or"),
        (step(validationCriteria={"not": {"and": []}}), "validationCriteria.not.and"),
        (
            step(validationCriteria=[{"type": "length", "min": 9, "max": 0, "message": "M"}]),
            "validationCriteria[0].min",
        ),
        (step(title=f"Ask {SLOT}"), "title"),
        (step(agentRole=f"You stand in for {SLOT}."), "agentRole"),
        (step(guidance=["Be brief.", f"Ask {SLOT}."]), "guidance[1]"),
        (step(prompt="{{ goal }}"), "prompt"),
        (step(verification={"command": "make {{target}}"}), "verification.command"),
        (loop({"type": "for", "count": 4}, step()), "loop.count"),
        (
            loop({"type": "while", "condition": {"var": "x"}}, step(outputContract=CONTROL)),
            "loop.condition",
        ),
        (
            loop(
                {"type": "for", "count": 1}, step(), requireConfirmation={"kind": "human_approval"}
            ),
            "requireConfirmation",
        ),
    ],
)
def test_a_setting_that_misleads_gives_one_warning(doubtful, place):
    assert [dotted(w.path) for w in warnings_of(define(doubtful))] == [f"steps[0].{place}"]


def test_criteria_that_notes_can_meet_gives_no_warning():
    exact = {"type": "length", "min": 9, "max": 9, "message": "M"}
    criteria = {"and": [STRICT, {"not": {"not": STRICT}}, {"not": exact}]}

    assert warnings_of(define(step(validationCriteria=criteria))) == ()


def test_a_key_written_twice_gives_one_warning():
    text = text_of(step(guidance=["a"])).replace('"guidance"', '"guidance": ["lost"], "guidance"')
    (warning,) = warnings_of(read_definition(text, "a.json"))
    assert warning.path == ("steps", 0, "guidance")
