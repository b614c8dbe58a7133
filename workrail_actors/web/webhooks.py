"""The webhook port: `/webhook/<id>` and `/health`."""

import hashlib
import hmac
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, assert_never

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from workrail_actors import peer
from workrail_actors.domain.forges import FORGES
from workrail_actors.events.types import TriggerDecided, TriggerSkipped
from workrail_actors.service.run_service import RunService, poller_name
from workrail_actors.store import decision_log, intake, runs, trigger_state
from workrail_actors.store.database import Db, StoreUnavailable
from workrail_actors.store.decision_log import DecisionRecord
from workrail_actors.supervision.actor import Wake
from workrail_actors.triggers.payload_mapping import new_request, should_dispatch, why_unmet
from workrail_actors.triggers.sources import ForgeSource
from workrail_actors.triggers.trigger import Trigger
from workrail_actors.web import auth
from workrail_actors.web.api import steer_route
from workrail_actors.web.bodies import BodyReader, json_object
from workrail_actors.web.errors import ErrorResponse, send_error

TRACE_EVERY_S = 60
_TRACED_STATUSES = (400, 401, 403, 413)
_DELIVERY_IDS = (*(h for f in FORGES.values() for h in f.delivery_headers), "idempotency-key")
_SIGNATURES = (*(h for f in FORGES.values() for h in f.signature_headers), "x-workrail-signature")
_SECRETS = tuple(header for forge in FORGES.values() for header in forge.secret_headers)


def webhook_app(service: RunService, token: str) -> Starlette:
    bodies, can_tell_users = BodyReader(), peer.system_can_tell()
    traced_at: dict[tuple[str, str], float] = {}

    async def health(_request: Request) -> JSONResponse:
        actors = service.tree.actors()
        hung = [actor.name for actor in actors if actor.state == "hung"]
        given_up = [actor.name for actor in actors if actor.state == "given_up"]
        if hung:
            return JSONResponse({"status": "hung", "hung": hung, "givenUp": given_up}, 503)
        # Only the reasons, as anyone may ask, and the messages name the operator's files.
        faults = sorted({fault.reason for fault in service.faults()})
        if given_up or faults:
            return JSONResponse({"status": "degraded", "givenUp": given_up, "faults": faults})
        return JSONResponse({"status": "ok"})

    async def webhook(request: Request) -> JSONResponse:
        name = request.path_params["id"]
        if not (trigger := service.config.triggers.get(name)):
            raise ErrorResponse(404, f"Unknown trigger: {name}")
        try:
            return await accept(trigger, request)
        except ErrorResponse as error:
            if error.status in _TRACED_STATUSES:
                await trace_refusal(trigger, _why_refused(error, request.headers))
            raise

    async def trace_refusal(trigger: Trigger, reason: str) -> None:
        """Anyone can cause a refusal, so each kind gets one row, and one write a minute."""
        now, key = service.clock.now(), (trigger.id, reason)
        if now - traced_at.get(key, 0) >= TRACE_EVERY_S:
            traced_at[key] = now
            record = partial(
                decision_log.record_refusal, trigger_id=trigger.id, reason=reason, now=now
            )
            with suppress(StoreUnavailable):
                await run_in_threadpool(service.store.write, record)
                service.log.emit(TriggerDecided("refused", reason, None), trigger_id=trigger.id)

    async def accept(trigger: Trigger, request: Request) -> JSONResponse:
        if not trigger.hmac_secret:
            _require_own_user(request, can_tell_users)
        async with bodies.read(request) as body:
            service.webhooks_in_progress += 1
            try:
                answer = await run_in_threadpool(_receive, service, trigger, request, body)
            except StoreUnavailable as error:
                raise ErrorResponse(503, str(error), {"Retry-After": "30"}) from error
            finally:
                service.webhooks_in_progress -= 1
        return JSONResponse({"status": "accepted", "triggerId": trigger.id, **answer}, 202)

    routes = [
        Route("/health", health),
        Route("/webhook/{id}", webhook, methods=["POST"]),
        steer_route(service, token, bodies),
    ]
    return Starlette(routes=routes, exception_handlers={ErrorResponse: send_error})


def _why_refused(error: ErrorResponse, headers: Headers) -> str:
    """The reason for the operator. It holds nothing that the sender wrote."""
    why = error.message
    if error.status == 401:
        is_signed = any(name in headers for name in (*_SIGNATURES, *_SECRETS))
        why = "its signature does not match hmacSecret" if is_signed else "it has no signature"
    return f"a webhook got {error.status}: {why}"


def _require_own_user(request: Request, can_tell_users: bool) -> None:
    """Raise ErrorResponse unless the daemon's own user sent it, with no proxy in between."""
    takes_only = "This trigger has no hmacSecret, so it takes only"
    if not auth.is_direct(request):
        raise ErrorResponse(403, f"{takes_only} direct HTTP/1.1 requests from loopback")
    if can_tell_users and not peer.is_own_user(request.scope["client"], request.scope["server"]):
        raise ErrorResponse(403, f"{takes_only} requests from the daemon's own user")


