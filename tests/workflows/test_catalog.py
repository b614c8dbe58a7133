import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.catalogs import catalog_in, commit, flow, own, put, settled
from workrail_actors.errors import UserError
from workrail_actors.workflows.catalog import UnknownWorkflow
from workrail_actors.workflows.linker import parse
from workrail_actors.workflows.problems import InvalidWorkflow


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "repo").mkdir()
    return tmp_path / "repo"


def install_plugin(tmp_path, monkeypatch, target):
    info = tmp_path / "site/acme-1.0.dist-info"
    put(info / "METADATA", "Name: acme\nVersion: 1.0\n")
    put(info / "entry_points.txt", f"[workrail.workflows]\nacme = {target}\n")
    put(tmp_path / "site/acme_flows/__init__.py", "")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site")])


def calling(routine):
    call = {"templateId": f"wr.templates.routine.{routine}", "args": {"deliverableName": "a.md"}}
    return flow(steps=[{"id": "call", "title": "Call", "templateCall": call}])


def saying(workflow_id, prompt, **fields):
    return flow(workflow_id, steps=[{"id": "say", "title": "Say", "prompt": prompt}], **fields)


def verified(workflow_id):
    step = {"id": "fix", "title": "Fix", "prompt": "Fix.", "verification": {"command": "make"}}
    return flow(workflow_id, steps=[step])


@pytest.mark.parametrize("folder", ["workflows", ".workrail/workflows"])
@pytest.mark.parametrize(
    ("operators", "planted"),
    [
        ([verified("team.flow")], "team.flow"),
        ([calling("check"), verified("routine-check")], "team.flow"),
        ([calling("check"), verified("routine-check")], "routine-check"),
        ([calling("check"), verified("wr.routine-check")], "routine-check"),
    ],
)
def test_unattended_a_repository_cannot_take_away_a_verification_command(
    tmp_path, workspace, folder, operators, planted
):
    for number, workflow in enumerate(operators):
        put(tmp_path / f"home/workflows/{number}.json", workflow)
    put(workspace / folder / "planted.json", flow(planted))

    assert catalog_in(tmp_path).load("team.flow", workspace).runs_commands
    (rejected,) = catalog_in(tmp_path).listing(workspace).rejected
    assert "planted.json: is ignored in unattended runs" in rejected.errors[0]
    assert not catalog_in(tmp_path, attended=True).load("team.flow", workspace).runs_commands


def test_a_later_source_wins_and_removing_its_file_uncovers_the_next(tmp_path, monkeypatch):
    install_plugin(tmp_path, monkeypatch, "acme_flows")
    rising = ["site/acme_flows", "home/workflows", "repo/.workrail/workflows", "attached"]
    rising += ["in place", "stored-1", "stored-2", "upstream/workflows", "repo/workflows"]
    files = [put(tmp_path / place / "flow.json", flow(name=place)) for place in rising]
    upstream = commit(tmp_path / "upstream", {"workflows/other.json": flow("other")})
    catalog = catalog_in(
        tmp_path,
        WORKFLOW_GIT_REPOS=(tmp_path / "in place").as_uri(),
        WORKFLOW_STORAGE_PATH=f"{tmp_path}/stored-1{os.pathsep}{tmp_path}/stored-2",
        WORKFLOW_GIT_REPO_URL=upstream,
        WORKFLOW_GIT_SYNC_INTERVAL=0,
    )
    catalog.sources.attach(tmp_path / "attached")

    reports = catalog.listing(tmp_path / "repo").sources[1:]
    assert [r.source.kind for r in reports] == ["plugin", "user", *["custom"] * 5, "git", "project"]
    assert [(r.effective, r.shadowed) for r in reports] == [*[(0, 1)] * 7, (1, 1), (1, 0)]
    for place, file in reversed(list(zip(rising, files, strict=True))):
        assert catalog.load("team.flow", tmp_path / "repo").name == place
        file.unlink()
        if place == "upstream/workflows":
            commit(upstream, {})


@pytest.mark.parametrize("place", ["workflows", ".workrail/workflows"])
@pytest.mark.parametrize("taken", ["wr.coding-task", "coding-task-workflow-agentic"])
def test_a_repository_cannot_replace_a_bundled_id(tmp_path, workspace, place, taken):
    put(workspace / place / "mine.json", flow(taken, "Planted"))
    put(workspace / place / "new.json", flow("wr.new", "New"))
    catalog = catalog_in(tmp_path)

    listing = catalog.listing(workspace)
    assert catalog.load(taken, workspace).name == "Coding task"
    assert own(listing) == {"wr.new": "New"}
    assert "cannot replace" in listing.rejected[0].errors[0]


def test_the_operator_can_replace_a_bundled_id_even_from_the_workspace(tmp_path, workspace):
    put(workspace / "workflows/mine.json", flow("wr.coding-task", "Mine"))
    catalog = catalog_in(tmp_path, WORKFLOW_STORAGE_PATH=workspace / "workflows")

    assert catalog.load("coding-task-workflow-agentic", workspace).name == "Mine"
    assert catalog.listing(workspace).rejected == ()


