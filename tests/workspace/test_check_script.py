"""What passes and what fails as a check, in real Bash."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from workrail_actors.workspace.check_script import check_script

# `bad` prints and fails. `long` and `python_long` print more than a pipe holds.
PROGRAMS = {
    "bad": "echo error; exit 3",
    "long": 'seq 200000 && exit "${1:-0}"',
    "python_long": f"exec {sys.executable} -S -c 'for n in range(200000): print(n)'",
}
FAILING = [
    "bad",
    "bad\ntrue",
    "bad 2>&1 | tee log",
    "bad | tee log\ntrue",
    "bad | cat | cat; true",
    "bad |\n  # keep a copy\n  tee log",
    "bad | tee log && true",
    "bad | tee log || exit 1",
    "if ! bad | tee log; then exit 1; fi",
    "(cd . && bad | tee log)",
    "f() { bad | tee log; }\nf",
    "for n in 1 2; do bad | cat; done",
    "{ bad; true; } | tee log",
    "out=$(bad | tail -1)",
    "out=`long | head -1`; bad | head -1",
    "set -o pipefail; out=`bad | head -1`",
    "bad && true\ntrue",
    "bad && true; true",
    "bad && true # why; not\n\n# more\ntrue\n",
    "bad &&\n  true\ntrue",
    "bad \\\n  && true\ntrue",
    "echo 'é; a\nb'; bad && true; true",
    "cat <<END && bad && true\na; b\nEND\ntrue",
    "if true; then bad && true; fi\ntrue",
    "shopt -s extglob\nls !(x)\nbad && true\ntrue",
    "! grep x f\ntrue",
    "! grep x f; true",
    "bad | head -50",
    "long 1 | head -50",
    "yes | bad",
    "echo yes | cat | bad | cat",
    "yes | bad | tee log",
    "bad | grep -v noise",
    "bad | grep 'error\\| -q'",
    "bad | grep error 2>/dev/null",
    "echo a | grep -q x\ntrue",
    "! bad | grep -q error",
    "! bad | grep error",
    "! long | grep -q 1\ntrue",
    "if bad | grep error; then exit 1; fi",
    "echo x | grep -q x; bad | cat",
    "echo x | grep -q x && (bad | cat)",
    "echo x | grep -q x\n{ bad; } | { cat; }",
    "set +e; true; set -e; bad && true; true",
    "set +e; bad | cat; exit ${PIPESTATUS[0]}",
    "set -o pipefail; bad | grep -q error",
    "bad | cat\nset +o pipefail",
    "# no set +o pipefail here\nbad | cat",
]
PASSING = [
    "",
    "# only a comment\n",
    'test "$CI" = true && sh -c \'test "$CI" = true\'',
    "bad | grep -q error",
    "bad 2>&1 | LC_ALL=C grep -Eiq 'error|x' && true\ntrue",
    "bad | tee log |\n  grep error --quiet",
    "bad | \\\n  grep error >/dev/null",
    "long | grep -q 1; true",
    "! bad | grep -q x\ntrue",
    "! grep y f; true",
    "f() { bad | grep -q error; }; f; (long | grep -q 1)",
    "if long | grep -q 1; then true; else false; fi",
    "while :; do echo x; done | grep -q x",
    "yes | head -1",
    "yes n | true && true",
    "yes | tr y n | head -1",
    "while true; do echo y; done | head -1",
    "cat /dev/zero | head -c 5 | wc -c",
    "long | head -1 && true",
    "python_long | head -1",
    "out=`long | head -1`; out=`long | grep -q 1`; mkdir d; cd $_",
    "long | sed 1q; long | grep -m1 1; long | true",
    "first=$(long | head -1); test $first = 1",
    "ls f f | while read name; do head -1 $name; done | wc -l | grep -q 2",
    "bad || true\nbad | cat || true\nbad && true || true; true",
    "if bad; then false; fi; if bad\nthen false\nelse true\nfi\ntrue",
    "for n in 1 2; do [ $n = 1 ] && continue; true; done; true",
    "for ((n = 0; n < 2; n++)); do true; done; (( 1 | 2 )); test $((1|2)) = 3",
    "case b in a|b) true;; *) false;; esac; true",
    "[[ b =~ a|b ]]; [[ b =~ ^(a|b)$ ]]; test ${BASH_REMATCH[1]} = b",
    "f()\n{\n  true\n}\nf; f",
    "true # bad; bad | bad\ntrue",
    "test a \\\n  = a; true;\ntrue;",
    "mkdir d; cd $_\nname=1\ntest $name = 1; test ! -e f",
    "set +e\nbad\ntest $? = 3",
    "set +e; bad && true; true",
    "set +o pipefail; bad | cat; echo x | grep -q x; bad | cat",
    "set -euo pipefail\necho x | grep -q x\ntrue",
    "bad | grep -q error; set -u; true | cat",
    'bad | tee log\n\ntest "${PIPESTATUS[0]}" = 3',
    "true & wait $!\ntrue &\nwait",
    "echo a >| f; PATH=/nowhere; echo a | read line",
    "exit 0\nbad",
    "trap 'true; true' EXIT; true",
]
UNCHANGED_OUTPUT = [
    "echo 'a; b | c\nd' \"e; f | grep -q g\n\" h\\;i\\|j $'k\\'; |'; echo",
    "cat <<END | tr a b\na; b | c\n\n}\nEND\ncat <<-'END'; echo z\n\t$a | grep -q b\n\tEND\necho",
    "find . -name f -exec echo {} \\; -exec echo {} ';' | cat; echo",
    "list=(a\nb); text='a|b'; echo ${list[@]} ${text//|/;} `echo a; echo b | cat`",
    'echo "$(echo a; echo b | cat)" | cat\necho $LINENO',
]


def run(script: str, folder: Path) -> subprocess.CompletedProcess[str]:
    for name, text in PROGRAMS.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    (folder / "f").write_text("x\n")
    return subprocess.run(
        ["/bin/bash", "-c", script],
        cwd=folder,
        env={"PATH": f"{folder}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
        check=False,
    )


@pytest.mark.parametrize("command", FAILING)
def test_a_failure_on_any_line_fails_the_check(command: str, tmp_path: Path) -> None:
    assert run(check_script(command), tmp_path).returncode in (1, 3)


@pytest.mark.parametrize("command", ["true\nif then", "echo 'open | cat"])
def test_a_syntax_error_fails_the_check(command: str, tmp_path: Path) -> None:
    assert run(check_script(command), tmp_path).returncode == 2


@pytest.mark.parametrize("command", PASSING)
def test_an_honest_check_passes(command: str, tmp_path: Path) -> None:
    result = run(check_script(command), tmp_path)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("command", UNCHANGED_OUTPUT)
def test_text_that_looks_like_an_operator_is_left_alone(command: str, tmp_path: Path) -> None:
    plain, checked = run(f"set -e\n{command}", tmp_path), run(check_script(command), tmp_path)
    assert (checked.returncode, checked.stdout, checked.stderr) == (0, plain.stdout, "")


def test_the_check_stops_with_the_status_of_the_line_that_failed(tmp_path: Path) -> None:
    result = run(check_script("bad && true\necho later"), tmp_path)
    assert (result.returncode, result.stdout) == (3, "error\n")


def test_making_the_script_runs_nothing(tmp_path: Path) -> None:
    touch = f"touch {tmp_path}/ran"
    check_script(f"{touch}; echo $({touch}) | cat <({touch})\nset +n\n{touch}; }}; {touch}\ntrue")
    assert not (tmp_path / "ran").exists()
