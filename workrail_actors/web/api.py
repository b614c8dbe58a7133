"""The control port: the control API, the metrics and the console. All data needs a token."""

import logging
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, TypeAdapter
from pydantic.alias_generators import to_snake
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from workrail_actors.domain.fields import ConfigBlock
from workrail_actors.domain.orders import Order, Sender, Tell
from workrail_actors.domain.users import OWNER
from workrail_actors.errors import UserError
from workrail_actors.service.operator_orders import carry_out, dispatch, folder_from_text
from workrail_actors.service.run_service import RunService
from workrail_actors.store import runs
from workrail_actors.store.runs import RunState
from workrail_actors.views import run_list, run_report
from workrail_actors.views.cluster import worker_reports
from workrail_actors.views.json_records import as_record
from workrail_actors.web.auth import (
    Authentication,
    Guard,
    SignIn,
    require_token,
)
from workrail_actors.web.bodies import BodyReader, json_object
from workrail_actors.web.context import WebContext
from workrail_actors.web.errors import ErrorResponse, errors_as_responses, send_error

log = logging.getLogger(__name__)

# Takes the request and the JSON body, and returns the JSON response.
Handler = Callable[[Request, dict[str, Any]], dict[str, Any]]
# Raises ErrorResponse unless the request is authorized.
Authorize = Callable[[Request], None]

_NO_DAEMON = "No daemon is running. Start `worktrain daemon`."
_ORDERS = {kind.__name__.lower(): kind for kind in get_args(Order)}


def _typed_path(value: Any) -> Any:
    return folder_from_text(value) if isinstance(value, str) else value


class _DispatchBody(ConfigBlock):
    workflow_id: str
    goal: str
    workspace_path: Annotated[Path, BeforeValidator(_typed_path)]
    context: dict[str, Any] = Field(default_factory=dict)


def control_app(
    service: RunService, token: str, reload: Callable[[], str | None] | None = None
) -> Starlette:
    """`reload` rereads the configuration, and returns the reason if that is refused."""

    def start(request: Request, body: dict[str, Any]) -> dict[str, Any]:
        args = _DispatchBody.model_validate(body)
        folder = ctx.allowed_folder(request.user, args.workspace_path)
        run = dispatch(service, args.workflow_id, args.goal, folder, args.context, _sender(request))
        data = {"status": "dispatched", "workflowId": run.workflow_id, "sessionHandle": run.id}
        return _success(data)

    def order(request: Request, body: dict[str, Any]) -> dict[str, Any]:
        if request.path_params["order"] not in _ORDERS:
            raise ErrorResponse(404, f"The orders are: {', '.join(_ORDERS)}")
        fields = {to_snake(key): value for key, value in body.items()}
        parsed = TypeAdapter(_ORDERS[request.path_params["order"]]).validate_python(fields)
        result = carry_out(service, request.path_params["id"], parsed, _sender(request))
        return _success({"sessionId": result.run.id, "message": result.message})

    def reread(request: Request, _body: dict[str, Any]) -> dict[str, Any]:
        if not reload:
            raise ErrorResponse(503, _NO_DAEMON)
        log.info("A reload was asked for by %s", request.user.name)
        if reason := reload():
            raise UserError(f"Not reloaded: the old configuration stays.\n{reason}")
        cap = service.config.max_daily_cost_usd
        return _success({"message": f"The settings are reloaded. The daily cap is ${cap:g}."})

    ctx = WebContext(
        service.store, service.clock, lambda: service.config, service.tree, service.faults
    )
    return _app(ctx, token, start, order, reread)


def read_only_app(ctx: WebContext, token: str) -> Starlette:
    def refuse(_request: Request, _body: dict[str, Any]) -> dict[str, Any]:
        raise ErrorResponse(503, _NO_DAEMON)

    return _app(ctx, token, refuse, refuse, refuse)


def steer_route(service: RunService, token: str, bodies: BodyReader) -> Route:
    """The `tell` order on the webhook port, where the original WorkRail's clients send it."""

    def steer(request: Request, body: dict[str, Any]) -> dict[str, Any]:
        carry_out(
            service,
            request.path_params["id"],
            TypeAdapter(Tell).validate_python(body),
            Sender(OWNER.name, "API", is_owner=True),
        )
        return {"status": "ok"}

    return _post("/sessions/{id}/steer", steer, partial(require_token, token=token), bodies)


