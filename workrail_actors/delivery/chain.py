"""`onComplete`: the request that follows a run."""

from workrail_actors.delivery.context import DeliveryContext
from workrail_actors.domain.delivery_settings import REVIEWS
from workrail_actors.domain.request import Request


def next_request(ctx: DeliveryContext) -> Request:
    """Build the second run's request. It has no `onComplete`, so a chain stops at two runs."""
    run, request, checkout = ctx.run, ctx.request, ctx.checkout
    settings, wanted = request.settings, request.settings.on_complete
    assert wanted
    previous = {
        "sessionId": run.id,
        "workflowId": run.workflow_id,
        "outcome": run.state,
        "detail": run.detail,
        "notes": ctx.notes,
        "branch": checkout and checkout.branch,
        "url": ctx.link,
    }
    # Only the first run posts a review.
    kinds = tuple(kind for kind in settings.delivery.kind if kind not in REVIEWS)
    delivery = settings.delivery.model_copy(update={"kind": kinds})
    changes = {
        "workflow_id": wanted.workflow_id or run.workflow_id,
        "goal": wanted.goal or request.goal,
        "context": request.context | {"previousRun": {k: v for k, v in previous.items() if v}},
        "settings": settings.model_copy(update={"on_complete": None, "delivery": delivery}),
        "dedupe_key": f"chain:{run.id}",
        "queue_limit": None,
    }
    return request.model_copy(update=changes)
