"""The copy of a folder that a root daemon's commands get in place of /etc."""

from tests.support.sandboxes import put
from workrail_actors.workspace.sandbox.public_copy import public_copy


def public(path, text):
    put(path, text).chmod(0o644)
    path.parent.chmod(0o755)


def test_it_holds_only_what_every_user_can_read(tmp_path):
    source = tmp_path / "etc"
    public(source / "open/file", "public")
    public(source / "closed/file", "private")
    (source / "closed").chmod(0o711)
    put(source / "open/key", "private").chmod(0o640)
    (source / "link").symlink_to("open/file")

    with public_copy(source, tmp_path / "store") as copy:
        assert (copy / "link").is_symlink()
        assert (copy / "link").read_text() == "public"
        assert (copy / "open/key").stat().st_size == 0
        assert list((copy / "closed").iterdir()) == []


def test_it_is_shared_until_the_folder_changes_and_deleted_once_unused(tmp_path):
    source, store = tmp_path / "etc", tmp_path / "store"
    public(source / "file", "1")
    with public_copy(source, store) as first, public_copy(source, store) as same:
        assert same == first
        public(source / "file", "22")
        with public_copy(source, store) as second:
            assert [(copy / "file").read_text() for copy in (first, second)] == ["1", "22"]

    public(source / "file", "333")
    with public_copy(source, store) as third:
        assert list(store.iterdir()) == [third]
