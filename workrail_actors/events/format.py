"""Events as text: for `worktrain logs`, a run's live progress, and `worktrain session events`."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from workrail_actors.text import one_line, printable

# Text, or text and its rich style.
Cell = str | tuple[str, str]

GOOD, BAD = ("✓", "green"), ("✗", "red")

# A replay leaves these out, because each repeats another event.
_REDUNDANT_KINDS = (
    "llm_turn_started",
    "tool_call_started",
    "check_started",
    "tool_error",
    "step_advanced",
    "trigger_fired",
    "step_blocked",
    "operator_notified",
)
_SCOPE_KEYS = ("triggerId", "rootSessionId")
_PREFIX_KEYS = ("kind", "sessionId", "ts")
# Commands whose failure is not the agent's, and may even be the wanted result.
_COMPARISONS = {
    "repeated_setup": "setup, clean checkout",
    "base_setup": "setup, on the base",
    "base": "on the base",
    "workspace": "in the agent's folder",
    "new_tests": "new tests, old code",
    "old_tests": "old tests, new code",
}
_OUTCOMES = {"success": "-- session complete", "error": "-- FAILED", "timeout": "-- TIMEOUT"}


def source_in_words(source: str) -> str:
    """Why the host ran a command, for a list of checks."""
    return _COMPARISONS.get(source, source)


def format_event(event: Mapping[str, Any]) -> str:
    """The line that `worktrain logs` prints."""
    run = f" [{one_line(str(event['sessionId']), 8)}]" if "sessionId" in event else ""
    return f"[{_timestamp(event.get('ts'))}]{run} {one_line(str(event['kind']))}  {_details(event)}"


def progress_line(event: Mapping[str, Any]) -> list[Cell]:
    """The line in the live view of a run. Empty for an event that it leaves out."""
    get = partial(_field, event)
    line: list[Cell]
    match event["kind"]:
        case "tool_called" | "tool_call_failed" if event["toolName"] == "continue_workflow":
            return []
        case "tool_call_failed":
            line = ["         ", (get("errorMessage"), "dim")]
        case "step_blocked":
            line = [("  ↩ sent back: ", "yellow"), get("reason")]
        case "issue_reported":
            line = [(f"  ! {get('severity')}: ", "yellow"), get("summary")]
        case "setup_reused":
            line = [GOOD, " setup: copied from the cache"]
        case "host_refused":
            line = [("  ! refused: ", "yellow"), get("detail")]
        case "llm_turn_failed":
            line = [("  … the model call failed: ", "yellow"), get("error")]
        case "conversation_renewed" if event["reason"] == "worker_lost":
            line = [
                ("  ↻ ", "yellow"),
                "It goes on from its last checkpoint, in a new conversation",
            ]
        case "session_parked":
            line = [("  ‖ ", "yellow"), get("detail")]
        case "delivery_completed" if event["deliveryKind"] != "status_comment":
            line = [GOOD, f" delivered: {get('receipt')}"]
        case "delivery_failed":
            line = [(f"✗ {get('deliveryKind')}: ", "red"), get("error")]
        case "session_completed" if "rootSessionId" in event:
            line = [f"{get('workflowId')} ended: {get('outcome')}"]
        case _:
            line = _work_line(event, indent="  ", after_mark=" ")
    if line and "rootSessionId" in event:
        return [(f"    [{get('sessionId', 8)}] ", "dim"), *line]
    return line


def replay_line(event: Mapping[str, Any], turn: int) -> list[Cell]:
    """The line that `worktrain session events` prints. Empty for an event that it leaves out."""
    get = partial(_field, event)
    duration = f" {get('durationMs')} ms  ", "dim"
    match event["kind"]:
        case kind if kind in _REDUNDANT_KINDS:
            return []
        case "llm_turn_completed":
            read = event["inputTokens"] + event["cacheReadTokens"] + event["cacheWriteTokens"]
            cost = f"{read:,} tokens in, {event['outputTokens']:,} out, ${event['costUsd']:.3f}"
            note = " (estimated)" if event.get("estimated") else ""
            return [f"  turn {turn}  ", (cost + note, "dim")]
        case "tool_call_completed" if event["toolName"] == "continue_workflow":
            return []  # the next step, or the end of the run, is shown instead
        case "tool_call_completed":
            return ["    ", GOOD, duration, (get("resultSummary"), "dim")]
        case "tool_call_failed":
            return ["    ", BAD, duration, get("errorMessage")]
        case "session_queued" | "session_resumed" as kind:
            return [kind.removeprefix("session_")]
        case kind:
            if line := _work_line(event, indent="    ", after_mark=duration):
                return line
            fields = {key: value for key, value in event.items() if key not in _SCOPE_KEYS}
            name = kind.removeprefix("session_").replace("_", " ")
            return [f"{name}  ", (_details(fields), "dim")]


def _work_line(event: Mapping[str, Any], indent: str, after_mark: Cell) -> list[Cell]:
    """A step, tool call or check, which the live view and the replay describe alike."""
    get = partial(_field, event)
    match event["kind"]:
        case "step_started":
            return [("▸ ", "cyan"), (get("title"), "bold")]
        case "tool_called":
            return [indent, (f"{get('toolName'):<6} ", "cyan"), get("summary")]
        case "check_completed":
            mark = GOOD if event["passed"] else BAD
            if where := _COMPARISONS.get(get("source")):
                result = "passed" if event["passed"] else "failed"
                return [indent, (f"the host ran {get('command')} ({where}): it {result}", "dim")]
            return [indent, mark, after_mark, f"the host ran {get('command')}"]
        case _:
            return []


def _field(event: Mapping[str, Any], key: str, limit: int | None = None) -> str:
    return one_line(str(event.get(key, "")), limit)


def _timestamp(ms: Any) -> str:
    try:
        return datetime.fromtimestamp(ms / 1000, UTC).isoformat(" ", "milliseconds")[:23]
    except (TypeError, ValueError, OverflowError, OSError):
        return "?"


def _details(event: Mapping[str, Any]) -> str:
    """An event's fields, as they follow its kind in the log."""
    get = partial(_field, event)
    match event["kind"]:
        case "session_started":
            return f"workflow={get('workflowId')} workspace={get('workspacePath')}"
        case "step_advanced":
            return "-> step advanced" + (f" ({get('stepId')})" if "stepId" in event else "")
        case "llm_turn_started":
            return f"msgs={get('messageCount')}"
        case "llm_turn_completed":
            names = event.get("toolNamesRequested")
            tools = one_line(",".join(map(str, names))) if isinstance(names, list) else ""
            return (
                f"stop={get('stopReason')} in={get('inputTokens')} out={get('outputTokens')} "
                f"tools=[{tools}]"
            )
        case "tool_call_started":
            return f"tool={get('toolName')} args={get('argsSummary', 80)}"
        case "tool_call_completed":
            return f"tool={get('toolName')} {get('durationMs')}ms result={get('resultSummary', 60)}"
        case "tool_call_failed":
            return f"tool={get('toolName')} {get('durationMs')}ms err={get('errorMessage', 80)}"
        case "tool_called":
            return f"tool={get('toolName')} {get('summary', 80)}".rstrip()
        case "tool_error":
            return f"tool={get('toolName')} err={get('error', 80)}"
        case "check_completed":
            result = "passed" if event.get("passed") else f"FAILED exit={get('exitCode') or '-'}"
            return f"{result} {get('durationMs')}ms {get('command', 80)}"
        case "issue_reported":
            severity = get("severity")
            serious = severity in ("fatal", "error")
            label = f"{severity.upper()}:" if serious else f"severity={severity}"
            return f"{label} {get('summary', 100)}"
        case "agent_stuck":
            return f"*** STUCK: {get('reason')} -- {get('detail', 100)}"
        case "session_parked" | "host_refused":
            return f"reason={get('reason')} {get('detail')}"
        case "session_completed":
            outcome = _OUTCOMES.get(get("outcome"), f"outcome={get('outcome')}")
            detail = f" ({get('detail')})" if "detail" in event else ""
            return f"workflow={get('workflowId')} {outcome}{detail}"
        case "config_warning" | "operator_notified":
            return get("message")
        case "config_rejected":
            return get("reason")
        case "trigger_decided" | "poll_failed":
            return " ".join(f"{key}={get(key)}" for key in event if key not in _PREFIX_KEYS)
        case _:
            rest = {k: v for k, v in event.items() if k not in _PREFIX_KEYS}
            return printable(json.dumps(rest, ensure_ascii=False, separators=(",", ":")))[:120]
