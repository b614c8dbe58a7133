import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from tests.workflows.building import (
    CONTROL,
    RELEASE,
    Run,
    compiled,
    define,
    loop,
    parallel,
    problems,
    release,
    step,
    text_of,
)
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.document import Document
from workrail_actors.workflows.graph import mermaid
from workrail_actors.workflows.lint import warnings_of
from workrail_actors.workflows.loader import read_definition
from workrail_actors.workflows.problems import InvalidWorkflow
from workrail_actors.workflows.schema import SCHEMA_FILE, json_schema
from workrail_actors.yaml_files import dotted

ONCE = {"type": "for", "count": 1}
DIMENSION = {"id": "d", "purpose": "p", "levels": ["low", "high"]}
PARAMETER = {"name": "n", "type": "number", "required": True, "enum": [1]}
DECLARED = {
    "assessments": [{"id": "a", "purpose": "p", "dimensions": [DIMENSION]}],
    "functionDefinitions": [{"name": "f", "definition": "F", "parameters": [PARAMETER]}],
}
RELEASE_JSON = json.dumps(Document(RELEASE.read_text(), RELEASE.name).values(), indent="\t")


def refusal(text, origin):
    with pytest.raises(InvalidWorkflow) as caught:
        read_definition(text, origin)
    return caught.value


def consequences(*triggers):
    effect = {"kind": "require_followup", "guidance": "Again."}
    return {"assessmentConsequences": [{"when": when, "effect": effect} for when in triggers]}


def calling(**args):
    return step(functionCalls=[{"name": "f", "args": args}])


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        (RELEASE_JSON, "r.json"),
        ("\ufeff" + RELEASE_JSON.replace("\n", "\r\n"), "r.json"),
        (RELEASE_JSON.replace('"maxIterations": 5', '"maxIterations": 5.0'), "r.json"),
        ("\ufeff" + RELEASE.read_text().replace("\n", "\r\n"), "R.YAML"),
    ],
    ids=["json", "windows json", "5.0", "windows yaml"],
)
def test_the_same_workflow_reads_alike_however_it_is_saved(text, origin):
    assert compiled(read_definition(text, origin)).hash == release().hash


def test_yaml_anchors_and_merges_work():
    text = """{id: abc, name: n, description: d, version: 1.0.0, steps: [
        &one {id: one, title: T, prompt: P, notesOptional: &yes true}, {<<: *one, id: two}]}"""
    second = read_definition(text, "a.yml").steps[1]
    assert (second.id, second.prompt, second.notes_optional) == ("two", "P", True)


def test_every_error_comes_at_once_with_its_line_cause_and_fix():
    error = refusal(
        """\
id: broken
name: Broken
description: Several mistakes.
version: "1.0"
steps:
  - id: one
    title: One
    promt: Do it.
    outputContract: {contractRef: wr.contracts.loop_contrl}
  - id: one
    type: loop
    loop: {type: for, maxIterations: 1}
    body:
      - {id: Inner, title: Inner, prompt: Go.}
""",
        "broken.yml",
    )
    assert error.workflow_id == "broken"
    assert str(error).splitlines() == [
        "broken.yml:4: version: '1.0' has the wrong form. Use three numbers, such as 1.0.0.",
        "broken.yml:8: steps[0].promt: This key is not known here. Did you mean 'prompt'?",
        "broken.yml:9: steps[0].outputContract.contractRef: 'wr.contracts.loop_contrl' is not a "
        "contract. Did you mean 'wr.contracts.loop_control'?",
        "broken.yml:10: steps[1].title: This key is required. Add it.",
        "broken.yml:10: steps[1].id: The id 'one' is used twice. Rename one of them.",
        "broken.yml:12: steps[1].loop: A `for` loop needs `count`. Add it.",
        "broken.yml:14: steps[1].body[0].id: 'Inner' has the wrong form. "
        "Use only lower-case letters, digits and -.",
    ]


@pytest.mark.parametrize("name", ["team.x", "a.review", "team.2fa"])
def test_an_id_with_a_bad_part_is_told_the_rule_that_it_breaks(name):
    text = json.dumps(json.loads(text_of(step("one"))) | {"id": name})
    assert "starts with a letter and has at least two characters." in str(refusal(text, "a.json"))


def test_an_error_in_json_has_its_line_whatever_the_strings_before_it_hold():
    text = text_of(step("one", prompt='",\n{[ \\', guidance=[]), step("two", guidance=["a", 7]))
    (problem,) = refusal(text, "a.json").problems
    assert text.splitlines()[problem.line - 1].strip() == "7"


