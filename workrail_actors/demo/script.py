"""The demo's story: a project with a bug, its issue and review, and what the model does."""

import json
import threading

from workrail_actors.demo.model import call, reply, say
from workrail_actors.demo.server import Json, Response

TEST_COMMAND = "python3 -B -m unittest"
TITLE = "Splitting a bill loses a cent"
BODY = "split_bill(1000, 3) gives three shares of 333, so the shop is a cent short."
REVIEW = "With 0 people this divides by zero. Please raise a ValueError, and test that."

_REPRODUCED = "Reproduced: floor division drops the remainder."
_BUGGY = "    return [total_cents // people] * people\n"
_FIRST_TRY = "    return [round(total_cents / people)] * people\n"
_FIXED = """\
    share, left_over = divmod(total_cents, people)
    return [share + 1] * left_over + [share] * (people - left_over)
"""
_OLD_TEST = "    def test_an_even_split(self):\n"
_NEW_TEST = """\
    def test_no_cent_is_lost(self):
        self.assertEqual(sum(split_bill(1000, 3)), 1000)

"""
_GUARD = """\
    if people < 1:
        raise ValueError("a bill needs at least one person")
"""
_GUARD_TEST = """\
    def test_nobody_cannot_pay(self):
        self.assertRaises(ValueError, split_bill, 1000, 0)

"""
FILES = {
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
    "filesChanged": ["bill.py", "test_bill.py"],
}
_FOLLOW_UP_HANDOFF = {
    "commitType": "fix",
    "commitScope": "bill",
    "commitSubject": "refuse to split a bill among nobody",
    "filesChanged": ["bill.py", "test_bill.py"],
}
_FIRST_STEP_TURNS = 5


def script(request: Json) -> Response:
    """The model's next reply. Its first fix is wrong, to show that the host runs the checks."""

    def submit(notes: str, **more: object) -> Json:
        return call("continue_workflow", notesMarkdown=notes, **more)

    def edit(old: str, new: str, path: str = "bill.py") -> Json:
        return call("Edit", file_path=path, old_string=old, new_string=new)

    if request.get("tool_choice") == {"type": "none"}:  # a new conversation needs a summary
        return reply(say("I had only begun this step."))
    opening = json.dumps(request["messages"][0])
    handoff = f"```json\n{json.dumps(_HANDOFF, indent=2)}\n```"
    replies = [
        call("Read", filePath="bill.py"),
        call("Read", filePath="test_bill.py"),
        edit(_OLD_TEST, _NEW_TEST + _OLD_TEST, "test_bill.py"),
        call("Bash", command=TEST_COMMAND),
        submit(_REPRODUCED, context={"route": "small"}),
        edit(_BUGGY, _FIRST_TRY),
        submit("Shares are now rounded."),
        submit(f"Fixed, and all tests pass.\n\n{handoff}"),
        edit(_FIRST_TRY, _FIXED),
        call("Bash", command=TEST_COMMAND),
        submit(f"Rounding still lost the cent. The remainder is now shared out.\n\n{handoff}"),
    ]
    if REVIEW in opening:
        answer = {"kind": "wr.thread_reply", "thread": 1, "body": "It now raises a ValueError."}
        handoff = f"```json\n{json.dumps(_FOLLOW_UP_HANDOFF, indent=2)}\n```"
        replies = [
            *replies[:2],
            edit(_OLD_TEST, _GUARD_TEST + _OLD_TEST, "test_bill.py"),
            edit(_FIXED, _GUARD + _FIXED),
            submit(f"A bill for nobody is refused.\n\n{handoff}", artifacts=[answer]),
        ]
    elif _REPRODUCED in opening:  # on another worker, with the first step's notes
        replies = [replies[0], *replies[_FIRST_STEP_TURNS:]]
    return reply(replies[min(_turn(request), len(replies) - 1)])


def _turn(request: Json) -> int:
    return sum(message["role"] == "assistant" for message in request["messages"])


def script_that_waits(killed: threading.Event, timeout_s: float, request: Json) -> Response:
    """It stops after the first step until a worker is killed, so that this is always mid-run."""
    if _turn(request) == _FIRST_STEP_TURNS:
        killed.wait(timeout_s)
    return script(request)
