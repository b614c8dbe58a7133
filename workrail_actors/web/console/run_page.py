"""The console's page for one run: its turns, notes, checks and diff. Only the open tab is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request

from workrail_actors.agent.prompt import from_operator
from workrail_actors.domain.fields import ConfigBlock
from workrail_actors.domain.users import User
from workrail_actors.llm.conversation import calls_in, images_in, result_text, text_in
from workrail_actors.store import intake, orders, progress, pulls, runs, transcripts
from workrail_actors.store.database import Db
from workrail_actors.store.progress import Position, StepRecord
from workrail_actors.store.transcripts import ContentBlock
from workrail_actors.text import first_line, one_line
from workrail_actors.views import attention, run_list, run_report
from workrail_actors.views.mcp_branches import mcp_history
from workrail_actors.web.console.changes_page import file_list
from workrail_actors.web.console.diagram import Diagram, lay_out
from workrail_actors.web.console.rendering import Page, excerpt
from workrail_actors.web.context import WebContext
from workrail_actors.web.errors import ErrorResponse
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.state import State
from workrail_actors.workspace.tools.toolbox import summary_of

# Fewer notes fit on a page, because Markdown is slow to render.
ENTRIES_PER_PAGE, NOTES_PER_PAGE = 40, 15
# A page that is left open grows with the run, until it is this many pages long.
_LONGEST_PAGE = 10

_parse_workflow = lru_cache(maxsize=8)(Workflow.from_json)


@dataclass(frozen=True, slots=True)
class _Paging:
    first: int
    last: int
    size: int
    later: int | None  # None for the last page, which then grows with the run


class _RunPageQuery(ConfigBlock):
    tab: Literal["turns", "notes", "checks", "changes"] = "turns"
    branch: int | None = Field(None, ge=1)  # of an MCP run; by default, the notes of all
    until: int | None = Field(None, ge=1)  # the last entry to show; by default, the latest
    # How many entries to leave out. Live updates send it, so that none that was shown goes away.
    after: int | None = Field(None, ge=0)

    def paging(self, size: int) -> _Paging:
        last = min(self.until or size, size)
        step = NOTES_PER_PAGE if self.tab == "notes" else ENTRIES_PER_PAGE
        first = max(last - step, 0)
        if self.after is not None and self.after < first:
            first, last = self.after, min(last, self.after + step * _LONGEST_PAGE)
        return _Paging(first, last, size, last + step if last + step < size else None)


def run_page(ctx: WebContext, request: Request) -> Page:
    query = _RunPageQuery.model_validate(dict(request.query_params))
    name = request.path_params["id"]
    with ctx.store.reading() as db:
        if name.startswith(run_list.MCP_ID_PREFIX):
            return _mcp_page(db, run_list.mcp_run(db, name), query)
        return _daemon_page(ctx, db, request.user, runs.find(db, name), query)


def _daemon_page(ctx: WebContext, db: Db, user: User, run: runs.Run, query: _RunPageQuery) -> Page:
    report, starts = run_report.report(db, run), run_report.turn_starts(db, run.id)
    sizes = {"turns": len(starts), "notes": len(report.steps), "checks": len(report.checks)}
    paging = query.paging(sizes.get(query.tab, 0))
    entries: Any
    match query.tab:
        case "turns":
            entries = _read_turns(db, run.id, starts, paging.first, paging.last)
        case "notes":
            entries = report.steps[paging.first : paging.last]
        case "checks":
            entries = report.checks[paging.first : paging.last]
        case "changes":
            entries = file_list(ctx, db, run)
    position = progress.position(db, run.id)  # none until it has started
    status = "current" if run.state == "running" else "failed" if run.ended_at else "waiting"
    at_start = query.tab == "turns" and not paging.first
    opening = run_report.opening_messages(db, run.id) if at_start else []
    values = {
        "screenshots": _image_urls([block for message in opening for block in message.content]),
        "unseen_images": transcripts.loop_state(db, run.id).unseen_images if at_start else (),
        "report": report,
        "first_messages": _operator_texts([b for message in opening for b in message.content]),
        "need": attention.need_of(db, [run, *report.descendants]),
        "no_retry": run.ended_at and ctx.why_no_retry(db, user, run),
        "parent": run.parent_id and runs.get(db, run.parent_id),
        "origin": intake.request_of(db, run.id).origin,
        "pull": pulls.of_run(db, run.id),
        "unread_messages": orders.unread_messages(db, run.id).values(),
        "diagram": position and _diagram(db, position, report.steps, (status, run.step_title)),
        "tab": query.tab,
        "sizes": sizes | {"changes": 0},
        "entries": entries,
        "paging": paging,
    }
    return Page("run.html", values)


def _mcp_page(db: Db, run: run_list.McpRun, query: _RunPageQuery) -> Page:
    history = mcp_history(db, run)
    chosen = (
        b for b in history.branches if (b.number == query.branch if query.branch else b.latest)
    )
    if not (branch := next(chosen, None)):
        raise ErrorResponse(404, f"Run {run.id} has no branch {query.branch}.")
    steps = branch.steps if query.branch else history.notes
    position = history.positions[branch.number]
    paging = _RunPageQuery(tab="notes", until=query.until, after=query.after).paging(len(steps))
    values = {
        "run": run,
        "diagram": _diagram(db, position, branch.steps, ("current", None)),
        "branches": history.branches,
        "drawn_branch": branch.number,
        "only_branch": query.branch,
        "tab": "notes",
        "sizes": {"notes": len(steps)},
        "entries": steps[paging.first : paging.last],
        "paging": paging,
    }
    return Page("mcp_run.html", values)


def _diagram(
    db: Db, position: Position, steps: Sequence[StepRecord], pending: tuple[str, str | None]
) -> Diagram:
    workflow = _parse_workflow(progress.pinned(db, position.workflow_hash))
    return lay_out(workflow, State.from_json(position.state), steps, pending)


@dataclass(slots=True)
class ShownCall:
    name: str
    summary: str
    arguments: dict[str, str]
    result: str | None = None  # None: not yet
    failed: bool = False
    images: Sequence[str] = ()


@dataclass(slots=True)
class Turn:
    number: int
    text: str
    calls: dict[str, ShownCall]
    messages: list[str] = field(default_factory=list)  # what the operator sent after this turn


def _read_turns(db: Db, run_id: str, starts: list[int], first: int, last: int) -> list[Turn]:
    """The turns that begin at `starts[first:last]`."""
    if not starts[first:last]:
        return []
    stop = starts[last] if last < len(starts) else None
    turns: list[Turn] = []
    for message in run_report.messages_between(db, run_id, starts[first], stop):
        content = message.content
        if message.role == "assistant":
            calls = {block["id"]: _call(block) for block in calls_in(content)}
            turns.append(Turn(first + len(turns) + 1, text_in(content), calls))
        else:
            for block in content:
                if call := turns[-1].calls.get(block.get("tool_use_id", "")):
                    call.result, call.failed = excerpt(result_text(block)), "is_error" in block
                    call.images = _image_urls([block])
            turns[-1].messages += _operator_texts(content)
    return turns


def _operator_texts(content: Sequence[ContentBlock]) -> list[str]:
    heading, texts = from_operator(""), (block.get("text", "") for block in content)
    return [text.removeprefix(heading) for text in texts if text.startswith(heading)]


def _image_urls(content: Sequence[ContentBlock]) -> list[str]:
    """Images are put in the page itself, as an `img` tag's request could not carry the pass."""
    return [f"data:{image['media_type']};base64,{image['data']}" for image in images_in(content)]


def _call(block: ContentBlock) -> ShownCall:
    arguments = {name: excerpt(value) for name, value in block["input"].items()}
    descriptions = (
        arguments.get(name) for name in ("notesMarkdown", "summary", "goal", "question")
    )
    summary = summary_of(block["name"], arguments) or first_line(
        next(filter(None, descriptions), "")
    )
    return ShownCall(block["name"], one_line(summary, 200), arguments)
