import pytest

from tests.workflows.building import CONTROL, Run, build, loop, parallel, release, step
from workrail_actors.workflows.recovery import Note, render_recovery
from workrail_actors.workflows.render import render_briefing

ONCE = {"type": "for", "count": 1}


def function(name, text):
    return {"name": name, "definition": text}


def in_order(text, *parts):
    positions = [text.index(part) for part in parts]
    return positions == sorted(positions)


def test_the_parts_of_a_prompt_come_in_order():
    dimension = {"id": "depth", "purpose": "How deep", "levels": ["low", "high"]}
    work = step(
        title="On {{goal}}",
        prompt="Fix {{goal}}.",
        agentRole="A {{goal}} specialist",
        guidance=["A tip."],
        validationCriteria=[
            {"type": "contains", "value": "x", "message": "Shown rule."},
            {"type": "length", "message": "Hidden rule.", "condition": {"var": "unset"}},
        ],
        outputContract={"contractRef": "wr.contracts.gate_verdict"},
        assessmentRefs=["sure"],
        promptFragments=[
            {"id": "a", "when": {"var": "currentIteration", "equals": 1}, "text": "On {{goal}}!"},
            {"id": "b", "when": {"var": "unset"}, "text": "Hidden fragment."},
        ],
    )
    assessments = [{"id": "sure", "purpose": "How sure", "dimensions": [dimension]}]
    workflow = build(loop(ONCE, work), assessments=assessments, metricsProfile="review")
    view = Run(workflow, goal="bugs").view()

    assert (view.title, view.agent_role) == ("On bugs", "A {{goal}} specialist")
    assert "Hidden" not in view.prompt
    assert in_order(
        view.prompt,
        "pass 1 of 1.",
        "A {{goal}} specialist",
        "Fix bugs.",
        "A tip.",
        "Shown rule.",
        "wr.gate_verdict",
        "rationale: string>=20",
        "`depth` (low|high): How deep",
        "notesMarkdown",
        "\n\nOn bugs!",
        "metrics_pr_numbers",
    )


def test_a_step_that_asks_for_nothing_is_only_its_authors_text():
    assert Run(build(step(notesOptional=True))).view().prompt == "Do it."


def test_final_metrics_go_to_the_last_step_that_is_not_loop_control():
    repeat = loop(ONCE, step("last"), step("decide", outputContract=CONTROL))
    run, prompts = Run(build(step(), repeat, metricsProfile="coding")), []
    for _ in range(3):
        prompts.append(run.view().prompt)
        run.send()

    assert all("metrics_commit_shas" in prompt for prompt in prompts)
    assert ["metrics_outcome" in prompt for prompt in prompts] == [False, True, False]
    assert ["Loop pass" in prompt for prompt in prompts] == [False, True, False]


def test_confirmation_is_asked_for_only_where_there_is_a_user():
    run = Run(build(parallel({"workflowId": "child"}, requireConfirmation=True)))
    for unattended in (False, True):
        view = run.view(unattended)
        assert view.needs_confirmation is not unattended
        assert ("confirmation" in view.prompt) is not unattended
        assert ("spawn_agent" in view.prompt) is unattended
        assert "Notes are required" in view.prompt


def test_a_command_is_never_templated_and_the_prompt_says_who_runs_it():
    run = Run(build(step(verification={"command": "make {{x}}"})), x="; boom")
    assert in_order(run.view(unattended=True).prompt, "the host runs", "make {{x}}")
    assert "make" not in run.view().prompt
    run.send()
    assert in_order(run.view().prompt, "Run this", "make {{x}}")
    assert "host ran" in run.view(unattended=True).prompt


def test_a_parallel_step_lists_active_delegations_with_their_inputs():
    mapping = {"plan": "design", "unset": "gone", "focus": "focus"}
    active = {"workflowId": "child", "contextMapping": mapping, "args": {"focus": "speed"}}
    idle = {"workflowId": "idle", "runCondition": {"var": "unset"}}
    prompt = Run(build(parallel(active, idle)), plan={"a": 1}, focus="size").view().prompt

    assert in_order(prompt, "child", 'design: {"a":1}', "focus: speed")
    assert not any(word in prompt for word in ("idle", "gone", "size"))
    assert "No delegation applies" in Run(build(parallel(idle))).view().prompt


