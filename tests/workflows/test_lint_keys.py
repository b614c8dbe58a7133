import pytest

from tests.workflows.building import define, loop, parallel, step
from workrail_actors.workflows.lint_keys import key_warnings
from workrail_actors.yaml_files import dotted

FIRST = step("first", prompt="Set `risk` and `packages`. Look at each pkg, and set due-date.")
EACH = {"type": "forEach", "items": "packages", "itemVar": "pkg"}
CALL = {"templateId": "wr.templates.routine.probe"}


def warnings(*steps, routines=None, **fields):
    found = key_warnings(define(*steps, **fields), (routines or {}).get)
    return [(dotted(each.path), f"{each.cause} {each.fix}") for each in found]


@pytest.mark.parametrize(
    ("doubtful", "place", "says"),
    [
        (loop(EACH | {"items": "{{packages}}"}, step()), "loop.items", "Write 'packages', without"),
        (loop({"type": "for", "count": "{{ risk }}"}, step()), "loop.count", "Write 'risk'"),
        (loop(EACH | {"items": "pakages"}, step()), "loop.items", "Did you mean 'packages'?"),
        (loop(EACH | {"items": "packages.all"}, step()), "loop.items", "not as a path"),
        (step(runCondition={"var": "{{risk}}"}), "runCondition.var", "Write 'risk'"),
        (step(runCondition={"var": "rsik"}), "runCondition.var", "Did you mean 'risk'?"),
        (step(runCondition={"not": {"var": "Risk"}}), "runCondition.not.var", "mean 'risk'?"),
        (step(requireConfirmation={"var": "budget"}), "requireConfirmation.var", "preconditions"),
        (loop(EACH, step(prompt="Do {{pgk}}.")), "body[0].prompt", "Did you mean 'pkg'?"),
        (loop(EACH, step(title="{{currentItem.name}}")), "body[0].title", "'currentItem'"),
        (loop(EACH, step(), runCondition={"var": "pkg"}), "runCondition.var", "only inside loop"),
        (step(audit={"rubric": ["{{rsik}}"]}), "audit", "Did you mean 'risk'?"),
        (
            parallel({"workflowId": "any", "contextMapping": {"rsik": "level"}}),
            "parallelDelegations[0].contextMapping.rsik",
            "Did you mean 'risk'?",
        ),
    ],
)
def test_a_key_that_nothing_sets_gives_one_warning(doubtful, place, says):
    ((found, text),) = warnings(FIRST, doubtful)

    assert found == f"steps[1].{place}"
    assert says in text


def test_a_loop_variable_is_not_set_after_its_loop_unless_a_step_sets_it():
    steps = FIRST, loop(EACH, step(prompt="Do {{pkg}}.")), step("last", prompt="Ship {{pkg}}.")

    ((place, text),) = warnings(*steps)

    assert (place, "only inside loop 'repeat'" in text) == ("steps[2].prompt", True)
    assert warnings(step("pick", prompt="Set `pkg` to the first."), *steps) == []


def test_keys_from_the_host_the_prose_a_routine_or_the_start_give_no_warning():
    keys = "goal", "is_autonomous", "due-date", "depth", "budget", "ticket", "metrics_outcome"
    steps = (
        step("intake", prompt="Read {{ticket}}."),
        FIRST,
        step("call", templateCall=CALL),
        loop({"type": "while", "condition": {"var": "currentIteration", "lt": 3}}, step("inner")),
        step(runCondition={"and": [{"var": key} for key in keys]}),
    )
    routines = {"probe": define(step(prompt="Set `depth`."))}
    fields = {"preconditions": ["Start with `budget`."], "metricsProfile": "coding"}

    assert warnings(*steps, routines=routines, **fields) == []


def test_an_input_of_a_routine_or_a_first_step_is_doubted_only_if_it_looks_misspelt():
    assert warnings(step(runCondition={"var": "depth"}), id="routine-probe") == []
    assert len(warnings(FIRST, step(runCondition={"var": "rsik"}), id="routine-probe")) == 1
    assert len(warnings(step(prompt="Achieve {{gaol}}."))) == 1
