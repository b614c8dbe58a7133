import os

import pytest

from tests.support.repository import Repository
from workrail_actors.git import Git
from workrail_actors.workspace.git.changes import Changes
from workrail_actors.workspace.git.test_changes import find_test_changes


def found(tmp_path, before, after, checks=(), test_paths=()):
    repo = Repository(tmp_path, tmp_path / "clone", before)
    git = Git(repo.bare, {"PATH": os.environ["PATH"]})
    changes = Changes(git, repo.tip("main"), repo.push("main", after))
    return find_test_changes(git, changes, test_paths, checks)


def test_tests_are_known_by_the_usual_conventions(tmp_path):
    tests = """tests/a.py pkg/test_a.py pkg/a_test.go src/a.test.tsx src/a.spec.js spec/a_spec.rb
        src/__tests__/a.js src/test/java/A.java src/OrderTest.kt test.js t/basic.t""".split()  # noqa: SIM905
    others = [
        "latest.py",
        "contest/a.py",
        "pkg/testing/tools.py",
        "testimonials.html",
        "Latest.java",
    ]

    changes = found(tmp_path, {"a": ""}, dict.fromkeys([*tests, *others], "x\n"))

    assert sorted(changes.tests) == sorted(tests)
    assert (changes.changes_code, changes.rewritten) == (True, ())


@pytest.mark.parametrize(
    ("name", "before", "after", "flagged"),
    [
        ("package.json", '{"scripts": {"test": "jest"}}', '{"scripts": {"test": "true"}}', True),
        ("package.json", '{"version": "1"}', '{"version": "2", "dependencies": {}}', False),
        ("web/package.json", "{}", "{ not json", True),
        ("pyproject.toml", "", '[tool.pytest.ini_options]\naddopts = "-k x"', True),
        ("pyproject.toml", "", '[project]\ndependencies = ["six"]', False),
        ("setup.cfg", "[metadata]\n", "[tool:pytest]\naddopts = -k x\n", True),
        ("Makefile", "test:\n\tpytest\n", "test:\n\ttrue\n", True),
        ("tests/conftest.py", "", "collect_ignore = ['a.py']\n", True),
        (".npmrc", "", "script-shell=/bin/true\n", True),
        ("tools/verify.py", "1", "2", True),
        ("app.py", "old", "new", False),
    ],
)
def test_an_edit_to_how_checks_run_is_flagged(tmp_path, name, before, after, flagged):
    checks = ["grep -q new app.py && python3 ./tools/verify.py"]

    changes = found(tmp_path, {name: before}, {name: after}, checks)

    assert changes.check_files == ((name,) if flagged else ())


def test_added_skip_marks_are_found_and_old_ones_are_not(tmp_path):
    old = "@pytest.mark.skip\ndef test_a(): ...\n"
    new = ["@pytest.mark.xfail", "it.only('a')", "xit('a')", "t.Skip()", "exit(1)", "skipped = 1"]

    changes = found(tmp_path, {"tests/a": old}, {"tests/a": old + "\n".join(new)})

    assert changes.skip_marks == ("tests/a:3", "tests/a:4", "tests/a:5", "tests/a:6")


@pytest.mark.parametrize(
    "mark", ["test('a', { skip: true }, f)", "it.skipIf(1)('a')", "it.concurrent.skip('a')"]
)
def test_the_skip_marks_of_node_and_vitest_are_found(tmp_path, mark):
    assert found(tmp_path, {"a": ""}, {"a.test.js": mark}).skip_marks == ("a.test.js:1",)
