"""After a run in place: comparing the folder with its backup, and dropping old backups."""

from contextlib import suppress
from functools import partial

from workrail_actors.cancel import Cancel, Cancelled
from workrail_actors.domain.backup import Loss
from workrail_actors.errors import UserError
from workrail_actors.service.run_service import RunService, session_name
from workrail_actors.store import backups, runs
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.runs import Run
from workrail_actors.views.advice import advise_on_loss
from workrail_actors.workspace.git import backup


def compare(service: RunService, run: Run, cancel: Cancel) -> None:
    """Record what the run lost of the saved work, and tell the operator.

    If that is cancelled or cannot be stored, `compare_ended` does it later.
    """
    with service.store.reading() as db:
        saved = backups.get(db, run.id)
    if not saved:
        return
    with suppress(Cancelled, StoreUnavailable):
        try:
            loss = Loss(backup.lost_files(saved, service.config.settings, cancel))
        except (UserError, OSError) as error:
            loss = Loss(problem=service.tree.masker.json(str(error)))
        if advice := advise_on_loss(run.id, saved, loss):
            message = f"{advice.cause} {advice.fix} {advice.commands[0]}"
            service.inbox.put(message, run, f"backup {run.id}")
        service.store.write(partial(backups.set_loss, run_id=run.id, found=loss))


def compare_ended(service: RunService, cancel: Cancel) -> bool:
    """Compare for runs that were ended from outside. Return False if one must be tried again."""
    with service.store.reading() as db:
        families = [runs.family(db, runs.get(db, run_id)) for run_id in backups.to_compare(db)]
    live = {actor.name for actor in service.tree.actors() if actor.state != "hung"}
    for family in families:
        # A killed run's command can still be writing, until its Session has stopped.
        if live.isdisjoint(session_name(member.id) for member in family):
            compare(service, family[0], cancel)
    with service.store.reading() as db:
        return not backups.to_compare(db)


def drop_old(service: RunService, ended_before: float, cancel: Cancel) -> None:
    """Delete the backups of old runs that lost nothing."""
    with service.store.reading() as db:
        old = backups.past_retention(db, ended_before)
    for run_id, saved in old.items():
        with suppress(UserError):  # such as a locked ref: the next pass tries again
            backup.drop(saved, service.config.settings, cancel)
            service.store.write(partial(backups.put, run_id=run_id, backup=None))
