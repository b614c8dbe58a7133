"""The control API: starting runs and giving them orders. Every route needs the token."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args

from pydantic import Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel, to_snake
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from workrail_actors.actors.host import Host
from workrail_actors.actors.orders import carry_out, dispatch
from workrail_actors.errors import UserError
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.orders import Order, Tell
from workrail_actors.store.runs import UnknownRun
from workrail_actors.triggers.fields import Block
from workrail_actors.web.access import require_token
from workrail_actors.web.bodies import Bodies, Refusal, json_object, on_refusal

# Takes the path's parameters and the body, and gives the answer.
Handler = Callable[[dict[str, str], dict[str, Any]], dict[str, Any]]

_ORDERS = {kind.__name__.lower(): kind for kind in get_args(Order)}
_STATUSES = {UnknownRun: 404, StoreUnavailable: 503}


class _Dispatch(Block):
    workflow_id: str
    goal: str
    workspace_path: Path
    context: dict[str, Any] = Field(default_factory=dict)


def control_app(host: Host, token: str) -> Starlette:
    bodies = Bodies()

    def start(_path: dict[str, str], body: dict[str, Any]) -> dict[str, Any]:
        asked = _Dispatch.model_validate(body)
        run = dispatch(host, asked.workflow_id, asked.goal, asked.workspace_path, asked.context)
        data = {"status": "dispatched", "workflowId": run.workflow_id, "sessionHandle": run.id}
        return {"success": True, "data": data}

    def order(path: dict[str, str], body: dict[str, Any]) -> dict[str, Any]:
        if path["order"] not in _ORDERS:
            raise Refusal(404, f"The orders are: {', '.join(_ORDERS)}", success=False)
        fields = {to_snake(key): value for key, value in body.items()}
        done = carry_out(
            host, path["id"], TypeAdapter(_ORDERS[path["order"]]).validate_python(fields)
        )
        return {"success": True, "data": {"sessionId": done.run.id, "message": done.message}}

    async def tree(request: Request) -> JSONResponse:
        require_token(request, token)
        children = [
            {to_camel(key): value for key, value in asdict(child).items()}
            for child in host.tree.children()
        ]
        return JSONResponse({"success": True, "data": children})

    routes = [
        Route("/api/v2/tree", tree),
        _guarded("/api/v2/auto/dispatch", start, token, bodies),
        _guarded("/api/v2/sessions/{id}/{order}", order, token, bodies),
    ]
    return Starlette(routes=routes, exception_handlers={Refusal: on_refusal})


def steer_route(host: Host, token: str, bodies: Bodies) -> Route:
    """`tell`, where WorkRail's clients look for it: on the webhook port."""

    def steer(path: dict[str, str], body: dict[str, Any]) -> dict[str, Any]:
        carry_out(host, path["id"], TypeAdapter(Tell).validate_python(body))
        return {"status": "ok"}

    return _guarded("/sessions/{id}/steer", steer, token, bodies)


def _guarded(path: str, handler: Handler, token: str, bodies: Bodies) -> Route:
    def answer(request: Request, body: bytes) -> dict[str, Any]:
        try:
            return handler(request.path_params, json_object(body))
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            raise Refusal(400, "; ".join(faults), success=False) from error
        except UserError as error:
            status = _STATUSES.get(type(error), 400)
            raise Refusal(status, str(error), success=False) from error

    async def endpoint(request: Request) -> JSONResponse:
        require_token(request, token)
        async with bodies.read(request) as body:
            return JSONResponse(await run_in_threadpool(answer, request, body))

    return Route(path, endpoint, methods=["POST"])
