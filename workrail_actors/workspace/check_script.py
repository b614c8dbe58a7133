"""The Bash script for a check or a verification, in which every line has to pass.

`set -e` alone overlooks a failure inside a pipe, an `&&` list or after `!`. Bare `pipefail` fails
a command that its reader cut off, and changes what `grep -q` means. So a few words are inserted
into the command, at places that Bash's own parser confirms. Nothing here needs more than Bash 3.2.
"""

import re
import subprocess
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

# Returns the last status as a plain command's, which `set -e` acts on. `$?` and `$_` are kept.
_TEST_STATUS = ' _check_status $? "$_"; '
# Reads on when the next command stops reading, so that the writer ends with its real status.
_RELAY = " _check_relay |"
# Marks a command whose status alone is its pipeline's. The trap turns pipefail off for it.
_DECIDES = "_check_decides=1 "
# In Bash 3.2, `set -e` acts on a failed `command` even before `||`, hence the parentheses.
_PRELUDE = (
    "export CI=true; set -e -o pipefail; "
    '_check_status() { return "$1"; }; '
    "_check_relay() { (command -p cat 2>&-) || command -p head -c 1000000000 >/dev/null; }; "
    'yes() { (command yes "$@") || :; }; '
)
# It does nothing before a command that reads PIPESTATUS, which Bash 3.2 would overwrite.
_TRAP = """_check_switch() {{ case $BASH_COMMAND in
{deciding})
  if [[ -o pipefail && ${{_check_last-}} != _check_relay ]]; then
    set +o pipefail; _check_restore=1;
  fi;;
*) if [[ ${{_check_restore-}} ]]; then set -o pipefail; _check_restore=; fi;;
esac; _check_last=$BASH_COMMAND; }};
set -T; trap 'case $BASH_COMMAND in *PIPESTATUS*) ;; *) _check_switch "$_";; esac' DEBUG"""
# `bash -n` does not look into backticks, nor in 3.2 into `$( )`, so pipes there get no relay. The
# trap lets these commands decide when they come without one.
_EARLY_READERS = 'head|"head "*|"grep -q"*'

_SEPARATOR = re.compile(r"[;\n]")
_OPERATOR = re.compile(r"\\[\s\S]|>\||(&&|\|\||\|&?|[;\n])")
_BLANK = re.compile(r"(?:\s|\\\n|#.*+)*")
_QUOTED = re.compile(r"'[^']*'|\"(?:\\.|[^\"\\])*\"")
_GREP = re.compile(r"(?:\w+=\S*\s+|command\s+|env\s+)*\S*\b(?:[efz]?grep|rg)\s")
_QUIET = re.compile(r"\s(?:-[a-zA-Z]*q|--quiet|--silent)|(?<!2)>\s*/dev/null")
_CONDITION = re.compile(r"(?:(?:then|else|do|[({])\s*)*(?:!|if|elif|while|until)\s")
_YES = re.compile(r"(?:^|[({]\s*|\b(?:then|else|do|if)\s+)yes(?=[\s|]|$)")
_ENDLESS = re.compile(
    r"/dev/(?:u?random|zero)\b|\b(?:tail|logs|journalctl)\s(?:[^|]*\s)?(?:-\w*[fF]|--follow)\b"
    rf"|{_YES.pattern}[^|]*\|\s*(?:tr|sed|awk|cat|nl)\b"
)
_ENDLESS_LOOP = re.compile(r"\bwhile\s+(?:true|:)\s*[;\n]")
_SUBSTITUTED_PIPE = re.compile(r"(?:`|\$\().*\|\s*(?:head|grep -q)")
_SETS_PIPEFAIL = re.compile(r"(?:^|[\s(])set\s.*o\s+pipefail")


class _Stage(NamedTuple):
    """The text between two of the shell's operators."""

    pipeline: int  # the same for stages that pipes join
    operator_end: int
    start: int
    text: str  # without what is quoted
    reads_pipestatus: bool


