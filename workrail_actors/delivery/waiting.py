"""What a run tells the people on its item when it waits for them, and what they can type."""

from workrail_actors.delivery.context import DeliveryClients, DeliveryContext, Receipt
from workrail_actors.delivery.text import PROSE_LIMIT
from workrail_actors.store import orders
from workrail_actors.store.database import Database
from workrail_actors.store.runs import ParkReason, RunState
from workrail_actors.text import paragraphs
from workrail_actors.triggers.sources import ForgeFilters
from workrail_actors.views.advice import advise

_HOW_TO_ANSWER = "To answer, reply here in a new comment. Only people with write access can answer."


def _filters(clients: DeliveryClients) -> ForgeFilters | None:
    source = clients.known_trigger and clients.known_trigger.source
    return source if isinstance(source, ForgeFilters) else None


def _open_gate(
    ctx: DeliveryContext, filters: ForgeFilters, store: Database
) -> orders.Approval | None:
    """The gate that the run waits at, if it may be decided on the forge."""
    with store.reading() as db:
        return orders.waiting_gate(db, ctx.run) if filters.allow_approvals else None


def _how_to_decide(filters: ForgeFilters) -> str:
    name = filters.mention
    return f"To go on, comment `{name} approve`. To send it back, comment `{name} reject REASON`."


def what_to_type(ctx: DeliveryContext, clients: DeliveryClients, store: Database) -> str | None:
    """The status comment's line on how to stop, continue or retry the run."""
    run, filters = ctx.run, _filters(clients)
    if not filters or run.state in (RunState.SUCCESS, RunState.DELIVERING):
        return None
    if run.ended_at is not None:
        if run.reason in ("closed", "unlabeled"):
            undo = "reopen this" if run.reason == "closed" else "add the label again"
            then = f" and comment `{filters.mention} retry`" if run.reason == "closed" else ""
            return f"To start again, {undo}{then}."
        return f"To try again, comment `{filters.mention} retry`."
    stop = f"To stop it, comment `{filters.mention} stop`."
    if run.reason == ParkReason.QUESTION:
        return f"{_HOW_TO_ANSWER} {stop}"
    if _open_gate(ctx, filters, store):
        return f"{_how_to_decide(filters)} {stop}"
    if run.reason in (ParkReason.APPROVAL, ParkReason.COST_CAP) and (advice := advise(run)):
        commands = " or ".join(f"`{command}`" for command in advice.commands)
        return f"Only its operator can continue it, with {commands}. {stop}"
    return stop


def missed_message(ctx: DeliveryContext, store: Database) -> str | None:
    """The status comment's line on a message that the agent never read."""
    with store.reading() as db:
        missed = orders.missed_a_message(db, ctx.run)
    return "**A message was not read,** as the agent had already stopped." if missed else None


def post_waiting(ctx: DeliveryContext, clients: DeliveryClients, store: Database) -> Receipt:
    """Post a new comment for the requester, since an edit of the status notifies nobody."""
    origin, filters = ctx.request.origin, _filters(clients)
    if not (origin and filters and (request := _request(ctx, filters, store))):
        return Receipt("not posted, as nothing waits for the forge")
    body, purpose = f"@{origin.actor} **WorkTrain** {request}", orders.waiting_purpose(ctx.run)
    url = clients.writer().put_comment(origin.kind, origin.number, purpose, body)
    return Receipt("comment", url)


def _request(ctx: DeliveryContext, filters: ForgeFilters, store: Database) -> str | None:
    if ctx.run.reason == ParkReason.QUESTION:
        question = ctx.text(ctx.run.detail or "", PROSE_LIMIT)
        return paragraphs("has a question:", question, _HOW_TO_ANSWER)
    if not (gate := _open_gate(ctx, filters, store)):
        return None
    heading = f"is waiting for approval of: {ctx.line(gate.subject, 200)}"
    return paragraphs(heading, ctx.text(gate.notes, PROSE_LIMIT), _how_to_decide(filters))
