import json
import subprocess
import sys

import jsonschema
import pytest
from click.testing import CliRunner

from tests.support.catalogs import commit, flow, git, put
from tests.support.editors import WORKRAIL, free_port
from workrail_actors import __version__
from workrail_actors.cli.workrail.commands import workrail


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    monkeypatch.setenv("WORKRAIL_HOME", str(tmp_path / "home"))
    for source in ("STORAGE_PATH", "GIT_REPOS", "GIT_REPO_URL", "REGISTRY_URL"):
        monkeypatch.delenv(f"WORKFLOW_{source}", raising=False)
    return lambda *words: CliRunner().invoke(
        workrail, list(map(str, words)), catch_exceptions=False
    )


def step(**fields):
    return {"id": "work", "title": "Work", "prompt": "Do it."} | fields


def test_validate_reports_every_error_of_every_file_with_its_line(tmp_path, run):
    put(tmp_path / "repo/bad.json", flow(version="one", steps=[step(titel="Work")]))
    put(tmp_path / "repo/good.json", flow())
    put(tmp_path / "repo/empty/notes.txt", "")

    result = run("validate", "bad.json", "missing.json", "empty", "good.json")

    assert result.exit_code == 1
    version, typo, missing, folder, good = result.stdout.splitlines()
    assert version.startswith("error: bad.json:5: version:")
    assert typo.startswith("error: bad.json:11: steps[0].titel:")
    assert missing.startswith("error: missing.json: cannot be read")
    assert folder.startswith("error: empty: has no .json, .yml or .yaml file.")
    assert good == "good.json: team.flow is valid."


def test_validate_passes_a_file_that_has_only_warnings(tmp_path, run):
    path = put(tmp_path / "a.json", flow(steps=[step(runCondition={"var": "a.b"})]))

    result = run("validate", path)

    assert result.exit_code == 0
    assert result.stdout.startswith(f"warning: {path}:")


def test_validate_finds_a_call_to_a_routine_that_is_not_there(tmp_path, run):
    call = {
        "id": "call",
        "title": "Call",
        "templateCall": {"templateId": "wr.templates.routine.no"},
    }

    result = run("validate", put(tmp_path / "a.json", flow(steps=[call])))

    assert (result.exit_code, "No routine is named 'no'" in result.stdout) == (1, True)


@pytest.fixture
def team_folder(tmp_path):
    """Workflows that use each other, in a folder that is in no source."""
    folder = tmp_path / "elsewhere/workflows"
    call = {"id": "call", "title": "C", "templateCall": {"templateId": "wr.templates.routine.ours"}}
    fan = {"id": "fan", "title": "F", "type": "parallel"}
    fan["parallelDelegations"] = [{"workflowId": "team.child"}, {"workflowId": "routine-ideation"}]
    put(folder / "team/main.json", flow(steps=[call, fan]))
    put(folder / "team/child.json", flow("team.child"))
    put(folder / "routines/ours.json", flow("routine-ours", steps=[step(title="Our way")]))
    return folder


def test_validate_takes_a_folder_and_reports_an_id_that_is_used_twice(run, team_folder):
    result = run("validate", team_folder)

    assert result.exit_code == 0
    ids = [line.split()[1] for line in result.stdout.splitlines()]
    assert ids == ["routine-ours", "team.child", "team.flow"]
    put(team_folder / "twin.json", flow())
    twice = run("validate", team_folder)
    assert (twice.exit_code, "also has the id 'team.flow'" in twice.stdout) == (1, True)


def test_a_file_uses_the_workflows_next_to_it_from_any_directory(tmp_path, run, team_folder):
    put(tmp_path / "home/workflows/old.json", flow("routine-ours", steps=[step(title="Old way")]))
    main = team_folder / "team/main.json"

    assert run("validate", main).stdout == f"{main}: team.flow is valid.\n"
    assert "Our way" in run("graph", main).stdout
    assert "Our way" in run("preview", main).stdout
    assert "gone.yml: cannot be read" in run("graph", "gone.yml").stderr


