import pytest

from tests.workflows.building import (
    Run,
    build,
    define,
    loop,
    parallel,
    problems,
    release,
    step,
)
from workrail_actors.workflows.compiled import Workflow

SLOT = {"slotId": "tool", "purpose": "p", "default": "make"}


def call(step_id="call", args=None, **fields):
    template = {"templateId": "wr.templates.routine.probe", "args": args or {}}
    return step(step_id, templateCall=template, **fields)


def probe(*steps, **fields):
    return {"probe": define(*steps, **fields)}


def test_a_pinned_workflow_comes_back_whole():
    workflow = release()
    restored = Workflow.from_json(workflow.to_json())
    assert (restored, restored.hash) == (workflow, workflow.hash)


def test_the_hash_covers_every_step():
    hashes = {build(step("one"), step("two", prompt=prompt)).hash for prompt in "aab"}
    assert len(hashes) == 2


def test_blocks_render_in_a_fixed_order_without_empty_sections():
    blocks = {
        "verify": ["V"],
        "outputRequired": {"z": "Z", "a": "A"},
        "procedure": ["P", [{"kind": "text", "text": "Q"}, {"kind": "text", "text": "R"}]],
        "constraints": [],
        "goal": "G",
    }
    assert build(step(promptBlocks=blocks)).steps[0].prompt == (
        "## Goal\nG\n\n## Procedure\n1. P\n2. QR\n\n"
        "## Output Required\n- **z**: Z\n- **a**: A\n\n## Verify\n- V"
    )


def test_features_reach_block_steps_in_loops_and_leave_plain_prompts_alone():
    inner = step("inner", promptBlocks={"constraints": ["Mine."]})
    features = ["wr.features.memory_context", "wr.features.capabilities"]
    plain, repeat = build(step(), loop({"type": "for", "count": 1}, inner), features=features).steps

    prompt = repeat.body[0].prompt
    assert prompt.index("Mine.") < prompt.index("memory_store") < prompt.index("web access")
    assert plain.prompt == "Do it."


def test_a_routine_replaces_its_caller_with_arguments_and_guidance():
    inner = step(title="On {n}", prompt="{file} {ok} {{file}} {} {a: 1}", guidance=["Own."])
    routines = probe(inner, metaGuidance=["Shared."])
    args = {"file": "a\\1.md", "n": 3.0, "ok": True, "spare": []}
    (inlined,) = build(call(args=args), routines=routines).steps

    assert (inlined.id, inlined.title) == ("call.work", "On 3")
    assert inlined.prompt == "a\\1.md true {{file}} {} {a: 1}"
    assert inlined.guidance == ("Own.", "Shared.")


@pytest.mark.parametrize(
    ("context", "shown"),
    [
        ({"inner": 1}, []),
        ({"outer": 1}, ["call.one"]),
        ({"outer": 1, "inner": 1}, ["call.one", "call.two"]),
    ],
)
def test_a_routines_step_needs_its_own_condition_and_its_callers(context, shown):
    routines = probe(step("one", runCondition={}), step("two", runCondition={"var": "inner"}))
    workflow = build(call(runCondition={"var": "outer"}), routines=routines)
    assert Run(workflow, **context).finish() == shown


@pytest.mark.parametrize("steps", [[call()], "call"])
def test_a_routine_can_be_a_loops_body(steps):
    named = [call()] if steps == "call" else []
    repeat = loop({"type": "for", "count": 2}, body=steps)
    workflow = build(repeat, *named, routines=probe(step("one"), step("two")))
    assert Run(workflow).finish() == ["call.one", "call.two"] * 2


@pytest.mark.parametrize(
    ("routine", "args", "cause"),
    [
        (None, {}, "No routine is named 'probe'"),
        (step(prompt="{file}"), {}, "needs this argument"),
        (step(prompt="{file}"), {"file": ["a"]}, "needs this argument"),
        (step(prompt="{file}"), {"file": "{{wr.bindings.gone}}"}, "'gone' is not a slot"),
        (step(promptBlocks={"goal": "G"}), {}, "has no `prompt`"),
        (call(), {}, "has no `prompt`"),
    ],
)
def test_a_bad_call_is_reported_at_its_place(routine, args, cause):
    (problem,) = problems(call(args=args), routines=routine and probe(routine))
    assert cause in problem.cause
    assert problem.path[:3] == ("steps", 0, "templateCall")
    assert problem.line > 9


def test_routines_cannot_multiply_past_the_step_limit():
    routines = probe(*(step(f"s-{n}") for n in range(101)))
    (problem,) = problems(*(call(f"c-{n}") for n in range(100)), routines=routines)
    assert "10,000 steps" in problem.cause


def test_a_binding_is_the_override_or_the_default_and_its_drift_is_known():
    work = step(prompt="Use {{wr.bindings.tool}}.")
    pinned = build(work, extensionPoints=[SLOT], bindings={"tool": "just", "other": "x"})

    assert build(work, extensionPoints=[SLOT]).steps[0].prompt == "Use make."
    assert pinned.steps[0].prompt == "Use just."
    assert pinned.binding_drift({"tool": "just"}) == []
    assert pinned.binding_drift({}) == [("tool", "just", "make")]
    assert problems(work, extensionPoints=[SLOT], bindings={"tool": "{{wr.x}}"})


def test_generated_steps_follow_their_parent_under_its_condition():
    checked = step(
        runCondition={"var": "go"},
        audit={"prompt": "Look."},
        verification={"command": "make {{x}}"},
    )
    workflow = build(checked, parallel({"workflowId": "child"}, synthesis={}))

    assert [(s.id, s.title, s.needs_notes, s.verify_command) for s in workflow.steps] == [
        ("work", "Work", True, "make {{x}}"),
        ("work__verification", "Verify: Work", False, None),
        ("work__audit", "Audit: Work", False, None),
        ("fan-out", "Fan out", True, None),
        ("fan-out__synthesis", "Synthesis: Fan out", False, None),
    ]
    assert Run(workflow).pending == "fan-out"


def test_tags_do_not_change_the_hash():
    assert build(step(), tags=["coding"]).hash == build(step()).hash
