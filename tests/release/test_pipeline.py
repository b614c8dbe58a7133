import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from scripts.release import NO_NOTES
from tests.support.forge import Answer
from tests.support.repository import git
from tests.support.waiting import tool

WORKFLOWS = Path(__file__).parents[2] / ".github" / "workflows"
BUMP = "chore(release): 1.2.4 [skip ci]"
NOTES = "- It works."
TOP = "# Changelog\n\n## Unreleased\n\n"
EARLIER = "\n\n## 1.2.3\n\nEarlier."
REFUSED = Answer(403, {"message": "Not for you"})


def files_of(*versions):
    return {f"shop-{v}{ending}" for v in versions for ending in (".tar.gz", "-py3-none-any.whl")}


@pytest.fixture
def tested(project):
    project.begin("1.2.3")
    return project.land("fix: repair it", entry="It works.")


def assert_released_once(project):
    assert project.subjects() == ["chore: begin", "fix: repair it", BUMP]
    assert [(p.branch, p.title, p.open) for p in project.pulls] == [
        ("chore/release-1.2.4", BUMP, False)
    ]
    assert project.refs() == ["main", "v1.2.3", "v1.2.4"]
    assert project.tip("v1.2.4") == project.tip("main")
    assert project.index == files_of("1.2.4")
    assert project.releases == {"v1.2.3": "Earlier.", "v1.2.4": NOTES}
    assert project.changelog() == f"{TOP}## 1.2.4\n\n{NOTES}{EARLIER}"


def test_each_release_in_turn_gets_only_its_own_notes(project):
    project.begin("0.3.0", tagged=False)

    assert project.run_workflow(project.land("feat!: a", "fix: b", entry="First."))
    assert project.tip("v0.3.0") == project.tip("main")
    assert project.index == files_of("0.3.0")
    assert project.run_workflow(project.land("fix: with no entry"))
    assert project.run_workflow(project.land("feat: c", entry="Third."))

    assert project.releases == {"v0.3.0": "- First.", "v0.3.1": NO_NOTES, "v0.4.0": "- Third."}
    assert project.changelog("v0.4.0") == (
        f"{TOP}## 0.4.0\n\n- Third.\n\n## 0.3.1\n\n## 0.3.0\n\n- First."
    )


@pytest.mark.parametrize(("commit", "version"), [("fix: more", "1.2.4"), ("feat: more", "1.3.0")])
def test_the_notes_of_a_bump_that_was_never_tagged_join_the_next_release(
    project, tested, commit, version
):
    project.refuse_pushes("*/tags/*")
    assert not project.run_workflow(tested)
    project.refuse_pushes("")

    assert project.run_workflow(project.land(commit, entry="More."))

    notes = f"- More.\n\n{NOTES}"
    assert project.releases == {"v1.2.3": "Earlier.", f"v{version}": notes}
    assert project.changelog() == f"{TOP}## {version}\n\n{notes}{EARLIER}"


def test_a_changelog_entry_that_ci_has_not_passed_is_not_released(project, tested):
    project.land(entry="Untested.")
    git(project.work, "commit", "--all", "--message", "docs: add an entry")
    project.land()

    assert project.run_workflow(tested)

    assert (project.refs(), project.pulls) == (["main", "v1.2.3"], [])


def test_a_release_goes_in_by_pull_request_and_starts_no_second_one(project, tested):
    project.fail("PUT", "/merge", Answer(405, {"message": "Base branch was modified"}))

    assert project.run_workflow(tested)
    assert_released_once(project)

    project.index.clear()
    assert project.run_workflow(project.tip("main"))
    assert project.run_workflow(tested)
    assert project.announce("v1.2.4")
    assert (project.index, project.refs()) == (set(), ["main", "v1.2.3", "v1.2.4"])


