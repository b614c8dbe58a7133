"""One run's page. Only the tab that is on show is read and drawn."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request

from workrail_actors.store import checkouts, everything, intake, reports, runs, steering, work
from workrail_actors.store.advice import resumable
from workrail_actors.store.database import Db
from workrail_actors.triggers.fields import Block
from workrail_actors.web.console import diffs, turns
from workrail_actors.web.console.diagram import lay_out
from workrail_actors.web.console.rendering import Page
from workrail_actors.web.scene import Scene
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


class _View(Block):
    tab: Literal["turns", "notes", "checks", "changes"] = "turns"
    until: int | None = Field(None, ge=1)  # the last entry to show; by default, the latest

    def paging(self, size: int) -> _Paging:
        last = min(self.until or size, size)
        step = NOTES_A_PAGE if self.tab == "notes" else ENTRIES_A_PAGE
        return _Paging(max(last - step, 0), last, size, last + step if last + step < size else None)


def run_page(scene: Scene, request: Request) -> Page:
    view, name = _View.model_validate(dict(request.query_params)), request.path_params["id"]
    with scene.store.reading() as db:
        if name.startswith(everything.MCP_ID_PREFIX):
            return _mcp_page(db, everything.mcp_run(db, name), view)
        return _daemon_page(db, runs.find(db, name), view)


def _daemon_page(db: Db, run: runs.Run, view: _View) -> Page:
    report, starts = reports.report(db, run), turns.turn_starts(db, run.id)
    sizes = {"turns": len(starts), "notes": len(report.steps), "checks": len(report.checks)}
    paging = view.paging(sizes.get(view.tab, 0))
    entries: Any
    match view.tab:
        case "turns":
            entries = turns.read_turns(db, run.id, starts, paging.first, paging.last)
        case "notes":
            entries = report.steps[paging.first : paging.last]
        case "checks":
            entries = report.checks[paging.first : paging.last]
        case "changes":
            entries = diffs.by_file(checkouts.diff(db, run.id) or "")
    at = work.position(db, run.id)  # none until it has started
    status = "current" if run.state == "running" else "failed" if run.ended_at else "waiting"
    values = {
        "report": report,
        "resumable": resumable([run, *report.descendants]),
        "parent": run.parent_id and runs.get(db, run.parent_id),
        "origin": intake.request_of(db, run.id).origin,
        "untold": steering.untold(db, run.id).values(),
        "diagram": at and lay_out(*_standing(db, at), report.steps, (status, run.step_title)),
        "tab": view.tab,
        "sizes": sizes | {"changes": 0},
        "entries": entries,
        "paging": paging,
    }
    return Page("run.html", values)


def _mcp_page(db: Db, run: everything.McpRun, view: _View) -> Page:
    steps, at = everything.mcp_steps(db, run), everything.mcp_position(db, run)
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


def _standing(db: Db, at: work.Position) -> tuple[Workflow, State]:
    return _restored(work.pinned(db, at.workflow_hash)), State.from_json(at.state)
