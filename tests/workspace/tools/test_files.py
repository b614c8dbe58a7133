import os
import threading
from contextlib import suppress

import pytest

from tests.support.sandboxes import BACKENDS, SECRET, Host, put


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def edited(host, content, old, new, **more):
    file, call = put(host.workspace / "file", content), host.tools()
    call("Read", filePath="file")
    result = call("Edit", file_path="file", old_string=old, new_string=new, **more)
    return result.text if result.is_error else file.read_bytes()


def test_read_numbers_lines_and_hides_a_bom_and_carriage_returns(host):
    put(host.workspace / "file", b"\xef\xbb\xbfone\r\ntwo\r\nthr\xe9e")
    assert host.tools()("Read", filePath="file").text == (
        "1\tone\n2\ttwo\n3\tthr\ufffde\n"
        "[\ufffd stands for bytes that are not UTF-8. Edit only ASCII text.]\n"
        "[No newline at the end of the file.]"
    )


def test_read_pages_through_a_long_file_without_a_gap(host):
    put(host.workspace / "file", "".join(f"line {n}\n" for n in range(1, 9001)))
    call = host.tools()
    *lines, note = call("Read", filePath="file").text.splitlines()
    assert note == f"[More follows: continue with offset {len(lines)}.]"
    following = call("Read", filePath="file", offset=len(lines), limit=1).text
    assert following.splitlines()[0] == f"{len(lines) + 1}\tline {len(lines) + 1}"
    assert call("Read", filePath="file", offset=9000).text == "(the file ends at line 9000)"


def test_a_long_line_is_cut_after_its_secrets_are_masked(host):
    put(host.workspace / "file", "x" * 1990 + SECRET + "y" * 500_000 + "\nnext\n")
    assert host.tools()("Read", filePath="file").text.endswith("[secret]yy [... line cut]\n2\tnext")


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("pipe", "Not a regular file"),
        (".", "Is a folder"),
        ("absent", "No such file"),
        ("loop", "Too many levels"),
        ("image", "not UTF-8 text"),
        ("x" * 5000, "too long"),
        ("a\0b", "NUL"),
        ("/dev/zero", "Outside the workspace"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_what_is_no_text_file_is_refused_at_once(host, name, reason):
    os.mkfifo(host.workspace / "pipe")
    (host.workspace / "loop").symlink_to("loop")
    put(host.workspace / "image", b"\x89PNG\0")
    result = host.tools()("Read", filePath=name)
    assert result.is_error
    assert reason in result.text


def test_write_makes_folders_and_keeps_a_files_mode(host):
    call, script = host.tools(), host.workspace / "a" / "b" / "run"
    assert not call("Write", filePath="a/b/run", content="one").is_error
    script.chmod(0o750)
    assert not call("Write", filePath=str(script), content="two").is_error
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("two", 0o750)
    assert list(script.parent.iterdir()) == [script]


@pytest.mark.parametrize(
    ("old", "content", "expected"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nc\n", b"\xef\xbb\xbfa\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\nc\n", b"a\r\nc\n"),
        (b"a\rx\r\nb\r\n", "a\rx\nc\n", b"a\rx\r\nc\r\n"),
        (b"\x1b[0m\x0c\nb\n", "\x1b[0m\x0c\nc\n", b"\x1b[0m\x0c\nc\n"),
        (b"\xef\xbb\xbf" * 2 + b"a", "\ufeffb", b"\xef\xbb\xbf" * 2 + b"b"),
    ],
)
def test_write_keeps_the_line_ends_and_bom_that_read_hides(host, old, content, expected):
    file, call = put(host.workspace / "file", old), host.tools()
    call("Read", filePath="file")
    call("Write", filePath="file", content=content)
    assert file.read_bytes() == expected


def test_a_file_must_be_read_and_unchanged_before_it_is_changed(host):
    file, call = put(host.workspace / "file", "one"), host.tools()
    assert "file has not been read yet" in call("Write", filePath="file", content="x").text
    call("Read", filePath="file")
    put(file, "one more")
    assert "has changed" in call("Edit", file_path="file", old_string="one", new_string="x").text
    assert file.read_text() == "one more"


@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        (b"\xef\xbb\xbfa\r\nb\r\n", "a\nb", "c\nd", b"\xef\xbb\xbfc\r\nd\r\n"),
        (b"a\r\nb\r\n", "a", "c\nd", b"c\r\nd\r\nb\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "c", b"c\r\n"),
        (b"a\r\nb\r\nc\nd\n", "c\nd", "e\nf", b"a\r\nb\r\ne\nf\n"),
        (b"a\r\nb\r\nc\n", "c", "d\ne", b"a\r\nb\r\nd\ne\n"),
        (b"a\nb\nc\r\n", "c", "d\ne", b"a\nb\nd\r\ne\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\n", "", b"c\r\n"),
        (b"a\rb\r", "a\nb", "c\nd\ne", b"c\rd\re\r"),
        (b"M\xfcller\n", "ller", "ller AG", b"M\xfcller AG\n"),
        (b"\xc3\xa9 a \xff", "é a", "é b", b"\xc3\xa9 b \xff"),
        (f"a {SECRET}".encode(), "a ", "b ", f"b {SECRET}".encode()),
        (b"a", "a", "keys[secret]", b"keys[secret]"),
        (b"caf\xe9 a\n", " a", r" \1 $&", b"caf\xe9 \\1 $&\n"),
    ],
)
def test_edit_changes_the_match_and_no_other_byte(host, content, old, new, expected):
    assert edited(host, content, old, new) == expected


