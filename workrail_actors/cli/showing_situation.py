"""`worktrain status`, for people."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workrail_actors.cli.plain import counted, from_home
from workrail_actors.cli.showing_runs import show_list
from workrail_actors.cli.situation import Situation, TriggerStatus
from workrail_actors.cli.terminal import Cell, Screen
from workrail_actors.clock import span
from workrail_actors.store.runs import RunState
from workrail_actors.text import one_line
from workrail_actors.views.advice import Advice, advise

_ACTOR_STYLES = {"hung": "red", "given_up": "red", "restarting": "yellow", "busy": "cyan"}


def show_situation(screen: Screen, now: Situation) -> None:
    ended = ", ".join(f"{count:,} {state}" for state, count in now.today.outcomes.items())
    spent = f"${now.today.spend.cost_usd:.2f} of ${now.max_daily_cost_usd:g}"
    queue = f"{now.queue.depth:,} waiting, the oldest for {span(now.queue.age_s)}"
    facts: dict[str, list[Cell]] = {
        "Daemon": _daemon(now.daemon),
        "Today": [spent, f"; {ended}" * bool(ended)],
        "Queue": [queue if now.queue.depth else "empty"],
    }
    if now.unread_messages:
        facts["Inbox"] = [
            counted(now.unread_messages, "new message"),
            ": ",
            ("worktrain inbox", "cyan"),
        ]
    for label, cells in facts.items():
        screen.line((f"{label:<8}", "bold"), *cells)
    if now.tree:
        _show_tree(screen, now.tree)
    _show_triggers(screen, now)
    _show_runs(screen, now)


def _daemon(facts: Mapping[str, Any] | None) -> list[Cell]:
    if facts is None:
        return [("not running", "yellow")]
    if "port" in facts:
        ports = f"webhooks on port {facts['port']}, console on {facts['consolePort']}"
        return [("running", "green"), f" (pid {facts['pid']}), {ports}"]
    command = facts.get("command", "worktrain daemon")
    doing = "starting" if command == "worktrain daemon" else f"not running; `{command}` is at work"
    return [(doing, "yellow"), f" (pid {facts.get('pid', '?')})"]


def _show_tree(screen: Screen, tree: Sequence[Mapping[str, Any]]) -> None:
    screen.heading("Supervisor")
    rows: list[list[Cell]] = []
    for child in tree:
        name, restarts = child["name"], child["restarts"]
        rows.append(
            [
                ("└ " if child is tree[-1] else "├ ")
                + (name[: len("session:") + 8] if name.startswith("session:") else name),
                (child["state"].replace("_", " "), _ACTOR_STYLES.get(child["state"], "")),
                (counted(restarts, "restart"), "yellow" if restarts else "dim"),
                one_line(child["lastFailure"] or ""),
            ]
        )
    screen.rows(rows)


def _show_triggers(screen: Screen, now: Situation) -> None:
    screen.line()
    if not now.triggers and not Path(now.triggers_file).exists():
        screen.line(("Triggers", "bold"), f"  none: there is no {from_home(now.triggers_file)}")
        screen.line("  To make it, type this in a repository: ", ("worktrain init", "cyan"))
        return
    screen.line(("Triggers", "bold"), (f"  {from_home(now.triggers_file)}", "dim"))
    screen.rows([[t.id, t.provider, t.workflow_id, _last_poll(t)] for t in now.triggers])
    for trigger in now.triggers:
        if trigger.sandbox_off:
            text = f"{trigger.id} has `sandbox: off`: its agent can do all that you can."
            screen.prose(text, ("! ", "red"))
        if trigger.poll and trigger.poll.error:
            screen.prose(f"{trigger.id}: {trigger.poll.error}", ("✗ ", "red"))
    for problem in now.problems:
        screen.prose(problem, ("! ", "yellow"))


def _last_poll(trigger: TriggerStatus) -> Cell:
    if not trigger.provider.endswith("_poll"):
        return ""
    poll = trigger.poll
    when = f"polled {span(time.time() - poll.polled_at)} ago" if poll and poll.polled_at else None
    return when or "not polled yet", "red" if poll and poll.error else "dim"


def _show_runs(screen: Screen, now: Situation) -> None:
    screen.line()
    total = sum(now.counts.values())
    if not total:
        screen.line(("Runs", "bold"), "  none yet")
        return
    open_ = dict.fromkeys(r.state for r in now.runs if not r.parent_id and r.ended_at is None)
    counts = [*(f"{now.counts[state]:,} {state}" for state in open_), f"{total:,} in all"]
    screen.line(("Runs", "bold"), (f"  {', '.join(counts)}", "dim"))
    show_list(screen, now.runs)
    waiting: dict[Advice, list[str]] = {}
    for run in now.runs:
        if run.state is RunState.PARKED and (advice := advise(run)) and advice.commands:
            waiting.setdefault(advice, []).append(run.id[:8])
    for advice, ids in waiting.items():
        screen.line()
        screen.prose(f"{', '.join(ids)}: {advice.cause}", ("‖ ", "yellow"))
        screen.commands(advice.commands, indent=4)
