import json

import jsonschema
import pytest

from workrail_actors.mcp.greeting import tool_list
from workrail_actors.mcp.tools import TOOLS, definitions


@pytest.mark.parametrize(
    "sent",
    [
        {"output": {"notesMarkdown": "N", "artifacts": [1]}, "context": {"k": 1}},
        {"notes": "N", "artifacts": [1], "contextVariables": {"k": 1}},
        {"output": '{"notesMarkdown": "N"}', "artifacts": [1], "contextVariables": '{"k": 1}'},
        {"notes": "N", "artifacts": [1], "context": '{"k": 1}', "intent": None, "output": None},
    ],
)
def test_every_spelling_of_an_advance_stores_the_same(agent, sent):
    assert agent.go(agent.start(), **sent)["kind"] == "ok"

    query = "SELECT notes, artifacts, body FROM mcp_nodes JOIN mcp_contexts c ON c.id = context"
    assert agent.sql(f"{query} WHERE parent") == [("N", "[1]", '{"goal": "Test", "k": 1}')]


@pytest.mark.parametrize(
    ("sent", "path", "says"),
    [
        ({"notes": "N", "output": {"notesMarkdown": "N"}}, "notes", "only one"),
        ({"context": {}, "contextVariables": {}}, "contextVariables", "only one"),
        ({"intent": "rehydrate", "notes": "N"}, "output", "stores nothing"),
        ({"ouput": {}}, "ouput", "Did you mean 'output'?"),
        ({"output": {"notesMarkdwn": "N"}}, "output.notesMarkdwn", "'notesMarkdown'?"),
        ({"output": {"notesMarkdown": ""}}, "output.notesMarkdown", "at least 1"),
        ({"notesMarkdown": "N"}, "notesMarkdown", "Send it as output.notesMarkdown."),
        ({"output": {"notes": "N"}}, "output.notes", "Send it as output.notesMarkdown."),
        ({"output": {"context": {"k": 1}}}, "output.context", "Send it as context, next to output"),
        ({"notes": "N", "artifacts": [{"n": float("inf")}]}, "output.artifacts", "JSON values"),
        ({"output": "Done."}, "output", "an object"),
        ({"context": "[1]"}, "context", "an object"),
        ({"intent": "skip"}, "intent", "'advance' or 'rehydrate'"),
        ({"workspacePath": "relative"}, "workspacePath", "absolute path"),
        ({"workspacePath": "/a\0b"}, "workspacePath", "absolute path"),
    ],
)
def test_a_wrong_argument_is_named_with_its_fix(agent, sent, path, says):
    failure = agent.go(agent.start(), **sent)

    assert (failure["code"], failure["retry"]) == ("VALIDATION_ERROR", {"kind": "not_retryable"})
    (error,) = failure["details"]["validationErrors"]
    assert error["path"] == path
    assert says in error["message"]
    assert "continueToken" in failure["details"]["correctTemplate"]


def test_start_ignores_an_unknown_argument_unless_it_stands_for_a_missing_one(agent):
    started = agent.start(contxt={"old": "client"})

    assert started["pending"]
    assert started["warnings"] == [
        "The argument 'contxt' is not known, and was ignored. Did you mean 'context'?"
    ]

    failure = agent.here("start_workflow", workflow_id="team.line", goal="Test")

    assert "'workflow_id'" in failure["message"]


@pytest.mark.parametrize("tool", TOOLS.values(), ids=TOOLS)
def test_a_tools_template_fits_both_its_schema_and_its_reader(tool):
    schema = tool.arguments_model.input_schema()

    jsonschema.validate(tool.arguments_model.template, schema)
    assert tool.arguments_model.read(tool.arguments_model.template)
    assert "$ref" not in json.dumps(schema)


def test_the_tool_list_stays_short():
    said = [
        [name, tool.description, tool.arguments_model.input_schema()]
        for name, tool in TOOLS.items()
    ]

    assert len(json.dumps(said)) < 3500


def test_the_tool_list_that_is_served_is_up_to_date():
    assert tool_list() == definitions(), "run scripts/mcp-tool-list"
