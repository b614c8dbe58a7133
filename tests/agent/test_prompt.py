from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from workrail_actors.agent import prompt
from workrail_actors.demo.model import call, violation
from workrail_actors.llm import conversation
from workrail_actors.store.progress import StepRecord
from workrail_actors.store.transcripts import Message


def system(**parts):
    plain = {"bounds": "Bounds.", "steps": [], "soul": "Soul.", "workspace": Path("/w")}
    return prompt.system_prompt(**plain | {"instructions": {}, "reference_urls": []} | parts)


def step(notes):
    return StepRecord("id", "Title", notes, (), True, 0)


def test_the_system_prompt_has_its_headings_in_order():
    text = system(instructions={"AGENTS.md": "Tabs."}, reference_urls=["https://example.com"])

    assert [line[3:] for line in text.splitlines() if line.startswith("## ")] == [
        *("What you are", "Your oracle", "Self-directed reasoning", "Your tools"),
        *("Execution contract", "The workflow is the contract"),
        *("Silent failure is the worst outcome", "Tools are your hands, not your voice"),
        *("You don't have a user", "Agent Rules and Philosophy", "Workspace: /w"),
        *("Workspace Context (from AGENTS.md / CLAUDE.md)", "Reference documents"),
    ]


def test_instruction_files_share_32_kib_and_are_cut_between_characters():
    text = system(instructions={"a": "x" * 32_767, "b": "é" * 9, "c": "dropped"})

    assert text.endswith("### b\n\n\n[Cut at 32 KiB. Read the instruction files for the rest.]")


def test_long_notes_are_shortened_before_short_ones_are_touched():
    steps = [step("short and whole"), step("a" * 100_000), step("b" * 20_000)]
    parts = {"context": {}, "files": [], "briefing": "", "summary": "", "operator_messages": []}

    text = prompt.first_message(goal="g", steps=steps, step="Now.", **parts)

    assert "short and whole" in text
    assert "b" * 20_000 in text
    assert 59_000 < len(text) < 61_000


@given(
    st.lists(st.lists(st.integers(0, 5000), min_size=1, max_size=4), min_size=1, max_size=30),
    st.integers(100, 20_000),
)
def test_an_abridged_conversation_is_one_that_the_api_takes(sizes, budget):
    messages = []
    for turn in sizes:
        calls = [call("Bash", command="c" * size) for size in turn]
        messages.append(Message("assistant", calls))
        messages += [conversation.result_message(c, c["input"]["command"], False) for c in calls]

    kept = conversation.abridged(messages, budget)

    head = [conversation.text_message(role, "text") for role in ("system", "user")]
    request = conversation.RequestBuilder([*head, *kept]).body() | {
        "model": "m",
        "max_tokens": 1,
        "tools": [{}],
    }
    assert violation(request) is None
    assert kept[-1].content[0]["tool_use_id"] == messages[-1].content[0]["tool_use_id"]


def test_the_scripted_model_refuses_a_call_with_no_result():
    messages = [{"role": "user", "content": "go"}, {"role": "assistant", "content": [call("Bash")]}]
    request = {"model": "m", "max_tokens": 1, "tools": [{}]}

    for last in [], [{"role": "user", "content": "no result"}]:
        assert "need one tool_result" in violation(request | {"messages": messages + last})


def test_the_recap_of_finished_steps_is_left_out_until_there_is_one():
    assert "workrail_session_state" not in system()
    assert "<workrail_session_state>\nid: Found it.\n</" in system(steps=[step("Found it.")])
