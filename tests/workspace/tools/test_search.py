import os

import pytest

from tests.support.sandboxes import Host, git, put

NONE = "(no matches)"


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def files(host, *names, content="needle\n"):
    for age, name in enumerate(names):
        os.utime(put(host.workspace / name, content), (10**9, 10**9 - age))
    return host.tools()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pattern": "**/*.py"}, "src/b.py a.py .ci/c.py"),
        ({"pattern": "*.py"}, "a.py"),
        ({"pattern": "./src/*.{py,ts}"}, "src/b.py src/d.ts"),
        ({"pattern": "*.ts", "path": "src"}, "src/d.ts"),
        ({"pattern": "build/*"}, "build/e.py"),
        ({"pattern": "a.py"}, "a.py"),
        ({"pattern": "absent/*"}, NONE),
    ],
)
def test_glob_lists_matches_newest_first_and_skips_generated_folders(host, arguments, expected):
    call = files(
        host, "src/b.py", "a.py", ".ci/c.py", "src/d.ts", "build/e.py", "node_modules/f.py"
    )
    assert call("Glob", **arguments).text.split() == expected.split()


def test_glob_says_when_it_shows_only_the_newest_hundred(host):
    *names, note = files(host, *map(str, range(120)))("Glob", pattern="*").text.splitlines()
    assert names == [str(number) for number in range(100)]
    assert "Only the newest 100" in note


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "a.py .hidden/c.md src/b.tsx"),
        ({"type": "ts"}, "src/b.tsx"),
        ({"glob": "*.{py,md}"}, "a.py .hidden/c.md"),
        ({"glob": "!*.py"}, ".hidden/c.md src/b.tsx"),
        ({"path": "src", "glob": "src/*"}, "src/b.tsx"),
        ({"path": "a.py", "output_mode": "count"}, "a.py:1"),
        ({"pattern": "NEEDLE"}, NONE),
        ({"pattern": "NEEDLE", "-i": True, "type": "python"}, "a.py"),
        ({"pattern": r"\Aneedle(?!\s)", "path": "a.py"}, "a.py"),
    ],
)
def test_grep_finds_text_files_by_its_filters(host, arguments, expected):
    put(host.workspace / "image", b"needle\0")
    os.mkfifo(host.workspace / "pipe")
    call = files(host, "a.py", "src/b.tsx", ".hidden/c.md", ".git/d", content="hay\nneedle\n")
    assert call("Grep", **{"pattern": "nee+dle"} | arguments).text.split() == expected.split()


def test_grep_shows_lines_with_context_in_a_file_with_a_bom_and_crlf(host):
    put(host.workspace / "f", "\ufeffhit\r\na\r\nb\r\nc\r\nhit\r\nhit\r\nd\r\ne\r\n")
    text = host.tools()("Grep", pattern="^hit$", output_mode="content", context=1).text
    assert text.split() == ["f:1:hit", "f-2-a", "--", "f-4-c", "f:5:hit", "f:6:hit", "f-7-d"]


def test_grep_counts_lines_through_a_large_file_and_stops_at_its_limit(host):
    put(host.workspace / "f", ("hay" * 30 + "\n") * 30_000 + "needle\n" * 5)
    text = host.tools()("Grep", pattern="needle", output_mode="content", head_limit=2).text
    assert text == "f:30001:needle\nf:30002:needle\n[There is more. Narrow the search.]"


def test_the_last_ignore_rule_that_matches_decides_as_in_git(host):
    git(host.workspace, "init", "-q")
    put(host.workspace / ".gitignore", "*.a\nb/\n/c\nd/e\n!k*.a\n!x/b/\nkk.a\n**/f\nx/g/\n")
    names = ("1.a", "k.a", "kk.a", "b/1", "c", "d/e", "f", "g/1", "y/b")
    call = files(host, *names, *(f"x/{name}" for name in names))
    listed = git(host.workspace, "ls-files", "-o", "--exclude-standard", ":!.gitignore").split()
    assert sorted(call("Grep", pattern="(?i)(?:NEEDLE|pin)").text.split()) == sorted(listed)