@pytest.mark.parametrize(
    ("steps", "place"),
    [
        ([], ""),
        (["text"], "[0]"),
        ([step(type="lop")], "[0].type"),
        ([step("ab")], "[0].id"),
        ([step(prompt=None)], "[0].prompt"),
        ([step(prompt="x" * 8193)], "[0].prompt"),
        ([step(notesOptional="true")], "[0].notesOptional"),
        ([step(notes_optional=True)], "[0].notes_optional"),
        ([step(runCondition={"var": "x", "matches": "a"})], "[0].runCondition.matches"),
        ([step(runCondition={"var": "x", "gt": "1"})], "[0].runCondition.gt"),
        ([{"id": "work", "title": "T"}], "[0]"),
        ([step(prompt="P", promptBlocks={"goal": "G"})], "[0]"),
        ([step(promptBlocks={"verify": []})], "[0].promptBlocks"),
        (
            [step(promptBlocks={"goal": [{"kind": "ref", "refId": "x"}]})],
            "[0].promptBlocks.goal[0].refId",
        ),
        ([step(prompt="{{wr.refs.memory_usage}}")], "[0].prompt"),
        ([step(prompt="{{wr.bindings.gone}}")], "[0].prompt"),
        ([step(promptFragments=[{"id": "a", "text": "{{wr.x}}"}])], "[0].promptFragments[0].text"),
        ([step(promptFragments=[{"id": "a", "text": "T"}] * 2)], "[0].promptFragments[1].id"),
        ([step(templateCall={"templateId": "probe"})], "[0].templateCall.templateId"),
        ([step(audit={})], "[0].audit"),
        ([step(validationCriteria={"and": [], "or": []})], "[0].validationCriteria"),
        ([step(), loop(ONCE, step())], "[1].body[0].id"),
        ([loop(ONCE, loop(ONCE, step(), loop_id="inner"))], "[0].body[0].type"),
        ([loop(ONCE, body="repeat")], "[0].body"),
        ([loop(ONCE, body="gone")], "[0].body"),
        ([loop(ONCE, body="work"), step(runCondition={})], "[1].runCondition"),
        ([loop(ONCE, body="work"), step(title="")], "[1].title"),
        ([loop({"type": "while"}, step())], "[0].loop"),
        ([loop({"type": "forEach"}, step())], "[0].loop"),
        ([loop(ONCE | {"maxIterations": 1001}, step())], "[0].loop.maxIterations"),
        ([loop({"type": "for", "count": 0}, step())], "[0].loop.count"),
        ([parallel({"workflowId": "a"}, {"workflowId": "a"})], "[0].parallelDelegations[1]"),
        ([step(assessmentRefs=["gone"])], "[0].assessmentRefs[0]"),
        ([step(**consequences({"anyEqualsLevel": "low"}))], "[0].assessmentConsequences"),
        (
            [step(assessmentRefs=["a"], **consequences({"anyEqualsLevel": "mid"}))],
            "[0].assessmentConsequences[0].when.anyEqualsLevel",
        ),
        (
            [step(assessmentRefs=["a"], **consequences(*[{"anyEqualsLevel": "low"}] * 2))],
            "[0].assessmentConsequences[1].when",
        ),
        (
            [
                step(
                    assessmentRefs=["a"],
                    **consequences({"anyEqualsLevel": "low", "forAssessment": "b"}),
                )
            ],
            "[0].assessmentConsequences[0].when.forAssessment",
        ),
        ([step(functionCalls=[{"name": "g", "args": {}}])], "[0].functionCalls[0].name"),
        ([calling()], "[0].functionCalls[0].args.n"),
        ([calling(n=True)], "[0].functionCalls[0].args.n"),
        ([calling(n=2)], "[0].functionCalls[0].args.n"),
    ],
)
def test_one_mistake_gives_one_error_at_its_place(steps, place):
    assert [dotted(problem.path) for problem in problems(*steps, **DECLARED)] == [f"steps{place}"]


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "origin", "said"),
    [
        (" \n", "a.json", "empty"),
        ("[]", "a.json", "not a workflow"),
        ('{\n"id": "a"\n"name": "b"}', "a.json", "a.json:3: Not valid JSON"),
        ('{"id": NaN}', "a.json", "not a JSON value"),
        ('{"id": ' + "9" * 5000 + "}", "a.json", "cannot be read"),
        ('{"a":' + "[" * 70 + "]" * 70 + "}", "a.json", "nested"),
        ("[" * 200_000, "a.json", "nested"),
        (" " * 1_000_001, "a.json", "1,000,000 bytes"),
        ("id: a\nid: b", "a.yml", "a.yml:2: Not valid YAML"),
        ("id: a\nname: {{goal}}", "a.yml", "starts with"),
        ("id: a\nversion: 2026-01-31", "a.yml", "a.yml:2: version"),
        ("id: !!python/name:os.getcwd x", "a.yml", "not a JSON value"),
        ("- " * 5000, "a.yml", "nested"),
        (ALIASES, "a.yml", "aliases"),
        ('{"\\u001b[2J": 1}', "a.json", "\\x1b[2J"),
    ],
    ids=range(15),
)
def test_a_file_that_is_not_a_workflow_is_refused_with_the_cause(text, origin, said):
    assert said in str(refusal(text, origin))


