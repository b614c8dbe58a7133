"""An event as the line that `worktrain logs` prints."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from workrail_actors.text import one_line, printable

# Text, or text and its rich style.
Cell = str | tuple[str, str]

_SHOWN_ANYWAY = ("kind", "sessionId", "ts")
_OUTCOMES = {"success": "-- session complete", "error": "-- FAILED", "timeout": "-- TIMEOUT"}


def format_event(event: Mapping[str, Any]) -> str:
    session = f" [{one_line(str(event['sessionId']), 8)}]" if "sessionId" in event else ""
    return f"[{_time(event.get('ts'))}]{session} {one_line(str(event['kind']))}  {describe(event)}"


def _time(ms: Any) -> str:
    try:
        return datetime.fromtimestamp(ms / 1000, UTC).isoformat(" ", "milliseconds")[:23]
    except (TypeError, ValueError, OverflowError, OSError):
        return "?"


def describe(event: Mapping[str, Any]) -> str:
    """What follows the kind on the line."""

    def get(key: str, limit: int | None = None) -> str:
        return one_line(str(event.get(key, "")), limit)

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
            verdict = "passed" if event.get("passed") else f"FAILED exit={get('exitCode') or '-'}"
            return f"{verdict} {get('durationMs')}ms {get('command', 80)}"
        case "issue_reported":
            severity = get("severity")
            loud = severity in ("fatal", "error")
            label = f"{severity.upper()}:" if loud else f"severity={severity}"
            return f"{label} {get('summary', 100)}"
        case "agent_stuck":
            return f"*** STUCK: {get('reason')} -- {get('detail', 100)}"
        case "session_parked":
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
            return " ".join(f"{key}={get(key)}" for key in event if key not in _SHOWN_ANYWAY)
        case _:
            rest = {k: v for k, v in event.items() if k not in _SHOWN_ANYWAY}
            return printable(json.dumps(rest, ensure_ascii=False, separators=(",", ":")))[:120]
