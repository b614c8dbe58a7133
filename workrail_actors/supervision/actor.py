"""The base class of supervised actors, and the handles that the Supervisor keeps on them."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

import pykka

from workrail_actors.cancel import Cancel

M = TypeVar("M")

HANG_TIMEOUT_S = 60.0


@dataclass(frozen=True, slots=True)
class Begin:
    """An actor's first message. Setup happens here, as pykka hides failures in `on_start`."""


@dataclass(frozen=True, slots=True)
class ActorSpec:
    """How to start an actor, and what to do if it keeps crashing or hangs."""

    name: str
    start: Callable[["Incarnation"], pykka.ActorRef[Any]]
    # Called with the cause when no restarts are left. If None, the whole process stops instead.
    on_give_up: Callable[[str], None] | None = None
    # Called once, with the timeout that passed, if the actor hangs. The actor is then abandoned.
    on_hang: Callable[[float], None] | None = None


@dataclass(eq=False, slots=True)
class Incarnation:
    """One start of an actor. A restart makes a new one, so stale messages can be recognised."""

    name: str
    on_exit: Callable[["Incarnation", BaseException | None], None]
    started_at: float
    cancel: Cancel = field(default_factory=Cancel)
    ended: threading.Event = field(default_factory=threading.Event)
    ref: pykka.ActorRef[Any] | None = None
    thread_id: int | None = None
    busy: bool = False
    # When the actor counts as hung. Always by the real clock, even if tests replace the tree's.
    deadline: float | None = None
    hang_timeout_s: float = field(default_factory=lambda: HANG_TIMEOUT_S)

    def tell(self, message: object) -> None:
        """Send a message, or drop it if the actor is dead: its successor reads the store anyway."""
        with suppress(pykka.ActorDeadError):
            if self.ref:
                self.ref.tell(message)

    def stop(self) -> None:
        self.cancel.set()
        if self.ref:
            self.ref.stop(block=False)

    @property
    def state(self) -> Literal["idle", "busy", "hung"]:
        deadline = self.deadline
        if deadline is not None and time.monotonic() > deadline:
            return "hung"
        return "busy" if self.busy else "idle"

    def stack(self) -> str:
        frame = sys._current_frames().get(self.thread_id or 0)
        return "".join(traceback.format_stack(frame)) if frame else ""


class SupervisedActor(pykka.ThreadingActor, Generic[M]):
    """Subclasses override `begin`, `handle` and `end`. All three run on the actor's own thread."""

    # Python cannot kill a thread, so a hung one must not keep the process alive.
    use_daemon_thread = True

    def __init__(self, incarnation: Incarnation) -> None:
        super().__init__()
        self.incarnation = incarnation
        incarnation.ref = self.actor_ref

    @classmethod
    def spec(cls, name: str, *args: Any, **callbacks: Callable[[Any], None]) -> ActorSpec:
        """The spec that starts this actor with `args`. `callbacks` are those of ActorSpec."""
        return ActorSpec(name, lambda incarnation: cls.start(incarnation, *args), **callbacks)

    def begin(self) -> None:
        """Load state from the store. Called at start-up and after every restart."""

    def handle(self, message: M) -> None:
        raise TypeError(f"{self.incarnation.name} takes no message such as {message!r}")

    def end(self) -> None:
        """Release resources. Called after a stop and after a crash."""

    def touch(self) -> None:
        """Report progress during long work, so that the actor does not count as hung."""
        self.incarnation.deadline = time.monotonic() + self.incarnation.hang_timeout_s

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Suspend hang detection around long work that has its own timeout."""
        was_watched, self.incarnation.deadline = self.incarnation.deadline is not None, None
        try:
            yield
        finally:
            if was_watched:  # and not inside another such block
                self.touch()

    def on_receive(self, message: Any) -> None:
        self.incarnation.thread_id = threading.get_ident()
        self.incarnation.busy = True
        self.touch()
        try:
            if isinstance(message, Begin):
                self.begin()
            else:
                self.handle(message)
        except SystemExit as error:  # pykka would stop every actor for it
            raise RuntimeError(f"{self.incarnation.name} tried to exit the process") from error
        finally:
            self.incarnation.busy, self.incarnation.deadline = False, None

    def on_stop(self) -> None:
        self._exit(None)

    def on_failure(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._exit(error)

    def _exit(self, failure: BaseException | None) -> None:
        try:
            self.end()
        finally:
            self.incarnation.ended.set()
            self.incarnation.on_exit(self.incarnation, failure)


@dataclass(frozen=True, slots=True)
class Wake:
    """Tells an actor that there may be new work for it."""
