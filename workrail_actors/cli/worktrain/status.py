"""`worktrain status`: an overview of the daemon, triggers and runs, or the report on one run."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from workrail_actors.cli.output import Screen, print_json, short_path
from workrail_actors.cli.worktrain.database import read_database
from workrail_actors.cli.worktrain.mcp_output import show_mcp_run
from workrail_actors.cli.worktrain.options import RUN_ID, config_option, json_option
from workrail_actors.cli.worktrain.run_output import show_list, show_report
from workrail_actors.cli.worktrain.system_status import SystemStatus, TriggerStatus, system_status
from workrail_actors.clock import span
from workrail_actors.events.format import Cell
from workrail_actors.settings import load_settings
from workrail_actors.store import pulls, runs
from workrail_actors.store.runs import RunState
from workrail_actors.text import counted, one_line
from workrail_actors.views import run_list, run_report
from workrail_actors.views.advice import Advice, advise
from workrail_actors.views.cluster import WorkerReport
from workrail_actors.views.json_records import as_record

_WORKER_STYLES = {"ready": "green", "draining": "yellow", "stopped": "dim"}
_ACTOR_STYLES = {"hung": "red", "given_up": "red", "restarting": "yellow", "busy": "cyan"}


@click.command()
@click.argument("prefix", metavar="[ID]", type=RUN_ID, required=False)
@config_option
@json_option
def status(prefix: str | None, config_path: Path | None, as_json: bool) -> None:
    """Show what is running and what it costs, or one run.

    With an ID: the run's steps, checks, cost and deliveries and, if it failed or waits, the cause
    and what to type next.
    """
    settings = load_settings()
    if prefix is None:
        system = system_status(settings, config_path)
        if as_json:
            print_json(system)
        else:
            _show_status(Screen(), system)
        return

    with read_database(settings) as db:
        if prefix.startswith(run_list.MCP_ID_PREFIX):
            show_mcp_run(db, prefix, as_json=as_json)
            return
        report = run_report.report(db, runs.find(db, prefix))
        pull = pulls.of_run(db, report.run.id)
    if as_json:
        print_json(as_record(report) | {"pullRequestState": pull and pull.state})
    else:
        show_report(Screen(), report, pull)


def _show_status(screen: Screen, system: SystemStatus) -> None:
    ended = ", ".join(f"{count:,} {state}" for state, count in system.today.outcomes.items())
    spent = f"${system.today.spend.cost_usd:.2f} of ${system.max_daily_cost_usd:g}"
    queue = f"{system.queue.depth:,} waiting, the oldest for {span(system.queue.age_s)}"
    summary: dict[str, list[Cell]] = {
        "Daemon": _daemon(system.daemon, degraded=bool(system.faults)),
        "Today": [spent, f"; {ended}" if ended else ""],
        "Queue": [queue if system.queue.depth else "empty"],
    }
    if system.unread_messages:
        unread = counted(system.unread_messages, "new message")
        summary["Inbox"] = [f"{unread}: ", ("worktrain inbox", "cyan")]
    for label, cells in summary.items():
        screen.line((f"{label:<8}", "bold"), *cells)
    for fault in system.faults:
        waiting = f" ({counted(fault['runs'], 'run')} waiting)" if fault["runs"] else ""
        screen.prose(fault["message"] + waiting, ("✗ ", "red"))
    if system.tree:
        _show_tree(screen, system.tree)
    if system.workers:
        _show_workers(screen, system.workers)
    _show_triggers(screen, system)
    _show_runs(screen, system)


def _daemon(daemon: Mapping[str, Any] | None, *, degraded: bool) -> list[Cell]:
    if daemon is None:
        return [("not running", "yellow")]
    if "port" in daemon:
        ports = f"webhooks on port {daemon['port']}, console on {daemon['consolePort']}"
        health = ("degraded", "red") if degraded else ("running", "green")
        return [health, f" (pid {daemon['pid']}), {ports}"]
    command = daemon.get("command", "worktrain daemon")
    state = "starting" if command == "worktrain daemon" else f"not running; `{command}` is active"
    return [(state, "yellow"), f" (pid {daemon.get('pid', '?')})"]


def _show_tree(screen: Screen, tree: Sequence[Mapping[str, Any]]) -> None:
    screen.heading("Supervisor")
    rows: list[list[Cell]] = []
    for child in tree:
        name, restarts = child["name"], child["restarts"]
        branch = "└ " if child is tree[-1] else "├ "
        short = name[: len("session:") + 8] if name.startswith("session:") else name
        state = child["state"].replace("_", " "), _ACTOR_STYLES.get(child["state"], "")
        count = counted(restarts, "restart"), "yellow" if restarts else "dim"
        rows.append([branch + short, state, count, one_line(child["lastFailure"] or "")])
    screen.rows(rows)


def _show_workers(screen: Screen, workers: Sequence[WorkerReport]) -> None:
    screen.heading("Workers")
    rows: list[list[Cell]] = []
    for worker in workers:
        state = worker.status, _WORKER_STYLES.get(worker.status, "red")
        used = f"{len(worker.runs)} of {counted(worker.slots, 'slot')}"
        age = span(time.time() - worker.seen_at)
        seen = "" if worker.is_connected else f"last reported {age} ago"
        run_ids = " ".join(run.id[:8] for run in worker.runs)
        rows.append([worker.name, state, used, ",".join(worker.labels), run_ids or (seen, "dim")])
    screen.rows(rows)
    for worker in workers:
        if worker.problem:
            screen.prose(f"{worker.name}: {worker.problem}", ("✗ ", "red"))


def _show_triggers(screen: Screen, system: SystemStatus) -> None:
    screen.line()
    if not system.triggers and not Path(system.triggers_file).exists():
        screen.line(("Triggers", "bold"), f"  none: there is no {short_path(system.triggers_file)}")
        screen.line("  To create it, run this in a repository: ", ("worktrain init", "cyan"))
        for problem in system.problems:
            if not problem.startswith(f"{system.triggers_file} does not exist"):
                screen.prose(problem, ("! ", "yellow"))
        return
    screen.line(("Triggers", "bold"), (f"  {short_path(system.triggers_file)}", "dim"))
    screen.rows([[t.id, t.provider, t.workflow_id, _last_poll(t)] for t in system.triggers])
    for trigger in system.triggers:
        if trigger.sandbox_off:
            text = f"{trigger.id} has `sandbox: off`: its agent can do all that you can."
            screen.prose(text, ("! ", "red"))
        if trigger.poll and trigger.poll.error:
            screen.prose(f"{trigger.id}: {trigger.poll.error}", ("✗ ", "red"))
    for problem in system.problems:
        screen.prose(problem, ("! ", "yellow"))


def _last_poll(trigger: TriggerStatus) -> Cell:
    if not trigger.provider.endswith("_poll"):
        return ""
    poll = trigger.poll
    when = f"polled {span(time.time() - poll.polled_at)} ago" if poll and poll.polled_at else None
    return when or "not polled yet", "red" if poll and poll.error else "dim"


def _show_runs(screen: Screen, system: SystemStatus) -> None:
    screen.line()
    total = sum(system.counts.values())
    if not total:
        screen.line(("Runs", "bold"), "  none yet")
        return
    roots = (run for run in system.runs if not run.parent_id)
    unfinished = dict.fromkeys(run.state for run in roots if run.ended_at is None)
    counts = [*(f"{system.counts[state]:,} {state}" for state in unfinished), f"{total:,} in all"]
    screen.line(("Runs", "bold"), (f"  {', '.join(counts)}", "dim"))
    show_list(screen, system.runs)
    waiting: dict[Advice, list[str]] = {}
    for run in system.runs:
        if run.state is RunState.PARKED and (advice := advise(run)) and advice.commands:
            waiting.setdefault(advice, []).append(run.id[:8])
    for advice, ids in waiting.items():
        screen.line()
        screen.prose(f"{', '.join(ids)}: {advice.cause}", ("‖ ", "yellow"))
        screen.commands(advice.commands, indent=4)
    behind: dict[str, list[str]] = {}
    for held in system.held_up:
        behind.setdefault(held.parked_id[:8], []).append(held.run_id[:8])
    for parked, ids in behind.items():
        screen.line()
        text = f"{', '.join(ids)}: Waiting behind run {parked}, which is parked."
        screen.prose(text, ("‖ ", "yellow"))
