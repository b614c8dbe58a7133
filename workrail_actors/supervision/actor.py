"""What every supervised actor shares, and what the Supervisor knows of each."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Generic, Literal, TypeVar

import pykka

from workrail_actors.cancel import Cancel

M = TypeVar("M")

PATIENCE_S = 60.0


@dataclass(frozen=True, slots=True)
class Begin:
    """A child's first message. Set-up is done here, as pykka reports no failure of `on_start`."""


@dataclass(frozen=True, slots=True)
class ActorSpec:
    name: str
    start: Callable[["Incarnation"], pykka.ActorRef[Any]]
    # Called with the cause when the respawn budget is spent. Without it the child is vital:
    # the whole process stops.
    on_give_up: Callable[[str], None] | None = None
    # Called once when the child is found hung. With it the child is then abandoned.
    on_hang: Callable[[], None] | None = None


@dataclass(eq=False, slots=True)
class Incarnation:
    """One incarnation of a child. A restart makes a new one, so stale messages can be told."""

    name: str
    on_exit: Callable[["Incarnation", BaseException | None], None]
    born: float
    cancel: Cancel = field(default_factory=Cancel)
    ended: threading.Event = field(default_factory=threading.Event)
    ref: pykka.ActorRef[Any] | None = None
    thread_id: int | None = None
    busy: bool = False
    # By the real clock, whatever the tree's: it is a real thread that is watched.
    deadline: float | None = None

    def tell(self, message: object) -> None:
        """A mailbox is a hint, so a message to a dead actor is dropped."""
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
    """Subclasses write `begin`, `handle` and `end`. All three run on the actor's own thread."""

    # Python cannot kill a thread, so a hung one must not keep the process alive.
    use_daemon_thread = True

    def __init__(self, incarnation: Incarnation) -> None:
        super().__init__()
        self.incarnation = incarnation
        self.patience_s = PATIENCE_S
        incarnation.ref = self.actor_ref

    def begin(self) -> None:
        """Rebuild from the store. Runs at start-up and after every restart alike."""

    def handle(self, message: M) -> None:
        raise TypeError(f"{self.incarnation.name} takes no message such as {message!r}")

    def end(self) -> None:
        """Let go of resources, after a stop and after a crash alike."""

    def touch(self) -> None:
        """Show that long work is getting on."""
        self.incarnation.deadline = time.monotonic() + self.patience_s

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Around long work that has a time limit of its own, and so is no sign of a hang."""
        self.incarnation.deadline = None
        try:
            yield
        finally:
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

    def on_failure(
        self,
        exception_type: type[BaseException] | None,
        exception_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._exit(exception_value)

    def _exit(self, failure: BaseException | None) -> None:
        try:
            self.end()
        finally:
            self.incarnation.ended.set()
            self.incarnation.on_exit(self.incarnation, failure)


@dataclass(frozen=True, slots=True)
class Wake:
    """Something in the store has changed: look."""
