"""One run's page. Only the tab that is on show is read and drawn."""

from functools import lru_cache
from typing import Any, Literal

from pydantic import Field
from starlette.requests import Request

from workrail_actors.store import checkouts, deliveries, intake, reports, runs, steering, work
from workrail_actors.store.database import Db
from workrail_actors.store.reports import RunReport
from workrail_actors.store.runs import State
from workrail_actors.triggers.fields import Block
from workrail_actors.web.console import diagram, diffs, turns
from workrail_actors.web.console.rendering import Page
from workrail_actors.web.scene import Scene
from workrail_actors.workflows import state as position
from workrail_actors.workflows.compiled import Workflow

ENTRIES_A_PAGE = 40

_restored = lru_cache(maxsize=8)(Workflow.from_json)


class _View(Block):
    tab: Literal["turns", "notes", "checks", "changes"] = "turns"
    until: int | None = Field(None, ge=1)  # the last entry to show; by default, the latest


def run_page(scene: Scene, request: Request) -> Page:
    view = _View.model_validate(dict(request.query_params))
    with scene.store.reading() as db:
        run = runs.find(db, request.path_params["id"])
        report, starts = reports.report(db, run), turns.turn_starts(db, run.id)
        sizes = {"turns": len(starts), "notes": len(report.steps), "checks": len(report.checks)}
        size = sizes.get(view.tab, 0)
        last = min(view.until or size, size)
        first = max(last - ENTRIES_A_PAGE, 0)
        entries: Any
        match view.tab:
            case "turns":
                entries = turns.read_turns(db, run.id, starts, first, last)
            case "notes":
                entries = report.steps[first:last]
            case "checks":
                entries = report.checks[first:last]
            case "changes":
                entries = diffs.by_file(checkouts.diff(db, run.id) or "")
        values = {
            "report": report,
            "parent": run.parent_id and runs.get(db, run.parent_id),
            "origin": intake.request_of(db, run.id).origin,
            "checkout": checkouts.get(db, run.root_id),
            "deliveries": deliveries.of_run(db, run.id),
            "diagram": _diagram(db, report),
            "untold": steering.untold(db, run.id).values(),
        }
    paging = {"first": first, "last": last, "size": size, "step": ENTRIES_A_PAGE}
    return Page(
        "run.html", values | {"tab": view.tab, "sizes": sizes, "entries": entries, "paging": paging}
    )


def _diagram(db: Db, report: RunReport) -> diagram.Diagram | None:
    """None until the run has started, which is when its workflow is pinned."""
    run = report.run
    if not (at := work.position(db, run.id)):
        return None
    waits = "waiting" if run.ended_at is None else "failed"
    return diagram.lay_out(
        _restored(work.pinned(db, at.workflow_hash)),
        position.State.from_json(at.state),
        report.steps,
        ("current" if run.state is State.RUNNING else waits, run.step_title),
    )
