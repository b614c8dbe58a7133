"""Write and Edit keep the bytes that the agent did not mean to change, or refuse."""

import random
import re

import pytest

from tests.support.sandboxes import SECRET, Host, put


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def read_whole(call):
    """The file as a model would copy it from Read, or None if Read refuses."""
    lines, offset = [], 0
    while not (page := call("Read", filePath="file", offset=offset)).is_error:
        lines += re.findall(r"(?m)^\d+\t(.*)", page.text)
        if "[More follows" not in page.text:
            return "\n".join(lines) + ("" if "[No newline" in page.text else "\n")
        offset = len(lines)
    return None


@pytest.mark.parametrize(
    ("content", "text", "cause"),
    [
        (b"caf\xe9\n", "caf\ufffd\n", "not UTF-8 (byte 0xE9 on line 1)"),
        (b"plain line\n" * 9000 + b"\xe9", "x", "not UTF-8 (byte 0xE9 on line 9001)"),
        ("a\n".encode("utf-16"), "a\n", "UTF-16"),
        ("日本".encode("utf-16"), "a\n", "UTF-16"),
        ("a\n".encode("utf-16-be"), "a\n", "NUL bytes"),
        (b"a\nb\nc\r\n", "a\nc\n", "mixes CRLF and LF"),
        (b"a\rb\r", "a\nb\n", "carriage return with no line feed"),
        (b"a\r\r\nb\r\n", "a\r\nb\n", "carriage return with no line feed"),
        (b"a\n\x1b[0m\n", "a\n[0m\n", "Line 2 has a control character (U+001B)"),
        (b"a\n" + b"x" * 2001, "a\n", "Read cut line 2"),
        (f"key={SECRET}\n".encode(), "key=[secret]\nmore\n", "would destroy the value"),
        (f"[secret]\nkey={SECRET}\n".encode(), "key=[secret]\n", "would destroy the value"),
        (b"a\n", "\ud83d", "lone surrogate U+D83D"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_write_refuses_to_lose_what_read_did_not_show(host, content, text, cause):
    file, call = put(host.workspace / "file", content), host.tools()
    read_whole(call)
    result = call("Write", filePath="file", content=text)
    assert result.is_error
    assert result.text.startswith("file was not written. ")
    assert cause in result.text
    assert file.read_bytes() == content


@pytest.mark.parametrize(
    ("content", "old", "new", "cause"),
    [
        (b"a\n" * 50_000 + b"b \xe9", "b", "é", "would mix two encodings"),
        (b"caf\xe9\n", "caf\ufffd", "tea", "match only ASCII"),
        ("表 a\\b".encode("shift_jis"), "\\", "/", "second half of a character"),
        ("ab".encode("utf-16"), "a", "cd", "UTF-16"),
        (b"a\r\nb\n", "a\nb", "a\nc\nb", "Lines 1 to 2 mix CRLF and LF"),
        (f"key={SECRET}".encode(), "key=[secret]", "x", "masked value"),
        (f"key={SECRET}".encode(), "key=", "copy=[secret]\nkey=", "would destroy the value"),
        (f"{SECRET[:4]} {SECRET}".encode(), SECRET[:4], "x", "matches inside a value"),
        (b"a", "a", "\udc00", "lone surrogate U+DC00"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_edit_refuses_what_is_ambiguous(host, content, old, new, cause):
    file, call = put(host.workspace / "file", content), host.tools()
    call("Read", filePath="file")
    result = call("Edit", file_path="file", old_string=old, new_string=new, replace_all=True)
    assert result.is_error
    assert cause in result.text
    assert file.read_bytes() == content


def test_write_needs_every_line_read_and_edit_does_not(host):
    file, call = put(host.workspace / "file", "a\nb\nc\n"), host.tools()
    call("Read", filePath="file", offset=1)
    assert not call("Edit", file_path="file", old_string="c", new_string="d").is_error
    call("Read", filePath="file", limit=1)
    call("Read", filePath="file", offset=2)
    assert "Read on from offset 1" in call("Write", filePath="file", content="x").text
    assert file.read_text() == "a\nb\nd\n"

    call("Read", filePath="file", offset=1)
    call("Edit", file_path="file", old_string="d", new_string="e")
    assert not call("Write", filePath="file", content="x" * 3000).is_error
    assert not call("Write", filePath="file", content="y").is_error


def test_a_hard_links_other_name_keeps_its_content_and_the_agent_is_told(host):
    cached, call = put(host.home / "cache" / "file", "old"), host.tools()
    (host.workspace / "file").hardlink_to(cached)
    call("Read", filePath="file")
    assert "hard link" in call("Edit", file_path="file", old_string="old", new_string="new").text
    assert (cached.read_text(), (host.workspace / "file").read_text()) == ("old", "new")


def test_edit_keeps_a_mode_and_refuses_to_drop_a_setuid_bit(host):
    file, call = put(host.workspace / "file", "a"), host.tools()
    file.chmod(0o751)
    call("Read", filePath="file")
    call("Edit", file_path="file", old_string="a", new_string="b")
    assert file.stat().st_mode & 0o7777 == 0o751
    file.chmod(0o4751)
    assert "setuid" in call("Edit", file_path="file", old_string="b", new_string="c").text
    assert (file.read_text(), file.stat().st_mode & 0o7777) == ("b", 0o4751)


def random_file(rng):
    """Some awkward lines, one of which holds the word TARGET."""
    awkward = ["é", "表", "\x1b", "\f", "\r", "\0", "\u2028", "\ufeff", SECRET, "x" * 2100, "\t"]
    words = ["a", "b c", "", *rng.sample(awkward, rng.randrange(3))]
    endings = rng.choice([["\n"], ["\n"], ["\r\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])
    lines = ["".join(rng.choices(words, k=3)) for _ in range(rng.randrange(8))]
    lines.insert(rng.randint(0, len(lines)), f" TARGET {rng.choice(words)}")
    text = "".join(line + rng.choice(endings) for line in lines) + rng.choice(["", "end"])
    encoding = rng.choice(["utf-8"] * 4 + ["utf-8-sig", "latin-1", "shift_jis", "utf-16"])
    return text.encode(encoding, "replace")


@pytest.mark.parametrize("tool", ["Edit", "Write"])
def test_changing_one_word_of_any_file_changes_nothing_else(host, tool):
    rng, toolbox, written = random.Random(16), host.tools(), 0
    for _ in range(500):
        content = random_file(rng)
        file = put(host.workspace / "file", content)
        shown = read_whole(toolbox)
        if tool == "Edit":
            result = toolbox("Edit", file_path="file", old_string="TARGET", new_string="done")
            assert result.is_error == (shown is None), (content, result)
        else:
            text = (shown or "").replace("TARGET", "done")
            result = toolbox("Write", filePath="file", content=text)
        expected = content if result.is_error else content.replace(b"TARGET", b"done")
        assert file.read_bytes() == expected, (content, result)
        written += not result.is_error
    assert 150 < written < 500
