"""The events that the daemon and its runs log. A class `SomeThing` has the kind `some_thing`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Literal

from workrail_actors.text import camel_case

SUMMARY_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Event:
    """The base of all events. Class and field names are part of the log format."""

    def record(self) -> dict[str, Any]:
        """The event's JSON fields, `kind` first. Fields that are None are left out."""
        values = ((camel_case(field.name), getattr(self, field.name)) for field in fields(self))
        present = {key: value for key, value in values if value is not None}
        return {"kind": _snake_case(type(self).__name__)} | present


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


Emit = Callable[[Event], None]


# The process


@dataclass(frozen=True, slots=True)
class DaemonStarted(Event):
    port: int
    workspace_path: str
    pid: int
    version: str


@dataclass(frozen=True, slots=True)
class DaemonHeartbeat(Event):
    active_sessions: int


@dataclass(frozen=True, slots=True)
class DaemonStopped(Event):
    reason: Literal["graceful", "crash"]
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class ConfigWarning(Event):
    message: str


@dataclass(frozen=True, slots=True)
class ConfigReloaded(Event):
    triggers: int


@dataclass(frozen=True, slots=True)
class ConfigRejected(Event):
    reason: str


@dataclass(frozen=True, slots=True)
class EventsDropped(Event):
    count: int


@dataclass(frozen=True, slots=True)
class OperatorNotified(Event):
    message: str


# Supervision


@dataclass(frozen=True, slots=True)
class ActorRestarted(Event):
    actor: str
    cause: str
    attempt: int


@dataclass(frozen=True, slots=True)
class ActorGivenUp(Event):
    actor: str
    cause: str


@dataclass(frozen=True, slots=True)
class ActorHung(Event):
    actor: str
    stack: str


@dataclass(frozen=True, slots=True)
class ActorState(Event):
    actor: str
    state: str
    restarts: int
    stack: str


# Requests and runs


@dataclass(frozen=True, slots=True)
class TriggerFired(Event):
    workflow_id: str


@dataclass(frozen=True, slots=True)
class TriggerSkipped(Event):
    reason: Literal["dispatch_condition", "duplicate"]


@dataclass(frozen=True, slots=True)
class SessionQueued(Event):
    workflow_id: str
    parent_session_id: str | None = None


@dataclass(frozen=True, slots=True)
class SessionDropped(Event):
    workflow_id: str
    queue_depth: int
    max_queue_depth: int
    reason: str = "queue_full"


@dataclass(frozen=True, slots=True)
class SessionStarted(Event):
    workflow_id: str
    workspace_path: str
    parent_session_id: str | None = None


@dataclass(frozen=True, slots=True)
class SessionParked(Event):
    reason: str
    detail: str


@dataclass(frozen=True, slots=True)
class SessionResumed(Event):
    workflow_id: str


@dataclass(frozen=True, slots=True)
class SessionAborted(Event):
    reason: str = "daemon_shutdown"


@dataclass(frozen=True, slots=True)
class SessionCompleted(Event):
    workflow_id: str
    outcome: str
    detail: str | None
    cost_usd: float


# Inside a run


@dataclass(frozen=True, slots=True)
class LlmTurnStarted(Event):
    message_count: int
    model_id: str


@dataclass(frozen=True, slots=True)
class LlmTurnCompleted(Event):
    stop_reason: str
    cost_usd: float
    tool_names_requested: tuple[str, ...]
    output_tokens: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int


@dataclass(frozen=True, slots=True)
class LlmTurnFailed(Event):
    error: str
    retry_in_ms: int | None = None


@dataclass(frozen=True, slots=True)
class ConversationRenewed(Event):
    reason: Literal["context_limit", "model_change"]


@dataclass(frozen=True, slots=True)
class ToolCallStarted(Event):
    tool_name: str
    args_summary: str


@dataclass(frozen=True, slots=True)
class ToolCalled(Event):
    tool_name: str
    summary: str | None


@dataclass(frozen=True, slots=True)
class ToolCallCompleted(Event):
    tool_name: str
    duration_ms: int
    result_summary: str


@dataclass(frozen=True, slots=True)
class ToolCallFailed(Event):
    tool_name: str
    duration_ms: int
    error_message: str


@dataclass(frozen=True, slots=True)
class ToolError(Event):
    tool_name: str
    error: str


@dataclass(frozen=True, slots=True)
class CheckCompleted(Event):
    source: str
    command: str
    passed: bool
    exit_code: int | None
    duration_ms: int
    step_id: str | None
    output_summary: str


@dataclass(frozen=True, slots=True)
class StepBlocked(Event):
    step_id: str
    reason: str


@dataclass(frozen=True, slots=True)
class StepSkipped(Event):
    step_id: str
    reason: str


@dataclass(frozen=True, slots=True)
class StepAdvanced(Event):
    step_id: str  # the step that is now pending


@dataclass(frozen=True, slots=True)
class StepStarted(Event):
    step_id: str
    title: str


@dataclass(frozen=True, slots=True)
class ConfirmationPassed(Event):
    step_id: str
    gate_kind: str
    approved_by: Literal["operator", "policy"]


@dataclass(frozen=True, slots=True)
class IssueReported(Event):
    issue_kind: str
    severity: str
    summary: str


@dataclass(frozen=True, slots=True)
class AgentStuck(Event):
    reason: Literal["repeated_tool_call", "no_progress", "timeout_imminent", "stall"]
    detail: str
    tool_name: str | None = None
    args_summary: str | None = None


# Deliveries


@dataclass(frozen=True, slots=True)
class DeliveryPlanned(Event):
    delivery_adapter_kinds: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class DeliveryCompleted(Event):
    delivery_id: str
    delivery_kind: str
    receipt: str
    url: str | None


@dataclass(frozen=True, slots=True)
class DeliveryFailed(Event):
    delivery_id: str
    delivery_kind: str
    error: str
    attempt: int
    retry_in_seconds: int | None  # None if it will not be retried


@dataclass(frozen=True, slots=True)
class DeliveryAttempted(Event):
    callback_url: str
    outcome: Literal["success", "http_error", "network_error"]
    status_code: int | None


# Polling and scheduled triggers


@dataclass(frozen=True, slots=True)
class TriggerDecided(Event):
    outcome: str
    reason: str
    number: int | None = None


@dataclass(frozen=True, slots=True)
class PollFailed(Event):
    reason: str


# The MCP primary


@dataclass(frozen=True, slots=True)
class PrimaryStarted(Event):
    pid: int
    parent_pid: int
    version: str
    port: int
    started_by_bridge: bool


@dataclass(frozen=True, slots=True)
class PrimaryStopped(Event):
    pid: int
    parent_pid: int
    version: str
    reason: str


@dataclass(frozen=True, slots=True)
class RunMoved(Event):
    outcome: str  # started, advanced or blocked
    pending_step_id: str | None


@dataclass(frozen=True, slots=True)
class ToolCrashed(Event):
    tool_name: str
    traceback: str
