import json
import re

import pytest

from tests.support.catalogs import catalog_in, flow, put
from workrail_actors.workflows import engine
from workrail_actors.workflows.engine import Blocked, Moved, Submission
from workrail_actors.workflows.given_files import GivenFiles
from workrail_actors.workflows.lint import warnings_of
from workrail_actors.workflows.loader import read_definition
from workrail_actors.workflows.render import render_step
from workrail_actors.workflows.sources.precedence import BUNDLED_DIRECTORY

NAMED = {"deliverableName": "result.md"}
ROUTINES = {
    "context-gathering": NAMED,
    "design-review": NAMED,
    "execution-simulation": {},
    "feature-implementation": {},
    "feedback-resolution": NAMED,
    "final-verification": NAMED,
    "hypothesis-challenge": NAMED,
    "ideation": {"deliverable": "result.md", "quantity": 17},
    "parallel-work-partitioning": NAMED,
    "philosophy-alignment": NAMED,
    "plan-analysis": NAMED,
    "plan-generation": NAMED,
    "reviewer-family": NAMED,
    "tension-driven-design": {},
}


@pytest.fixture
def load(tmp_path):
    return lambda workflow_id: catalog_in(tmp_path).load(workflow_id, tmp_path)


def obedient(view):
    """What an agent would send that copies the step's own example."""
    match view.step_id:
        case "handoff":
            return Submission(view.prompt)
        case "verdict":
            finding = json.loads(re.search(r'`(\{"path".*?\})`', view.prompt, re.DOTALL)[1])
            verdict = {"verdict": "blocking", "confidence": "high", "summary": "One defect."}
            artifact = {"kind": "wr.review_verdict", **verdict, "findings": [finding]}
            assert {"path", "line"} <= finding.keys()
            return Submission(artifacts=(artifact,))
        case "experiment":
            decision = "stop" if "round 2" in view.title else "continue"
            return Submission(
                "Ruled one out.", ({"kind": "wr.loop_control", "decision": decision},)
            )
    return Submission("Done.")


def walk(workflow, context=None, *, unattended=True, answer=obedient):
    """The steps shown, when the first answer also sets `context`."""
    state = engine.start(workflow, {"is_autonomous": "true"} if unattended else {}).state
    views = []
    while state.pending is not None:
        views.append(render_step(workflow, state, unattended=unattended))
        sent = answer(views[-1])
        if len(views) == 1:
            sent = Submission(sent.notes, sent.artifacts, context or {})
        moved = engine.advance(workflow, state, sent)
        assert isinstance(moved, Moved), moved
        state = moved.state
    return views


@pytest.mark.parametrize("path", sorted(BUNDLED_DIRECTORY.rglob("*.yml")), ids=lambda p: p.stem)
def test_a_bundled_workflow_validates_with_no_warning(path):
    assert warnings_of(read_definition(path.read_text(), str(path))) == ()


@pytest.mark.parametrize("unattended", [True, False])
@pytest.mark.parametrize(
    ("workflow_id", "context", "path"),
    [
        ("wr.coding-task", {"route": "small"}, "reproduce implement handoff"),
        ("wr.coding-task", {"route": "full"}, "reproduce plan implement review handoff"),
        ("wr.coding-task", {}, "reproduce plan implement review handoff"),
        ("wr.coding-task", {"route": "none"}, "reproduce handoff"),
        ("wr.mr-review", {"reviewSize": "small"}, "scope examine verdict"),
        ("wr.mr-review", {"reviewSize": "large"}, "scope independent-reviews examine verdict"),
        ("wr.bug-investigation", {"cause": "plain"}, "reproduce prove report"),
        ("wr.bug-investigation", {}, "reproduce experiment experiment prove report"),
    ],
)
def test_each_path_walks_to_its_end(load, workflow_id, context, path, unattended):
    views = walk(load(workflow_id), context, unattended=unattended)

    assert [view.step_id for view in views] == path.split()
    assert not any("[unset" in view.title + view.prompt for view in views)


def test_a_change_cannot_be_submitted_without_its_commit_wording(load):
    workflow = load("wr.coding-task")
    state = engine.start(workflow, {}).state
    for _ in range(2):
        state = engine.advance(workflow, state, Submission("Done.", (), {"route": "small"})).state

    for notes in ("All done.", '```json\n{"commitType": "fix"}\n```'):
        blocked = engine.advance(workflow, state, Submission(notes))
        assert isinstance(blocked, Blocked)
        assert "commitSubject" in str(blocked.blockers)


