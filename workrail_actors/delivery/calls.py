"""Delivering by plain HTTP: the trigger's callback, the operator's webhook, and Slack.

None of them can be asked whether a call arrived, so one whose answer was lost is made again.
"""

import hashlib
import hmac
import html
import json
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from pydantic import SecretStr

from workrail_actors.delivery import wording
from workrail_actors.delivery.outlets import Outlets
from workrail_actors.delivery.parcel import Parcel, Receipt
from workrail_actors.errors import UserError
from workrail_actors.events.delivering import DeliveryAttempted
from workrail_actors.events.types import Emit
from workrail_actors.forges.failures import ForgeError, Refused, TryLater
from workrail_actors.store.lifecycle import DELIVERY_FAILED
from workrail_actors.store.runs import Run, State, Wait
from workrail_actors.text import one_line
from workrail_actors.triggers.delivery import without_credentials

_OVERTAKEN = Receipt("not sent, as the run had moved on")
_TAGS = {State.SUCCESS: "success", State.TIMEOUT: "timeout", State.STUCK: "stuck"}


def _tag(run: Run) -> str | None:
    """None for a run that was approved, or retried, before the news of it went out."""
    if run.ended_at is not None:
        return _TAGS.get(run.state, "error")
    return "gate_parked" if (run.state, run.reason) == (State.PARKED, Wait.APPROVAL) else None


def call_back(parcel: Parcel, outlets: Outlets, issues: tuple[str, ...], emit: Emit) -> Receipt:
    if not (tag := _tag(parcel.run)):
        return _OVERTAKEN
    if not (url := outlets.trigger.callback_url):
        return Receipt("not sent, as the trigger has no callbackUrl any more")
    body = {"_tag": tag, "workflowId": parcel.run.workflow_id} | _outcome(parcel, tag, issues)
    shown = without_credentials(url)
    try:
        status = _post(parcel, outlets, url, body | _ids(parcel), outlets.trigger.hmac_secret)
    except ForgeError as error:
        answer = error.status
        emit(DeliveryAttempted(shown, "http_error" if answer else "network_error", answer))
        raise
    emit(DeliveryAttempted(shown, "success", status))
    return Receipt(f"HTTP {status}")


def _outcome(parcel: Parcel, tag: str, issues: tuple[str, ...]) -> dict[str, Any]:
    run, detail = parcel.run, parcel.run.detail or ""
    match tag:
        case "success":
            return {
                "stopReason": run.reason,
                "lastStepNotes": parcel.notes or None,
                "lastStepArtifacts": (parcel.steps and parcel.steps[-1].artifacts) or None,
                "sessionWorkspacePath": parcel.checkout and str(parcel.checkout.path),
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
        case _:
            aborted = {"stopReason": "aborted", "reason": run.reason, "message": detail}
            return aborted | {"issueSummaries": issues or None}


def _ids(parcel: Parcel) -> dict[str, Any]:
    ids = {"triggerId": parcel.run.trigger_id, "sessionId": parcel.run.id}
    return ids | {"deliveryId": parcel.delivery.id, "resultUrl": parcel.link}


def notify(parcel: Parcel, outlets: Outlets, now: float) -> Receipt:
    run = parcel.run
    if not (tag := _tag(run)):
        return _OVERTAKEN
    url = outlets.settings.get("WORKTRAIN_NOTIFY_WEBHOOK")
    if not url.startswith(("http://", "https://")):
        raise UserError("WORKTRAIN_NOTIFY_WEBHOOK must be a URL that starts with https://.")
    moment = datetime.fromtimestamp(run.ended_at or now, UTC).isoformat(timespec="milliseconds")
    body = {
        "event": "session_completed",
        "workflowId": run.workflow_id,
        "outcome": DELIVERY_FAILED if run.reason == DELIVERY_FAILED else tag,
        "detail": run.detail or run.reason,
        "goal": run.goal,
        "timestamp": moment.replace("+00:00", "Z"),
    }
    secret = outlets.known_trigger.hmac_secret if outlets.known_trigger else None
    return Receipt(f"HTTP {_post(parcel, outlets, url, body | _ids(parcel), secret)}")


def tell_slack(parcel: Parcel, outlets: Outlets) -> Receipt:
    if not (url := outlets.trigger.delivery.url):
        raise UserError("The trigger has no delivery.url any more. Restore it, and reload.")
    run = parcel.run
    text = f"[{run.workflow_id}] {one_line(run.goal, 200)}\n{wording.short_message(parcel)}"
    # Slack takes <!channel> and <@someone> as pings, and nothing else.
    body = {"text": html.escape(parcel.masker.text(text), quote=False), "unfurl_links": False}
    _post(parcel, outlets, url.get_secret_value(), body, None)
    return Receipt("Slack message")


def _post(
    parcel: Parcel, outlets: Outlets, url: str, fields: dict[str, Any], secret: SecretStr | None
) -> int:
    present = {key: value for key, value in fields.items() if value is not None}
    body = json.dumps(parcel.masker.json(present)).encode()
    headers = {"Content-Type": "application/json", "Idempotency-Key": parcel.delivery.id}
    if secret:
        digest = hmac.new(secret.get_secret_value().encode(), body, hashlib.sha256).hexdigest()
        headers["X-WorkRail-Signature"] = f"sha256={digest}"
    status = outlets.transport().exchange("POST", url, headers, body).status
    if 200 <= status < 300:
        return status
    message = f"{urlsplit(url).hostname} answered {status}."
    if status in (401, 408, 429) or status >= 500:
        raise TryLater(message, status)
    raise Refused(f"{message} Check the address.", status)
