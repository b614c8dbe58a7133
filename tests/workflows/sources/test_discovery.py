import pytest

from tests.support.catalogs import catalog_in, commit, flow, git, own, put, settled
from workrail_actors.workflows.sources import discovery, precedence


def share(folder, workflow_id, name="Shared"):
    return put(folder / ".workrail/workflows/flow.json", flow(workflow_id, name))


def test_directories_are_found_five_levels_down_but_not_in_build_output(tmp_path):
    repo = tmp_path / "repo"
    share(repo, "top")
    share(repo / "a/b/c/d/e", "deep")
    share(repo / "a/b/c/d/e/f", "too-deep")
    share(repo / "node_modules/package", "installed")
    share(tmp_path / "elsewhere", "linked")
    (repo / "link").symlink_to(tmp_path / "elsewhere")

    assert own(catalog_in(tmp_path).listing(repo)).keys() == {"top", "deep"}


def test_a_new_directory_takes_over_at_the_next_load(tmp_path):
    put(tmp_path / "home/workflows/flow.json", flow(name="Mine"))
    settled(put(tmp_path / "repo/packages/api/README", ""))
    catalog = catalog_in(tmp_path)
    assert catalog.load("team.flow", tmp_path / "repo").name == "Mine"

    share(tmp_path / "repo/packages/api", "team.flow")

    assert catalog.load("team.flow", tmp_path / "repo").name == "Shared"


def test_in_a_large_tree_a_new_id_and_the_top_directory_still_show_at_once(tmp_path):
    repo = tmp_path / "repo"
    for number in range(discovery.SMALL_TREE_FOLDERS + 1):
        (repo / str(number)).mkdir(parents=True)
    put(tmp_path / "home/workflows/flow.json", flow(name="Mine"))
    catalog = catalog_in(tmp_path)
    assert catalog.load("team.flow", repo).name == "Mine"

    share(repo, "team.flow")
    assert catalog.load("team.flow", repo).name == "Shared"
    share(repo / "7", "brand-new")
    assert catalog.load("brand-new", repo).name == "Shared"


def test_a_search_that_runs_out_of_time_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_WALK_SECONDS", 0)
    share(tmp_path / "repo", "top")

    listing = catalog_in(tmp_path).listing(tmp_path / "repo")

    assert own(listing).keys() == {"top"}
    assert "too large to search" in listing.troubles[0]


def test_the_users_directory_stays_theirs_when_the_workspace_is_their_home(tmp_path):
    share(tmp_path, "wr.coding-task", "Mine")

    listing = catalog_in(tmp_path, WORKRAIL_HOME=tmp_path / ".workrail").listing(tmp_path)

    assert (own(listing), listing.rejected) == ({"wr.coding-task": "Mine"}, ())


class TestRememberedRoots:
    @pytest.fixture
    def workspace(self, tmp_path):
        repo = commit(tmp_path / "repo", {"api/README": ""})
        git(repo, "worktree", "add", tmp_path / "sibling")
        stranger = commit(tmp_path / "stranger", {"README": ""})
        share(repo, "from-ancestor")
        share(tmp_path / "sibling", "from-worktree")
        share(stranger, "from-stranger")
        for root in (repo, tmp_path / "sibling", stranger):
            catalog_in(tmp_path).sources.remember(root)
        return repo / "api"

    def test_ancestors_and_worktrees_are_searched_and_nothing_unrelated(self, tmp_path, workspace):
        listing = catalog_in(tmp_path, attended=True).listing(workspace)

        assert own(listing).keys() == {"from-ancestor", "from-worktree"}

    def test_the_workspaces_own_file_beats_theirs(self, tmp_path, workspace):
        share(workspace, "from-worktree", "Own")
        catalog = catalog_in(tmp_path, attended=True)

        assert catalog.load("from-worktree", workspace).name == "Own"

    def test_an_unattended_run_uses_none(self, tmp_path, workspace):
        assert own(catalog_in(tmp_path).listing(workspace)) == {}

    def test_they_expire(self, tmp_path, workspace, monkeypatch):
        monkeypatch.setattr(precedence, "REMEMBERED_DAYS", 0)
        catalog = catalog_in(tmp_path, attended=True)

        assert own(catalog.listing(workspace)) == {}
        catalog.sources.remember(workspace)
        assert len(list((tmp_path / "home/data/remembered-roots").iterdir())) == 1

    def test_a_damaged_record_hides_no_other(self, tmp_path, workspace):
        put(tmp_path / "home/data/remembered-roots/0.json", "{cut sho")

        assert len(own(catalog_in(tmp_path, attended=True).listing(workspace))) == 2
