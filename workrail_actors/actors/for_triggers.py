"""Starting the actors that each trigger needs. Their modules load only once one is started."""

from contextlib import suppress
from typing import Any

import pykka

from workrail_actors.service.run_service import RunService, poller_name, watcher_name
from workrail_actors.store import trigger_state
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.supervision.actor import ActorSpec, Incarnation
from workrail_actors.triggers.sources import Schedule, TriggerSource
from workrail_actors.triggers.trigger import Trigger


def restart_trigger_actors(service: RunService, since: float) -> None:
    """Start each trigger's Poller or Cron, and its PullWatcher, and stop the old ones.

    A new trigger ignores what happened on its forge before `since`.
    """
    specs = {
        poller_name(trigger.id): _poller_spec(service, trigger, trigger.source, since)
        for trigger in service.config.triggers.values()
        if trigger.source
    }
    opening = (trigger for trigger in service.config.triggers.values() if trigger.auto_open_pr)
    specs |= {watcher_name(trigger.id): _watcher_spec(service, trigger) for trigger in opening}
    prefixes = poller_name(""), watcher_name("")
    running = {a.name for a in service.tree.actors() if a.name.startswith(prefixes)}
    for name in running | specs.keys():
        service.tree.replace(name, specs.get(name))


def _poller_spec(
    service: RunService, trigger: Trigger, source: TriggerSource, since: float
) -> ActorSpec:
    def start(incarnation: Incarnation) -> pykka.ActorRef[Any]:
        if isinstance(source, Schedule):
            from workrail_actors.actors.cron import Cron

            return Cron.start(incarnation, service, trigger, source)
        # Imported late, so that a daemon that polls no forge never loads the HTTP client.
        from workrail_actors.actors.poller import Poller

        return Poller.start(incarnation, service, trigger, source, since)

    def given_up(cause: str) -> None:
        error = service.tree.masker.json(f"its poller kept crashing ({cause})")
        with suppress(StoreUnavailable):
            service.store.write(lambda db: trigger_state.set_error(db, trigger.id, error))
            service.inbox.notify(
                f"Trigger {trigger.id!r} has stopped: {error}. Reload to try again."
            )

    return ActorSpec(poller_name(trigger.id), start, given_up)


def _watcher_spec(service: RunService, trigger: Trigger) -> ActorSpec:
    def start(incarnation: Incarnation) -> pykka.ActorRef[Any]:
        from workrail_actors.actors.pull_watcher import PullWatcher

        return PullWatcher.start(incarnation, service, trigger)

    def given_up(cause: str) -> None:
        problem = f"The pull requests of trigger {trigger.id!r} are not being watched ({cause})."
        service.inbox.notify(f"{problem} Reload to try again.")

    return ActorSpec(watcher_name(trigger.id), start, given_up)