def test_validate_warns_of_a_delegation_to_a_missing_workflow_and_of_a_misspelt_key(
    run, team_folder
):
    main = team_folder / "team/main.json"
    workflow = json.loads(main.read_text().replace("team.child", "team.chlid"))
    workflow["steps"].append(step(prompt="Achieve {{gaol}}."))

    result = run("validate", put(main, workflow))

    delegation, key, _ = result.stdout.splitlines()
    assert delegation.endswith("No workflow has the id 'team.chlid'. Did you mean 'team.child'?")
    assert key.endswith("Did you mean 'goal'?")
    assert result.exit_code == 0


def test_preview_prints_the_path_under_the_values_as_text_or_json(tmp_path, run):
    steps = [step(id="look", prompt="See {{files}}."), step(runCondition={"var": "n", "gt": 1})]
    put(tmp_path / "repo/a.json", flow(steps=steps))

    text = run("preview", "a.json", "--set", "n=1", "--set", "files=a=b", "--set", "fiels=1")
    data = json.loads(run("preview", "a.json", "--set", "n=2", "--json").stdout)

    assert "tokens)\nSee a=b.\n" in text.stdout
    assert "--- Skipped work: its condition is false: n > 1 (n is 1)\n" in text.stdout
    assert "Path: look\n1 step, about " in text.stdout
    assert text.stderr == "warning: Nothing in the workflow reads 'fiels'. Did you mean 'files'?\n"
    assert data["path"] == [entry["stepId"] for entry in data["entries"]] == ["look", "work"]
    assert data["tokens"] == sum(entry["tokens"] for entry in data["entries"]) > 0
    assert run("preview", "a.json", "--set", "n").exit_code == 2


@pytest.mark.parametrize("form", [str, lambda path: path.as_uri()], ids=["path", "url"])
def test_a_bare_repository_is_a_source_that_refresh_updates(tmp_path, run, monkeypatch, form):
    work, bare = commit(tmp_path / "work", {"workflows/a.json": flow()}), tmp_path / "our flows.git"
    git(tmp_path, "clone", "--bare", work, bare)
    monkeypatch.setenv("WORKFLOW_GIT_REPOS", form(bare))
    assert run("list").stdout.split()[:2] == ["team.flow", "git"]
    git(commit(work, {"workflows/b.json": flow("team.new")}), "push", bare, "main")
    assert "team.new" not in run("list").stdout

    assert run("refresh").stdout == f"{bare}#main: up to date, with 2 workflows.\n"

    assert "team.new" in run("list").stdout
    git(bare, "branch", "--move", "main", "trunk")
    failed = run("refresh")
    assert (failed.exit_code, "has no branch 'main'" in failed.stderr) == (1, True)


def test_list_and_sources_show_what_is_in_use_and_warn_of_the_rest(tmp_path, run, monkeypatch):
    path = put(tmp_path / "repo/workflows/flow.json", flow())
    put(tmp_path / "repo/workflows/junk.json", "junk")
    put(tmp_path / "home/workflows/flow.json", flow())
    monkeypatch.setenv("WORKFLOW_STORAGE_PATH", str(tmp_path / "gone"))

    brief, verbose, sources = run("list"), run("list", "-v"), run("sources")

    assert brief.stdout.splitlines()[0].split() == ["team.flow", "project", "A", "flow"]
    assert f"  For a test.\n  Version 1.0.0, from {path}\n" in verbose.stdout
    assert [" ".join(line.split()[:-1]) for line in sources.stdout.splitlines()] == [
        "bundled 18 in use",
        "user 0 in use, 1 overridden",
        "custom missing",
        "project 1 in use, 1 rejected",
    ]
    for result in (brief, sources):
        assert result.exit_code == 0
        assert "junk.json" in result.stderr
        assert "gone: is not a directory" in result.stderr


def test_no_command_prints_a_files_control_characters(tmp_path, run):
    evil = "\x1b]0;x\x07\r\x9b"
    folder = tmp_path / "repo/workflows"
    put(folder / f"{evil}.json", flow(name=evil, description=evil, steps=[step(title=evil)]))
    broken = put(folder / f"{evil}-broken.json", flow(evil, **{evil: 1}))

    for words in (["list", "-v"], ["graph", "team.flow"], ["graph", evil], ["validate", broken]):
        output = run(*words).output_bytes.decode()
        assert "]0;x" in output
        assert not set(output) & set("\x1b\x07\r\x9b")


