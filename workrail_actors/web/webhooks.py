"""The webhook port: `/webhook/<id>` and `/health`."""

from typing import Any, assert_never

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from workrail_actors.actors.host import Host
from workrail_actors.events.types import TriggerSkipped
from workrail_actors.store import decisions, intake, runs
from workrail_actors.store.database import Db, StoreUnavailable
from workrail_actors.store.decisions import Decided
from workrail_actors.triggers.payloads import request_of, should_dispatch, why_unmet
from workrail_actors.triggers.request import Request as RunRequest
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
            host.webhooks_in_hand += 1
            try:
                answer = await run_in_threadpool(_receive, host, trigger, request, body)
            except StoreUnavailable as error:
                raise Refusal(503, str(error), {"Retry-After": "30"}) from error
            finally:
                host.webhooks_in_hand -= 1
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
    if _is_our_own_call(host, trigger, payload):
        return {"skipped": "callback"}
    if answer := receive_native(host, trigger, request.headers, payload):
        return answer
    if trigger.dispatch_condition and not should_dispatch(trigger, payload):
        reason = why_unmet(trigger.dispatch_condition, payload)
        host.store.write(lambda db: _record(db, host, trigger, host.tree.masker.json(reason)))
        host.log.emit(TriggerSkipped("dispatch_condition"), trigger_id=trigger.id)
        return {"skipped": "dispatchCondition"}
    delivery = next(filter(None, map(request.headers.get, _DELIVERY_IDS)), None)
    asked = request_of(trigger, payload, delivery and f"delivery:{delivery}")
    asked = asked.cleaned(host.tree.masker)
    verdict = host.store.write(lambda db: _accept(db, host, trigger, asked))
    host.announce(asked, verdict)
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


def _is_our_own_call(host: Host, trigger: Trigger, payload: dict[str, Any]) -> bool:
    """A callback is signed with the trigger's secret, so its receiver could send it back here."""
    match payload:
        case {"triggerId": trigger.id, "deliveryId": str(), "sessionId": str(run_id)}:
            with host.store.reading() as db:
                return run_id.isascii() and bool(runs.starting_with(db, run_id, 1))
        case _:
            return False


def _accept(db: Db, host: Host, trigger: Trigger, request: RunRequest) -> intake.Verdict:
    match verdict := intake.accept(db, request, host.clock.now()):
        case intake.Accepted(run):
            _record(db, host, trigger, "a webhook came", run.id)
        case intake.Duplicate(run):
            _record(db, host, trigger, f"a webhook repeated the one that started run {run.id[:8]}")
        case intake.QueueFull(depth):
            _record(db, host, trigger, f"a webhook got 429: the queue is full, with {depth} runs")
    return verdict


def _record(db: Db, host: Host, trigger: Trigger, reason: str, run_id: str | None = None) -> None:
    now = host.clock.now()
    decisions.record(
        db, Decided(trigger.id, None, None, now, "fired" if run_id else "skipped", reason, run_id)
    )
    decisions.prune(db, trigger.id, now, host.config.retention_days)