@lru_cache(maxsize=256)
def check_script(command: str) -> str:
    """The script that runs `command` with CI=true, and fails if any line of it does."""
    insertions = [*_status_tests(command), *_pipe_insertions(command)]
    deciding = ["_check_decides=*"] if any(text == _DECIDES for _, text in insertions) else []
    if _SUBSTITUTED_PIPE.search(command) and not _SETS_PIPEFAIL.search(command):
        deciding.append(_EARLY_READERS)
    # On one line, so that Bash's messages give the same line numbers with and without it.
    trap = _TRAP.replace("\n", " ").format(deciding="|".join(deciding)) if deciding else ""
    for position, text in sorted(insertions, reverse=True):
        command = _inserted(command, position, text)
    return f"{_PRELUDE}{trap}\n{command}"


def _status_tests(command: str) -> Iterator[tuple[int, str]]:
    """A test of the status after each complete command that is not inside another."""
    candidates = (separator.end() for separator in _SEPARATOR.finditer(command.rstrip()))
    ends = [end for end in candidates if _parses(f"{{ {command[:end]} }}")]
    for end, next_end in pairwise([*ends, len(command)]):
        following = command[end:next_end]
        # The test would overwrite PIPESTATUS.
        if not _BLANK.fullmatch(following) and "PIPESTATUS" not in following:
            yield end, _TEST_STATUS


def _pipe_insertions(command: str) -> Iterator[tuple[int, str]]:
    """For each pipe, a relay or the mark that only the last command counts."""
    if "|" not in command or not _parses(command):
        return
    pipelines = [list(group) for _, group in groupby(_stages(command), lambda s: s.pipeline)]
    for stages, following in zip(pipelines, [*pipelines[1:], []], strict=True):
        if _SETS_PIPEFAIL.search(stages[0].text):
            return  # from here on, pipes work as the author chose
        last_decides = (
            _asks_grep(stages)
            or _never_ends(stages, command)
            or any(stage.reads_pipestatus for stage in following)
        )
        for writer, reader in pairwise(stages):
            position, text = (
                (reader.start, _DECIDES) if last_decides else (reader.operator_end, _RELAY)
            )
            needed = reader.text[:1] != "[" if last_decides else not _YES.search(writer.text)
            if needed and _parses(_inserted(command, position, text)):
                yield position, text


def _stages(command: str) -> Iterator[_Stage]:
    pipeline = operator_end = start = 0
    for match in _OPERATOR.finditer(f"{command} \n"):
        if match.start() < start:
            continue
        is_last = match.start() > len(command)
        # In quotes, a comment or a here-document, the added pipes would be no syntax error.
        if is_last or (match[1] and not _parses(_inserted(command, match.end(), " | | "))):
            text = command[start : match.start()]
            unquoted = _QUOTED.sub("''", text).lstrip()
            yield _Stage(pipeline, operator_end, start, unquoted, "PIPESTATUS" in text)
            pipeline += match[1] not in ("|", "|&")
            operator_end = match.end()
            start = blank.end() if (blank := _BLANK.match(command, operator_end)) else operator_end


def _asks_grep(stages: list[_Stage]) -> bool:
    """Whether the pipeline only asks if some text is there, as opposed to filtering output."""
    first, last = stages[0].text, stages[-1].text
    return bool(_GREP.match(last) and (_QUIET.search(last) or _CONDITION.match(first)))


def _never_ends(stages: list[_Stage], command: str) -> bool:
    """Whether the pipeline's writer stops only when it is cut off."""
    ends_loop = stages[0].text.split()[:1] == ["done"]
    writers = "|".join(stage.text for stage in stages[:-1])
    return bool(_ENDLESS.search(writers) or (ends_loop and _ENDLESS_LOOP.search(command)))


def _inserted(command: str, position: int, text: str) -> str:
    return command[:position] + text + command[position:]


def _parses(script: str) -> bool:
    """Whether Bash accepts the script's syntax. Nothing in it is run."""
    argv, text = ["/bin/bash", "-n", "-O", "extglob"], script.encode(errors="replace")
    result = subprocess.run(argv, input=text, capture_output=True, env={}, check=False)
    # For a fault inside `[[ ]]` or an array, Bash prints an error and still exits with 0.
    return result.returncode == 0 and not re.search(b"syntax error|unexpected", result.stderr)