def test_a_step_is_shown_the_innermost_definition_of_each_function_it_references():
    misplaced = function("f", "Misplaced.") | {"scope": "workflow"}
    work = step(functionReferences=["f()"], functionDefinitions=[misplaced])
    repeat = loop(ONCE, work, functionDefinitions=[function("f", "Inner.")])
    outer = [function("f", "Outer."), function("g", "Unused.")]
    prompt = Run(build(repeat, functionDefinitions=outer)).view().prompt

    assert "`f()`: Inner." in prompt
    assert not any(word in prompt for word in ("Outer", "Unused", "Misplaced"))


def test_the_briefing_has_the_rules_and_references_and_is_shorter_on_resume():
    workflow = release(files=["docs/release.md"])
    brief = render_briefing(workflow, resumed=True)

    assert in_order(brief, "Never force-push.", "/workspace/docs/release.md")
    assert render_briefing(workflow, resumed=False) == f"{brief} (authoritative). The rules"
    assert "docs/release.md (unresolved)" in render_briefing(release(), resumed=True)
    assert render_briefing(build(step()), resumed=False) == ""


def test_recovery_has_the_branch_then_the_ancestors_then_the_functions():
    run = Run(build(step(), functionDefinitions=[function("f", "Defined.")]))
    notes = [Note("one", "First."), Note("two", "Second.")]
    text = render_recovery(
        run.workflow, run.state, notes, goal="G", branches=2, downstream=[Note("z", "Later.")]
    )

    assert in_order(text, "## Recovery Context", "2", "Later.", "First.", "Second.", "Defined.")
    bare = render_recovery(build(step()), run.state, [], goal="G")
    assert bare == "## Recovery Context\n\nWorkflow: Sample (sample)\nGoal: G"


@pytest.mark.parametrize(("count", "size"), [(1, 90_000), (5, 9000), (2000, 40)])
def test_recovery_is_bounded_keeps_the_newest_notes_and_drops_functions_first(count, size):
    run = Run(build(step(), functionDefinitions=[function("f", "Defined. " * 900)]))
    notes = [Note(f"s-{n}", "é" * size) for n in range(count)]
    text = render_recovery(run.workflow, run.state, notes, goal="G", branches=1, downstream=notes)

    assert len(text.encode()) <= 24 * 1024
    assert text.count(f"**s-{count - 1}**") == 2
    assert "Defined." not in text


def test_recovery_stays_within_its_limit_and_prefers_the_keys_that_steps_read():
    filler = {f"filler{n}": "é" * 300 for n in range(200)}
    run = Run(build(step(runCondition={"var": "plan"})), plan="p" * 900, **filler)
    notes = [Note(f"s-{n}", "é" * 9000, f'["{"a" * 9000}"]') for n in range(9)]

    text = render_recovery(
        run.workflow, run.state, notes, goal="g" * 9000, partial=["w" * 9000] * 9, downstream=notes
    )

    assert len(text.encode()) <= 24 * 1024
    assert in_order(
        text, f'- plan: "{"p" * 900}"', "[Also set: filler", "Artifacts: [", "Checkpoint 9"
    )


@pytest.mark.parametrize(
    ("rule", "total"),
    [
        ({"type": "forEach", "items": "one"}, "1"),
        ({"type": "forEach", "items": "many"}, "3"),
        ({"type": "for", "count": 2}, "2"),
        ({"type": "for", "count": "n"}, "2"),
        ({"type": "while", "condition": {"var": "n"}}, "at most 3"),
    ],
)
def test_a_loop_says_how_many_passes_it_will_make_if_that_is_known(rule, total):
    run = Run(build(loop(rule, step())), one=["a"], many=[*"abcde"], n=2)

    assert run.view().prompt.startswith(f"Loop pass 1 of {total}.")


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ({"min": 1}, "at least 1 character"),
        ({"max": 1}, "at most 1 character"),
        ({"min": 0, "max": 9}, "at most 9 characters"),
        ({"min": 1, "max": 9}, "at least 1 and at most 9 characters"),
        ({}, "any length"),
    ],
)
def test_a_length_rule_is_put_in_good_words(limits, words):
    rule = {"type": "length", "message": "M", **limits}

    assert f"M ({words})" in Run(build(step(validationCriteria=[rule]))).view().prompt