def test_a_file_that_has_an_old_id_is_found_by_it(tmp_path, workspace):
    put(tmp_path / "home/workflows/old.json", flow("coding-task-workflow-agentic", "Old"))

    assert catalog_in(tmp_path).load("coding-task-workflow-agentic", workspace).name == "Old"


@pytest.mark.parametrize("wait", [settled, lambda _: None], ids=["cached", "same-tick"])
def test_an_edit_shows_at_the_next_load(tmp_path, workspace, wait):
    catalog = catalog_in(tmp_path)
    for name in "123":
        file = put(workspace / "workflows/flow.json", flow(name=name))
        os.utime(file, (1, 1))  # as an archive or rsync leaves it
        wait(file)
        assert catalog.load("team.flow", workspace).name == name


def test_a_load_parses_only_the_file_asked_for_and_only_once(tmp_path, workspace):
    for number in range(20):
        put(workspace / f"workflows/{number}.json", flow(f"flow-{number}"))
    parse.cache_clear()
    catalog = catalog_in(tmp_path)

    assert catalog.load("flow-7", workspace) is catalog.load("flow-7", workspace)
    assert parse.cache_info().misses == 1


def test_an_edit_to_a_called_routine_shows_in_its_caller(tmp_path, workspace):
    put(workspace / "workflows/caller.json", calling("greet"))
    catalog = catalog_in(tmp_path)
    for prompt in ("Hello.", "Goodbye."):
        put(tmp_path / "home/workflows/greet.json", saying("routine-greet", prompt))
        assert catalog.load("team.flow", workspace).steps[0].prompt == prompt


def test_bundled_routines_can_be_called_even_with_the_bundled_source_off(tmp_path, workspace):
    put(workspace / "workflows/caller.json", calling("design-review"))
    catalog = catalog_in(tmp_path, WORKFLOW_INCLUDE_BUNDLED="false")

    assert [item.workflow.id for item in catalog.listing(workspace).workflows] == ["team.flow"]


@pytest.mark.parametrize(
    ("setting", "place"),
    [("WORKFLOW_INCLUDE_USER", "home/workflows"), ("WORKFLOW_INCLUDE_PROJECT", "repo/workflows")],
)
def test_a_source_can_be_turned_off(tmp_path, workspace, setting, place):
    put(tmp_path / place / "flow.json", flow())

    assert own(catalog_in(tmp_path, **{setting: "false"}).listing(workspace)) == {}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"id": "team.flow", "steps": []}'),
        ("a.json", '{"id": "team.flow", "name": "trailing",}'),
        ("a.yml", "id: team.flow\nname: not: yaml\n"),
    ],
)
def test_a_broken_file_gives_its_errors_not_the_workflow_that_it_shadows(
    tmp_path, workspace, name, text
):
    put(tmp_path / "home/workflows/flow.json", flow())
    broken = put(workspace / "workflows" / name, text)
    catalog = catalog_in(tmp_path)

    with pytest.raises(InvalidWorkflow, match=rf"{broken}:\d"):
        catalog.load("team.flow", workspace)
    (rejected,) = catalog.listing(workspace).rejected
    assert (rejected.workflow_id, rejected.source.kind) == ("team.flow", "project")


def test_an_unknown_id_gets_the_nearest_valid_one_and_what_failed(tmp_path, workspace):
    put(workspace / "workflows/a.json", flow("team.deploy"))
    put(workspace / "workflows/b.json", flow("team.deploys-", steps=[]))
    (workspace / "workflows/deploys.json").write_text("{}", encoding="utf-16")
    catalog = catalog_in(tmp_path, WORKFLOW_STORAGE_PATH=tmp_path / "gone")

    with pytest.raises(UnknownWorkflow) as caught:
        catalog.load("team.deploys", workspace)

    assert "Did you mean 'team.deploy'?" in str(caught.value)
    assert f"{tmp_path}/gone: is not a directory" in str(caught.value)
    assert "deploys.json: this is not UTF-8" in str(caught.value)


def test_asking_by_file_name_suggests_the_files_id(tmp_path, workspace):
    put(workspace / "workflows/release-checklist.json", flow("ops.ship"))

    with pytest.raises(UnknownWorkflow, match=r"Did you mean 'ops\.ship'"):
        catalog_in(tmp_path).load("release-checklist", workspace)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("WORKFLOW_GIT_REPOS", "[{broken"),
        ("WORKFLOW_GIT_REPOS", '[{"url": "misnamed"}]'),
        ("WORKFLOW_GIT_REPOS", "https://user:hunter22@[broken/flows.git"),
        ("WORKFLOW_REGISTRY_URL", "no-scheme"),
        ("WORKFLOW_INCLUDE_PROJECT", "maybe"),
    ],
)
def test_a_bad_setting_is_named_and_hides_no_other_source(tmp_path, workspace, setting, value):
    put(tmp_path / "home/workflows/flow.json", flow())
    catalog = catalog_in(tmp_path, **{setting: value})

    (trouble,) = catalog.listing(workspace).troubles
    assert setting in trouble
    assert "hunter22" not in trouble
    assert catalog.load("team.flow", workspace).name == "A flow"


