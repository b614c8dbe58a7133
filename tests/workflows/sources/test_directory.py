import json
import os

import pytest

from tests.support.catalogs import catalog_in, flow, own, put
from workrail_actors.workflows.catalog import UnknownWorkflow
from workrail_actors.workflows.limits import MAX_FILE_BYTES
from workrail_actors.workflows.sources import directory

YAML = "name: Yaml\ndescription: D\nversion: 1.0.0\nsteps:\n- id: one\n  title: T\n  prompt: P\n"


@pytest.fixture
def folder(tmp_path):
    return put(tmp_path / "repo/workflows/good.json", flow("good", "Good")).parent


@pytest.fixture
def listing(tmp_path):
    return lambda **environ: catalog_in(tmp_path, **environ).listing(tmp_path / "repo")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("id-last.yml", f"{YAML}id: 'my-flow'  # a comment\n"),
        ("windows.YAML", f"\ufeffid: my-flow\n{YAML}".replace("\n", "\r\n")),
        ("indented.yaml", "".join(f"  {line}\n" for line in f"{YAML}id: my-flow".split("\n"))),
        ("folded.yml", f"{YAML}id: >-\n  my-flow\n"),
        ("nested/marked.json", "\ufeff" + json.dumps(flow("my-flow", "Yaml"))),
    ],
)
def test_the_id_in_a_file_names_it_however_the_file_is_written(tmp_path, folder, name, text):
    put(folder / name, text)

    assert catalog_in(tmp_path).load("my-flow", folder.parent).name == "Yaml"


def test_a_workspace_named_workflows_is_itself_the_source(tmp_path, folder):
    assert own(catalog_in(tmp_path).listing(folder)) == {"good": "Good"}


def test_examples_are_skipped_and_internal_ones_start_without_being_listed(tmp_path, folder):
    for place in ("examples", "team/internal", ".hidden", "internal"):
        put(folder / place / "flow.json", flow("in-" + place.strip(".").replace("/", "-")))
    catalog = catalog_in(tmp_path)

    assert own(catalog.listing(folder.parent)) == {"good": "Good"}
    assert catalog.load("in-internal", folder.parent).id == "in-internal"
    for skipped in ("in-examples", "in-team-internal", "in-hidden"):
        with pytest.raises(UnknownWorkflow):
            catalog.load(skipped, folder.parent)


@pytest.mark.parametrize(
    ("editions", "environ", "chosen"),
    [
        ("plain agentic v2 lean", {"WORKRAIL_ENABLE_LEAN_WORKFLOWS": "on"}, "lean"),
        ("plain agentic v2 lean", {}, "v2"),
        ("plain agentic", {}, "agentic"),
        ("plain agentic", {"WORKRAIL_ENABLE_AGENTIC_ROUTINES": "off"}, "plain"),
    ],
)
def test_the_name_picks_among_files_with_one_id(folder, listing, editions, environ, chosen):
    for edition in editions.split():
        put(folder / f"flow.{edition}.json", flow(name=edition))

    assert own(listing(**environ))["team.flow"] == chosen
    assert listing(**environ).rejected == ()


def test_routines_can_be_left_out_of_the_list(listing):
    workflows = listing(WORKRAIL_ENABLE_AGENTIC_ROUTINES="false").workflows

    tags = [item.tags[0].id for item in workflows]
    assert tags == ["investigation", "coding", "coding", "review_audit"]


@pytest.mark.parametrize(
    ("plant", "reason"),
    [
        (lambda path: put(path, flow("good", "Copy")), "also has the id 'good'"),
        (lambda path: put(path, {"steps": [{"id": "good"}]}), 'has no "id"'),
        (lambda path: put(path, "[" * 100_000), 'has no "id"'),
        (lambda path: put(path, " " * (MAX_FILE_BYTES + 1)), "larger than"),
        (lambda path: path.write_bytes(b"\xff\xfe{}"), "not UTF-8"),
        (os.mkfifo, "a pipe"),
        (lambda path: path.symlink_to(path), "cannot be read"),
        (lambda path: path.symlink_to("gone.json"), "cannot be read"),
    ],
)
def test_a_file_that_gives_no_workflow_is_reported_and_hides_none(folder, listing, plant, reason):
    plant(folder / "other.json")

    (rejected,) = listing().rejected
    assert rejected.errors[0].startswith(f"{folder}/other.json: ")
    assert reason in rejected.errors[0]
    assert own(listing()) == {"good": "Good"}


def test_links_inside_the_repository_are_followed_and_a_loop_ends(folder, listing):
    (folder / "file.json").symlink_to(put(folder.parent / "docs/a.json", flow("by-file", "File")))
    (folder / "more").symlink_to(put(folder.parent / "more/b.json", flow("by-dir", "Dir")).parent)
    (folder / "again").symlink_to(folder)

    assert own(listing()) == {"by-dir": "Dir", "by-file": "File", "good": "Good"}
    assert listing().rejected == ()


@pytest.mark.parametrize(
    ("link", "target"),
    [
        ("workflows/a.json", "private/workflows/hush.json"),
        ("workflows/more", "private/workflows"),
        ("workflows", "private/workflows"),
        (".workrail", "private"),
    ],
)
def test_a_repositorys_link_reveals_nothing_outside_it(tmp_path, listing, link, target):
    put(tmp_path / "private/workflows/hush.json", flow("classified", classified=1))
    (tmp_path / "repo" / link).parent.mkdir(parents=True)
    (tmp_path / "repo" / link).symlink_to(tmp_path / target)

    shown = repr((listing().rejected, listing().sources))

    assert "links to a place outside" in shown
    assert "classified" not in shown
    assert "hush" not in shown


def test_the_operators_links_may_lead_anywhere(tmp_path, listing):
    (tmp_path / "home/workflows").mkdir(parents=True)
    (tmp_path / "home/workflows/a.json").symlink_to(put(tmp_path / "dotfiles/a.json", flow()))

    assert own(listing()) == {"team.flow": "A flow"}


def test_reading_stops_at_the_limit_and_says_so(folder, listing, monkeypatch):
    monkeypatch.setattr(directory, "MAX_ENTRIES", 30)
    for number in range(40):
        (folder / f"z{number:02}").mkdir()
    put(folder / "zz.json", flow("too-late"))

    assert own(listing()) == {"good": "Good"}
    assert "holds over 30 files" in listing().troubles[0]
