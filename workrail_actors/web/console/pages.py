"""The console's routes, and the data for the pages that have no file of their own."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles

from workrail_actors.domain.fields import ConfigBlock
from workrail_actors.service.operator_orders import folder_from_text, require_folder
from workrail_actors.service.run_service import session_name
from workrail_actors.settings import NO_WORKSPACE
from workrail_actors.store import pulls, run_search, runs, usage_totals
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Run, RunState
from workrail_actors.views import attention, overview, run_list, stats
from workrail_actors.views.advice import all_held_up
from workrail_actors.views.cluster import worker_reports
from workrail_actors.views.overview import OUTCOMES
from workrail_actors.web.api import RunQuery
from workrail_actors.web.auth import SignIn
from workrail_actors.web.console import charts
from workrail_actors.web.console.changes_page import file_page, files_page
from workrail_actors.web.console.live import LiveUpdates
from workrail_actors.web.console.rendering import Page, render
from workrail_actors.web.console.run_page import run_page
from workrail_actors.web.console.triggers_page import triggers_page
from workrail_actors.web.context import WebContext
from workrail_actors.web.errors import ErrorResponse, errors_as_responses
from workrail_actors.workflows.tags import ROUTINES

CHILDREN_LISTED = 10


class _Period(ConfigBlock):
    days: int = Field(stats.RECENT_DAYS, ge=1, le=366)


class _StatsQuery(_Period):
    by: stats.Grouping = "trigger"


def home_page(ctx: WebContext, request: Request) -> Page:
    """Show what needs a person, then what was delivered, then what is in progress."""
    now = ctx.clock.now()
    active = run_list.RunFilter((RunState.RUNNING, RunState.DELIVERING, RunState.QUEUED))
    with ctx.store.reading() as db:
        waiting, counts = attention.waiting(db), overview.counts(db)
        failed, failed_count = attention.failed(db, now)
        delivered, delivered_count = attention.delivered(db, now)
        roots = dict.fromkeys(runs.get(db, run_id).root_id for run_id in runs.running_ids(db))
        working = [runs.get(db, root_id) for root_id in roots]
        working += [
            run
            for run in run_list.daemon_runs(db, active, attention.MOST_LISTED).runs
            if run.id not in roots
        ]
        values = {
            "waiting": waiting,
            "failed": failed,
            "no_retry": {n.run.id: ctx.why_no_retry(db, request.user, n.run) for n in failed},
            "failed_count": failed_count,
            "failure_days": attention.FAILURE_DAYS,
            "delivered": delivered,
            "delivered_count": delivered_count,
            "any_run": bool(run_list.all_runs(db, run_list.RunFilter(), 1, 0)[0]),
            "running": counts[RunState.RUNNING],
            "parked": counts[RunState.PARKED],
            "slots_used": len(runs.running_ids(db)),
            "queue": overview.queue(db, now),
            "spent": usage_totals.spent_on_day(db, now),
            "config": ctx.config(),
            **_family_rows(db, working[: attention.MOST_LISTED]),
        }
    return Page("home.html", values)


def runs_page(ctx: WebContext, request: Request) -> Page:
    query, config = RunQuery.model_validate(dict(request.query_params)), ctx.config()
    named = {trigger.workflow_id for trigger in config.triggers.values()}
    with ctx.store.reading() as db:
        found, more = run_list.all_runs(db, query.run_filter, query.limit, query.offset)
        values = {
            "query": query,
            "more": more,
            "all_counted": more < run_list.COUNTED_AHEAD,
            "states": [*run_list.STATE_FILTERS],
            "config": config,
            "workflow_ids": sorted(named | {run.workflow_id for run in found}),
            **_family_rows(db, found, query.run_filter.text),
        }
    return Page("runs.html", values)


def _family_rows(db: Db, found: Sequence[Run | run_list.McpRun], text: str = "") -> dict[str, Any]:
    """The data of `families.html`: each run with its first descendants, and any that match."""
    families: list[tuple[Sequence[Run | run_list.McpRun], int]] = []
    for run in found:
        descendants = runs.family(db, run)[1:] if isinstance(run, Run) else []
        shown = [
            child
            for index, child in enumerate(descendants)
            if index < CHILDREN_LISTED or (text and run_search.matches(db, child, text))
        ]
        families.append(([run, *shown], len(descendants) - len(shown)))
    held_up = all_held_up(db, (run for run in found if isinstance(run, Run)))
    return {"families": families, "behind": {held.run_id: held.parked_id for held in held_up}}


def start_page(ctx: WebContext, request: Request) -> Page:
    """Show the form, with the workflows of the folder that is typed into it."""
    workspaces, problem = ctx.workspaces(), ""
    typed = request.query_params.get("workspacePath") or next(map(str, workspaces), "")
    try:
        with errors_as_responses():
            folder = ctx.allowed_folder(request.user, folder_from_text(typed))
            require_folder(folder)
    except ErrorResponse as error:
        folder, problem = NO_WORKSPACE, error.message if typed else ""
    listed = ctx.config().catalog.listing(folder).workflows
    values = {
        "workflows": [entry for entry in listed if ROUTINES not in entry.tags],
        "workspaces": workspaces,
        "typed": typed,
        "problem": problem,
    }
    return Page("start.html", values)


def tree_page(ctx: WebContext, _request: Request) -> Page:
    actors = ctx.tree.actors() if ctx.tree else []
    prefix = session_name("")
    with ctx.store.reading() as db:
        sessions = {
            actor.name: runs.get(db, actor.name.removeprefix(prefix))
            for actor in actors
            if actor.name.startswith(prefix)
        }
        workers = worker_reports(db, ctx.clock.now()) if ctx.tree else []
    return Page("tree.html", {"children": actors, "sessions": sessions, "workers": workers})


def spend_page(ctx: WebContext, request: Request) -> Page:
    period = _Period.model_validate(dict(request.query_params))
    with ctx.store.reading() as db:
        days = overview.by_day(db, ctx.clock.now(), period.days)
    costs = {day.day: {"cost": day.spend.cost_usd} for day in days}
    outcomes = {
        day.day: {str(state): day.outcomes.get(state, 0) for state in OUTCOMES} for day in days
    }
    values = {
        "days": days,
        "cap": ctx.config().max_daily_cost_usd,
        "outcomes": OUTCOMES,
        "ended": sum(sum(day.outcomes.values()) for day in days),
        "succeeded": sum(day.outcomes.get(RunState.SUCCESS, 0) for day in days),
        "cost_chart": charts.stacked_bars(costs, least_step=0.01),
        "outcome_chart": charts.stacked_bars(outcomes, least_step=1),
    }
    return Page("spend.html", values)


def stats_page(ctx: WebContext, request: Request) -> Page:
    query, now = _StatsQuery.model_validate(dict(request.query_params)), ctx.clock.now()
    since = stats.period_start(now, query.days)
    with ctx.store.reading() as db:
        days = stats.by_day(db, now, query.days)
        values = {
            "query": query,
            "total": stats.total(db, since),
            "groups": stats.grouped(db, query.by, since),
            "days": days,
            "chart": charts.stacked_bars(days, least_step=1),
            "cost_chart": charts.stacked_bars(stats.cost_by_day(db, now, query.days), 0.01),
            "open_pulls": pulls.still_open(db),
        }
    return Page("stats.html", values)


_PAGES = {
    "/runs": runs_page,
    "/runs/{id}": run_page,
    "/runs/{id}/changes": files_page,
    "/runs/{id}/changes/{key}": file_page,
    "/start": start_page,
    "/triggers": triggers_page,
    "/triggers/{id}": triggers_page,
    "/tree": tree_page,
    "/spend": spend_page,
    "/stats": stats_page,
}


def console_app(ctx: WebContext, auth: SignIn) -> Router:
    """Route the console's pages.

    A browser's first request for a page has no pass. It gets the signed-out page, which holds no
    data, and whose script requests the same address again with the pass.
    """

    def show(page: Callable[[WebContext, Request], Page], request: Request) -> Response:
        try:
            auth.authorize(request)
            with errors_as_responses():
                return HTMLResponse(render(page(ctx, request), ctx, request))
        except ErrorResponse as error:
            status = error.status
            if status == 401:
                return HTMLResponse(render(Page("signed_out.html"), None, request), status)
            problem = Page("problem.html", {"status": status, "message": error.message})
            return HTMLResponse(render(problem, ctx, request), status)

    def home(request: Request) -> Response:
        if request.query_params.keys() & RunQuery.model_fields:  # a bookmarked list of runs
            return RedirectResponse(f"/runs?{request.url.query}")
        return show(home_page, request)

    def no_page(_ctx: WebContext, request: Request) -> Page:
        raise ErrorResponse(404, f"There is no page at {request.url.path}.")

    def no_route(request: Request) -> Response:
        raise ErrorResponse(404, f"There is no route {request.url.path}.")

    async def live(request: Request) -> Response:
        auth.authorize(request)
        return LiveUpdates(ctx, request.query_params.get("run"))

    return Router(
        [
            Route("/", home),
            *(Route(path, partial(show, page)) for path, page in _PAGES.items()),
            Route("/live", live),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
            Route("/api/{rest:path}", no_route, methods=["GET", "POST"]),
            Route("/{rest:path}", partial(show, no_page)),
        ]
    )
