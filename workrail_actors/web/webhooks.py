"""The webhook port: `/webhook/<id>` and `/health`."""

from typing import Any, assert_never

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from workrail_actors.actors.host import Host
from workrail_actors.events.types import TriggerSkipped
from workrail_actors.store import intake
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.triggers.payloads import request_of, should_dispatch
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.web import access
from workrail_actors.web.bodies import Bodies, Refusal, json_object, on_refusal
from workrail_actors.web.control import steer_route
from workrail_actors.web.native import receive_native

_DELIVERY_IDS = ("x-github-delivery", "idempotency-key")


def webhook_app(host: Host, token: str) -> Starlette:
    bodies = Bodies()

    async def health(_request: Request) -> JSONResponse:
        children = host.tree.children()
        hung = [child.name for child in children if child.state == "hung"]
        given_up = [child.name for child in children if child.state == "given_up"]
        if hung:
            return JSONResponse({"status": "hung", "hung": hung, "givenUp": given_up}, 503)
        return JSONResponse(
            {"status": "degraded", "givenUp": given_up} if given_up else {"status": "ok"}
        )

    async def webhook(request: Request) -> JSONResponse:
        name = request.path_params["id"]
        if not (trigger := host.config.triggers.get(name)):
            raise Refusal(404, f"Unknown trigger: {name}")
        if not trigger.hmac_secret and not access.is_direct(request):
            raise Refusal(
                403,
                "This trigger has no hmacSecret, so it takes only direct requests from loopback",
            )
        async with bodies.read(request) as body:
            try:
                answer = await run_in_threadpool(_receive, host, trigger, request, body)
            except StoreUnavailable as error:
                raise Refusal(503, str(error), {"Retry-After": "30"}) from error
        return JSONResponse({"status": "accepted", "triggerId": trigger.id, **answer}, 202)

    routes = [
        Route("/health", health),
        Route("/webhook/{id}", webhook, methods=["POST"]),
        steer_route(host, token, bodies),
    ]
    return Starlette(routes=routes, exception_handlers={Refusal: on_refusal})


def _receive(host: Host, trigger: Trigger, request: Request, body: bytes) -> dict[str, Any]:
    """Returns only once the request is on disk. The body is not parsed before it is trusted."""
    secret = trigger.hmac_secret
    if secret and not access.is_signed(request.headers, body, secret.get_secret_value()):
        raise Refusal(401, "Invalid signature")
    payload = json_object(body)
    if request.headers.get("x-github-event") == "ping":
        return {"skipped": "ping"}
    if answer := receive_native(host, trigger, request.headers, payload):
        return answer
    if not should_dispatch(trigger, payload):
        host.log.emit(TriggerSkipped("dispatch_condition"), trigger_id=trigger.id)
        return {"skipped": "dispatchCondition"}
    delivery = next(filter(None, map(request.headers.get, _DELIVERY_IDS)), None)
    verdict = host.submit(request_of(trigger, payload, delivery and f"delivery:{delivery}"))
    match verdict:
        case intake.Accepted(run):
            return {"sessionId": run.id}
        case intake.Duplicate(run):
            return {"sessionId": run.id, "duplicate": True}
        case intake.QueueFull(depth, limit):
            wait = {"Retry-After": str(round(trigger.agent_config.max_session_minutes * 60))}
            raise Refusal(429, "Trigger queue is full", wait, queueDepth=depth, maxQueueDepth=limit)
        case _:
            assert_never(verdict)
