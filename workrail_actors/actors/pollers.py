"""Keeping one Poller in the tree for each trigger that has a source."""

from contextlib import suppress
from typing import Any

import pykka

from workrail_actors.actors.child import Life, Spec
from workrail_actors.actors.host import Host
from workrail_actors.store import watches
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.triggers.sources import Schedule, Source
from workrail_actors.triggers.trigger import Trigger

_PREFIX = "poller:"


def poller_name(trigger_id: str) -> str:
    return _PREFIX + trigger_id


def restart_pollers(host: Host) -> None:
    """By the configuration now in force, each with a fresh budget."""
    now = host.clock.now()
    specs = {
        poller_name(trigger.id): _spec(host, trigger, trigger.source, now)
        for trigger in host.config.triggers.values()
        if trigger.source
    }
    running = {child.name for child in host.tree.children() if child.name.startswith(_PREFIX)}
    for name in running | specs.keys():
        host.tree.replace(name, specs.get(name))


def _spec(host: Host, trigger: Trigger, source: Source, since: float) -> Spec:
    def start(life: Life) -> pykka.ActorRef[Any]:
        if isinstance(source, Schedule):
            from workrail_actors.actors.scheduler import Scheduler

            return Scheduler.start(life, host, trigger, source)
        # Here, so that a daemon with no forge to watch never loads the HTTP client.
        from workrail_actors.actors.poller import Poller

        return Poller.start(life, host, trigger, source, since)

    def given_up(cause: str) -> None:
        error = host.tree.masker.json(f"its poller kept crashing ({cause})")
        with suppress(StoreUnavailable):
            host.store.write(lambda db: watches.set_error(db, trigger.id, error))
            host.notify(f"Trigger {trigger.id!r} has stopped: {error}. Reload to try again.")

    return Spec(poller_name(trigger.id), start, given_up)