def test_grep_skips_what_git_ignores_unless_asked_for_it(host):
    git(host.workspace, "init", "-q")
    put(
        host.workspace / ".gitignore",
        "\ufeff# a\r\n*.log\r\n!keep.log\r\n/top\r\nout/\r\na/**/z\r\n",
    )
    put(host.workspace / "a" / ".gitignore", "local\n!again.log\n")
    names = ("x.log", "keep.log", "top", "local", "again.log", "out/f", "b/out", "b/c/z")
    call = files(host, *names, *(f"a/{name}" for name in names))
    listed = git(host.workspace, "ls-files", "-o", "--exclude-standard", ":!*.gitignore").split()
    assert sorted(call("Grep", pattern="needle").text.split()) == sorted(listed)
    below = [name for name in listed if name.startswith("a/")]
    assert sorted(call("Grep", pattern="needle", path="a").text.split()) == below
    assert call("Grep", pattern="needle", path="out").text == "out/f"


@pytest.mark.parametrize(
    ("name", "pattern", "reason"),
    [
        ("Grep", "(", "not a valid regular expression"),
        ("Grep", "((a{9999}){9999}){9999}", "too large"),
        ("Grep", "(a|aa)+$", "took too long"),
        ("Glob", "{1..99999}", "cannot be used"),
    ],
)
def test_a_pattern_cannot_hang_or_exhaust_the_daemon(host, name, pattern, reason):
    result = files(host, "f", content="a" * 80 + "!")(name, pattern=pattern)
    assert result.is_error
    assert reason in result.text


@pytest.mark.parametrize(("name", "pattern"), [("Glob", "**/*.py"), ("Grep", "needle")])
def test_a_virtual_environment_is_searched_only_when_named(host, name, pattern):
    put(host.workspace / "env" / "pyvenv.cfg")
    call = files(host, "env/lib/dependency.py", "app.py")
    assert call(name, pattern=pattern).text == "app.py"
    assert call(name, pattern=pattern, path="env").text == "env/lib/dependency.py"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"-A": 1}, "f:3:hit f-4-c"),
        ({"-B": 2}, "f-1-a f-2-b f:3:hit"),
        ({"-C": 1}, "f-2-b f:3:hit f-4-c"),
        ({"context": "1"}, "f-2-b f:3:hit f-4-c"),
        ({"-C": 1, "-A": 2, "output_mode": "content"}, "f-2-b f:3:hit f-4-c f-5-d"),
        ({"-C": 1, "-B": 0}, "f:3:hit f-4-c"),
        ({"-C": 1, "output_mode": "files_with_matches"}, "f"),
        ({"-A": 1, "output_mode": "count"}, "f:1"),
    ],
)
def test_asking_grep_for_context_shows_lines_unless_another_mode_is_given(
    host, arguments, expected
):
    call = files(host, "f", content="a\nb\nhit\nc\nd\ne\n")
    assert call("Grep", pattern="hit", **arguments).text.split() == expected.split()


@pytest.mark.parametrize("root_rules", ["", ".venv/\n.tox/\n"])
@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("Grep", {}, "app.py"),
        ("Grep", {"glob": "*.py"}, "app.py"),
        ("Grep", {"glob": "!.venv/*.md"}, "app.py"),
        ("Grep", {"path": ".venv"}, ".venv/lib/a.py"),
        ("Grep", {"path": ".venv/lib"}, ".venv/lib/a.py"),
        ("Grep", {"glob": ".venv"}, ".venv/lib/a.py"),
        ("Grep", {"glob": ".venv/**/*.py"}, ".venv/lib/a.py"),
        ("Grep", {"glob": "**/.venv/**"}, ".venv/lib/a.py"),
        ("Grep", {"glob": "{.venv,.tox}/**"}, ".tox/py/b.py .venv/lib/a.py"),
        ("Grep", {"path": ".tox"}, ".tox/py/b.py"),
        ("Glob", {"pattern": "**/*.py"}, "app.py"),
        ("Glob", {"pattern": "**/*.py", "path": ".venv"}, ".venv/lib/a.py"),
        ("Glob", {"pattern": ".venv/**/*.py"}, ".venv/lib/a.py"),
        ("Glob", {"pattern": "**/.venv/**/*.py"}, ".venv/lib/a.py"),
        ("Glob", {"pattern": ".tox/**/*.py"}, ".tox/py/b.py"),
    ],
)
def test_an_ignored_folder_is_searched_only_when_named(host, root_rules, name, arguments, expected):
    put(host.workspace / ".gitignore", root_rules)
    for folder, environment in (".venv", ".venv"), (".tox", ".tox/py"):
        put(host.workspace / folder / ".gitignore", "*\n")
        put(host.workspace / environment / "pyvenv.cfg")
    call = files(host, "app.py", ".venv/lib/a.py", ".tox/py/b.py")
    assert call(name, **{"pattern": "needle"} | arguments).text.split() == expected.split()
