"""The thread-safe handle on a running Supervisor, its event queue and its database."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pykka

from workrail_actors.clock import Clock
from workrail_actors.events.queue import EventQueue
from workrail_actors.events.types import ActorState, Event
from workrail_actors.lock import Lock
from workrail_actors.masking import Masker
from workrail_actors.store.database import Database
from workrail_actors.supervision import supervisor
from workrail_actors.supervision.actor import ActorSpec, Incarnation, Wake
from workrail_actors.supervision.timers import Timers

STOP_TIMEOUT_S = 4.6


@dataclass(frozen=True, slots=True)
class ActorStatus:
    name: str
    state: str  # idle, busy, hung, restarting or given_up
    restarts: int
    last_failure: str | None


class Tree:
    def __init__(
        self,
        database: Path,
        lock: Lock | None,
        on_fatal: Callable[[str], None],
        clock: Clock | None = None,
    ) -> None:
        """`on_fatal` is called, on another thread, when the process must stop with a failure."""
        self.clock = clock or Clock()
        self.masker = Masker()
        self.stopping = threading.Event()
        self.log = EventQueue(self.clock, partial(self.tell, "logger", Wake()))
        self.store = Database(
            database, partial(self.tell, "store", Wake()), partial(self.tell, "router", Wake())
        )
        self._entries: dict[str, supervisor.ActorEntry] = {}
        self._timers = Timers(self.clock)
        self._supervisor = supervisor.Supervisor.start(
            self._entries, lock, self._timers, self.clock, self.log.emit, on_fatal
        )

    def start(self, core: Sequence[ActorSpec]) -> None:
        """Start core actors in order, each once the one before is ready. Re-raises a failure."""
        timeout = supervisor.START_TIMEOUT_S * (len(core) + 1)
        self._supervisor.ask(supervisor.StartInOrder(core), timeout=timeout)

    def stop(self, last_event: Event | None = None) -> None:
        self.stopping.set()
        with suppress(pykka.ActorDeadError, pykka.Timeout):
            self._supervisor.ask(supervisor.ShutDown(last_event), timeout=STOP_TIMEOUT_S)
        self.store.close()

    def ensure(self, spec: ActorSpec) -> None:
        self._tell_supervisor(supervisor.Ensure(spec))

    def replace(self, name: str, spec: ActorSpec | None) -> None:
        self._tell_supervisor(supervisor.Replace(name, spec))

    def restart_given_up(self) -> None:
        self._tell_supervisor(supervisor.RestartGivenUp())

    def _tell_supervisor(self, message: supervisor.SupervisorMessage) -> None:
        with suppress(pykka.ActorDeadError):
            self._supervisor.tell(message)

    def tell(self, name: str, message: object) -> None:
        """Send a message, or drop it if the actor is down: it reads the store when it restarts."""
        if entry := self._entries.get(name):
            entry.incarnation.tell(message)

    def tell_later(self, incarnation: Incarnation, seconds: float, message: object) -> None:
        """Send a message after a delay, replacing a pending one of its type. A restart drops it."""
        self._timers.set((incarnation, type(message)), seconds, partial(incarnation.tell, message))

    def cancel(self, name: str) -> None:
        if entry := self._entries.get(name):
            entry.incarnation.cancel.set()

    def actors(self) -> list[ActorStatus]:
        """List every actor's status. It asks no actor, so it works even if one hangs."""
        return [
            ActorStatus(
                name,
                entry.incarnation.state if entry.phase == "up" else entry.phase,
                entry.restarts,
                entry.last_failure and self.masker.text(entry.last_failure),
            )
            for name, entry in self._entries.copy().items()
        ]

    def states_and_stacks(self) -> list[ActorState]:
        stacks = {name: entry.incarnation.stack() for name, entry in self._entries.copy().items()}
        return [
            ActorState(actor.name, actor.state, actor.restarts, stacks.get(actor.name, ""))
            for actor in self.actors()
        ]
