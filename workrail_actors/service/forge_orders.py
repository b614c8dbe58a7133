"""Carrying out the orders that people give on a forge, and holding a push until they are read."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from workrail_actors.delivery.context import DeliveryClients, DeliveryContext
from workrail_actors.delivery.sanitize import sanitize
from workrail_actors.domain.items import Hint
from workrail_actors.domain.orders import Kill, Tell
from workrail_actors.errors import UserError
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.base import ForgeReader
from workrail_actors.forges.drivers import DRIVERS
from workrail_actors.http import Gone, TryLater
from workrail_actors.polling.commands import parse_command, unhandled, withdrawal
from workrail_actors.polling.decisions import Decision
from workrail_actors.polling.permissions import Permissions
from workrail_actors.polling.poll import OVERLAP_S
from workrail_actors.polling.results import ItemResult
from workrail_actors.service.operator_orders import carry_out
from workrail_actors.service.run_service import RunService, poller_name
from workrail_actors.store import intake, pulls, rounds, runs, trigger_state
from workrail_actors.store.runs import Ended
from workrail_actors.supervision.actor import Wake
from workrail_actors.triggers.sources import ForgeFilters

_REASON_LIMIT = 1000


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
        return Decision(f"{decision.reason}, but it has had no run", refused=given.command)
    if isinstance(given.order, Ended):
        # First, or a mention that waits for the next round would start it right after the stop.
        service.store.write(
            partial(rounds.drop_mentions, trigger_id=trigger_id, item=given.item_key)
        )
        service.end(run_id, given.order, given.sender)
        return decision
    try:
        result = carry_out(service, run_id, given.order, given.sender)
    except UserError as error:
        return Decision(f"{decision.reason}. {error}", refused=given.command)
    given = replace(given, run_id=result.run.id)
    return Decision(f"{decision.reason}. {result.message}", order=given)


def reply_to_refused(
    service: RunService, trigger_id: str, forge: ForgeConnection, result: ItemResult
) -> None:
    """Say on the item why each refused command had no effect. Raises HttpError.

    It is safe to repeat. Someone without rights gets one reply on an item, however much they write.
    """
    refusals = [(one.refused, one.reason) for one in result.decisions if one.refused]
    if not refusals:
        return
    with service.store.reading() as db:
        in_charge = runs.trigger_in_charge(db, forge.item_key(result.kind, result.number))
    trigger = service.config.triggers.get(trigger_id)
    # Another trigger on the same item may be carrying the command out.
    if in_charge not in (None, trigger_id) or not (
        trigger and isinstance(trigger.source, ForgeFilters)
    ):
        return
    driver = DRIVERS[forge.forge]
    permissions = Permissions(trigger.source, driver.reader(forge))
    for command, reason in refusals:
        assert command.author
        login = command.author.login
        key = command.id if permissions.has_rights(command.author) else f"by:{login}"
        why = sanitize(service.tree.masker.text(reason), _REASON_LIMIT, is_comment=True)
        body = f"@{login} **WorkTrain** did nothing: {why.rstrip('.')}."
        writer = driver.writer(forge, "command", None)
        writer.put_comment(result.kind, result.number, f"refused:{key}", body)


def hold_if_stopped(service: RunService, ctx: DeliveryContext, clients: DeliveryClients) -> None:
    """Raise TryLater if the forge shows a stop that no poll has found yet, and start that poll."""
    origin, trigger = ctx.request.origin, clients.known_trigger
    if not (origin and trigger and isinstance(filters := trigger.source, ForgeFilters)):
        return
    places = [Hint(kind=origin.kind, number=origin.number)]
    with service.store.reading() as db:
        if pull := pulls.of_run(db, ctx.run.id):
            opener = intake.request_of(db, pull.run_id).origin
            places += [Hint(kind=opener.kind, number=opener.number)] if opener else []
            places.append(Hint(kind="pull", number=pull.number))
    reader = DRIVERS[origin.forge].reader(clients.writer().connection)
    for place in dict.fromkeys(places):
        with suppress(Gone):  # a deleted issue stops nothing on its pull request
            if _shows_stop(service, trigger.id, filters, reader, place, place == places[0]):
                service.store.write(
                    partial(trigger_state.add_hint, trigger_id=trigger.id, hint=place)
                )
                service.tree.tell(poller_name(trigger.id), Wake())
                raise TryLater("The run was stopped on the forge, so nothing is pushed.")


def _shows_stop(
    service: RunService,
    trigger_id: str,
    filters: ForgeFilters,
    reader: ForgeReader,
    place: Hint,
    is_origin: bool,
) -> bool:
    with service.store.reading() as db:
        seen = trigger_state.item_memory(db, trigger_id, place.kind, place.number)
    item = seen and reader.item(place.kind, place.number)
    if not (seen and item) or item.updated_at < seen.look.updated_at:
        return False
    if is_origin and item.kind == "issue" and withdrawal(filters, item, seen):
        return True
    return any(
        parse_command(comment.body, filters.mention) == Kill()
        and Permissions(filters, reader).has_rights(comment.author)
        for comment in unhandled(reader.comments(item), seen, seen.read_at - OVERLAP_S)
    )
