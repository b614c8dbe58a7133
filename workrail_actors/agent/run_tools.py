"""The registry of the agent's tools, and those that act on the run instead of the workspace."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel
from pydantic.json_schema import SkipJsonSchema

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.domain.run_settings import Tier
from workrail_actors.events.queue import LogLine
from workrail_actors.events.types import SUMMARY_LENGTH, IssueReported
from workrail_actors.store import orders
from workrail_actors.store.runs import Parked, ParkReason
from workrail_actors.validation import decode_json_text, without_nulls
from workrail_actors.workspace.tools.base import Tool, ToolResult
from workrail_actors.workspace.tools.toolbox import WORKSPACE_TOOLS

_ISSUES_KEPT = 10
_QUESTION_LENGTH = 4_000
_Object = Annotated[dict[str, Any], BeforeValidator(decode_json_text)]
_OBJECT_LIST = WithJsonSchema({"type": "array", "items": {"type": "object"}})


class _CamelCase(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, given: Any) -> Any:
        return without_nulls(given)


class ContinueWorkflowTool(_CamelCase, Tool):
    """Submit the current step and get the next. `context` holds changed variables.
    With intent `rehydrate` it only shows the current step again.
    """

    name = "continue_workflow"
    repeatable = True
    always_offered = True
    once_per_reply = True

    notes_markdown: str = ""
    notes: SkipJsonSchema[str] = ""  # its name in workflows that were written for `complete_step`
    artifacts: Annotated[tuple[Any, ...], BeforeValidator(decode_json_text), _OBJECT_LIST] = ()
    context: _Object = Field(default_factory=dict)
    intent: Literal["advance", "rehydrate"] = "advance"

    @classmethod
    def summarise(cls, arguments: Mapping[str, Any]) -> str:
        return str(arguments.get("intent") or "advance")


class ReportIssueTool(_CamelCase, Tool):
    """Record a problem or a judgment call for the operator."""

    name = "report_issue"
    always_offered = True
    only_reports = True

    kind: Literal[
        "tool_failure", "blocked", "unexpected_behavior", "needs_human", "self_correction"
    ]
    severity: Literal["info", "warn", "error", "fatal"]
    summary: str
    context: str | None = None
    tool_name: str | None = None
    command: str | None = None
    suggested_fix: str | None = None
    continue_token: SkipJsonSchema[str | None] = None

    def record(self, journal: Journal, ctx: AgentContext) -> ToolResult:
        run_id, summary = journal.run.id, self.summary[:SUMMARY_LENGTH]
        line = {"sessionId": run_id, **self.model_dump(by_alias=True, exclude_none=True)}
        line |= {"summary": summary, "ts": int(ctx.clock.now() * 1000)}
        ctx.log.add(LogLine(line, ctx.settings.home / "issues" / f"{run_id}.jsonl"))
        journal.emit(IssueReported(self.kind, self.severity, summary))
        journal.update_state(issues=(*journal.state.issues, summary)[:_ISSUES_KEPT])
        if self.kind == "needs_human":
            ctx.notify(f"The agent says that it needs a person: {summary}")
        if self.severity == "fatal":
            journal.update_state(fatal=summary or self.kind)
            return ToolResult(
                "FATAL issue recorded. Call continue_workflow with notes explaining the blocker, "
                "then the session will end."
            )
        return ToolResult(
            f"Issue recorded (severity={self.severity}). "
            "Continue with your work unless this is fatal."
        )


class AskRequesterTool(_CamelCase, Tool):
    """Ask the person who requested this run, and wait for the answer, perhaps for days.
    They see only `question`: put all you need in it, with the options.
    """

    name = "ask_requester"
    summary_keys = ("question",)
    repeatable = True
    once_per_reply = True

    question: str = Field(pattern=r"\S", max_length=_QUESTION_LENGTH)

    def ask(self, journal: Journal, ctx: AgentContext) -> ToolResult | Parked:
        """Park the run until it has a message. The call is run again when the run resumes."""
        with ctx.store.reading() as db:
            if not orders.unread_messages(db, journal.run.id):
                return Parked(ParkReason.QUESTION, self.question.strip())
        return ToolResult("A message has arrived, and follows. If it is no answer, ask again.")


class _ChildConfig(_CamelCase):
    model_tier: Tier | None = None


class ChildRequest(_CamelCase):
    """What the model asks one child run to do."""

    workflow_id: str = Field(min_length=1, max_length=128)
    goal: str = Field(min_length=1)
    workspace_path: SkipJsonSchema[str] = "."
    context: _Object = Field(default_factory=dict)
    agent_config: _ChildConfig | None = None
    allowed_tools: tuple[str, ...] | None = None


class SpawnAgentTool(ChildRequest, Tool):
    """Have a fresh agent run a workflow in this workspace, and wait for its result.
    For up to 10 at once, give `agents`: a list of objects with the same fields.
    """

    name = "spawn_agent"
    summary_keys = ("workflowId",)
    repeatable = True

    workflow_id: str = Field(default="", max_length=128)
    goal: str = ""
    agents: Annotated[
        tuple[ChildRequest, ...],
        Field(min_length=1, max_length=10),
        BeforeValidator(decode_json_text),
        _OBJECT_LIST,
    ] = ()

    @model_validator(mode="after")
    def _require_a_child(self) -> Self:
        if not (self.agents or (self.workflow_id and self.goal)):
            raise ValueError("give workflowId and goal, or agents")
        return self


_IN_ORDER: list[type[Tool]] = [
    ContinueWorkflowTool,
    ReportIssueTool,
    *WORKSPACE_TOOLS.values(),
    SpawnAgentTool,
    AskRequesterTool,
]
TOOLS = {tool.name: tool for tool in _IN_ORDER}
