"""The demo's repository, with its bug, and the scripted model's way of mending it."""

import json
import os
import subprocess
from pathlib import Path

from workrail_actors.demo.model import call, reply
from workrail_actors.demo.server import Json, Response

TEST_COMMAND = "python3 -B -m unittest"
TITLE = "Splitting a bill loses a cent"
BODY = "split_bill(1000, 3) gives three shares of 333, so the shop is a cent short."

_BUGGY = "    return [total_cents // people] * people\n"
_FIRST_TRY = "    return [round(total_cents / people)] * people\n"
_FIXED = """\
    share, left_over = divmod(total_cents, people)
    return [share + 1] * left_over + [share] * (people - left_over)
"""
_FILES = {
    "bill.py": f'''\
def split_bill(total_cents: int, people: int) -> list[int]:
    """Each person's share, as even as whole cents allow."""
{_BUGGY}''',
    "test_bill.py": """\
import unittest

from bill import split_bill


class SplitBill(unittest.TestCase):
    def test_an_even_split(self):
        self.assertEqual(split_bill(900, 3), [300, 300, 300])

    def test_no_cent_is_lost(self):
        self.assertEqual(sum(split_bill(1000, 3)), 1000)
""",
    "AGENTS.md": f"Run the tests with `{TEST_COMMAND}`.\n",
    ".gitignore": "__pycache__/\n",
}
_HANDOFF = {
    "commitType": "fix",
    "commitScope": "bill",
    "commitSubject": "share out the cents that are left over",
    "prTitle": "Share out the cents that are left over",
    "prBody": "The first people in the list now pay one cent more, so the shares add up.",
    "filesChanged": ["bill.py"],
}


def git(repository: Path, *arguments: str) -> str:
    """With none of the user's own configuration, which might sign commits or run hooks."""
    identity = ["-c", "user.name=Demo", "-c", "user.email=demo@example.invalid"]
    return subprocess.run(
        ["git", *identity, *arguments],
        cwd=repository,
        env={"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"},
        check=True,
        capture_output=True,
        text=True,
    ).stdout


def make_repository(path: Path, remote: Path) -> None:
    """A checkout, and the bare repository that is its `origin`."""
    path.mkdir()
    for name, text in _FILES.items():
        (path / name).write_text(text, encoding="utf-8")
    git(path, "init", "--quiet", "--initial-branch=main")
    git(path, "add", ".")
    git(path, "commit", "--quiet", "--message", "Split a bill")
    git(path, "clone", "--quiet", "--bare", ".", str(remote))
    git(path, "remote", "add", "origin", str(remote))


def script(request: Json) -> Response:
    """The first fix is wrong and is handed in untested, to show that the host checks."""

    def hand_in(notes: str, **more: object) -> Json:
        return call("continue_workflow", notesMarkdown=notes, **more)

    def edit(old: str, new: str) -> Json:
        return call("Edit", file_path="bill.py", old_string=old, new_string=new)

    handoff = f"```json\n{json.dumps(_HANDOFF, indent=2)}\n```"
    moves = [
        call("Read", filePath="bill.py"),
        call("Bash", command=TEST_COMMAND),
        hand_in("Reproduced: floor division drops the remainder.", context={"route": "small"}),
        edit(_BUGGY, _FIRST_TRY),
        hand_in("Shares are now rounded."),
        hand_in(f"Fixed, and all tests pass.\n\n{handoff}"),
        edit(_FIRST_TRY, _FIXED),
        call("Bash", command=TEST_COMMAND),
        hand_in(f"Rounding still lost the cent. The remainder is now shared out.\n\n{handoff}"),
    ]
    made = sum(message["role"] == "assistant" for message in request["messages"])
    return reply(moves[min(made, len(moves) - 1)], usage={"input_tokens": 0, "output_tokens": 0})
