import os

import pytest

from tests.support.model import advance, bash
from tests.support.repository import Repository
from workrail_actors.git import Git
from workrail_actors.workspace.git.changes import Changes
from workrail_actors.workspace.git.requirements import only_adds, shortened_lists

NEEDS = '[project]\ndependencies = ["a", "b"]\n'
OPTIONAL = '[project]\ndependencies = ["a"]\noptional-dependencies.x = ["b"]\n'


@pytest.mark.parametrize(
    ("name", "before", "after", "adds", "shortened"),
    [
        ("requirements.txt", "a # why\nc\n", "a\nb\n\nc\n", True, False),
        ("requirements.txt", "a\nb\n", "a\n# b\n", False, True),
        ("requirements/dev.txt", "a==1\n", "a==2\n", False, False),  # which may need less
        ("pyproject.toml", NEEDS, OPTIONAL, False, True),
        ("pyproject.toml", NEEDS + 'description = "Old"', NEEDS, False, False),
        ("pyproject.toml", "project = 1", "[", False, False),
        ("setup.py", "setup(install_requires=['a', 'b'])", "setup()", False, True),
        ("Makefile", "venv:\n\tpip install a b\n", "venv:\n\tpip install a\n", False, False),
        ("app.py", "import a\n", "\n", True, False),
    ],
)
def test_what_a_change_takes_away(tmp_path, name, before, after, adds, shortened):
    repo = Repository(tmp_path, tmp_path / "clone", {name: before})
    git = Git(repo.bare, {"PATH": os.environ["PATH"]})
    changes = Changes(git, repo.tip("main"), repo.push("main", {name: after}))

    assert only_adds(git, changes) == adds
    assert shortened_lists(git, changes) == [name] * shortened


@pytest.mark.parametrize(("setup", "flagged"), [(": pip install", True), (": uv sync", False)])
def test_a_dropped_dependency_is_flagged_unless_setup_removes_it(shop, site, setup, flagged):
    shop.repo.push("main", {"requirements.txt": "a\nb\n"})
    shop.on_webhooks(setup=setup, checks="true")
    site.start_here()

    run = shop.settled(site.submit("Fix", bash("echo a > requirements.txt"), advance()))

    status = site.cli("status", run.id).stdout
    assert ("drop a dependency" in status, "Evidence: Proved" in status) == (flagged, not flagged)
