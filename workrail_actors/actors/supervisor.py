"""The Supervisor: starts children in order, restarts them on a budget, stops them in reverse."""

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

from workrail_actors.actors.budget import after_death
from workrail_actors.actors.child import Begin, Life, Spec
from workrail_actors.actors.timers import Timers
from workrail_actors.clock import Clock
from workrail_actors.events.types import ActorGivenUp, ActorHung, ActorRestarted, Emit, Event
from workrail_actors.store.lock import Lock

START_TIMEOUT_S = 60
WATCH_EVERY_S = 2
# The workers' time and that of all core children stay, together, under five seconds.
WORKERS_STOP_S = 1.5
CORE_STOP_S = 3.0


@dataclass(slots=True)
class Place:
    """A child's place in the tree, which outlives its restarts. Only the Supervisor writes it."""

    spec: Spec
    life: Life
    phase: Literal["up", "restarting", "given_up"] = "up"
    attempts: int = 0
    restarts: int = 0
    last_failure: str | None = None
    reported_hung: bool = False
    successor: Spec | None = None  # started once the present life has stopped


@dataclass(frozen=True, slots=True)
class StartInOrder:
    specs: Sequence[Spec]


@dataclass(frozen=True, slots=True)
class Ensure:
    """Start the child; or, if it is there, start it again once it stops by itself."""

    spec: Spec


@dataclass(frozen=True, slots=True)
class Replace:
    """Stop the child, then start `spec` in its place with a fresh budget; with None, start none."""

    name: str
    spec: Spec | None


@dataclass(frozen=True, slots=True)
class Exited:
    life: Life
    failure: BaseException | None


@dataclass(frozen=True, slots=True)
class Respawn:
    life: Life


@dataclass(frozen=True, slots=True)
class Watch:
    pass


@dataclass(frozen=True, slots=True)
class ShutDown:
    last_event: Event | None


Message = StartInOrder | Ensure | Replace | Exited | Respawn | Watch | ShutDown


class Supervisor(pykka.ThreadingActor):
    use_daemon_thread = True

    def __init__(
        self,
        places: dict[str, Place],
        lock: Lock | None,
        timers: Timers,
        clock: Clock,
        emit: Emit,
        on_fatal: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._places, self._lock, self._timers, self._clock = places, lock, timers, clock
        self._emit, self._on_fatal = emit, on_fatal
        self._core: list[str] = []
        self._stopped = False

    def on_receive(self, message: Any) -> None:
        self._handle(message)

    def _handle(self, message: Message) -> None:
        if self._stopped:
            return
        match message:
            case StartInOrder(specs):
                for spec in specs:
                    self._core.append(spec.name)
                    self._spawn(spec).ask(Begin(), timeout=START_TIMEOUT_S)
                self._watch()
            case Ensure(spec):
                if place := self._places.get(spec.name):
                    place.successor = spec
                else:
                    self._begin(spec)
            case Replace(name, spec):
                self._replace(name, spec)
            case Exited(life, failure):
                if place := self._place_of(life):
                    self._exited(place, failure)
            case Respawn(life):
                if place := self._place_of(life):
                    self._begin(place.spec, place)
            case Watch():
                self._watch()
            case ShutDown(last_event):
                self._shut_down(last_event)
            case _:
                assert_never(message)

    def _place_of(self, life: Life) -> Place | None:
        place = self._places.get(life.name)
        return place if place and place.life is life else None

    def _spawn(self, spec: Spec, place: Place | None = None) -> pykka.ActorRef[Any]:
        life = Life(spec.name, self._on_exit, self._clock.monotonic())
        ref = spec.start(life)
        if place:
            place.life, place.phase = life, "up"
        else:
            self._places[spec.name] = Place(spec, life)
        return ref

    def _begin(self, spec: Spec, place: Place | None = None) -> None:
        # Another's message may come first, and crash it. Its exit is then already on the way.
        with suppress(pykka.ActorDeadError):
            self._spawn(spec, place).tell(Begin())

    def _on_exit(self, life: Life, failure: BaseException | None) -> None:
        self._tell_self(Exited(life, failure))

    def _tell_self(self, message: Message) -> None:
        with suppress(pykka.ActorDeadError):
            self.actor_ref.tell(message)

    def _replace(self, name: str, spec: Spec | None) -> None:
        place = self._places.get(name)
        if place and place.phase == "up" and place.life.state != "hung":
            place.successor = spec
            place.life.stop()
            return
        if place:
            self._places.pop(name).life.stop()
        if spec:
            self._begin(spec)

    def _exited(self, place: Place, failure: BaseException | None) -> None:
        name, life = place.spec.name, place.life
        if failure is None or life.cancel.is_set():
            del self._places[name]
            if place.successor:
                self._begin(place.successor)
            return
        place.last_failure = cause = f"{type(failure).__name__}: {failure}"
        respawn = after_death(place.attempts, self._clock.monotonic() - life.born, random.random())
        if respawn:
            place.phase, place.attempts = "restarting", respawn.attempt
            place.restarts += 1
            self._emit(ActorRestarted(name, cause, respawn.attempt))
            self._timers.set(life, respawn.delay_s, partial(self._tell_self, Respawn(life)))
            return
        place.phase = "given_up"
        self._emit(ActorGivenUp(name, cause))
        if place.spec.on_give_up:
            _beside(partial(place.spec.on_give_up, cause))
        else:
            self._on_fatal(f"{name} kept crashing. The last cause: {cause}")

    def _watch(self) -> None:
        for name, place in list(self._places.items()):
            hung = place.life.state == "hung"
            if hung and not place.reported_hung:
                self._emit(ActorHung(name, place.life.stack()))
                if place.spec.on_hang:
                    self._places.pop(name).life.stop()
                    _beside(place.spec.on_hang)
            place.reported_hung = hung
        self._timers.set(Watch, WATCH_EVERY_S, partial(self._tell_self, Watch()))

    def _shut_down(self, last_event: Event | None) -> None:
        """The one shutdown path. Workers go first and together, as they need the core to park."""
        self._stopped = True
        self._timers.stop()
        workers = [place.life for name, place in self._places.items() if name not in self._core]
        for life in workers:
            life.stop()
        deadline = time.monotonic() + WORKERS_STOP_S
        for life in workers:
            life.ended.wait(deadline - time.monotonic())
        if last_event:
            self._emit(last_event)
        for name in reversed(self._core):
            if place := self._places.get(name):
                place.life.stop()
                place.life.ended.wait(CORE_STOP_S / len(self._core))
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
