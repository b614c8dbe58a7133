import json
import socket

import pytest

from tests.workflows.building import Run, build, problems, step
from workrail_actors.workflows import criteria
from workrail_actors.workflows.engine import Moved

EXPLOSIVE = "^(a|aa)+$"
FUSE = "a" * 80 + "!"
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def rule(kind, message="Wrong.", **fields):
    return {"type": kind, "message": message, **fields}


def has(word, **fields):
    return rule("contains", f"Say {word}.", value=word, **fields)


def blockers(rules, notes, **context):
    result = Run(build(step(validationCriteria=rules))).send(notes=notes, **context)
    return () if isinstance(result, Moved) else result.blockers


@pytest.mark.parametrize(
    ("rules", "passing", "failing"),
    [
        ([has("Yes")], "Yes.", "yes."),
        ([rule("length", min=2, max=2)], "\U0001f600", "\U0001f600a"),
        ([has("a"), has("b", condition={"var": "unset"})], "a", "b"),
        ({"or": [has("a"), {"and": [has("b"), has("c")]}]}, "bc", "b"),
        ({"not": has("TODO")}, "Done", "TODO"),
        ([rule("schema", schema={"uniqueItems": True})], "[1, true]", '[{"a": 1}, {"a": 1.0}]'),
        ([rule("schema", schema={"type": "object", "required": ["a"]})], '{"a":1}', "{}"),
        ([rule("schema", schema={"type": "array"})], '"[1]"', "[NaN]"),
        ([rule("schema", schema={"type": "string", "pattern": r"^\d$"})], '"1"', '"1\\n"'),
        (
            [
                rule(
                    "schema",
                    schema={"patternProperties": {"^x": {}}, "additionalProperties": False},
                )
            ],
            '{"xa":1}',
            '{"ya":1}',
        ),
        (
            [
                rule(
                    "schema",
                    schema={"$ref": "#/definitions/n", "definitions": {"n": {"minimum": 2}}},
                )
            ],
            "2",
            "1",
        ),
    ],
)
def test_rules_test_the_notes(rules, passing, failing):
    assert not blockers(rules, passing)
    assert [blocker.code for blocker in blockers(rules, failing)] == ["INVALID_REQUIRED_OUTPUT"]


@pytest.mark.parametrize(
    ("pattern", "flags", "passing", "failing"),
    [
        ("^b$", "m", "a\rb\n", "ab"),
        ("b$", "", "ab", "ab\n"),
        ("a.b", "", "a-b", "a\rb"),
        ("a.b", "gs", "a\nb", "ab"),
        (r"^\d\w\s$", "", "1_\xa0", "\u0661é "),
        (r"\bcaf\b", "", "café", "cafe"),
        ("é", "i", "É", "e"),
        (r"(?<q>['\x22]).\k<q>", "", '"a"', "'a\""),
        (r"^[^]\A[\w-.][[]$", "", "\nA-[", "\nA+["),
        (r"^[^\S\n]x{,2}$", "", " x{,2}", " xx"),
        (r"\p{Lu}\u{1F600}", "u", "É\U0001f600", "é\U0001f600"),
        ("b", "y", "ba", "ab"),
    ],
)
def test_a_pattern_means_what_it_does_in_javascript(pattern, flags, passing, failing):
    rules = [rule("regex", pattern=pattern, flags=flags)]
    assert not blockers(rules, passing)
    assert blockers(rules, failing)


def test_a_failed_composition_reports_the_messages_of_its_rules():
    (blocker,) = blockers({"and": [has("a"), {"or": [has("b"), has("c")]}]}, "x")
    assert all(f"Say {word}." in blocker.message for word in "abc")


def test_messages_without_a_full_stop_do_not_run_together():
    messages = "Name the cause", "Is it tested?", 'Say "done."', "Include:", "Give proof"
    (blocker,) = blockers([rule("contains", each, value="a") for each in messages], "x")
    assert blocker.message.endswith('Name the cause. Is it tested? Say "done." Include: Give proof')
    assert blocker.issues == messages


def test_an_agent_is_told_each_issue_once_whether_or_not_the_message_has_room():
    messages = [f"Rule {number} {'is long ' * 20}." for number in range(6)]
    (blocker,) = blockers([rule("contains", each, value="a") for each in messages], "x")
    assert messages[0] in blocker.message
    assert messages[-1] not in blocker.message
    assert [blocker.describe().count(each) for each in messages] == [1] * 6


def test_absent_notes_are_missing_output_too():
    assert [(b.code, b.pointer.get("contractRef")) for b in blockers([has("a")], "")] == [
        ("MISSING_REQUIRED_NOTES", None),
        ("MISSING_REQUIRED_OUTPUT", "wr.validationCriteria"),
    ]


@pytest.mark.parametrize(
    "broken",
    [
        rule("regex"),
        rule("regex", pattern="(a"),
        rule("regex", pattern="a)"),
        rule("regex", pattern="^*"),
        rule("regex", pattern="[a"),
        rule("regex", pattern="(?i)a"),
        rule("regex", pattern="a", flags="x"),
        rule("regex", pattern="((a{999}){999}){999}"),
        rule("regex", pattern="(" * 2000 + ")" * 2000),
        rule("schema"),
        rule("schema", schema={"type": "thing"}),
        rule("schema", schema={"items": {"pattern": "("}}),
        rule("schema", schema={"$ref": "#/nowhere"}),
    ],
)
def test_a_bad_pattern_or_schema_is_found_before_the_run(broken):
    (problem,) = problems(step(validationCriteria=[broken]))
    assert problem.path[:4] == ("steps", 0, "validationCriteria", 0)


@pytest.mark.parametrize(
    ("slow", "notes"),
    [
        (rule("regex", pattern=EXPLOSIVE), FUSE),
        (rule("schema", schema={"items": DRAFT_7 | {"pattern": EXPLOSIVE}}), json.dumps([FUSE])),
        (rule("schema", schema={"patternProperties": {EXPLOSIVE: {}}}), json.dumps({FUSE: 1})),
        (
            rule(
                "schema", schema={"additionalProperties": {}, "patternProperties": {EXPLOSIVE: {}}}
            ),
            json.dumps({FUSE: 1}),
        ),
        (rule("schema", schema={"items": {"allOf": [{"$ref": "#"}] * 9}}), "[" * 30 + "]" * 30),
    ],
)
def test_a_rule_that_would_run_for_ever_blocks_the_step_instead(slow, notes, monkeypatch):
    monkeypatch.setattr(criteria, "CRITERIA_SECONDS", 0.05)
    (blocker,) = blockers({"not": slow}, notes)
    assert "took over" in blocker.message


def test_a_schema_that_cannot_be_applied_is_not_worth_a_retry():
    (blocker,) = blockers([rule("schema", schema={"$ref": "#"})], "1")
    assert (blocker.code, blocker.retryable) == ("INVARIANT_VIOLATION", False)


def test_a_remote_ref_is_an_error_and_is_never_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        schema = {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"}
        (problem,) = problems(step(validationCriteria=[rule("schema", schema=schema)]))

        assert "none is fetched" in problem.cause
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
