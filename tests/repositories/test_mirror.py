"""The daemon's copy of a remote."""

from tests.support.repository import git
from workrail_actors.git import Git, Remote
from workrail_actors.workspace.git.mirror import Mirror
from workrail_actors.workspace.git.upstream import Upstream


def test_a_fetch_that_was_cut_short_is_done_again(shop, site):
    upstream = Upstream(Git.for_user(site.root, site.settings), Remote(str(shop.repo.bare)))
    mirror = Mirror(upstream, site.root / "mirrors")
    mirror.fetch_branch("main", is_base=True)
    head = shop.repo.push("refs/pull/1/head", {"app.py": "new\n"})
    # A small fetch is unpacked object by object, and the commit comes first.
    commit = git(shop.repo.bare, "cat-file", "commit", head) + "\n"
    assert mirror.git("hash-object", "-w", "-t", "commit", "--stdin", stdin=commit) == head

    mirror.fetch_commit(head, "refs/pull/1/head")

    assert mirror.git.read_files(head, ["app.py"]) == {"app.py": b"new\n"}
