"""Live updates: an event stream that tells an open console page when to reload itself."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from workrail_actors.clock import utc_day
from workrail_actors.events.files import Tail, event_waiter
from workrail_actors.views.run_list import MCP_ID_PREFIX
from workrail_actors.web.context import WebContext

# Ages and actor states change without an event, so pages are also redrawn on a timer.
REDRAW_EVERY_S = 10


class LiveUpdates(StreamingResponse):
    def __init__(self, ctx: WebContext, run_id: str | None) -> None:
        """With `run_id`, report only changes to that run and its descendants."""
        events_dir, today = ctx.config().settings.events_dir, utc_day(ctx.clock.now())
        mcp_dir = events_dir.with_name("mcp")
        self._stopping = ctx.tree.stopping if ctx.tree else threading.Event()
        self._tails = [Tail(at, today, [run_id] if run_id else []) for at in (events_dir, mcp_dir)]
        self._one_run = bool(run_id)
        # Only one folder can be waited on. The other is read whenever the wait times out.
        is_mcp = (run_id or "").startswith(MCP_ID_PREFIX)
        self._lines = self._follow(mcp_dir if is_mcp else events_dir)
        super().__init__(self._lines, media_type="text/event-stream")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # On shutdown the server cancels open responses, and would log that as a failure.
        with suppress(asyncio.CancelledError):
            async with aclosing(self._lines):
                await super().__call__(scope, receive, send)

    async def _follow(self, events_dir: Path) -> AsyncGenerator[bytes, None]:
        with event_waiter(events_dir) as wait:
            for tail in self._tails:
                tail.skip_to_end()
            while not self._stopping.is_set():
                # The first message covers any change since the page was rendered.
                yield b"data: changed\n\n"
                due = time.monotonic() + REDRAW_EVERY_S
                while time.monotonic() < due and not await run_in_threadpool(self._changed, wait):
                    pass

    def _changed(self, wait: Callable[[], bool]) -> bool:
        wait()
        kinds = {str(entry.event["kind"]) for tail in self._tails for entry in tail.read()}
        matters = any(self._one_run or not kind.startswith("tool_") for kind in kinds)
        return matters or self._stopping.is_set()
