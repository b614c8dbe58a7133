"""The control port: the control API, the metrics and the console. All data needs the token."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, TypeAdapter
from pydantic.alias_generators import to_snake
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from workrail_actors.actors.host import Host
from workrail_actors.actors.orders import carry_out, dispatch
from workrail_actors.store.orders import Order, Tell
from workrail_actors.triggers.fields import Block
from workrail_actors.web.access import require_token
from workrail_actors.web.bodies import Bodies, Refusal, json_object, on_refusal
from workrail_actors.web.guard import Guard, refusing_mistakes
from workrail_actors.web.questions import QUESTIONS
from workrail_actors.web.scene import Scene
from workrail_actors.web.signing_in import Door

# Takes the path's parameters and the body, and gives the answer.
Handler = Callable[[dict[str, str], dict[str, Any]], dict[str, Any]]
# Raises Refusal unless the request may go on.
Admit = Callable[[Request], None]

_ORDERS = {kind.__name__.lower(): kind for kind in get_args(Order)}


class _Dispatch(Block):
    workflow_id: str
    goal: str
    workspace_path: Path
    context: dict[str, Any] = Field(default_factory=dict)


def control_app(host: Host, token: str) -> Starlette:
    def start(_path: dict[str, str], body: dict[str, Any]) -> dict[str, Any]:
        asked = _Dispatch.model_validate(body)
        run = dispatch(host, asked.workflow_id, asked.goal, asked.workspace_path, asked.context)
        return _success(
            {"status": "dispatched", "workflowId": run.workflow_id, "sessionHandle": run.id}
        )

    def order(path: dict[str, str], body: dict[str, Any]) -> dict[str, Any]:
        if path["order"] not in _ORDERS:
            raise Refusal(404, f"The orders are: {', '.join(_ORDERS)}", success=False)
        fields = {to_snake(key): value for key, value in body.items()}
        done = carry_out(
            host, path["id"], TypeAdapter(_ORDERS[path["order"]]).validate_python(fields)
        )
        return _success({"sessionId": done.run.id, "message": done.message})

    return _app(Scene(host.store, host.clock, lambda: host.config, host.tree), token, start, order)


def read_only_app(scene: Scene, token: str) -> Starlette:
    def refuse(_path: dict[str, str], _body: dict[str, Any]) -> dict[str, Any]:
        raise Refusal(503, "No daemon is running. Start `worktrain daemon`.", success=False)

    return _app(scene, token, refuse, refuse)


def steer_route(host: Host, token: str, bodies: Bodies) -> Route:
    """`tell`, where WorkRail's clients look for it: on the webhook port."""

    def steer(path: dict[str, str], body: dict[str, Any]) -> dict[str, Any]:
        carry_out(host, path["id"], TypeAdapter(Tell).validate_python(body))
        return {"status": "ok"}

    return _post("/sessions/{id}/steer", steer, partial(require_token, token=token), bodies)


def _app(scene: Scene, token: str, start: Handler, order: Handler) -> Starlette:
    bodies, door = Bodies(), Door(token, scene.clock)

    async def ticket(request: Request) -> JSONResponse:
        return JSONResponse(_success({"ticket": door.ticket(request)}))

    async def sign_in(request: Request) -> JSONResponse:
        return JSONResponse(_success({"pass": door.trade(request.headers.get("x-ticket", ""))}))

    def answer(question: Callable[[Scene, Request], Any], request: Request) -> JSONResponse:
        door.admit(request)
        with refusing_mistakes():
            return JSONResponse(_success(question(scene, request)))

    # These two import their libraries at the first request, and not on the way to being ready.
    def scrape(request: Request) -> Response:
        door.admit(request)
        from workrail_actors.web.metrics import metrics

        return metrics(scene)

    @cache
    def build_console() -> ASGIApp:
        from workrail_actors.web.console.app import console_app

        return console_app(scene, door)

    async def console(scope: Scope, receive: Receive, send: Send) -> None:
        await (await run_in_threadpool(build_console))(scope, receive, send)

    routes = [
        *(Route(path, partial(answer, question)) for path, question in QUESTIONS.items()),
        _post("/api/v2/auto/dispatch", start, door.admit, bodies),
        _post("/api/v2/sessions/{id}/{order}", order, door.admit, bodies),
        Route("/api/v2/tickets", ticket, methods=["POST"]),
        Route("/sign-in", sign_in, methods=["POST"]),
        Route("/metrics", scrape),
    ]
    app = Starlette(
        routes=routes, middleware=[Middleware(Guard)], exception_handlers={Refusal: on_refusal}
    )
    app.router.default = console
    return app


def _success(data: Any) -> dict[str, Any]:
    return {"success": True, "data": data}


def _post(path: str, handler: Handler, admit: Admit, bodies: Bodies) -> Route:
    def answer(request: Request, body: bytes) -> dict[str, Any]:
        with refusing_mistakes():
            return handler(request.path_params, json_object(body))

    async def endpoint(request: Request) -> JSONResponse:
        admit(request)
        async with bodies.read(request) as body:
            return JSONResponse(await run_in_threadpool(answer, request, body))

    return Route(path, endpoint, methods=["POST"])
