"""Which deliveries a run comes to owe, and when. Each is stored with the change that causes it."""

from workrail_actors.store import checkouts, deliveries, runs
from workrail_actors.store.database import Db
from workrail_actors.store.deliveries import Kind
from workrail_actors.store.runs import Run, State
from workrail_actors.triggers.delivery import DeliveryKeys

# A message is better with the pull's link in it, but does not wait long for one.
WAIT_FOR_LINK_S = 10


def _asked(db: Db, run_id: str) -> tuple[DeliveryKeys, bool]:
    """The run's keys, and whether it is a follow-up. The rest of a request can be megabytes."""
    query = """SELECT json_extract(body, '$.settings'), json_extract(body, '$.origin.follow_up')
               FROM requests WHERE run_id = ?"""
    settings, follow_up = db.execute(query, [run_id]).fetchone()
    return DeliveryKeys.model_validate_json(settings), bool(follow_up)


def results(db: Db, run: Run) -> list[Kind]:
    """What a run that has finished its workflow must deliver to count as a success."""
    if run.parent_id:
        return []
    (settings, follow_up), checkout = _asked(db, run.id), checkouts.get(db, run.id)
    kinds = [Kind(kind) for kind in settings.delivery_kinds]
    if not (settings.commits and checkout and checkout.tree):
        return kinds
    if follow_up:
        return [Kind.PUSH, *kinds]
    return [Kind.PULL_REQUEST if settings.auto_open_pr else Kind.COMMIT, *kinds]


def came_to_nothing(db: Db, run_id: str) -> bool:
    """It was to commit, has changed nothing, and has no issue or pull on which to say so."""
    checkout = checkouts.get(db, run_id)
    if not checkout or checkout.tree or runs.get(db, run_id).item:
        return False
    return _asked(db, run_id)[0].commits


def owe_results(db: Db, run: Run, kinds: list[Kind], now: float) -> None:
    for kind in kinds:
        waits = kinds[0].is_code and not kind.is_code
        deliveries.owe(db, run.id, kind, now + WAIT_FOR_LINK_S * waits)


def owe_status(db: Db, run: Run) -> None:
    """Only a request from an issue or a pull has an item."""
    if run.item and not run.parent_id:
        deliveries.owe(db, run.id, Kind.STATUS)


def owe_news(db: Db, run: Run, *, notify: bool) -> None:
    """For a run that has ended, or waits for approval. `notify`: the operator has a webhook."""
    if run.parent_id:
        return
    # One that was replaced, or killed, in the queue has said nothing on the forge.
    if any(delivery.kind is Kind.STATUS for delivery in deliveries.of_run(db, run.id)):
        owe_status(db, run)
    if notify:
        deliveries.owe(db, run.id, Kind.NOTIFY)
    settings, _ = _asked(db, run.id)
    if settings.callback_url:
        deliveries.owe(db, run.id, Kind.CALLBACK)
    if settings.on_complete and run.ended_at is not None and run.state is not State.KILLED:
        outcome = "success" if run.state is State.SUCCESS else "failure"
        if settings.on_complete.run_on in (outcome, "always"):
            deliveries.owe(db, run.id, Kind.CHAIN)