def test_edit_wants_exactly_one_match_unless_told_to_replace_all(host):
    assert "occurs 2 times" in edited(host, "a a", "a", "b")
    assert "is not in" in edited(host, "a a", "c", "b")
    assert "the same" in edited(host, "a a", "a", "a")
    assert edited(host, "a a", "a", "b", replace_all=True) == b"b b"
    assert "up to 16 MiB" in edited(host, "a" * 10_000, "a", "b" * 10_000, replace_all=True)


def test_no_path_or_symlink_leads_out_of_the_bounds(host):
    outside, call = put(host.home / "outside" / "note", "private"), host.tools()
    (host.workspace / "folder").symlink_to(outside.parent)
    (host.workspace / "file").symlink_to("../outside/note")
    (host.workspace / "dangling").symlink_to(outside.parent / "new")
    for name in (str(outside), "../outside/note", "folder/note", "folder/new", "file", "dangling"):
        for result in (call("Read", filePath=name), call("Write", filePath=name, content="x")):
            assert result.is_error
            assert "Outside the workspace" in result.text
    assert "private" not in call("Grep", pattern="priv", output_mode="content").text
    assert call("Glob", pattern="folder/*").is_error
    assert [file.read_text() for file in outside.parent.iterdir()] == ["private"]


def test_a_symlink_within_the_workspace_is_followed_and_kept(host):
    file, call = put(host.workspace / "AGENTS.md", "old"), host.tools()
    (host.workspace / "CLAUDE.md").symlink_to("AGENTS.md")
    call("Read", filePath="CLAUDE.md")
    call("Write", filePath="CLAUDE.md", content="new")
    assert file.read_text() == "new"


def test_a_symlink_swapped_in_by_a_concurrent_run_is_never_followed(host):
    outside, call = put(host.home / "outside" / "note", "private").parent, host.tools()
    put(host.workspace / "real" / "note", "public")
    (host.workspace / "link").symlink_to(outside)
    done = threading.Event()

    def swap():
        while not done.is_set():
            for name in ("real", "link"):
                with suppress(OSError):
                    (host.workspace / name).rename(host.workspace / "here")
                    (host.workspace / "here").rename(host.workspace / name)

    swapper = threading.Thread(target=swap)
    swapper.start()
    try:
        for _ in range(1000):
            assert "private" not in call("Read", filePath="here/note").text
        for number in range(200):
            call("Write", filePath=f"here/{number}", content="x")
    finally:
        done.set()
        swapper.join()
    assert [file.name for file in outside.iterdir()] == ["note"]


def test_protected_files_and_git_cannot_be_written(host):
    host.make_checkout()
    triggers = put(host.workspace / "triggers.yml", "triggers: []")
    call = host.tools(protected=[triggers])
    for name in ("triggers.yml", ".git/config", ".git/hooks/pre-commit", ".git/commondir"):
        call("Read", filePath=name)
        assert call("Write", filePath=name, content="x").is_error


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_file_tools_and_commands_see_the_same_files(tmp_path, backend):
    call = Host(tmp_path, backend).tools()
    tmp = call("Bash", command="echo 1 > $TMPDIR/a; ln -s $TMPDIR/a ~/a; printf $TMPDIR").text
    assert call("Read", filePath="~/a").text == "1\t1"
    call("Write", filePath=f"{tmp}/b", content="2")
    assert call("Bash", command="cat b", cwd=tmp).text == "2"
    kept = call("Bash", command="seq 20000").text.partition(" is in ")[2].split()[0]
    assert call("Read", filePath=kept, offset=19999).text == "20000\t20000"
