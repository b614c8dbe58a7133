"""The events that the daemon and its runs log. A class `SomeThing` has the kind `some_thing`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, dataclass_transform

from workrail_actors.text import camel_case

SUMMARY_LENGTH = 200


@dataclass_transform(frozen_default=True)
class Event:
    """The base of all events. Class and field names are part of the log format."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    def record(self) -> dict[str, Any]:
        """The event's JSON fields, `kind` first. Fields that are None are left out."""
        present = {camel_case(k): v for k, v in vars(self).items() if v is not None}
        return {"kind": _snake_case(type(self).__name__)} | present


@cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


Emit = Callable[[Event], None]


# The process


class DaemonStarted(Event):
    port: int
    workspace_path: str
    pid: int
    version: str


class DaemonHeartbeat(Event):
    active_sessions: int


class DaemonStopped(Event):
    reason: Literal["graceful", "crash"]
    detail: str | None = None


class ConfigWarning(Event):
    message: str


class ConfigReloaded(Event):
    triggers: int


class ConfigRejected(Event):
    reason: str


class EventsDropped(Event):
    count: int


class OperatorNotified(Event):
    message: str


# Supervision


class ActorRestarted(Event):
    actor: str
    cause: str
    attempt: int


class ActorGivenUp(Event):
    actor: str
    cause: str


class ActorHung(Event):
    actor: str
    stack: str


class ActorState(Event):
    actor: str
    state: str
    restarts: int
    stack: str


# Requests and runs


class TriggerFired(Event):
    workflow_id: str


class TriggerSkipped(Event):
    reason: Literal["dispatch_condition", "duplicate"]


class SessionQueued(Event):
    workflow_id: str
    parent_session_id: str | None = None


class SessionDropped(Event):
    workflow_id: str
    queue_depth: int
    max_queue_depth: int
    reason: str = "queue_full"


class SessionStarted(Event):
    workflow_id: str
    workspace_path: str
    parent_session_id: str | None = None


class SessionParked(Event):
    reason: str
    detail: str


class SessionResumed(Event):
    workflow_id: str


class SessionAborted(Event):
    reason: str = "daemon_shutdown"


class SessionCompleted(Event):
    workflow_id: str
    outcome: str
    detail: str | None
    cost_usd: float


# Inside a run


class LlmTurnStarted(Event):
    message_count: int
    model_id: str


class LlmTurnCompleted(Event):
    stop_reason: str
    cost_usd: float
    tool_names_requested: tuple[str, ...]
    output_tokens: int
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    estimated: bool | None = None  # true if the API reported no usage
    fallback_model: str | None = None


class CacheRefreshed(Event):
    cost_usd: float
    cache_read_tokens: int


class LlmTurnFailed(Event):
    error: str
    retry_in_ms: int | None = None


RenewalReason = Literal[
    "context_limit", "model_change", "thinking_rejected", "restored", "worker_lost"
]


class ConversationRenewed(Event):
    reason: RenewalReason


class ToolCallStarted(Event):
    tool_name: str
    args_summary: str


class ToolCalled(Event):
    tool_name: str
    summary: str | None


class ToolCallCompleted(Event):
    tool_name: str
    duration_ms: int
    result_summary: str


class ToolCallFailed(Event):
    tool_name: str
    duration_ms: int
    error_message: str


class ToolError(Event):
    tool_name: str
    error: str


class CheckStarted(Event):
    source: str
    command: str


class CheckCompleted(Event):
    source: str
    command: str
    passed: bool
    exit_code: int | None
    duration_ms: int
    step_id: str | None
    output_summary: str


class SetupReused(Event):
    commit: str


class HostRefused(Event):
    host: str
    reason: str
    detail: str


class StepBlocked(Event):
    step_id: str
    reason: str


class StepSkipped(Event):
    step_id: str
    reason: str


class StepAdvanced(Event):
    step_id: str  # the step that is now pending


class StepStarted(Event):
    step_id: str
    title: str


class ConfirmationPassed(Event):
    step_id: str
    gate_kind: str
    approved_by: Literal["operator", "policy"]


class IssueReported(Event):
    issue_kind: str
    severity: str
    summary: str


class AgentStuck(Event):
    reason: Literal["repeated_tool_call", "no_progress", "timeout_imminent", "stall"]
    detail: str
    tool_name: str | None = None
    args_summary: str | None = None


# Deliveries


class DeliveryPlanned(Event):
    delivery_adapter_kinds: tuple[str, ...]


class DeliveryCompleted(Event):
    delivery_id: str
    delivery_kind: str
    receipt: str
    url: str | None


class DeliveryFailed(Event):
    delivery_id: str
    delivery_kind: str
    error: str
    attempt: int
    retry_in_seconds: int | None  # None if it will not be retried


class DeliveryAttempted(Event):
    callback_url: str
    outcome: Literal["success", "http_error", "network_error"]
    status_code: int | None


# Polling and scheduled triggers


class TriggerDecided(Event):
    outcome: str
    reason: str
    number: int | None = None


class PollFailed(Event):
    reason: str


# The MCP primary


class PrimaryStarted(Event):
    pid: int
    parent_pid: int
    version: str
    port: int
    started_by_bridge: bool


class PrimaryStopped(Event):
    pid: int
    parent_pid: int
    version: str
    reason: str


class RunMoved(Event):
    outcome: str  # started, advanced or blocked
    pending_step_id: str | None


class ToolCrashed(Event):
    tool_name: str
    traceback: str
