"""Carrying out the orders that people give on a forge, and holding a push until they are read."""

from dataclasses import replace
from functools import partial

from workrail_actors.delivery.context import DeliveryClients, DeliveryContext
from workrail_actors.domain.items import Hint
from workrail_actors.domain.orders import Kill, Tell
from workrail_actors.errors import UserError
from workrail_actors.forges.drivers import DRIVERS
from workrail_actors.http import TryLater
from workrail_actors.polling.commands import has_rights, parse_command, unhandled, withdrawal
from workrail_actors.polling.decisions import Decision
from workrail_actors.polling.poll import OVERLAP_S
from workrail_actors.service.operator_orders import carry_out
from workrail_actors.service.run_service import RunService, poller_name
from workrail_actors.store import rounds, runs, trigger_state
from workrail_actors.store.runs import Ended
from workrail_actors.supervision.actor import Wake
from workrail_actors.triggers.sources import ForgeFilters


def apply_order(service: RunService, trigger_id: str, decision: Decision) -> Decision:
    """Carry out the decision's order, if it has one, and return the decision to store.

    These orders are safe to repeat after a crash. A message is not, so it is only masked here, and
    is stored in the same transaction as the decision.
    """
    if not (given := decision.order):
        return decision
    if isinstance(given.order, Tell):
        masked = Tell(service.tree.masker.json(given.order.text))
        return replace(decision, order=replace(given, order=masked))
    with service.store.reading() as db:
        run_id = given.run_id or runs.latest_on_item(db, trigger_id, given.item_key)
    if not run_id:
        return Decision(f"{decision.reason}, but it has had no run")
    if isinstance(given.order, Ended):
        # First, or a mention that waits for the next round would start it right after the stop.
        service.store.write(partial(rounds.drop_mentions, item=given.item_key))
        service.end(run_id, given.order, given.sender)
        return decision
    try:
        result = carry_out(service, run_id, given.order, given.sender)
    except UserError as error:
        return Decision(f"{decision.reason}. {error}")
    given = replace(given, run_id=result.run.id)
    return Decision(f"{decision.reason}. {result.message}", order=given)


def hold_if_stopped(service: RunService, ctx: DeliveryContext, clients: DeliveryClients) -> None:
    """Raise TryLater if the forge shows a stop that no poll has found yet, and start that poll."""
    origin, trigger = ctx.request.origin, clients.known_trigger
    if not (origin and trigger and isinstance(filters := trigger.source, ForgeFilters)):
        return
    with service.store.reading() as db:
        seen = trigger_state.item_memory(db, trigger.id, origin.kind, origin.number)
    if not seen:
        return
    reader = DRIVERS[origin.forge].reader(clients.writer().connection)
    item = reader.item(origin.kind, origin.number)
    if not item or item.updated_at < seen.look.updated_at:
        return
    if withdrawal(filters, item, seen) or any(
        parse_command(comment.body, filters.mention) == Kill()
        and has_rights(filters, reader, comment)
        for comment in unhandled(reader.comments(item), seen, seen.read_at - OVERLAP_S)
    ):
        hint = Hint(kind=origin.kind, number=origin.number)
        service.store.write(lambda db: trigger_state.add_hint(db, trigger.id, hint))
        service.tree.tell(poller_name(trigger.id), Wake())
        raise TryLater("The run was stopped on the forge, so nothing is pushed.")