def _app(ctx: WebContext, token: str, start: Handler, order: Handler, reload: Handler) -> Starlette:
    bodies, auth = BodyReader(), SignIn(token, ctx.store, ctx.clock)

    async def ticket(request: Request) -> JSONResponse:
        return JSONResponse(_success({"ticket": auth.ticket(request)}))

    async def sign_in(request: Request) -> JSONResponse:
        given = await auth.redeem(request.headers.get("x-ticket", ""))
        return JSONResponse(_success({"pass": given}))

    def respond(getter: Callable[[WebContext, Request], Any], request: Request) -> JSONResponse:
        auth.authorize(request)
        with errors_as_responses():
            return JSONResponse(_success(getter(ctx, request)))

    # Metrics and the console import their libraries on first use, to keep start-up fast.
    def scrape(request: Request) -> Response:
        auth.authorize(request)
        from workrail_actors.web.metrics import metrics

        return metrics(ctx)

    @cache
    def build_console() -> ASGIApp:
        from workrail_actors.web.console.pages import console_app

        return console_app(ctx, auth)

    async def console(scope: Scope, receive: Receive, send: Send) -> None:
        await (await run_in_threadpool(build_console))(scope, receive, send)

    routes = [
        *(Route(path, partial(respond, getter)) for path, getter in _GET_ROUTES.items()),
        _post("/api/v2/auto/dispatch", start, auth.authorize_change, bodies),
        _post("/api/v2/sessions/{id}/{order}", order, auth.authorize_change, bodies),
        _post("/api/v2/reload", reload, auth.authorize_change, bodies),
        Route("/api/v2/tickets", ticket, methods=["POST"]),
        Route("/sign-in", sign_in, methods=["POST"]),
        Route("/metrics", scrape),
    ]
    middleware = [
        Middleware(Guard, lambda: ctx.config().settings.console_url),
        Middleware(Authentication, auth),
    ]
    handlers: dict[Any, Any] = {ErrorResponse: partial(send_error, success=False)}
    app = Starlette(routes=routes, middleware=middleware, exception_handlers=handlers)
    app.router.default = console
    return app


def _sender(request: Request) -> Sender:
    return Sender(request.user.name, request.auth, request.user.is_owner)


def _success(data: Any) -> dict[str, Any]:
    return {"success": True, "data": data}


def _post(path: str, handler: Handler, authorize: Authorize, bodies: BodyReader) -> Route:
    def respond(request: Request, body: bytes) -> dict[str, Any]:
        with errors_as_responses():
            return handler(request, json_object(body))

    async def endpoint(request: Request) -> JSONResponse:
        try:
            authorize(request)
            async with bodies.read(request) as body:
                return JSONResponse(await run_in_threadpool(respond, request, body))
        except ErrorResponse as error:  # here, as the webhook port's handler adds no `success`
            return error.as_json(success=False)

    return Route(path, endpoint, methods=["POST"])


class RunQuery(ConfigBlock):
    """The query string of a list of runs, here and in the console."""

    state: RunState | Literal["failed"] | None = None
    trigger: str = ""
    workflow: str = ""
    q: str = ""
    page: int = Field(1, ge=1, le=10**9)
    limit: int = Field(50, ge=1, le=1000)

    @property
    def run_filter(self) -> run_list.RunFilter:
        states = run_list.STATE_FILTERS[self.state] if self.state else ()
        return run_list.RunFilter(states, self.trigger, self.workflow, self.q.strip())

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.limit


def _get_tree(ctx: WebContext, _request: Request) -> Any:
    return as_record(ctx.tree.actors() if ctx.tree else [])


def _get_workers(ctx: WebContext, _request: Request) -> Any:
    with ctx.store.reading() as db:
        return as_record(worker_reports(db, ctx.clock.now()))


def _get_faults(ctx: WebContext, _request: Request) -> Any:
    return as_record(ctx.faults())


def _get_triggers(ctx: WebContext, _request: Request) -> Any:
    return as_record(ctx.config().status())


def _get_runs(ctx: WebContext, request: Request) -> Any:
    query = RunQuery.model_validate(dict(request.query_params))
    with ctx.store.reading() as db:
        page = run_list.daemon_runs(db, query.run_filter, query.limit, query.offset)
    return {"sessions": as_record(page.runs), "totalCount": page.total}


def _get_run(ctx: WebContext, request: Request) -> Any:
    with ctx.store.reading() as db:
        return as_record(run_report.report(db, runs.find(db, request.path_params["id"])))


def _get_workflows(ctx: WebContext, _request: Request) -> Any:
    listed = [
        entry.workflow.model_dump(include={"id", "name", "description", "version"})
        | {"source": entry.source.category}
        for entry in ctx.workflows()
    ]
    return {"workflows": listed}


_GET_ROUTES = {
    "/api/v2/tree": _get_tree,
    "/api/v2/faults": _get_faults,
    "/api/v2/workers": _get_workers,
    "/api/v2/triggers": _get_triggers,
    "/api/v2/sessions": _get_runs,
    "/api/v2/sessions/{id}": _get_run,
    "/api/v2/workflows": _get_workflows,
}
