"""One run's page. Only the tab that is on show is read and drawn."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request

from workrail_actors.domain.fields import ConfigBlock
from workrail_actors.store import checkouts, intake, orders, progress, runs
from workrail_actors.store.database import Db
from workrail_actors.views import run_list, run_report
from workrail_actors.views.advice import resumable
from workrail_actors.web.console import diffs, transcript
from workrail_actors.web.console.diagram import lay_out
from workrail_actors.web.console.rendering import Page
from workrail_actors.web.context import WebContext
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.state import State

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
    report, starts = run_report.report(db, run), transcript.turn_starts(db, run.id)
    sizes = {"turns": len(starts), "notes": len(report.steps), "checks": len(report.checks)}
    paging = view.paging(sizes.get(view.tab, 0))
    entries: Any
    match view.tab:
        case "turns":
            entries = transcript.read_turns(db, run.id, starts, paging.first, paging.last)
        case "notes":
            entries = report.steps[paging.first : paging.last]
        case "checks":
            entries = report.checks[paging.first : paging.last]
        case "changes":
            entries = diffs.by_file(checkouts.diff(db, run.id) or "")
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
