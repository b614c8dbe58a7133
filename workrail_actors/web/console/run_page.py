"""One run's page. Only the tab that is on show is read and drawn."""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request

from workrail_actors.agent.prompt import from_operator
from workrail_actors.domain.fields import ConfigBlock
from workrail_actors.llm.conversation import calls_in, text_in
from workrail_actors.store import checkouts, intake, orders, progress, runs
from workrail_actors.store.database import Db
from workrail_actors.store.transcripts import ContentBlock
from workrail_actors.text import one_line
from workrail_actors.views import run_list, run_report
from workrail_actors.views.advice import resumable
from workrail_actors.web.console.diagram import lay_out
from workrail_actors.web.console.rendering import Page, excerpt
from workrail_actors.web.context import WebContext
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.state import State
from workrail_actors.workspace.tools.toolbox import summary_of

# Notes are few to a page, as Markdown is slow to draw.
ENTRIES_A_PAGE, NOTES_A_PAGE = 40, 15

_restored = lru_cache(maxsize=8)(Workflow.from_json)


@dataclass(frozen=True, slots=True)
class _Paging:
    first: int
    last: int
    size: int
    later: int | None  # None for the last page, which then grows with the run


class _View(ConfigBlock):
    tab: Literal["turns", "notes", "checks", "changes"] = "turns"
    until: int | None = Field(None, ge=1)  # the last entry to show; by default, the latest

    def paging(self, size: int) -> _Paging:
        last = min(self.until or size, size)
        step = NOTES_A_PAGE if self.tab == "notes" else ENTRIES_A_PAGE
        return _Paging(max(last - step, 0), last, size, last + step if last + step < size else None)


def run_page(ctx: WebContext, request: Request) -> Page:
    view, name = _View.model_validate(dict(request.query_params)), request.path_params["id"]
    with ctx.store.reading() as db:
        if name.startswith(run_list.MCP_ID_PREFIX):
            return _mcp_page(db, run_list.mcp_run(db, name), view)
        return _daemon_page(db, runs.find(db, name), view)


def _daemon_page(db: Db, run: runs.Run, view: _View) -> Page:
    report, starts = run_report.report(db, run), turn_starts(db, run.id)
    sizes = {"turns": len(starts), "notes": len(report.steps), "checks": len(report.checks)}
    paging = view.paging(sizes.get(view.tab, 0))
    entries: Any
    match view.tab:
        case "turns":
            entries = read_turns(db, run.id, starts, paging.first, paging.last)
        case "notes":
            entries = report.steps[paging.first : paging.last]
        case "checks":
            entries = report.checks[paging.first : paging.last]
        case "changes":
            entries = split_diff(checkouts.diff(db, run.id) or "")
    at = progress.position(db, run.id)  # none until it has started
    status = "current" if run.state == "running" else "failed" if run.ended_at else "waiting"
    values = {
        "report": report,
        "resumable": resumable([run, *report.descendants]),
        "parent": run.parent_id and runs.get(db, run.parent_id),
        "origin": intake.request_of(db, run.id).origin,
        "untold": orders.unread_messages(db, run.id).values(),
        "diagram": at and lay_out(*_standing(db, at), report.steps, (status, run.step_title)),
        "tab": view.tab,
        "sizes": sizes | {"changes": 0},
        "entries": entries,
        "paging": paging,
    }
    return Page("run.html", values)


def _mcp_page(db: Db, run: run_list.McpRun, view: _View) -> Page:
    steps, at = run_list.mcp_steps(db, run), run_list.mcp_position(db, run)
    paging = _View(tab="notes", until=view.until).paging(len(steps))
    values = {
        "run": run,
        "diagram": lay_out(*_standing(db, at), steps, ("current", run.step_title)),
        "tab": "notes",
        "sizes": {"notes": len(steps)},
        "entries": steps[paging.first : paging.last],
        "paging": paging,
    }
    return Page("mcp_run.html", values)


def _standing(db: Db, at: progress.Position) -> tuple[Workflow, State]:
    return _restored(progress.pinned(db, at.workflow_hash)), State.from_json(at.state)


# A stored diff, by file. It may have been cut short anywhere, which `unidiff` would refuse.


_KINDS = {"+": "added", "-": "removed", "@": "hunk", "\\": "hunk"}


@dataclass(frozen=True, slots=True)
class FileDiff:
    name: str
    stretches: tuple[tuple[str, str], ...]  # runs of lines of one kind: the kind, and their text
    added: int
    removed: int


def split_diff(diff: str) -> list[FileDiff]:
    return [
        _file_diff(part) for part in re.split(r"^diff --git ", diff, flags=re.MULTILINE) if part
    ]


def _file_diff(part: str) -> FileDiff:
    head, mark, hunks = part.removesuffix("\n").partition("\n@@")
    names, *remarks = head.split("\n")
    # A file with no hunks, such as a binary or a renamed one, has only its header to show.
    lines = (mark[1:] + hunks).split("\n") if mark else [f" {remark}" for remark in remarks]
    kinds = [_KINDS.get(line[:1], "") for line in lines]
    stretches = tuple(
        (kind, "\n".join(line.removesuffix("\r") for _, line in group))
        for kind, group in groupby(zip(kinds, lines, strict=True), key=lambda pair: pair[0])
    )
    name = re.split(r' "?b/', names, maxsplit=1)[-1].removesuffix('"')
    return FileDiff(name, stretches, kinds.count("added"), kinds.count("removed"))


# A run's transcript as turns: what the model said, and each call with its result.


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
