"""Answering a reply's tool calls, one after another, each stored before the next begins."""

import json
from typing import Any

from pydantic import ValidationError

from workrail_actors.agent import limits, run_tools
from workrail_actors.agent.child_runs import spawn_agent
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.model_calls import ModelCaller
from workrail_actors.agent.run_tools import report_issue
from workrail_actors.agent.steps import StepRunner
from workrail_actors.cancel import Cancelled
from workrail_actors.domain.request import Request
from workrail_actors.events.types import (
    SUMMARY_LENGTH,
    AgentStuck,
    ToolCallCompleted,
    ToolCalled,
    ToolCallFailed,
    ToolCallStarted,
    ToolError,
)
from workrail_actors.llm.conversation import CHARS_PER_TOKEN, latest_calls, result_message
from workrail_actors.store.runs import Ended, Parked, RunState
from workrail_actors.store.transcripts import ContentBlock
from workrail_actors.workspace.sandbox.commands import Sandbox
from workrail_actors.workspace.tools.base import ToolResult
from workrail_actors.workspace.tools.toolbox import TOOLS, Toolbox, summary_of

COMMAND_TIMEOUT_S = 300
_CALLED_SUMMARY_LENGTH = 80
# Their effects are committed with their results, so after a crash they are simply made again.
_REPEATABLE = ("continue_workflow", "spawn_agent")
_INTERRUPTED = (
    "This call was interrupted, as the host stopped. Its outcome is unknown: it may have done "
    "all, part or none of its work. Look at the state of things before you repeat it."
)


