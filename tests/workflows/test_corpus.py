"""Real workflow files, and runs of them recorded from WorkRail, read from beside the project."""

import json
from functools import cache
from pathlib import Path

import pytest

from tests.support.catalogs import catalog_in
from tests.workflows.building import Run
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.compiler import compile_workflow
from workrail_actors.workflows.criteria import walk
from workrail_actors.workflows.engine import Moved, Submission, advance, start
from workrail_actors.workflows.given_files import GivenFiles
from workrail_actors.workflows.loader import read_definition
from workrail_actors.workflows.preview import preview_run
from workrail_actors.workflows.problems import InvalidWorkflow
from workrail_actors.workflows.render import render_step
from workrail_actors.workflows.sources.directory import Editions
from workrail_actors.workflows.sources.precedence import BUNDLED_DIRECTORY, directory

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"
FILES = CORPUS / "workrail"
BUNDLED = directory("bundled", "built_in", BUNDLED_DIRECTORY, Editions())
INVALID = "examples/dashboard-template-workflow.json"

pytestmark = pytest.mark.skipif(
    not CORPUS.is_dir(), reason="WorkRail's own workflow files are not in ../shared/corpus"
)


def traces():
    if not CORPUS.is_dir():
        return []
    return [json.loads(line) for line in (CORPUS / "traces.jsonl").read_text().splitlines()]


@cache
def definition(name):
    return read_definition((FILES / name).read_text(encoding="utf-8"), name)


@cache
def their_routine(name):
    return definition(f"routines/{name}.json")


@cache
def our_routine(name):
    (file,) = BUNDLED.scan(f"wr.routine-{name}").files
    return read_definition(file.text, file.origin)


@cache
def workflow(name, routine=their_routine):
    compiled = compile_workflow(
        definition(name),
        routine=routine,
        bindings={},
        resolve_reference=lambda source, base: None,
    )
    return Workflow.from_json(compiled.to_json())


@pytest.mark.parametrize("routine", [their_routine, our_routine])
@pytest.mark.parametrize("trace", traces(), ids=lambda trace: trace["file"])
def test_a_recorded_run_replays_step_for_step(trace, routine):
    pinned = workflow(trace["file"], routine)
    state = start(pinned, {"goal": "Replay"}).state

    def send(submission):
        assert render_step(pinned, state, unattended=False).prompt
        result = advance(pinned, state, submission)
        assert isinstance(result, Moved), result
        return result.state

    for move in trace["moves"]:
        assert state.pending.partition(".")[0] == move["step"]
        output, context = move["send"].get("output", {}), move["send"].get("context", {})
        notes, artifacts = output.get("notesMarkdown", ""), tuple(output.get("artifacts", ()))
        state = send(Submission(notes, artifacts, context))
        while (state.pending or "").startswith(move["step"] + "."):
            state = send(Submission("Done."))

    assert state.pending is None


def valid_files():
    names = sorted(path.relative_to(FILES).as_posix() for path in FILES.rglob("*.json"))
    return [name for name in names if name != INVALID]


def passing_notes(step):
    rules = [rule for _, rule in walk(step.criteria, ()) if hasattr(rule, "message")]
    notes = " ".join(["Done.", *(rule.value for rule in rules if rule.value)])
    return notes.ljust(max([0, *(int(rule.min or 0) for rule in rules)]), ".")


@pytest.mark.parametrize("name", valid_files())
def test_a_valid_file_runs_to_its_end(name):
    rules = [node.rule for node in workflow(name).steps if node.kind == "loop"]
    lists = {rule.items: [{"name": "a"}, {"name": "b"}] for rule in rules if rule.items}
    counts = {rule.count: 2 for rule in rules if isinstance(rule.count, str)}

    assert Run(workflow(name), **lists, **counts).finish(passing_notes)
    assert preview_run(workflow(name), lists | counts, FILES, unattended=False).path


def test_validate_raises_no_false_alarm(tmp_path):
    paths = [str(FILES / name) for name in valid_files()]

    report = [*GivenFiles(paths, catalog_in(tmp_path), tmp_path).validate()]

    assert [text for level, text in report if level != "valid"] == []
    assert len(report) == len(paths)


def test_the_invalid_file_is_rejected_with_its_reason():
    with pytest.raises(InvalidWorkflow) as caught:
        definition(INVALID)

    found = {problem.path: problem for problem in caught.value.problems}
    lines = (FILES / INVALID).read_text(encoding="utf-8").splitlines()
    unknown = found["steps", 0, "expectedOutput"]
    assert "not known" in unknown.cause
    assert '"expectedOutput"' in lines[unknown.line - 1]
