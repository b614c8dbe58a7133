"""A running supervisor tree with its Logger and Store, as any thread may use it."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pykka

from workrail_actors.actors import supervisor
from workrail_actors.actors.child import Life, Spec
from workrail_actors.actors.logger import Logger, WriteBacklog
from workrail_actors.actors.store import Commit, Store
from workrail_actors.actors.timers import Timers
from workrail_actors.clock import Clock
from workrail_actors.events.backlog import Backlog
from workrail_actors.events.types import ActorState, Event
from workrail_actors.masking import Masker
from workrail_actors.store.database import Database
from workrail_actors.store.lock import Lock

STOP_TIMEOUT_S = 4.6


@dataclass(frozen=True, slots=True)
class ChildStatus:
    name: str
    state: str  # idle, busy, hung, restarting or given_up
    restarts: int
    last_failure: str | None


class Tree:
    def __init__(
        self,
        database: Path,
        events_dir: Path,
        lock: Lock | None,
        on_fatal: Callable[[str], None],
        clock: Clock | None = None,
    ) -> None:
        """`on_fatal` is called, on another thread, when the process must stop with a failure."""
        self.clock = clock or Clock()
        self.masker = Masker()
        self.stopping = threading.Event()
        self.log = Backlog(self.clock, partial(self.tell, "logger", WriteBacklog()))
        self.store = Database(database, partial(self.tell, "store", Commit()))
        self._places: dict[str, supervisor.Place] = {}
        self._timers = Timers(self.clock)
        self._supervisor = supervisor.Supervisor.start(
            self._places, lock, self._timers, self.clock, self.log.emit, on_fatal
        )
        self.start(
            [
                Spec("logger", lambda life: Logger.start(life, self.log, events_dir, self.masker)),
                Spec("store", lambda life: Store.start(life, self.store)),
            ]
        )

    def start(self, core: Sequence[Spec]) -> None:
        """Start core children, each once the one before is ready. Raises what one raises."""
        timeout = supervisor.START_TIMEOUT_S * (len(core) + 1)
        self._supervisor.ask(supervisor.StartInOrder(core), timeout=timeout)

    def stop(self, last_event: Event | None = None) -> None:
        self.stopping.set()
        with suppress(pykka.ActorDeadError, pykka.Timeout):
            self._supervisor.ask(supervisor.ShutDown(last_event), timeout=STOP_TIMEOUT_S)
        self.store.close()

    def ensure(self, spec: Spec) -> None:
        self._tell_supervisor(supervisor.Ensure(spec))

    def replace(self, name: str, spec: Spec | None) -> None:
        self._tell_supervisor(supervisor.Replace(name, spec))

    def restart_given_up(self) -> None:
        for name, place in self._places.copy().items():
            if place.phase == "given_up":
                self.replace(name, place.spec)

    def _tell_supervisor(self, message: supervisor.Message) -> None:
        with suppress(pykka.ActorDeadError):
            self._supervisor.tell(message)

    def tell(self, name: str, message: object) -> None:
        """Dropped if the child is down: when it comes back, it looks at the store anyway."""
        if place := self._places.get(name):
            place.life.tell(message)

    def tell_later(self, life: Life, seconds: float, message: object) -> None:
        """Replaces a waiting message of the same type. It never reaches a later life."""
        self._timers.set((life, type(message)), seconds, partial(life.tell, message))

    def cancel(self, name: str) -> None:
        if place := self._places.get(name):
            place.life.cancel.set()

    def children(self) -> list[ChildStatus]:
        """Read directly, so that it answers whichever actor hangs."""
        return [
            ChildStatus(
                name,
                place.life.state if place.phase == "up" else place.phase,
                place.restarts,
                place.last_failure and self.masker.text(place.last_failure),
            )
            for name, place in self._places.copy().items()
        ]

    def states_and_stacks(self) -> list[ActorState]:
        stacks = {name: place.life.stack() for name, place in self._places.copy().items()}
        return [
            ActorState(child.name, child.state, child.restarts, stacks.get(child.name, ""))
            for child in self.children()
        ]
