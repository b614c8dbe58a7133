"""The work of `worktrain session events`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import click

from workrail_actors.cli.logs import reader_of
from workrail_actors.cli.showing_runs import BAD, GOOD, state_of
from workrail_actors.cli.stored import reading
from workrail_actors.cli.terminal import Cell, Screen
from workrail_actors.events.format import describe
from workrail_actors.settings import Settings
from workrail_actors.store import runs
from workrail_actors.text import json_printable, one_line

# Each says again what another event says.
_TWINS = (
    "llm_turn_started",
    "tool_call_started",
    "tool_error",
    "step_advanced",
    "trigger_fired",
    "step_blocked",
    "operator_notified",
)
_SCOPE = ("triggerId", "rootSessionId")


def replay(settings: Settings, prefix: str, as_json: bool) -> None:
    with reading(settings) as db:
        family = runs.family(db, runs.find(db, prefix))
    run, entries = family[0], list(reader_of(settings, family)())
    if not entries:
        click.echo(f"The events of run {run.id[:8]} are gone: see retentionDays.", err=True)
    elif as_json:
        for entry in entries:
            click.echo(json_printable(entry.raw))
    else:
        screen, turns = Screen(), Counter[str]()
        screen.rows([[(f"Run {run.id[:8]}", "bold"), state_of(run), one_line(run.goal)]], indent=0)
        for event in (entry.event for entry in entries if entry.event["kind"] not in _TWINS):
            who = event.get("sessionId", run.id)
            turns[who] += event["kind"] == "llm_turn_completed"
            minutes, seconds = divmod(max(event["ts"] / 1000 - run.created_at, 0), 60)
            child = f"    [{who[:8]}] " * (who != run.id)
            lead = (f"{minutes:3.0f}:{seconds:04.1f}  {child}", "dim")
            if cells := _cells(event, turns[who]):
                screen.cut(lead, *cells)


def _cells(event: Mapping[str, Any], turn: int) -> list[Cell]:
    def get(key: str) -> str:
        return one_line(str(event.get(key) or ""))

    took = f" {event.get('durationMs')} ms  ", "dim"
    match event["kind"]:
        case "step_started":
            return [("▸ ", "cyan"), (get("title"), "bold")]
        case "llm_turn_completed":
            read = event["inputTokens"] + event["cacheReadTokens"] + event["cacheWriteTokens"]
            cost = f"{read:,} tokens in, {event['outputTokens']:,} out, ${event['costUsd']:.3f}"
            return [f"  turn {turn}  ", (cost, "dim")]
        case "tool_called":
            return [(f"    {get('toolName')} ", "cyan"), get("summary")]
        case "tool_call_completed" if event["toolName"] == "continue_workflow":
            return []  # the next step, or the end, has been shown
        case "tool_call_completed":
            return ["    ", GOOD, took, (get("resultSummary"), "dim")]
        case "tool_call_failed":
            return ["    ", BAD, took, get("errorMessage")]
        case "check_completed":
            return [
                "    ",
                GOOD if event["passed"] else BAD,
                took,
                f"the host ran {get('command')}",
            ]
        case "session_queued" | "session_resumed" as kind:
            return [kind.removeprefix("session_")]
        case kind:
            event = {key: value for key, value in event.items() if key not in _SCOPE}
            return [
                f"{kind.removeprefix('session_').replace('_', ' ')}  ",
                (describe(event), "dim"),
            ]
