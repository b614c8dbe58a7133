"""Streaming a patch: nothing is missed, miscounted or unmasked where it is cut into pieces."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.repository import Repository
from workrail_actors.git import LONGEST_PIECE, Git, GitFailed
from workrail_actors.masking import Masker
from workrail_actors.text import head_and_tail, head_and_tail_of
from workrail_actors.workspace.git.changes import Changed, Changes

SECRET = "s3cret-of-the-host"


@pytest.fixture
def change(tmp_path):
    repo = Repository(tmp_path, tmp_path / "clone")
    git = Git.for_reading(repo.bare, tmp_path)
    return lambda files: Changes(git, repo.tip("main"), repo.push("topic", files))


def test_a_secret_across_two_pieces_of_a_long_line_is_found_and_masked(change):
    line = "." * (LONGEST_PIECE - 9) + SECRET + "." * (LONGEST_PIECE - 10) + "diff --git a/x b/x"
    changes = change({"a.txt": f"one\n{line}\nthree\n", "b.txt": "other\n"})

    added = list(changes.added_lines())

    assert {(path, each.number) for path, each in added if SECRET in each.text} == {("a.txt", 2)}
    assert [(path, each.number, each.text) for path, each in added[-2:]] == [
        ("a.txt", 3, "three"),
        ("b.txt", 1, "other"),
    ]
    assert f"+{line.replace(SECRET, '[secret]')}\n" in "".join(changes.patch(Masker([SECRET])))


def test_a_stream_that_git_cannot_make_raises(tmp_path):
    with pytest.raises(GitFailed, match=r"git diff-tree: .*not a git repository"):
        list(Git.for_reading(tmp_path, tmp_path).using(GIT_DIR="none").lines("diff-tree", "a"))


@given(st.lists(st.text("ab\r\n", max_size=30)), st.integers(0, 40))
def test_a_stream_is_shortened_as_the_whole_text_would_be(pieces, limit):
    assert head_and_tail_of(pieces, limit) == head_and_tail("".join(pieces), limit)


def test_a_file_keeps_the_form_that_stored_approvals_have_a_digest_of():
    file = Changed("new", "old", "1", "2", "R", ("100644", "100755"))

    assert ascii(file) == "Changed(path='new', old_path='old', blob='1')"
