"""Delivering by plain HTTP: the trigger's callback, the operator's webhook, and Slack.

There is no way to ask whether a call arrived, so it is sent again if the response was lost.
"""

import hashlib
import hmac
import html
import json
from typing import Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from workrail_actors.clock import iso_time
from workrail_actors.delivery import text
from workrail_actors.delivery.context import DeliveryClients, DeliveryContext, Receipt
from workrail_actors.domain.delivery_settings import without_credentials
from workrail_actors.errors import UserError
from workrail_actors.events.types import DeliveryAttempted, Emit
from workrail_actors.http import HttpError, HttpRefused, TryLater
from workrail_actors.store.lifecycle import DELIVERY_FAILED
from workrail_actors.store.runs import ParkReason, Run, RunState
from workrail_actors.text import one_line

_OUTDATED = Receipt("not sent, because the run's state had changed")
_TAGS = {RunState.SUCCESS: "success", RunState.TIMEOUT: "timeout", RunState.STUCK: "stuck"}
_PARKED_TAGS: dict[str | None, str] = {
    ParkReason.APPROVAL: "gate_parked",
    ParkReason.QUESTION: "question",
}


def _tag(run: Run) -> str | None:
    """The payload's `_tag`. None if the run was resumed or retried before this was sent."""
    if run.ended_at is not None:
        return _TAGS.get(run.state, "error")
    return _PARKED_TAGS.get(run.reason) if run.state is RunState.PARKED else None


def post_callback(
    ctx: DeliveryContext, clients: DeliveryClients, issues: tuple[str, ...], emit: Emit
) -> Receipt:
    if not (tag := _tag(ctx.run)):
        return _OUTDATED
    if not (url := clients.trigger.callback_url):
        return Receipt("not sent, as the trigger has no callbackUrl any more")
    body = {"_tag": tag, "workflowId": ctx.run.workflow_id} | _outcome(ctx, tag, issues)
    shown = without_credentials(url)
    try:
        status = _post(ctx, clients, url, body | _ids(ctx), clients.trigger.hmac_secret)
    except HttpError as error:
        answer = error.status
        emit(DeliveryAttempted(shown, "http_error" if answer else "network_error", answer))
        raise
    emit(DeliveryAttempted(shown, "success", status))
    return Receipt(f"HTTP {status}")


def _outcome(ctx: DeliveryContext, tag: str, issues: tuple[str, ...]) -> dict[str, Any]:
    run, detail = ctx.run, ctx.run.detail or ""
    match tag:
        case "success":
            folder = ctx.checkout and not ctx.request.settings.worker_label and ctx.checkout.path
            return {
                "stopReason": run.reason,
                "lastStepNotes": ctx.notes or None,
                "lastStepArtifacts": (ctx.steps and ctx.steps[-1].artifacts) or None,
                "sessionWorkspacePath": str(folder) if folder else None,
            }
        case "error":
            stuck = {"reason": "session_error", "error": detail[:500]}
            stuck |= {"workflowId": run.workflow_id, "sessionId": run.id}
            counts = {"turnCount": run.turns, "stepAdvanceCount": run.steps_done}
            summary = stuck | counts | ({"issueSummaries": issues} if issues else {})
            notes = f"\n\nWORKTRAIN_STUCK: {json.dumps(summary)}"
            return {"stopReason": "error", "message": detail, "lastStepNotes": notes}
        case "gate_parked":
            gate = {"gateToken": run.id, "stepId": run.step_id, "gateKind": "human_approval"}
            return {"stopReason": tag, **gate}
        case "question":
            return {"stopReason": tag, "stepId": run.step_id, "question": detail}
        case _:
            aborted = {"stopReason": "aborted", "reason": run.reason, "message": detail}
            return aborted | {"issueSummaries": issues or None}


def _ids(ctx: DeliveryContext) -> dict[str, Any]:
    ids = {"triggerId": ctx.run.trigger_id, "sessionId": ctx.run.id}
    return ids | {"deliveryId": ctx.delivery.id, "resultUrl": ctx.link}


def notify(ctx: DeliveryContext, clients: DeliveryClients, now: float) -> Receipt:
    """Post the run's outcome to WORKTRAIN_NOTIFY_WEBHOOK."""
    run = ctx.run
    if not (tag := _tag(run)):
        return _OUTDATED
    url = clients.settings.get("WORKTRAIN_NOTIFY_WEBHOOK")
    if not url.startswith(("http://", "https://")):
        raise UserError("WORKTRAIN_NOTIFY_WEBHOOK must be a URL that starts with https://.")
    body = {
        "event": "session_completed",
        "workflowId": run.workflow_id,
        "outcome": DELIVERY_FAILED if run.reason == DELIVERY_FAILED else tag,
        "detail": run.detail or run.reason,
        "goal": run.goal,
        "timestamp": iso_time(run.ended_at or now),
    }
    secret = clients.known_trigger.hmac_secret if clients.known_trigger else None
    return Receipt(f"HTTP {_post(ctx, clients, url, body | _ids(ctx), secret)}")


def post_to_slack(ctx: DeliveryContext, clients: DeliveryClients) -> Receipt:
    if not (url := clients.trigger.delivery.url):
        raise UserError("The trigger has no delivery.url any more. Restore it, and reload.")
    run = ctx.run
    message = f"[{run.workflow_id}] {one_line(run.goal, 200)}\n{text.short_message(ctx)}"
    # Slack pings only on <!channel> and <@someone>, so escaping the brackets is enough.
    body = {"text": html.escape(ctx.masker.text(message), quote=False), "unfurl_links": False}
    _post(ctx, clients, url.get_secret_value(), body, None)
    return Receipt("Slack message")


def _post(
    ctx: DeliveryContext,
    clients: DeliveryClients,
    url: str,
    fields: dict[str, Any],
    secret: SecretStr | None,
) -> int:
    present = {key: value for key, value in fields.items() if value is not None}
    body = json.dumps(ctx.masker.json(present)).encode()
    headers = {"Content-Type": "application/json", "Idempotency-Key": ctx.delivery.id}
    if secret:
        digest = hmac.new(secret.get_secret_value().encode(), body, hashlib.sha256).hexdigest()
        headers["X-WorkRail-Signature"] = f"sha256={digest}"
    status = clients.http().exchange("POST", url, headers, body).status
    if 200 <= status < 300:
        return status
    message = f"{urlsplit(url).hostname} answered {status}."
    if status in (401, 408, 429) or status >= 500:
        raise TryLater(message, status)
    raise HttpRefused(f"{message} Check the address.", status)
