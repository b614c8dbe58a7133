"""The Leases actor: runs the Placer's event loop, on which the daemon talks to Temporal."""

import asyncio
import threading
from dataclasses import dataclass

from workrail_actors.cluster.placer import Placer
from workrail_actors.supervision.actor import Incarnation, SupervisedActor


@dataclass(frozen=True, slots=True)
class LoopDied:
    cause: BaseException


class Leases(SupervisedActor[LoopDied]):
    def __init__(self, incarnation: Incarnation, placer: Placer) -> None:
        super().__init__(incarnation)
        self._loop = asyncio.new_event_loop()
        self._task = self._loop.create_task(placer.serve())
        self._thread = threading.Thread(target=self._serve, name=incarnation.name, daemon=True)

    def begin(self) -> None:
        self._thread.start()

    def handle(self, message: LoopDied) -> None:
        raise RuntimeError("the connection to Temporal stopped") from message.cause

    def end(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join(2)

    def _serve(self) -> None:
        # The runner cancels the calls that are left, so that no Session waits for one for ever.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(asyncio.wait([self._task]))
        if not self._task.cancelled():
            self.incarnation.tell(LoopDied(self._task.exception() or RuntimeError()))
