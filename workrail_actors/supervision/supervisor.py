"""The restart policy, as a pure function."""

import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, Literal, assert_never

import pykka

from workrail_actors.clock import Clock
from workrail_actors.events.types import ActorGivenUp, ActorHung, ActorRestarted, Emit, Event
from workrail_actors.lock import Lock
from workrail_actors.supervision.actor import ActorSpec, Begin, Incarnation
from workrail_actors.supervision.timers import Timers

RESPAWNS = 3
STABLE_AFTER_S = 30.0
FIRST_DELAY_S = 0.25


@dataclass(frozen=True, slots=True)
class RespawnPlan:
    attempt: int
    delay_s: float


def plan_respawn(attempts: int, lived_s: float, jitter: float) -> RespawnPlan | None:
    """None once the budget is spent. A child that had stayed up starts a new death cycle.

    `attempts` are the respawns of this cycle so far, and `jitter` lies between 0 and 1.
    """
    attempt = 1 if lived_s >= STABLE_AFTER_S else attempts + 1
    if attempt > RESPAWNS:
        return None
    return RespawnPlan(attempt, FIRST_DELAY_S * 2 ** (attempt - 1) * (1 + jitter))


# The Supervisor: starts children in order, restarts them on a budget, stops them in reverse.


START_TIMEOUT_S = 60
WATCH_EVERY_S = 2
# The workers' time and that of all core children stay, together, under five seconds.
WORKERS_STOP_S = 1.5
CORE_STOP_S = 3.0


@dataclass(slots=True)
class ActorEntry:
    """A child's place in the tree, which outlives its restarts. Only the Supervisor writes it."""

    spec: ActorSpec
    incarnation: Incarnation
    phase: Literal["up", "restarting", "given_up"] = "up"
    attempts: int = 0
    restarts: int = 0
    last_failure: str | None = None
    reported_hung: bool = False
    successor: ActorSpec | None = None  # started once the present life has stopped


@dataclass(frozen=True, slots=True)
class StartInOrder:
    specs: Sequence[ActorSpec]


@dataclass(frozen=True, slots=True)
class Ensure:
    """Start the child; or, if it is there, start it again once it stops by itself."""

    spec: ActorSpec


@dataclass(frozen=True, slots=True)
class Replace:
    """Stop the child, then start `spec` in its place with a fresh budget; with None, start none."""

    name: str
    spec: ActorSpec | None


@dataclass(frozen=True, slots=True)
class Exited:
    incarnation: Incarnation
    failure: BaseException | None


@dataclass(frozen=True, slots=True)
class Respawn:
    incarnation: Incarnation


@dataclass(frozen=True, slots=True)
class CheckForHangs:
    pass


@dataclass(frozen=True, slots=True)
class ShutDown:
    last_event: Event | None


SupervisorMessage = StartInOrder | Ensure | Replace | Exited | Respawn | CheckForHangs | ShutDown


