"""Telling an open page when to fetch itself again: a response that never ends."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from workrail_actors.clock import utc_day
from workrail_actors.events.doorbell import doorbell
from workrail_actors.events.reading import Tail

# Ages and actors' states change with no event.
REDRAW_EVERY_S = 10


class Changes(StreamingResponse):
    def __init__(self, events_dir: Path, now: float, run_id: str | None) -> None:
        """With `run_id`, only that run and its descendants count."""
        self._tail = Tail(events_dir, utc_day(now), [run_id] if run_id else [])
        self._one_run = bool(run_id)
        self._lines = self._follow(events_dir)
        super().__init__(self._lines, media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The server cancels what is open when it stops, and would log that as a failure.
        with suppress(asyncio.CancelledError):
            async with aclosing(self._lines):
                await super().__call__(scope, receive, send)

    async def _follow(self, events_dir: Path) -> AsyncGenerator[bytes, None]:
        with doorbell(events_dir) as wait:
            self._tail.skip_to_end()
            while True:
                # The first one covers what happened between the page's drawing and now.
                yield b"data: changed\n\n"
                due = time.monotonic() + REDRAW_EVERY_S
                while time.monotonic() < due and not await run_in_threadpool(self._changed, wait):
                    pass

    def _changed(self, wait: Callable[[], bool]) -> bool:
        wait()
        kinds = {str(entry.event["kind"]) for entry in self._tail.read()}
        return any(self._one_run or not kind.startswith("tool_") for kind in kinds)