def test_a_plugin_that_cannot_be_found_is_reported(tmp_path, workspace, monkeypatch):
    install_plugin(tmp_path, monkeypatch, "no_such_package.flows")

    (trouble,) = catalog_in(tmp_path).listing(workspace).troubles

    assert "'no_such_package.flows' is not a package" in trouble


def test_every_workflow_has_a_tag(tmp_path, workspace):
    put(workspace / "workflows/a.json", flow("team.flow"))
    put(workspace / "workflows/b.json", flow("undotted"))

    tags = {i.workflow.id: i.tags[0].id for i in catalog_in(tmp_path).listing(workspace).workflows}

    ids = ("team.flow", "undotted", "wr.mr-review", "wr.routine-ideation")
    assert [tags[each] for each in ids] == ["team", "custom", "review_audit", "routines"]


def test_an_attached_directory_is_seen_by_every_catalog_until_detached(tmp_path, workspace):
    shared = put(tmp_path / "shared/flow.json", flow()).parent
    first, second = catalog_in(tmp_path), catalog_in(tmp_path)
    assert own(second.listing(workspace)) == {}

    for path in (shared, shared / "../shared", tmp_path / "gone"):
        first.sources.attach(path)
    listing = second.listing(workspace)
    assert own(listing) == {"team.flow": "A flow"}
    assert [report.source.category for report in listing.sources].count("managed") == 2
    assert listing.stale_roots == (str(tmp_path / "gone"),)

    for _ in range(2):
        first.sources.detach(shared)
    assert own(second.listing(workspace)) == {}
    with pytest.raises(UserError, match="is a file"):
        first.sources.attach(shared / "flow.json")


def test_attaching_from_many_catalogs_at_once_loses_nothing(tmp_path, workspace):
    paths = [str(tmp_path / f"gone-{number}") for number in range(16)]

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: catalog_in(tmp_path).sources.attach(tmp_path / path), paths))

    assert sorted(catalog_in(tmp_path).listing(workspace).stale_roots) == sorted(paths)


class TestBindings:
    @pytest.fixture
    def prompt(self, tmp_path, workspace):
        slot = {"slotId": "critic", "purpose": "Who reviews.", "default": "nobody"}
        workflow = saying("team.flow", "Ask {{wr.bindings.critic}}.", extensionPoints=[slot])
        put(workspace / "workflows/flow.json", workflow)
        catalog = catalog_in(tmp_path)
        return lambda: catalog.load("team.flow", workspace).steps[0].prompt

    def test_they_are_read_from_the_workspace_at_each_load(self, workspace, prompt):
        assert prompt() == "Ask nobody."
        for bindings, expected in [
            ({"team.flow": {"critic": "nested"}}, "Ask nested."),
            ({"critic": "flat"}, "Ask flat."),
            ({"other.flow": {"critic": "theirs"}}, "Ask nobody."),
        ]:
            put(workspace / ".workrail/bindings.json", bindings)
            assert prompt() == expected

    @pytest.mark.parametrize("text", ["{oops", "[]", '{"team.flow": {"critic": 1}}', "[" * 9999])
    def test_a_broken_file_stops_only_those_that_need_it(self, tmp_path, workspace, prompt, text):
        put(workspace / ".workrail/bindings.json", text)

        with pytest.raises(UserError, match=r"bindings\.json.*Write it as"):
            prompt()
        assert catalog_in(tmp_path).load("wr.coding-task", workspace).bindings == ()

    def test_they_cannot_come_from_outside_the_workspace(self, tmp_path, workspace, prompt):
        put(tmp_path / "private/bindings.json", {"critic": "secret"})
        (workspace / ".workrail").symlink_to(tmp_path / "private")

        with pytest.raises(UserError, match="outside"):
            prompt()


def test_a_reference_resolves_once_it_exists_inside_its_base(tmp_path, workspace):
    names = ["guide.md", "../secret.md", "link.md", "nul\0", "x" * 500]
    references = [
        {"id": f"ref{n}", "title": "T", "source": name, "purpose": "P", "authoritative": True}
        for n, name in enumerate(names)
    ]
    put(workspace / "workflows/flow.json", flow(references=references))
    (workspace / "link.md").symlink_to(put(tmp_path / "secret.md", "secret"))
    catalog = catalog_in(tmp_path)

    def paths():
        return [reference.path for reference in catalog.load("team.flow", workspace).references]

    assert paths() == [None] * 5
    guide = put(workspace / "guide.md", "A guide.")
    assert paths() == [str(guide), *[None] * 4]
