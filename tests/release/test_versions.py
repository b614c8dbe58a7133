import pytest

from scripts.release import CHANGELOG
from tests.support.repository import git

NONE = "No release is due."


@pytest.mark.parametrize(
    ("last", "messages", "major", "expected"),
    [
        ("1.2.3", ["feat: a"], "", "1.3.0"),
        ("1.2.3", ["fix(cli): a"], "", "1.2.4"),
        ("1.2.3", ["perf: a"], "", "1.2.4"),
        ("1.2.3", ["revert: feat: a"], "", "1.2.4"),
        ("1.2.3", ["fix: a", "feat: b", "fix: c", "feat: d"], "", "1.3.0"),
        ("1.2.3", [f"{kind}: a" for kind in ("build", "chore", "ci", "docs")], "", NONE),
        ("1.2.3", ["refactor: a", "style: a", "test: a", "Fix a thing"], "", NONE),
        ("1.2.3", ["docs: a (#4)\n\n* feat: a squashed draft"], "", NONE),
        ("1.2.3", [], "", NONE),
        ("1.2.3", ["fix!: a"], "", "1.3.0"),
        ("1.2.3", ["fix!: a"], "false", "1.3.0"),
        ("1.2.3", ["fix!: a"], "true", "2.0.0"),
        ("1.2.3", ["chore: a\r\n\r\nBREAKING CHANGE: b\r\n"], "true", "2.0.0"),
        ("1.2.3", ["feat: a"], "true", "1.3.0"),
        ("0.9.1", ["feat!: a"], "", "0.10.0"),
        ("0.9.1", ["feat!: a"], "true", "1.0.0"),
    ],
)
def test_the_commits_since_the_last_tag_decide_the_version(
    project, last, messages, major, expected
):
    project.begin(last)
    project.land(*messages)

    result = project.script("--dry-run", WORKRAIL_ALLOW_MAJOR_RELEASE=major)

    assert result.output.splitlines()[0] == expected


def test_the_last_release_is_the_highest_version_and_other_tags_do_not_count(project):
    project.begin("0.9.0")
    project.land("feat: released")
    git(project.work, "tag", "v0.10.0")
    project.land("fix: new", entry="New.")
    git(project.work, "tag", "v3-spike")

    assert project.script("--dry-run").output == "0.10.1\n\n- New.\n"


def test_a_dry_run_prints_the_notes_and_changes_nothing(project):
    project.begin("1.2.3")
    notes = "### Added\n\n- A naïve mode,\n  on two lines.\n"
    changelog = f"# Changelog\n\n## Unreleased\n\n{notes}\n## 1.2.3\n\nEarlier.\n"
    (project.work / CHANGELOG).write_text(changelog, encoding="utf-8")
    head = project.land("feat: add naïve mode")

    assert project.script("--dry-run").output == f"1.3.0\n\n{notes}"
    assert project.script("--dry-run", "prepare", head).exit_code == 2
    assert git(project.work, "status", "--short") == ""
    assert git(project.work, "rev-parse", "HEAD") == head
    assert (git(project.work, "tag"), project.calls) == ("v1.2.3", [])


def test_a_changelog_without_its_unreleased_section_is_refused(project):
    project.begin("1.2.3")
    (project.work / CHANGELOG).write_text("# Changelog\n\n## 1.2.3\n\nEarlier.\n")
    project.land("fix: a")

    result = project.script("--dry-run")

    assert result.exit_code == 1
    assert "CHANGELOG.md must have `## Unreleased`" in result.output


def test_a_shallow_clone_is_refused_rather_than_taken_for_a_first_release(project):
    project.begin("1.2.3")
    project.land("fix: a")
    git(project.root, "clone", "--depth=1", project.bare.as_uri(), "shallow")

    result = project.script("--dry-run", cwd=project.root / "shallow")

    assert result.exit_code == 1
    assert "git fetch --unshallow" in result.output


def test_a_title_must_be_a_conventional_commit(project):
    for title in "feat: a", "fix(cli)!: a", "revert: a", "chore(release): 1.0.0 [skip ci]":
        assert project.script("check-title", "--", title).exit_code == 0, title
    for title in "Add a", "Feat: a", "feature: a", "fix:a", "fix: ", 'Revert "fix: a"', "--help":
        result = project.script("check-title", "--", title)
        assert (result.exit_code, "type is one of feat" in result.output) == (1, True), title