def _receive(
    service: RunService, trigger: Trigger, request: Request, body: bytes
) -> dict[str, Any]:
    """Verify, parse and store a webhook. It returns only once the request is on disk."""
    secret = trigger.hmac_secret
    if secret and not _is_signed(request.headers, body, secret.get_secret_value()):
        raise ErrorResponse(401, "Invalid signature")
    payload = json_object(body)
    if request.headers.get("x-github-event") == "ping":
        return {"skipped": "ping"}
    if _is_own_callback(service, trigger, payload):
        return {"skipped": "callback"}
    if answer := _receive_from_forge(service, trigger, request.headers, payload):
        return answer
    if trigger.dispatch_condition and not should_dispatch(trigger, payload):
        reason = service.tree.masker.json(why_unmet(trigger.dispatch_condition, payload))
        service.store.write(lambda db: _record_decision(db, service, trigger, reason))
        service.log.emit(TriggerSkipped("dispatch_condition"), trigger_id=trigger.id)
        return {"skipped": "dispatchCondition"}
    delivery = next(filter(None, map(request.headers.get, _DELIVERY_IDS)), None)
    run_request = new_request(trigger, payload, delivery and f"delivery:{delivery}")
    (admission,) = service.submit(run_request, after=partial(_record_admission, service, trigger))
    match admission:
        case intake.Accepted(run):
            return {"sessionId": run.id}
        case intake.Duplicate(run):
            return {"sessionId": run.id, "duplicate": True}
        case intake.QueueFull(depth, limit):
            wait = {"Retry-After": str(round(trigger.agent_config.max_session_minutes * 60))}
            raise ErrorResponse(
                429, "Trigger queue is full", wait, queueDepth=depth, maxQueueDepth=limit
            )
        case _:
            assert_never(admission)


def _is_own_callback(service: RunService, trigger: Trigger, payload: dict[str, Any]) -> bool:
    """Detect our own callback sent back to us, which would have a valid signature."""
    match payload:
        case {"triggerId": trigger.id, "deliveryId": str(), "sessionId": str(run_id)}:
            with service.store.reading() as db:
                return run_id.isascii() and bool(runs.starting_with(db, run_id, 1))
        case _:
            return False


def _record_admission(
    service: RunService, trigger: Trigger, db: Db, admissions: list[intake.Admission]
) -> None:
    run_id = None
    match admissions[0]:
        case intake.Accepted(run):
            reason, run_id = "a webhook came", run.id
        case intake.Duplicate(run):
            reason = f"a webhook repeated the one that started run {run.id[:8]}"
        case intake.QueueFull(depth):
            reason = f"a webhook got 429: the queue is full, with {depth} runs"
    _record_decision(db, service, trigger, reason, run_id)


def _record_decision(
    db: Db, service: RunService, trigger: Trigger, reason: str, run_id: str | None = None
) -> None:
    now = service.clock.now()
    outcome: Literal["fired", "skipped"] = "fired" if run_id else "skipped"
    decision = DecisionRecord(trigger.id, None, None, now, outcome, reason, run_id)
    decision_log.record(db, decision)
    decision_log.prune(db, trigger.id, now, service.config.retention_days)


def _receive_from_forge(
    service: RunService, trigger: Trigger, headers: Mapping[str, str], payload: Mapping[str, Any]
) -> dict[str, Any] | None:
    """Store a forge's webhook for a polling trigger. Return None for any other webhook.

    Deciding whether to fire takes calls to the forge, which waits only seconds for a response. So
    the trigger's Poller decides later.
    """
    if not isinstance(trigger.source, ForgeSource):
        return None
    from workrail_actors.forges.drivers import DRIVERS  # here, as it imports `requests`

    driver = DRIVERS[trigger.source.forge]
    if not driver.sent(headers, payload):
        if not any(other.sent(headers, payload) for other in DRIVERS.values()):
            return None
        raise ErrorResponse(
            400, f"This trigger watches {trigger.source.forge}, not the sender's forge"
        )
    try:
        hint = driver.hint(headers, payload)
    except ValueError:
        raise ErrorResponse(400, "The payload does not name its item") from None
    service.wake_watcher(trigger.id)  # also for CI and pushes, which name no item
    if hint is None:
        return {"skipped": "event"}
    service.store.write(lambda db: trigger_state.add_hint(db, trigger.id, hint))
    service.tree.tell(poller_name(trigger.id), Wake())
    return {"number": hint.number}


def _is_signed(headers: Headers, body: bytes, secret: str) -> bool:
    """Whether a webhook has a valid HMAC signature, or the secret itself as GitLab sends it."""
    digest = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
    signatures = (headers.get(name, "").removeprefix("sha256=").lower() for name in _SIGNATURES)
    valid = [auth.header_equals(signature, digest) for signature in signatures]
    valid += [auth.header_equals(headers.get(name, ""), secret) for name in _SECRETS]
    return any(valid)
