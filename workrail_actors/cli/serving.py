"""Bare `workrail`: the MCP server, as a stdio bridge or as the primary.

A bridge starts a primary by running this module, so its name must not change: the bridge may be
from an earlier release. The primary takes most of a second to import, so it is imported only when
this process is sure to serve.
"""

import os
import sys
from contextlib import suppress

from workrail_actors.errors import UserError
from workrail_actors.lock import Lock, LockHeld
from workrail_actors.mcp.bridge.connection import OUTVOTED, Upstream
from workrail_actors.mcp.bridge.stdio import complain, run_bridge
from workrail_actors.mcp.identity import checked_settings, lock_of, port_of
from workrail_actors.process_limits import loading_for_good
from workrail_actors.settings import Settings


def serve(*, started_by_bridge: bool = False) -> None:
    # Fill any closed standard stream, or the next file opened would take its descriptor.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(spare)
    try:
        settings = checked_settings()
        for warning in settings.warnings:
            complain(warning)
        match "http" if started_by_bridge else settings.get("WORKRAIL_TRANSPORT", "stdio"):
            case "stdio":
                if os.isatty(0):
                    complain("waiting for an MCP client. `workrail --help` lists other commands.")
                run_bridge(settings, __name__, _embed)
            case "http":
                _serve_as_primary(settings, started_by_bridge)
            case other:
                raise UserError(f"WORKRAIL_TRANSPORT is {other!r}. Set it to stdio or http.")
    except UserError as error:
        complain(str(error))
        sys.exit(1)


def _serve_as_primary(settings: Settings, started_by_bridge: bool) -> None:
    try:
        lock = Lock(lock_of(settings), "workrail")
    except LockHeld:
        if not started_by_bridge:
            raise
        with suppress(OSError):
            os.write(1, OUTVOTED)
        return
    except OSError as error:
        raise UserError(
            f"{error.filename}: {error.strerror}. Fix that, or set WORKRAIL_DATA_DIR."
        ) from error
    lock.publish({"port": port_of(settings)})
    if started_by_bridge:
        os.dup2(2, 1)  # closes the pipe that the bridge is waiting on
    with loading_for_good():
        from workrail_actors.primary import run_primary

    run_primary(settings, lock, started_by_bridge=started_by_bridge)


def _embed(settings: Settings) -> Upstream:
    with loading_for_good():
        from workrail_actors.primary import embed

    return embed(settings)


if __name__ == "__main__":
    serve(started_by_bridge=True)
