"""What the MCP primary reports."""

from dataclasses import dataclass

from workrail_actors.events.types import Event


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