class Supervisor(pykka.ThreadingActor):
    use_daemon_thread = True

    def __init__(
        self,
        entries: dict[str, ActorEntry],
        lock: Lock | None,
        timers: Timers,
        clock: Clock,
        emit: Emit,
        on_fatal: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._entries, self._lock, self._timers, self._clock = entries, lock, timers, clock
        self._emit, self._on_fatal = emit, on_fatal
        self._core: list[str] = []
        self._stopped = False

    def on_receive(self, message: Any) -> None:
        self._handle(message)

    def _handle(self, message: SupervisorMessage) -> None:
        if self._stopped:
            return
        match message:
            case StartInOrder(specs):
                for spec in specs:
                    self._core.append(spec.name)
                    self._spawn(spec).ask(Begin(), timeout=START_TIMEOUT_S)
                self._watch()
            case Ensure(spec):
                if entry := self._entries.get(spec.name):
                    entry.successor = spec
                else:
                    self._begin(spec)
            case Replace(name, spec):
                self._replace(name, spec)
            case Exited(incarnation, failure):
                if entry := self._entry_of(incarnation):
                    self._exited(entry, failure)
            case Respawn(incarnation):
                if entry := self._entry_of(incarnation):
                    self._begin(entry.spec, entry)
            case CheckForHangs():
                self._watch()
            case ShutDown(last_event):
                self._shut_down(last_event)
            case _:
                assert_never(message)

    def _entry_of(self, incarnation: Incarnation) -> ActorEntry | None:
        entry = self._entries.get(incarnation.name)
        return entry if entry and entry.incarnation is incarnation else None

    def _spawn(self, spec: ActorSpec, entry: ActorEntry | None = None) -> pykka.ActorRef[Any]:
        incarnation = Incarnation(spec.name, self._on_exit, self._clock.monotonic())
        ref = spec.start(incarnation)
        if entry:
            entry.incarnation, entry.phase = incarnation, "up"
        else:
            self._entries[spec.name] = ActorEntry(spec, incarnation)
        return ref

    def _begin(self, spec: ActorSpec, entry: ActorEntry | None = None) -> None:
        # Another's message may come first, and crash it. Its exit is then already on the way.
        with suppress(pykka.ActorDeadError):
            self._spawn(spec, entry).tell(Begin())

    def _on_exit(self, incarnation: Incarnation, failure: BaseException | None) -> None:
        self._tell_self(Exited(incarnation, failure))

    def _tell_self(self, message: SupervisorMessage) -> None:
        with suppress(pykka.ActorDeadError):
            self.actor_ref.tell(message)

    def _replace(self, name: str, spec: ActorSpec | None) -> None:
        entry = self._entries.get(name)
        if entry and entry.phase == "up" and entry.incarnation.state != "hung":
            entry.successor = spec
            entry.incarnation.stop()
            return
        if entry:
            self._entries.pop(name).incarnation.stop()
        if spec:
            self._begin(spec)

    def _exited(self, entry: ActorEntry, failure: BaseException | None) -> None:
        name, incarnation = entry.spec.name, entry.incarnation
        if failure is None or incarnation.cancel.is_set():
            del self._entries[name]
            if entry.successor:
                self._begin(entry.successor)
            return
        entry.last_failure = cause = f"{type(failure).__name__}: {failure}"
        respawn = plan_respawn(
            entry.attempts, self._clock.monotonic() - incarnation.born, random.random()
        )
        if respawn:
            entry.phase, entry.attempts = "restarting", respawn.attempt
            entry.restarts += 1
            self._emit(ActorRestarted(name, cause, respawn.attempt))
            self._timers.set(
                incarnation, respawn.delay_s, partial(self._tell_self, Respawn(incarnation))
            )
            return
        entry.phase = "given_up"
        self._emit(ActorGivenUp(name, cause))
        if entry.spec.on_give_up:
            _beside(partial(entry.spec.on_give_up, cause))
        else:
            self._on_fatal(f"{name} kept crashing. The last cause: {cause}")

    def _watch(self) -> None:
        for name, entry in list(self._entries.items()):
            hung = entry.incarnation.state == "hung"
            if hung and not entry.reported_hung:
                self._emit(ActorHung(name, entry.incarnation.stack()))
                if entry.spec.on_hang:
                    self._entries.pop(name).incarnation.stop()
                    _beside(entry.spec.on_hang)
            entry.reported_hung = hung
        self._timers.set(CheckForHangs, WATCH_EVERY_S, partial(self._tell_self, CheckForHangs()))

    def _shut_down(self, last_event: Event | None) -> None:
        """The one shutdown path. Workers go first and together, as they need the core to park."""
        self._stopped = True
        self._timers.stop()
        workers = [
            entry.incarnation for name, entry in self._entries.items() if name not in self._core
        ]
        for incarnation in workers:
            incarnation.stop()
        deadline = time.monotonic() + WORKERS_STOP_S
        for incarnation in workers:
            incarnation.ended.wait(deadline - time.monotonic())
        if last_event:
            self._emit(last_event)
        for name in reversed(self._core):
            if entry := self._entries.get(name):
                entry.incarnation.stop()
                entry.incarnation.ended.wait(CORE_STOP_S / len(self._core))
        if self._lock:
            self._lock.release()
        self.stop()

    def on_failure(
        self,
        exception_type: type[BaseException] | None,
        exception_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._on_fatal(f"the supervisor crashed: {exception_value!r}")


def _beside(action: Callable[[], None]) -> None:
    """On a thread of its own: it may wait for a Store that only the Supervisor can restart."""
    threading.Thread(target=action, daemon=True).start()
