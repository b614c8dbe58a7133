"""Generated workflows, walked with generated answers."""

from itertools import count, cycle

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.workflows.building import CONTROL, GO_ON, STOP, build, loop, step
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.conditions import holds
from workrail_actors.workflows.engine import Moved, Submission, advance, start
from workrail_actors.workflows.render import render_step
from workrail_actors.workflows.state import State

START = {"items": [1, 2], "n": 2}
VALUES = st.sampled_from([None, True, False, 1, 2, "yes"])
KEYS = st.sampled_from(["a", "b", "currentIteration", "currentItem"])
CONDITIONS = st.recursive(
    st.fixed_dictionaries({"var": KEYS}, optional={"equals": VALUES, "lt": st.integers(1, 3)}),
    lambda inner: st.one_of(
        st.fixed_dictionaries({"not": inner}),
        st.dictionaries(st.sampled_from(["and", "or"]), st.lists(inner, max_size=2), max_size=1),
    ),
    max_leaves=2,
)
RULES = st.one_of(
    st.fixed_dictionaries({"type": st.just("for"), "count": st.sampled_from([1, 3, "n"])}),
    st.just({"type": "forEach", "items": "items"}),
    st.fixed_dictionaries({"type": st.sampled_from(["while", "until"]), "condition": CONDITIONS}),
    st.just({"type": "while", "conditionSource": {"kind": "artifact_contract", **CONTROL}}),
)
FIELDS = st.fixed_dictionaries(
    {}, optional={"runCondition": CONDITIONS, "verification": st.just({})}
)
CONTEXTS = st.fixed_dictionaries(
    {},
    optional={
        "a": VALUES,
        "b": VALUES,
        "n": st.integers(0, 5),
        "items": st.lists(st.integers(1, 2), max_size=5),
    },
)
ARTIFACTS = st.sampled_from([(), (GO_ON,), (STOP,)])
ANSWERS = st.lists(st.builds(Submission, st.just("Done."), ARTIFACTS, CONTEXTS), min_size=1)
ATTEMPTS = st.lists(
    st.builds(Submission, st.sampled_from(["Done.", "Done.", ""]), ARTIFACTS, CONTEXTS), min_size=5
)


@st.composite
def workflows(draw):
    ids = (f"s-{n}" for n in count())

    def plain():
        return step(next(ids), prompt="{{a}} {{currentItem}} {{currentIteration}}", **draw(FIELDS))

    def repeated():
        rule = draw(RULES) | {"maxIterations": draw(st.integers(1, 4))}
        body = [plain() for _ in range(draw(st.integers(1, 3)))]
        gate = draw(st.fixed_dictionaries({}, optional={"runCondition": CONDITIONS}))
        return loop(rule, *body, loop_id=next(ids), **gate)

    kinds = draw(st.lists(st.sampled_from([plain, plain, repeated]), min_size=1, max_size=6))
    return build(*(kind() for kind in kinds))


def walk(workflow, answers):
    state = start(workflow, START).state
    for answer in cycle(answers):
        if state.pending is None:
            return
        yield state.pending
        moved = advance(workflow, state, answer)
        assert isinstance(moved, Moved)
        state = moved.state


def plain_walk(workflow, answers):
    """The rules with no shortcut: scan from the top each time, and remember all that was done."""
    context, done, answers = dict(START), set(), cycle(answers)

    def admits(node, seen):
        return all(holds(condition, seen) for condition in node.conditions)

    def answer():
        given = next(answers)
        context.update(given.context)
        return STOP in given.artifacts

    def passes(node):
        rule, stop = node.rule, False

        def seen():
            item = context["items"][i:] if rule.type == "forEach" else []
            return context | {"currentIteration": i + 1, "currentItem": item[0] if item else None}

        def enters():
            if rule.type == "for":
                return i < context.get(rule.count, rule.count)
            if rule.type == "forEach":
                return i < len(context["items"])
            return holds(node.test, seen()) == (rule.type == "while") if node.test else not stop

        for i in range(rule.max_iterations):  # noqa: B007 (the closures above read it)
            if not enters():
                return
            for inner in node.body:
                if admits(inner, seen()):
                    yield inner.id
                    stop = answer()
                    if not enters():
                        return

    while node := next(
        (n for n in workflow.steps if n.id not in done and admits(n, context)), None
    ):
        done.add(node.id)
        if node.kind == "loop":
            yield from passes(node)
        else:
            yield node.id
            answer()


@given(workflows(), ANSWERS)
def test_any_workflow_ends_within_its_caps(workflow, answers):
    allowed = {}
    for node in workflow.steps:
        is_loop = node.kind == "loop"
        for inner in node.body if is_loop else [node]:
            allowed[inner.id] = node.rule.max_iterations if is_loop else 1

    for step_id in walk(workflow, answers):
        allowed[step_id] -= 1
        assert allowed[step_id] >= 0


@settings(max_examples=200)
@given(workflows(), ANSWERS)
def test_steps_come_in_the_order_of_a_full_scan_from_the_top(workflow, answers):
    assert list(walk(workflow, answers)) == list(plain_walk(workflow, answers))


@given(workflows(), ATTEMPTS)
def test_a_run_restored_at_any_step_continues_identically(workflow, attempts):
    pinned = Workflow.from_json(workflow.to_json())
    state = start(workflow, START).state
    for attempt in attempts * 4:
        if state.pending is None:
            break
        restored = State.from_json(state.to_json())
        shown = render_step(workflow, state, unattended=True)
        result = advance(workflow, state, attempt)

        assert render_step(pinned, restored, unattended=True) == shown
        assert advance(pinned, restored, attempt) == result
        state = result.state
