import pytest

from workrail_actors.agent.run_tools import TOOLS
from workrail_actors.workspace.tools.base import ToolFailure


@pytest.mark.parametrize(
    ("name", "advertised"),
    [
        ("continue_workflow", "notesMarkdown artifacts context intent"),
        ("report_issue", "kind severity summary context toolName command suggestedFix"),
        ("spawn_agent", "workflowId goal context agentConfig allowedTools agents"),
    ],
)
def test_a_schema_lists_only_the_arguments_that_the_model_needs(name, advertised):
    assert list(TOOLS[name].definition()["input_schema"]["properties"]) == advertised.split()


def test_only_calls_that_are_committed_with_their_result_are_rerun_after_a_crash():
    repeatable = [name for name, tool in TOOLS.items() if tool.repeatable]
    assert repeatable == ["continue_workflow", "spawn_agent", "ask_requester"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"goal": "g"}, "give workflowId and goal, or agents"),
        ({"agents": '[{"workflowId": "w", "goal": null}]'}, "agents.0.goal: Field required"),
        ({"agents": [{"workflowId": "w", "goal": "g"}] * 11}, "at most 10"),
    ],
)
def test_spawn_agent_needs_one_to_ten_complete_requests(arguments, reason):
    with pytest.raises(ToolFailure, match=reason):
        TOOLS["spawn_agent"].parse(arguments)
