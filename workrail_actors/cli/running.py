"""The work of `worktrain run`: on the daemon, or on a tree of its own."""

import queue
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console

from workrail_actors.cli.control import dispatch_on, give_order, running_daemon
from workrail_actors.cli.progress import watch
from workrail_actors.domain.orders import Kill
from workrail_actors.errors import UserError
from workrail_actors.lock import holder
from workrail_actors.settings import Settings, load_settings
from workrail_actors.store.runs import Ended, RunState

_KEPT = (
    "Its work is kept, and goes on under `worktrain daemon`.\n"
    "To drop it: worktrain session kill {id}"
)
_DROPPED = "It had done no work yet, so it is dropped. Mend the cause, and run this again."


def run_workflow(workflow_id: str, goal: str, workspace: Path) -> bool:
    settings, console = load_settings(), Console(highlight=False, markup=False)
    if daemon := running_daemon(settings):
        return _on_daemon(settings, daemon, console, workflow_id, goal, workspace)
    return _on_own_tree(settings, console, workflow_id, goal, workspace)


def _on_daemon(
    settings: Settings,
    daemon: dict[str, Any],
    console: Console,
    workflow_id: str,
    goal: str,
    workspace: Path,
) -> bool:
    run_id = dispatch_on(settings, daemon, workflow_id, goal, workspace)
    console.print(f"Run {run_id[:8]} is queued on the daemon.", style="dim")

    def check_daemon() -> None:
        if holder(settings.daemon_lock) is None:
            raise UserError(f"The daemon has stopped. Run {run_id[:8]} goes on when it is back.")

    try:
        return watch(settings, run_id, console, check_daemon).state is RunState.SUCCESS
    except KeyboardInterrupt:
        console.print(give_order(settings, run_id, Kill()))
        return False


def _on_own_tree(
    settings: Settings, console: Console, workflow_id: str, goal: str, workspace: Path
) -> bool:
    from workrail_actors.daemon import Daemon
    from workrail_actors.llm.models import require_credentials
    from workrail_actors.service.orders import dispatch
    from workrail_actors.signals import SignalQueue

    require_credentials(settings)
    signals: SignalQueue = queue.SimpleQueue()

    def check_tree() -> None:
        with suppress(queue.Empty):
            raise UserError(f"It cannot go on: {signals.get_nowait()}")

    with Daemon("worktrain run", signals, triggers=False) as own:
        own.service.config.probe.backend()
        run_id = dispatch(own.service, workflow_id, goal, workspace, {}).id
        keep = False
        try:
            own.serve_one(run_id)
            console.print(f"Run {run_id[:8]} starts in {workspace}.", style="dim")
            run = watch(settings, run_id, console, check_tree)
            if run.state is RunState.PARKED:
                keep = bool(run.turns or run.parent_id)
                console.print(_KEPT.format(id=run_id[:8]) if keep else _DROPPED)
            return run.state is RunState.SUCCESS
        except KeyboardInterrupt:
            console.print(f"Run {run_id[:8]} is killed.")
            return False
        finally:
            if not keep:  # left open, it would start by surprise under the next daemon
                own.service.end(
                    run_id, Ended(RunState.KILLED, "killed", "`worktrain run` stopped.")
                )
