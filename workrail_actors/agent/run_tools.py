"""The tools that act on the run itself and not on the workspace: their inputs and definitions."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.domain.run_settings import Tier
from workrail_actors.events.queue import LogLine
from workrail_actors.events.types import SUMMARY_LENGTH, IssueReported
from workrail_actors.workspace.tools.base import ToolResult

MAX_CHILDREN = 10
IssueKind = Literal[
    "tool_failure", "blocked", "unexpected_behavior", "needs_human", "self_correction"
]
Severity = Literal["info", "warn", "error", "fatal"]


def _unquoted(value: Any) -> Any:
    """Models sometimes send an object or a list as JSON text."""
    return json.loads(value) if isinstance(value, str) else value


Object = Annotated[dict[str, Any], BeforeValidator(_unquoted)]


class Input(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {key: value for key, value in given.items() if value is not None}
        return given


class ContinueWorkflow(Input):
    """A token that the model sends is ignored, like any other unknown field."""

    intent: Literal["advance", "rehydrate"] = "advance"
    notes_markdown: str = ""
    notes: str = ""  # the name in workflows that were written for `complete_step`
    artifacts: Annotated[tuple[Any, ...], BeforeValidator(_unquoted)] = ()
    context: Object = Field(default_factory=dict)


class Issue(Input):
    kind: IssueKind
    severity: Severity
    summary: str
    context: str | None = None
    tool_name: str | None = None
    command: str | None = None
    suggested_fix: str | None = None
    continue_token: str | None = None


class ChildConfig(Input):
    model_tier: Tier | None = None


class ChildRequest(Input):
    workflow_id: str = Field(min_length=1, max_length=128)
    goal: str = Field(min_length=1)
    workspace_path: str = "."
    context: Object = Field(default_factory=dict)
    agent_config: ChildConfig | None = None
    allowed_tools: tuple[str, ...] | None = None


class ChildRequests(Input):
    agents: Annotated[tuple[ChildRequest, ...], BeforeValidator(_unquoted)] = Field(
        min_length=1, max_length=MAX_CHILDREN
    )


def _tool(name: str, description: str, required: list[str], **properties: Any) -> dict[str, Any]:
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "input_schema": schema}


def _one_of(choices: Any) -> dict[str, Any]:
    return {"type": "string", "enum": list(choices.__args__)}


_STRING, _OBJECT = {"type": "string"}, {"type": "object"}
_CHILD = {
    "workflowId": _STRING,
    "goal": _STRING,
    "context": _OBJECT,
    "agentConfig": {"type": "object", "properties": {"modelTier": _one_of(Tier)}},
    "allowedTools": {"type": "array", "items": _STRING},
}

CONTINUE_WORKFLOW = _tool(
    "continue_workflow",
    "Hand in the current step and get the next. `context` holds changed variables. "
    "With intent `rehydrate` it only shows the current step again.",
    [],
    notesMarkdown=_STRING,
    artifacts={"type": "array", "items": _OBJECT},
    context=_OBJECT,
    intent=_one_of(Literal["advance", "rehydrate"]),
)
REPORT_ISSUE = _tool(
    "report_issue",
    "Record a problem or a judgment call for the operator.",
    ["kind", "severity", "summary"],
    kind=_one_of(IssueKind),
    severity=_one_of(Severity),
    **dict.fromkeys(["summary", "context", "toolName", "command", "suggestedFix"], _STRING),
)
SPAWN_AGENT = _tool(
    "spawn_agent",
    "Have a fresh agent run a workflow in this workspace, and wait for its result. For up to "
    f"{MAX_CHILDREN} at once, give `agents`: a list of objects with the same fields.",
    [],
    **_CHILD,
    agents={"type": "array", "items": _OBJECT},
)


# The `report_issue` tool.


_SUMMARIES_KEPT = 10


def report_issue(issue: Issue, journal: Journal, ctx: AgentContext) -> ToolResult:
    run_id, summary = journal.run.id, issue.summary[:SUMMARY_LENGTH]
    record = {"sessionId": run_id, **issue.model_dump(by_alias=True, exclude_none=True)}
    record |= {"summary": summary, "ts": int(ctx.clock.now() * 1000)}
    ctx.log.add(LogLine(record, ctx.settings.home / "issues" / f"{run_id}.jsonl"))
    journal.emit(IssueReported(issue.kind, issue.severity, summary))
    journal.update_state(issues=(*journal.state.issues, summary)[:_SUMMARIES_KEPT])
    if issue.severity == "fatal":
        journal.update_state(fatal=summary or issue.kind)
        return ToolResult(
            "FATAL issue recorded. Call continue_workflow with notes explaining the blocker, "
            "then the session will end."
        )
    return ToolResult(
        f"Issue recorded (severity={issue.severity}). Continue with your work unless this is fatal."
    )
