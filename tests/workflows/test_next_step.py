import pytest

from tests.workflows.building import CONTROL, GO_ON, STOP, Run, build, loop, step
from workrail_actors.workflows import next_step
from workrail_actors.workflows.engine import Refused, start

BY_ARTIFACT = {"conditionSource": {"kind": "artifact_contract", **CONTROL}}
EACH = {"type": "forEach", "items": "files"}


def test_a_skipped_step_is_recorded_once_and_runs_later_if_its_condition_turns_true():
    late = step("late", runCondition={"var": "size", "equals": "large"})
    run = Run(build(late, step("one"), step("two"), step("three")), size="small")

    (skip,) = run.started.skipped
    assert skip.step_id == "late"
    assert 'size == "large" (size is "small")' in skip.reason
    assert run.send(size="medium").skipped == ()
    run.send(size="large")
    assert run.finish(size="large") == ["late", "three"]


def test_a_run_with_no_step_to_show_is_complete_at_its_start():
    run = Run(build(step(runCondition={"var": "never"})))
    assert run.pending is None
    assert run.send().code == "PRECONDITION_FAILED"


@pytest.mark.parametrize(("count", "passes"), [(2, 2), (1.5, 2), ("n", 1), ("zero", 0)])
def test_a_for_loop_counts(count, passes):
    workflow = build(loop({"type": "for", "count": count}, step()))
    assert Run(workflow, n=1, zero=0).finish() == ["work"] * passes


def test_loop_variables_are_shown_but_never_stored_also_with_a_named_body():
    prompt = "{{file}} {{currentIndex}} {{currentIteration}}"
    each = loop(EACH | {"itemVar": "file"}, body="work")
    run = Run(build(step(prompt=prompt), each), files=["a", "b"], file="outer")

    assert "a 0 1" in run.view().prompt
    run.send()
    assert "b 1 2" in run.view().prompt
    run.send()
    assert run.pending is None
    assert run.state.context == {"files": ["a", "b"], "file": "outer"}


def test_the_cap_ends_a_loop_and_says_how_many_items_are_left():
    run = Run(build(loop(EACH | {"maxIterations": 1}, step())), files=[1, 2, 3])
    (notice,) = run.send().notices
    assert "items left: 2" in notice
    assert run.pending is None


@pytest.mark.parametrize(("decision", "notices"), [(GO_ON, 1), (STOP, 0)])
def test_the_cap_is_mentioned_only_if_it_overrode_a_decision(decision, notices):
    run = Run(build(loop({"type": "while", "maxIterations": 1, **BY_ARTIFACT}, step())))
    assert len(run.send(decision).notices) == notices


@pytest.mark.parametrize(("kind", "before", "after"), [("while", 1, 0), ("until", 0, 1)])
def test_a_condition_is_tested_before_the_first_pass_and_after_every_step(kind, before, after):
    rule = {"type": kind, "condition": {"var": "flag"}}
    workflow = build(loop(rule, step("one"), step("two")), step("end"))
    assert Run(workflow, flag=after).finish() == ["end"]
    assert Run(workflow, flag=before).finish(flag=after) == ["one", "end"]


def test_a_body_step_skipped_in_a_pass_waits_for_the_next():
    body = step("one", runCondition={"var": "go"}), step("two")
    run = Run(build(loop({"type": "for", "count": 2}, *body)))
    assert run.finish(go=True) == ["two", "one", "two"]


def test_a_loops_own_condition_is_tested_at_entry_only():
    workflow = build(loop({"type": "for", "count": 2}, step(), runCondition={"var": "go"}))
    assert Run(workflow, go=True).finish(go=False) == ["work", "work"]


@pytest.mark.parametrize("kind", ["while", "until"])
@pytest.mark.parametrize(
    ("artifacts", "pending"),
    [
        ([STOP], None),
        ([], "work"),
        ([STOP, GO_ON], "work"),
        ([GO_ON, STOP | {"loopId": "other"}, GO_ON | {"typo": 1}, "junk"], None),
        ([STOP | {"typo": 1}], "work"),
    ],
)
def test_the_last_valid_decision_of_an_advance_counts(kind, artifacts, pending):
    run = Run(build(loop({"type": kind, **BY_ARTIFACT}, step())))
    run.send(*artifacts)
    assert run.pending == pending


def test_a_stop_applies_only_to_the_loop_of_the_step_that_sent_it():
    rule = {"type": "while", **BY_ARTIFACT}
    run = Run(build(step(), loop(rule, step("one")), loop(rule, step("two"), loop_id="again")))
    assert [run.send(STOP).state.pending for _ in range(3)] == ["one", "two", None]


def test_a_loop_control_step_overrides_a_condition_but_not_a_condition_source():
    decide, never = step(outputContract=CONTROL), {"var": "never"}
    source = {"kind": "context_variable", "condition": never}
    assert Run(build(loop({"type": "while", "condition": never}, decide))).pending == "work"
    assert Run(build(loop({"type": "while", "conditionSource": source}, decide))).pending is None


@pytest.mark.parametrize(
    ("rule", "bad", "good"),
    [
        (EACH, None, [{}]),
        (EACH, "a,b", [{}]),
        (EACH, ["not an object"], [{"path": "a"}]),
        ({"type": "for", "count": "files"}, "2", 2),
        ({"type": "for", "count": "files"}, True, 1),
    ],
)
def test_bad_loop_input_is_refused_by_name_and_can_be_sent_again(rule, bad, good):
    each = loop(rule, step(prompt="{{currentItem.path}}"))
    run = Run(build(step("first"), each))

    refused = run.send(files=bad)
    assert refused.code == "PRECONDITION_FAILED"
    assert "'files'" in refused.message
    assert run.send(files=good).state.pending == "work"
    assert isinstance(start(build(each), {"files": bad}), Refused)


def test_a_late_advance_tests_no_more_conditions_than_an_early_one(monkeypatch):
    steps = [step(f"s-{n}", runCondition={"var": "on" if n % 2 else "off"}) for n in range(2002)]
    run, tested, holds = Run(build(*steps), on=True), [], next_step.holds
    monkeypatch.setattr(next_step, "holds", lambda *given: tested.append(1) or holds(*given))

    for turn in range(1000):
        run.send(turn=turn)
        assert len(tested) == 2 * (turn + 1)


def test_the_state_does_not_grow_with_the_run():
    run = Run(build(*(step(f"s-{n}") for n in range(1001))))
    sizes = [len(run.send().state.to_json()) for _ in range(1000)]
    assert sizes[-1] - sizes[19] == 6  # three counters went from two digits to four
