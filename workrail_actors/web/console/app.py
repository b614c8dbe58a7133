"""The console's routes.

A browser's own request for a page carries no pass. It gets the signed-out page, which holds no
data, and whose script then asks for the same address with the pass.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles

from workrail_actors.web.auth import SignIn, refusing_mistakes
from workrail_actors.web.bodies import Refusal
from workrail_actors.web.console import pages
from workrail_actors.web.console.live import LiveUpdates
from workrail_actors.web.console.rendering import Page, render
from workrail_actors.web.console.run_page import run_page
from workrail_actors.web.context import WebContext

_PAGES = {
    "/": pages.runs_page,
    "/runs/{id}": run_page,
    "/start": pages.start_page,
    "/triggers": pages.triggers_page,
    "/triggers/{id}": pages.triggers_page,
    "/tree": pages.tree_page,
    "/spend": pages.spend_page,
}


def console_app(ctx: WebContext, door: SignIn) -> Router:
    def show(page: Callable[[WebContext, Request], Page], request: Request) -> Response:
        try:
            door.admit(request)
            with refusing_mistakes():
                return HTMLResponse(render(page(ctx, request), ctx, request))
        except Refusal as refusal:
            status = refusal.status
            if status == 401:
                return HTMLResponse(render(Page("signed_out.html"), None, request), status)
            problem = Page("problem.html", {"status": status, "message": refusal.error})
            return HTMLResponse(render(problem, ctx, request), status)

    def no_page(_ctx: WebContext, request: Request) -> Page:
        raise Refusal(404, f"There is no page at {request.url.path}.")

    def no_route(request: Request) -> Response:
        raise Refusal(404, f"There is no route {request.url.path}.", success=False)

    async def live(request: Request) -> Response:
        door.admit(request)
        return LiveUpdates(ctx, request.query_params.get("run"))

    return Router(
        [
            *(Route(path, partial(show, page)) for path, page in _PAGES.items()),
            Route("/live", live),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
            Route("/api/{rest:path}", no_route, methods=["GET", "POST"]),
            Route("/{rest:path}", partial(show, no_page)),
        ]
    )