def test_the_step_limit_is_exact():
    assert len(define(*(step(f"s-{n}") for n in range(10_000))).steps) == 10_000
    assert "10,000 steps" in problems(*(step(f"s-{n}") for n in range(10_001)))[0].cause


def test_the_shipped_schema_is_current():
    stale = "run: python -m workrail_actors.workflows.schema"
    assert json.loads(SCHEMA_FILE.read_text()) == json_schema(), stale


def spots(value):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        yield from spots(value[key])


JUNK = [
    None,
    True,
    0,
    1.5,
    "",
    "loop",
    "survey",
    "<x>",
    [],
    [1],
    [{}],
    {},
    {"type": []},
    {"<a>": 1},
]


@settings(max_examples=150)
@given(st.data())
def test_a_damaged_file_never_crashes_the_reader_and_the_schema_agrees(data):
    values = json.loads(RELEASE_JSON)
    for _ in range(data.draw(st.integers(1, 3))):
        found = list(spots(values))
        holder, key = found[data.draw(st.integers(0, 9999)) % len(found)]
        if data.draw(st.booleans()):
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(data.draw(st.sampled_from(JUNK))))

    try:
        definition = read_definition(json.dumps(values), "a.json")
        warnings_of(definition)
        mermaid(compiled(definition))
    except InvalidWorkflow as error:
        found = error.problems
    else:
        found = None
    if found is None:
        Draft202012Validator(json_schema()).validate(values)
    else:
        assert found
        assert all(problem.path and problem.cause and problem.fix for problem in found)


def test_a_bad_routine_call_is_reported_together_with_the_other_errors():
    call = step(templateCall={"templateId": "wr.templates.routine.gone"}, typo=1)
    with pytest.raises(InvalidWorkflow) as caught:
        read_definition(text_of(call), "a.json", routine={}.get)
    assert [problem.path[-1] for problem in caught.value.problems] == ["templateId", "typo"]


def test_a_file_nested_to_the_limit_is_pinned_and_runs():
    condition, criteria = {"var": "unset"}, {"type": "length", "message": "M"}
    for _ in range(60):
        condition, criteria = {"not": condition}, {"not": criteria}
    definition = define(step(runCondition=condition), step("deep", validationCriteria=criteria))
    assert Run(Workflow.from_json(compiled(definition).to_json())).finish() == ["deep"]


@pytest.mark.parametrize(
    ("fields", "example"),
    [
        ({"verification": "pytest -q"}, {"command": "pytest -q"}),
        ({"outputContract": CONTROL["contractRef"]}, CONTROL),
        ({"promptBlocks": "Do it."}, {"goal": "Do it."}),
        ({"runCondition": "risk == high"}, {"var": "risk", "equals": "high"}),
        ({"audit": True}, {"prompt": "..."}),
    ],
)
def test_a_value_that_should_be_an_object_gets_an_example_that_is_valid(fields, example):
    (problem,) = problems(step(**fields))

    assert problem.fix == f"Write an object, such as {json.dumps(example)}."
    assert define(step(**dict.fromkeys(fields, example)))


def test_the_schema_describes_every_key_and_completes_contract_ids():
    schema = json_schema()
    models = {"Workflow": schema, **schema["$defs"]}
    keys = {(name, k): v for name, m in models.items() for k, v in m.get("properties", {}).items()}

    assert [place for place, key in keys.items() if not key.get("description")] == []
    assert "wr.contracts.review_verdict" in keys["OutputContract", "contractRef"]["enum"]
