"""The Supervisor: starts actors in order, restarts those that crash, and stops them in reverse.

Core actors live as long as the process. Workers, such as Sessions, are started on demand.
"""

import random
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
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
START_TIMEOUT_S = 60
WATCH_EVERY_S = 2
# Together these keep a shutdown under five seconds.
WORKERS_STOP_S = 1.5
CORE_STOP_S = 3.0


@dataclass(frozen=True, slots=True)
class RespawnPlan:
    attempt: int
    delay_s: float


def plan_respawn(attempts: int, lived_s: float, jitter: float) -> RespawnPlan | None:
    """Decide when to restart a crashed actor, or return None if it has no restarts left.

    `attempts` counts its restarts since it last stayed up. `jitter` is between 0 and 1.
    """
    attempt = 1 if lived_s >= STABLE_AFTER_S else attempts + 1
    if attempt > RESPAWNS:
        return None
    return RespawnPlan(attempt, FIRST_DELAY_S * 2 ** (attempt - 1) * (1 + jitter))


@dataclass(slots=True)
class ActorEntry:
    """The record of one actor across its restarts. Only the Supervisor writes it."""

    spec: ActorSpec
    incarnation: Incarnation
    phase: Literal["up", "restarting", "given_up"] = "up"
    attempts: int = 0
    restarts: int = 0
    last_failure: str | None = None
    reported_hung: bool = False
    successor: ActorSpec | None = None  # started once the current incarnation has stopped


@dataclass(frozen=True, slots=True)
class StartInOrder:
    specs: Sequence[ActorSpec]


@dataclass(frozen=True, slots=True)
class Ensure:
    """Start the actor. If it is running already, start it again once it stops by itself."""

    spec: ActorSpec


@dataclass(frozen=True, slots=True)
class Replace:
    """Stop the actor, then start `spec`, if any, in its place with a new restart budget."""

    name: str
    spec: ActorSpec | None


@dataclass(frozen=True, slots=True)
class RestartGivenUp:
    """Give each actor that has no restarts left a new budget."""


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


SupervisorMessage = (
    StartInOrder | Ensure | Replace | RestartGivenUp | Exited | Respawn | CheckForHangs | ShutDown
)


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

    def on_receive(self, message: SupervisorMessage) -> None:
        if self._stopped:
            return
        match message:
            case StartInOrder(specs):
                for spec in specs:
                    self._core.append(spec.name)
                    self._spawn(spec).ask(Begin(), timeout=START_TIMEOUT_S)
                self._check_for_hangs()
            case Ensure(spec):
                if entry := self._entries.get(spec.name):
                    entry.successor = spec
                else:
                    self._begin(spec)
            case Replace(name, spec):
                self._replace(name, spec)
            case RestartGivenUp():
                for name, failed in list(self._entries.items()):
                    if failed.phase == "given_up":
                        self._replace(name, failed.spec)
            case Exited(incarnation, failure):
                if entry := self._entry_of(incarnation):
                    self._exited(entry, failure)
            case Respawn(incarnation):
                if entry := self._entry_of(incarnation):
                    self._begin(entry.spec, entry)
            case CheckForHangs():
                self._check_for_hangs()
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
        # Another actor's message may arrive first and crash it. Exited then follows anyway.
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
        lived_s = self._clock.monotonic() - incarnation.started_at
        respawn = plan_respawn(entry.attempts, lived_s, random.random())
        if respawn:
            entry.phase, entry.attempts = "restarting", respawn.attempt
            entry.restarts += 1
            self._emit(ActorRestarted(name, cause, respawn.attempt))
            restart = partial(self._tell_self, Respawn(incarnation))
            self._timers.set(incarnation, respawn.delay_s, restart)
            return
        entry.phase = "given_up"
        self._emit(ActorGivenUp(name, cause))
        if entry.spec.on_give_up:
            _in_background(partial(entry.spec.on_give_up, cause))
        else:
            self._on_fatal(f"{name} kept crashing. The last cause: {cause}")

    def _check_for_hangs(self) -> None:
        for name, entry in list(self._entries.items()):
            hung = entry.incarnation.state == "hung"
            if hung and not entry.reported_hung:
                self._emit(ActorHung(name, entry.incarnation.stack()))
                if entry.spec.on_hang:
                    self._entries.pop(name).incarnation.stop()
                    _in_background(partial(entry.spec.on_hang, entry.incarnation.hang_timeout_s))
            entry.reported_hung = hung
        self._timers.set(CheckForHangs, WATCH_EVERY_S, partial(self._tell_self, CheckForHangs()))

    def _shut_down(self, last_event: Event | None) -> None:
        """Stop all actors. Workers stop first, together, as they need the core to park runs."""
        self._stopped = True
        self._timers.stop()
        workers = [e.incarnation for name, e in self._entries.items() if name not in self._core]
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

    def on_failure(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._on_fatal(f"the supervisor crashed: {error!r}")


def _in_background(action: Callable[[], None]) -> None:
    """Run a callback on its own thread: it may wait for a Store that must first be restarted."""
    threading.Thread(target=action, daemon=True).start()
