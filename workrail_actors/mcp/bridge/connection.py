"""Keeping a bridge connected: one loop, on one thread, whether or not requests come."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import assert_never

from workrail_actors.errors import UserError
from workrail_actors.mcp.bridge import state as states
from workrail_actors.mcp.bridge.remote import PrimaryClient, Silent, Stranger, Vacant, find
from workrail_actors.mcp.bridge.spawning import spawn
from workrail_actors.mcp.bridge.state import Closed, Connected, Connecting, Reconnecting, Upstream
from workrail_actors.mcp.identity import checked_settings
from workrail_actors.mcp.logs import logs_of, note
from workrail_actors.settings import Settings

# How long after losing the primary requests still wait for the next, and how long at the start.
HOLD_S, FIRST_HOLD_S = 8.0, 30.0


class Connection:
    def __init__(
        self, settings: Settings, primary_module: str, embed: Callable[[Settings], Upstream]
    ) -> None:
        self._settings, self._primary_module, self._embed = settings, primary_module, embed
        self._state: states.ConnectionState = Connecting()
        self._changed = threading.Condition()

    def upstream(self, other_than: Upstream | None) -> Upstream | None:
        """Waits while there is reason to hope for one."""
        began = time.monotonic()
        with self._changed:
            while True:
                match self._state:
                    case Connected(upstream) if upstream is not other_than:
                        return upstream
                    case Connected() | Connecting():
                        deadline = began + FIRST_HOLD_S
                    case Reconnecting(since):
                        deadline = min(since + HOLD_S, began + FIRST_HOLD_S)
                    case Closed():
                        return None
                if not self._changed.wait(deadline - time.monotonic()):
                    return None

    def keep(self) -> None:
        while True:
            match state := self._state:
                case Connecting() | Reconnecting():
                    time.sleep(states.delay_s(state, jitter=os.urandom(1)[0] / 255))
                    self._look(first=isinstance(state, Connecting), respawns=state.respawns)
                case Connected(upstream):
                    upstream.watch()
                    self._change(states.Lost(time.monotonic()), "the primary is gone or silent")
                case Closed():
                    return
                case _:
                    assert_never(state)

    def close(self) -> None:
        state = self._state
        self._change(states.Stopped())
        if isinstance(state, Connected):
            state.upstream.close()

    def _look(self, *, first: bool, respawns: int) -> None:
        # A new primary reads the files as they are now, and is the release that is installed now.
        with suppress(UserError):
            self._settings = checked_settings()
        found = find(self._settings, any_version=not first)
        if isinstance(found, Vacant) and respawns and not isinstance(self._state, Closed):
            if spawn(self._primary_module, self._settings):
                respawns -= 1
                self._change(states.Spawned(), f"no primary ran; {respawns} more may be started")
            found = find(self._settings, any_version=not first)
        match found:
            case PrimaryClient():
                self._attach(found, f"to the primary, pid {found.pid}")
            case Stranger():
                self._serve_alone(str(found))
            case Silent() if first:
                self._serve_alone("what has the port does not answer")
            case Vacant() if first and not respawns:
                self._serve_alone("no primary would start; see primary.log")
            case Silent() | Vacant():
                self._change(states.Missed())
            case _:
                assert_never(found)

    def _serve_alone(self, reason: str) -> None:
        self._attach(self._embed(self._settings), f"to a server in this process, as {reason}")

    def _attach(self, upstream: Upstream, reason: str) -> None:
        self._change(states.Attached(upstream, time.monotonic()), reason)

    def _change(self, happening: states.Happening, reason: str = "") -> None:
        with self._changed:
            if reason and not isinstance(self._state, Closed):
                note(logs_of(self._settings), f"bridge_{type(happening).__name__.lower()}", reason)
            self._state = states.after(self._state, happening)
            self._changed.notify_all()
