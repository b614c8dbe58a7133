"""A worker's slots, which all the task queues that it takes offers from have to share."""

import asyncio
import threading

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    WorkerTuner,
)


class Slots:
    """Temporal reserves a slot before each poll, so a slot of each queue's own would sit idle.

    Here each queue polls while any slot is free. Two may then be given an offer for the last one
    at the same moment, and the worker declines the second.
    """

    def __init__(self, count: int) -> None:
        self._count, self._is_open = count, False
        self._queues: list[_QueueSlots] = []
        self._loop, self._changed = asyncio.get_running_loop(), asyncio.Event()
        self.lock = threading.Lock()  # the SDK calls from threads of its own

    def set_open(self, is_open: bool) -> None:
        """While closed, no new poll begins."""
        self._is_open = is_open
        self.announce_change()

    def tuner(self) -> WorkerTuner:
        """The tuner for one more queue."""
        self._queues.append(queue := _QueueSlots(self))
        return WorkerTuner.create_composite(
            workflow_supplier=queue,
            activity_supplier=queue,
            local_activity_supplier=queue,
            nexus_supplier=queue,
        )

    def announce_change(self) -> None:
        self._loop.call_soon_threadsafe(self._changed.set)

    async def reserve(self, queue: "_QueueSlots") -> None:
        while True:
            self._changed.clear()
            with self.lock:
                elsewhere = sum(other.used for other in self._queues if other is not queue)
                if self._is_open and queue.reserved + elsewhere < self._count:
                    queue.reserved += 1
                    return
            await self._changed.wait()


class _QueueSlots(CustomSlotSupplier):
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self.reserved = 0  # for a poll, or in use
        self.used = 0

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        await self._slots.reserve(self)
        return SlotPermit()

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        return None

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        with self._slots.lock:
            self.used += 1

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        with self._slots.lock:
            self.reserved -= 1
            self.used -= ctx.slot_info is not None
        self._slots.announce_change()