def test_validate_reports_a_bad_routine_call_together_with_the_other_errors(tmp_path, run):
    call = {"id": "call", "title": "C", "templateCall": {"templateId": "wr.templates.routine.no"}}

    result = run("validate", put(tmp_path / "a.json", flow(version="one", steps=[call])))

    version, routine = result.stdout.splitlines()
    assert ": version:" in version
    assert ": steps[0].templateCall" in routine


def test_list_says_when_a_workflow_was_checked_against_an_older_format(tmp_path, run):
    put(tmp_path / "repo/workflows/old.json", flow(validatedAgainstSpecVersion=2))

    assert run("list", "-v").stdout.count("checked against version 2") == 1


def test_daemon_passes_its_workspace_to_the_daemon(tmp_path):
    triggers = put(tmp_path / "elsewhere/triggers.yml", "triggers: [")
    env = {"WORKRAIL_HOME": str(tmp_path / "home")}
    command = [WORKRAIL, "daemon", "-w", triggers.parent]

    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)

    assert result.returncode == 1
    assert str(triggers) in result.stderr


def test_console_serves_the_web_console(tmp_path):
    env = {"WORKRAIL_HOME": str(tmp_path), "WORKRAIL_CONSOLE_PORT": str(port := free_port())}
    command = [WORKRAIL, "console", "--no-open"]

    with subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        link = next((line for line in process.stdout if b"http://" in line), b"")
        process.kill()

    assert f"http://127.0.0.1:{port}/#ticket=".encode() in link


def test_graph_draws_a_workflow_or_suggests_the_id(run):
    drawn, unknown = run("graph", "wr.bug-investigation"), run("graph", "wr.coding")

    assert drawn.stdout.startswith("flowchart TD\n")
    assert "Narrow down the cause" in drawn.stdout
    assert (unknown.exit_code, unknown.stdout) == (1, "")
    assert "Did you mean 'wr.coding-task'?" in unknown.stderr


def test_schema_tells_a_workflow_from_a_misspelt_one(run):
    validator = jsonschema.Draft202012Validator(json.loads(run("schema").stdout))

    assert validator.is_valid(flow())
    assert not validator.is_valid(flow(stpes=[]))


def test_init_writes_a_sample_that_validates_cleanly_and_is_listed(tmp_path, run):
    assert run("init").exit_code == run("init", "--config").exit_code == 0

    (sample,) = (tmp_path / "home/workflows").iterdir()
    assert run("validate", sample).output == f"{sample}: my.fix-flaky-test is valid.\n"
    assert run("list").output.startswith("my.fix-flaky-test")


def test_init_overwrites_nothing(tmp_path, run):
    mine = put(tmp_path / "home/workflows/mine.json", flow())
    config = put(tmp_path / "home/config.json", '{"maxDailyCostUsd": 5}')

    assert run("init").exit_code == run("init", "--config").exit_code == 0

    assert list(mine.parent.iterdir()) == [mine]
    assert config.read_text() == '{"maxDailyCostUsd": 5}'


def test_init_says_why_it_cannot_create_the_directory(tmp_path, run):
    put(tmp_path / "home/workflows", "a file")

    result = run("init")

    assert (result.exit_code, "workflows: cannot be created" in result.stderr) == (1, True)


@pytest.mark.parametrize("words", [["migrate"], ["validate"], ["list", "--nope"]])
def test_misuse_exits_2(run, words):
    assert run(*words).exit_code == 2


def test_the_entry_point_loads_click_only_when_called_and_the_engine_only_when_needed():
    script = (
        "import atexit, sys\n"
        "from workrail_actors.cli.workrail import main\n"
        "print('click' in sys.modules)\n"
        "atexit.register(lambda: print('pydantic' in sys.modules))\n"
        "main()"
    )

    output = subprocess.check_output([sys.executable, "-c", script, "version"], text=True)

    assert output.splitlines() == ["False", f"workrail {__version__}", "False"]