@pytest.mark.parametrize(
    "mishap",
    [
        pytest.param(lambda p: p.refuse_pushes("*/chore/*"), id="nothing pushed"),
        pytest.param(lambda p: p.fail("POST", "/pulls", REFUSED), id="branch pushed"),
        pytest.param(lambda p: p.fail("POST", "/pulls", applied=True), id="opened, answer lost"),
        pytest.param(lambda p: p.fail("PUT", "/merge", REFUSED), id="merge refused"),
        pytest.param(lambda p: p.fail("PUT", "/merge", applied=True), id="merged, answer lost"),
        pytest.param(lambda p: p.refuse_pushes("*/tags/*"), id="tag refused"),
        pytest.param(lambda p: p.fail("GET", "/releases", REFUSED), id="tagged"),
        pytest.param(lambda p: p.fail("POST", "/releases", REFUSED), id="published"),
        pytest.param(lambda p: p.fail("POST", "/releases", applied=True), id="announced"),
    ],
)
def test_a_rerun_completes_a_half_finished_release(project, tested, mishap):
    mishap(project)
    assert not project.run_workflow(tested)
    assert "Error: " in project.last_job.output
    project.mend()

    assert project.run_workflow(tested), project.last_job.output
    assert_released_once(project)


def test_a_rerun_publishes_what_was_tagged_though_main_has_moved_on(project, tested):
    assert not project.run_workflow(tested, index_is_up=False)
    assert "v1.2.4" not in project.releases
    project.land("feat: untested")

    assert project.run_workflow(tested)

    assert project.index == files_of("1.2.4")
    assert project.refs() == ["main", "v1.2.3", "v1.2.4"]
    assert project.releases["v1.2.4"] == NOTES


def test_the_next_release_also_finishes_one_that_nobody_reran(project, tested):
    assert not project.run_workflow(tested, index_is_up=False)

    assert project.run_workflow(project.land("feat: more", entry="More."))

    assert project.index == files_of("1.2.4", "1.3.0")
    assert project.releases["v1.2.4"] == NOTES
    assert project.releases["v1.3.0"] == "- More."


def test_a_bump_that_was_overtaken_is_cleared_away(project, tested):
    project.fail("PUT", "/merge", REFUSED)
    assert not project.run_workflow(tested)
    git(project.bare, "branch", "chore/release-docs", "main")

    assert project.run_workflow(project.land("feat: more"))

    assert project.refs() == ["chore/release-docs", "main", "v1.2.3", "v1.3.0"]


def test_a_commit_that_ci_has_not_passed_is_not_released(project, tested):
    newer = project.land("fix: untested")

    assert project.run_workflow(tested)

    assert "main has changed" in project.last_job.output
    assert (project.refs(), project.tip("main"), project.pulls) == (["main", "v1.2.3"], newer, [])


def test_a_commit_that_lands_just_before_the_bump_waits_for_its_own_ci(project, tested):
    landed = []
    project.before_merge = lambda: landed.append(project.land("fix: slip in", entry="Late."))

    assert project.run_workflow(tested)
    assert ("v1.2.4" in project.refs(), project.index) == (False, set())

    assert project.run_workflow(*landed)
    assert project.releases["v1.2.4"] == NOTES + "\n- Late."
    assert len(project.pulls) == 1


def test_outside_the_workflow_nothing_is_released(project, tested):
    result = project.script("prepare", tested)

    assert (result.exit_code, project.refs()) == (1, ["main", "v1.2.3"])
    assert "use --dry-run" in result.output


def test_actionlint_finds_nothing():
    command = [tool("actionlint"), *WORKFLOWS.iterdir()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_release_follows_ci_and_only_a_job_that_runs_no_script_may_publish():
    ci, release = (YAML(typ="safe").load(WORKFLOWS / name) for name in ("ci.yml", "release.yml"))

    assert list(release["on"]) == ["workflow_run"]
    assert release["on"]["workflow_run"]["workflows"] == [ci["name"]]
    (job,) = (job for job in release["jobs"].values() if "id-token" in job.get("permissions", ()))
    assert not any("run" in step or "checkout" in step["uses"] for step in job["steps"])


def test_the_image_is_tried_before_anything_is_published_and_pushed_before_the_announcement():
    jobs = YAML(typ="safe").load(WORKFLOWS / "release.yml")["jobs"]

    (pusher,) = (name for name, job in jobs.items() if "packages" in job.get("permissions", ()))
    assert jobs["publish"]["needs"] == jobs[pusher]["needs"] == "image"
    assert pusher in jobs["announce"]["needs"]
    assert "checkout" not in str(jobs[pusher])
    assert "podman" not in str(jobs[pusher])