def test_the_sample_handoff_is_json_and_is_asked_for_only_after_a_change(load):
    workflow = load("wr.coding-task")
    changed = walk(workflow, {"route": "small"})[-1].prompt
    unchanged = walk(workflow, {"route": "none"}, answer=lambda _: Submission("Works."))[-1].prompt

    assert json.loads(re.search(r"```json\n(.*?)```", changed, re.DOTALL)[1])["filesChanged"]
    assert "commitSubject" not in unchanged


def test_only_an_unattended_agent_is_told_that_the_host_commits(load):
    workflow = load("wr.coding-task")

    assert "The host delivers" in walk(workflow)[-1].prompt
    assert "The host delivers" not in walk(workflow, unattended=False)[-1].prompt


@pytest.mark.parametrize(("sensitive", "reviewers"), [(False, 2), (True, 3)])
def test_a_large_change_gets_briefed_reviewers_that_exist(load, sensitive, reviewers):
    context = {"reviewSize": "large", "reviewBrief": "See x.diff", "securitySensitive": sensitive}
    prompt = walk(load("wr.mr-review"), context)[1].prompt

    ids = re.findall(r"wr\.routine-[\w-]+", prompt)
    assert len(ids) == prompt.count("See x.diff") == reviewers
    assert all(walk(load(routine)) for routine in ids)


def test_an_investigation_that_never_narrows_still_reports(load):
    def undecided(view):
        return Submission("Unclear.", ({"kind": "wr.loop_control", "decision": "continue"},))

    steps = [view.step_id for view in walk(load("wr.bug-investigation"), answer=undecided)]

    assert steps == ["reproduce", *["experiment"] * 4, "prove", "report"]


@pytest.mark.parametrize(("name", "args"), ROUTINES.items())
def test_a_routine_runs_alone_and_when_called_with_its_arguments(tmp_path, load, name, args):
    call = {"templateId": f"wr.templates.routine.{name}", "args": args}
    caller = flow(steps=[{"id": "call", "title": "Call", "templateCall": call}])
    put(tmp_path / "workflows/caller.json", caller)

    alone, called = walk(load(f"routine-{name}")), walk(load("team.flow"))

    assert [view.step_id for view in called] == [f"call.{view.step_id}" for view in alone]
    shown = "".join(view.prompt for view in called)
    assert all(str(value) in shown for value in args.values())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("coding-task-workflow-agentic", "wr.coding-task"),
        ("mr-review-workflow-agentic", "wr.mr-review"),
        ("bug-investigation-agentic", "wr.bug-investigation"),
    ],
)
def test_an_old_id_still_finds_its_workflow(load, old, new):
    assert load(old).id == new


def test_validate_has_nothing_to_say_about_the_bundled_workflows(tmp_path):
    report = GivenFiles([str(BUNDLED_DIRECTORY)], catalog_in(tmp_path), tmp_path).validate()

    assert {level for level, _ in report} == {"valid"}


@pytest.mark.parametrize("name", ROUTINES)
def test_a_routine_started_alone_shows_no_unfilled_argument(load, name):
    assert not re.findall(
        r"\{\w+\}", "".join(view.prompt for view in walk(load(f"routine-{name}")))
    )


def test_a_routine_started_alone_takes_its_arguments_from_the_context(load):
    last = walk(load("routine-ideation"), {"deliverable": "{{ideas}}.md"})[-1]

    assert last.prompt.startswith("Deliverable: {{ideas}}.md\n\nGive each idea")


def test_a_long_pattern_is_shown_only_to_notes_that_fail_it(load):
    workflow = load("wr.coding-task")
    state = engine.start(workflow, {}).state
    for _ in range(2):
        state = engine.advance(workflow, state, Submission("Done.", (), {"route": "small"})).state

    assert "match /" not in render_step(workflow, state, unattended=True).prompt
    assert "match /" in str(engine.advance(workflow, state, Submission("Done.")).blockers)


def test_the_verdicts_fields_include_a_findings_place(load):
    assert "path?: string, line?: integer" in walk(load("wr.mr-review"))[-1].prompt