class ToolDispatcher:
    def __init__(
        self,
        journal: Journal,
        request: Request,
        sandbox: Sandbox,
        step_runner: StepRunner,
        caller: ModelCaller,
        ctx: AgentContext,
    ) -> None:
        self._journal, self._request, self._ctx = journal, request, ctx
        self._step_runner, self._caller = step_runner, caller
        self._workspace, self._toolbox = sandbox.workspace, Toolbox(sandbox)
        allowed = request.allowed_tools
        optional = [
            t for t in (*TOOLS, run_tools.SPAWN_AGENT) if allowed is None or t["name"] in allowed
        ]
        self.tools = [run_tools.CONTINUE_WORKFLOW, run_tools.REPORT_ISSUE, *optional]

    def recover(self) -> None:
        """Settle a call that was in flight when the run last stopped. It is never rerun blindly."""
        _, waiting = latest_calls(self._journal.messages)
        call = waiting[0] if waiting else None
        if call and call["id"] == self._journal.state.in_flight:
            self._journal.announce(ToolCallFailed(call["name"], 0, _INTERRUPTED[:SUMMARY_LENGTH]))
            self._settle_interrupted(call)

    def _settle_interrupted(self, call: ContentBlock) -> None:
        if call["name"] not in _REPEATABLE:
            self._add_result(call, ToolResult(_INTERRUPTED, is_error=True))
            self.refuse_waiting("Not run, as an earlier call of this reply was interrupted.")
        self._journal.update_state(in_flight=None)
        self._journal.commit()

    def refuse_waiting(self, reason: str) -> None:
        for call in latest_calls(self._journal.messages)[1]:
            self._add_result(call, ToolResult(reason, is_error=True))

    def mark_next_call(self) -> None:
        """Rides on the commit before the call, which so needs none of its own."""
        _, waiting = latest_calls(self._journal.messages)
        self._journal.update_state(in_flight=waiting[0]["id"] if waiting else None)

    def answer_waiting(self) -> Parked | None:
        journal = self._journal
        while (calls := latest_calls(journal.messages))[1]:
            answered, (call, *_) = calls
            if journal.state.in_flight != call["id"]:
                self.mark_next_call()
                journal.commit()
            if self._ctx.cancel.is_set():
                journal.update_state(
                    in_flight=None
                )  # it never began, so it can be run after a restart
                journal.commit()
                raise Cancelled
            result = self._answer(call, answered)
            if isinstance(result, Parked):
                journal.update_state(in_flight=None)
                journal.commit()
                return result
            self._add_result(call, result)
            self._watch_for_repeats(call, result)
            if self._step_runner.complete and (fatal := journal.state.fatal):
                journal.update_state(ending=Ended(RunState.ERROR, "fatal_issue", fatal))
            self.mark_next_call()
            journal.commit()
        return None

    def _answer(self, call: ContentBlock, earlier: list[ContentBlock]) -> ToolResult | Parked:
        name, journal, clock = call["name"], self._journal, self._ctx.clock
        # Nothing may change the workspace after the checks have passed on it.
        if (self._step_runner.complete or journal.state.ending) and name != "report_issue":
            return ToolResult("Not run, as the run is over.", is_error=True)
        if not any(tool["name"] == name for tool in self.tools):
            offered = ", ".join(tool["name"] for tool in self.tools)
            return ToolResult(f"There is no tool {name!r} here. Use: {offered}.", is_error=True)
        journal.emit(ToolCallStarted(name, _arguments_summary(call)))
        if name != "report_issue":
            journal.emit(ToolCalled(name, _subject(call)[:_CALLED_SUMMARY_LENGTH] or None))
        began = clock.monotonic()

        def took_ms() -> int:
            return int((clock.monotonic() - began) * 1000)

        try:
            result = self._perform(call, earlier)
        except ValidationError as error:
            faults = "; ".join(
                f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()
            )
            result = ToolResult(f"{name} was not run, as its arguments are wrong. {faults}.", True)
        except Cancelled:
            journal.emit(ToolCallFailed(name, took_ms(), _INTERRUPTED[:SUMMARY_LENGTH]))
            self._settle_interrupted(call)
            raise
        if isinstance(result, Parked):
            journal.announce(ToolCallCompleted(name, took_ms(), result.detail[:SUMMARY_LENGTH]))
        else:
            ended = ToolCallFailed if result.is_error else ToolCallCompleted
            journal.announce(ended(name, took_ms(), result.text[:SUMMARY_LENGTH]))
        return result

    def _perform(self, call: ContentBlock, earlier: list[ContentBlock]) -> ToolResult | Parked:
        name, arguments, ctx = call["name"], call["input"], self._ctx
        match name:
            case "continue_workflow" if any(other["name"] == name for other in earlier):
                reason = "Refused: read the result of your first continue_workflow before another."
                return ToolResult(reason, is_error=True)
            case "continue_workflow":
                return self._step_runner.submit(
                    run_tools.ContinueWorkflow.model_validate(arguments), call["id"]
                )
            case "report_issue":
                return report_issue(run_tools.Issue.model_validate(arguments), self._journal, ctx)
            case "spawn_agent":
                return spawn_agent(call, self._request, self._workspace, self._journal, ctx)
            case "Bash":
                limit_s = min(COMMAND_TIMEOUT_S, max(round(self._caller.seconds_left()), 1))
                with ctx.waiting():
                    return self._toolbox.call(name, arguments, timeout_s=limit_s, cancel=ctx.cancel)
            case _:
                limit_s = self._request.settings.agent_config.stall_timeout_seconds
                return self._toolbox.call(name, arguments, timeout_s=limit_s, cancel=ctx.cancel)

    def _add_result(self, call: ContentBlock, result: ToolResult) -> None:
        journal = self._journal
        journal.append(result_message(call, result.text, result.is_error))
        journal.update_state(tokens=journal.state.tokens + len(result.text) // CHARS_PER_TOKEN)
        if result.is_error:
            journal.announce(ToolError(call["name"], result.text[:SUMMARY_LENGTH]))

    def _watch_for_repeats(self, call: ContentBlock, result: ToolResult) -> None:
        journal, digest = self._journal, limits.digest(call, result.text)
        # Steps may read alike, but a step that was accepted is progress.
        advanced = journal.state.step_began_at == len(journal.messages) - 1
        repeats = (
            journal.state.repeats + 1 if digest == journal.state.last_call and not advanced else 1
        )
        journal.update_state(last_call=digest, repeats=repeats)
        if (
            repeats < limits.REPEATS_WHEN_STUCK
            or self._step_runner.complete
            or journal.state.ending
        ):
            return
        detail = f"It made the same {call['name']} call {repeats} times, with the same result."
        journal.announce(
            AgentStuck("repeated_tool_call", detail, call["name"], _arguments_summary(call))
        )
        if self._request.settings.agent_config.stuck_abort_policy == "abort":
            journal.update_state(ending=Ended(RunState.STUCK, "repeated_tool_call", detail))
        elif repeats == limits.REPEATS_WHEN_STUCK:
            self._ctx.notify(f"It may be stuck. {detail}")


def _arguments_summary(call: ContentBlock) -> str:
    return json.dumps(call["input"], ensure_ascii=False, separators=(",", ":"))[:SUMMARY_LENGTH]


def _subject(call: ContentBlock) -> str:
    arguments: dict[str, Any] = call["input"]
    match call["name"]:
        case "continue_workflow":
            return str(arguments.get("intent") or "advance")
        case "spawn_agent":
            return str(arguments.get("workflowId") or "")
        case name:
            return summary_of(name, arguments)
