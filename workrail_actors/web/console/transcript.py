"""A run's transcript as turns: what the model said, and each call with its result."""

import json
from dataclasses import dataclass, field

from workrail_actors.agent.prompt import from_operator
from workrail_actors.llm.conversation import calls_in, text_in
from workrail_actors.store.database import Db
from workrail_actors.store.transcripts import ContentBlock
from workrail_actors.text import one_line
from workrail_actors.web.console.rendering import excerpt
from workrail_actors.workspace.tools.toolbox import summary_of


@dataclass(slots=True)
class ShownCall:
    name: str
    subject: str
    arguments: dict[str, str]
    result: str | None = None  # None: not yet
    failed: bool = False


@dataclass(slots=True)
class Turn:
    number: int
    said: str
    calls: dict[str, ShownCall]
    told: list[str] = field(default_factory=list)  # by the operator, after it


def turn_starts(db: Db, run_id: str) -> list[int]:
    query = "SELECT seq FROM messages WHERE run_id = ? AND role = 'assistant' ORDER BY seq"
    return [row["seq"] for row in db.execute(query, [run_id])]


def read_turns(db: Db, run_id: str, starts: list[int], first: int, last: int) -> list[Turn]:
    """The turns that begin at `starts[first:last]`."""
    if not starts[first:last]:
        return []
    rows = db.execute(
        """SELECT role, content FROM messages WHERE run_id = ?1 AND role != 'system'
           AND seq >= ?2 AND seq < coalesce(?3, seq + 1) ORDER BY seq""",
        [run_id, starts[first], starts[last] if last < len(starts) else None],
    )
    turns: list[Turn] = []
    for role, stored in rows:
        content = json.loads(stored)
        if role == "assistant":
            calls = {block["id"]: _call(block) for block in calls_in(content)}
            turns.append(Turn(first + len(turns) + 1, text_in(content), calls))
        else:
            _add_answers(turns[-1], content)
    return turns


def _add_answers(turn: Turn, content: list[ContentBlock]) -> None:
    heading = from_operator("")
    for block in content:
        if call := turn.calls.get(block.get("tool_use_id", "")):
            call.result, call.failed = excerpt(block["content"]), "is_error" in block
        elif block.get("text", "").startswith(heading):
            turn.told.append(block["text"].removeprefix(heading))


def _call(block: ContentBlock) -> ShownCall:
    arguments = {name: excerpt(value) for name, value in block["input"].items()}
    telling = (arguments.get(name) for name in ("notesMarkdown", "summary", "goal"))
    first_line = next(filter(None, telling), "").lstrip("#\n ").partition("\n")[0]
    subject = summary_of(block["name"], arguments) or first_line
    return ShownCall(block["name"], one_line(subject, 200), arguments)
