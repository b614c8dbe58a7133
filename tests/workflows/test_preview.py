from pathlib import Path

import pytest

from tests.workflows.building import CONTROL, Run, build, loop, step
from workrail_actors.errors import UserError
from workrail_actors.workflows.preview import preview_run

EACH = {"type": "forEach", "items": "files", "itemVar": "file"}


def preview(workflow, unattended=False, **values):
    return preview_run(workflow, values, Path("/project"), unattended=unattended)


def test_each_prompt_is_the_one_that_a_real_run_shows():
    body = step("port", prompt="Port {{file}}.", verification={"command": "make"})
    risky = step("risky", runCondition={"var": "risk", "equals": "high"})
    workflow = build(step(), risky, loop(EACH, body), metaGuidance=["Be brief."])
    values = {"risk": "low", "files": [*"abcd"]}
    run, shown = Run(workflow, **values), []
    while run.pending:
        shown.append((run.pending, run.view().prompt))
        run.send()

    entries = preview(workflow, **values).entries

    assert [(each.step_id, each.text) for each in entries if each.kind == "step"] == shown
    briefing, skip, cap = (each for each in entries if each.kind != "step")
    assert "Be brief." in briefing.text
    assert (skip.step_id, skip.text.endswith('(risk is "low")')) == ("risky", True)
    assert "items left: 1" in cap.text


@pytest.mark.parametrize("deciding", [{}, {"outputContract": CONTROL}])
def test_a_loop_that_only_the_agent_can_end_is_shown_once(deciding):
    rule = {"type": "until", "condition": {"var": "done"}}

    result = preview(build(loop(rule, step("try"), step("judge", **deciding)), step()))

    assert result.path == ("try", "judge", "work")
    assert result.entries[0].text.startswith("Loop pass 1 of at most 3.")
    assert result.entries[2].text.startswith("Loop 'repeat' is shown once.")


def test_a_loop_that_tests_its_own_pass_number_is_walked_in_full():
    rule = {"type": "while", "condition": {"var": "currentIteration", "lte": 2}}

    assert preview(build(loop(rule, step()))).path == ("work", "work")


def test_an_unattended_preview_has_the_daemons_context_and_wording():
    only = step(runCondition={"var": "is_autonomous"}, verification={"command": "make"})

    assert preview(build(only)).path == ()
    assert "the host runs this" in preview(build(only), unattended=True).entries[0].text


def test_a_missing_list_is_refused_with_the_flag_that_gives_it():
    with pytest.raises(UserError, match=r"""it is not set\. .* --set 'files=\["a", "b"\]'\.$"""):
        preview(build(step("first"), loop(EACH, step())))
