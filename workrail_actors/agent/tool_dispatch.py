"""Running the tool calls of a model's reply. Each result is stored before the next call starts.

Only neighbouring reads and searches run side by side, and their results are stored together.
"""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from workrail_actors import resources
from workrail_actors.agent import caps, run_tools
from workrail_actors.agent.checks import CheckRunner
from workrail_actors.agent.child_runs import spawn_agent
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.mcp_tools import McpTool, McpTools
from workrail_actors.agent.model_calls import ModelCaller
from workrail_actors.agent.steps import StepRunner
from workrail_actors.cancel import Cancelled
from workrail_actors.domain.request import Request
from workrail_actors.errors import HostFault, ProgramFailed
from workrail_actors.events.types import (
    SUMMARY_LENGTH,
    AgentStuck,
    ToolCallCompleted,
    ToolCalled,
    ToolCallFailed,
    ToolCallStarted,
    ToolError,
)
from workrail_actors.llm.conversation import (
    CHARS_PER_TOKEN,
    TOKENS_PER_IMAGE,
    latest_calls,
    result_message,
)
from workrail_actors.masking import MASK
from workrail_actors.store.runs import Ended, Parked, RunState
from workrail_actors.store.transcripts import ContentBlock
from workrail_actors.text import paragraphs
from workrail_actors.workspace.protocol import Workspace
from workrail_actors.workspace.tools.base import Tool, ToolFailure, ToolResult, WorkspaceTool
from workrail_actors.workspace.tools.toolbox import WORKSPACE_TOOLS

MOST_TOGETHER = 8
_CALLED_SUMMARY_LENGTH = 80
_RESTORED = (
    "Not run. The workspace was removed, and the host has made it again from the last checkpoint. "
    "It has your files as of the last accepted step or pause, as uncommitted changes. Later "
    "changes, your own commits and ignored files are gone. See `git status`, and redo what is lost."
)
_INTERRUPTED = (
    "This call was interrupted by a crash or a restart. Its outcome is unknown: it may have done "
    "all, part or none of its work. Check what it did before you repeat it."
)
_ONLY_MASKED = (
    f"Not run: the run was paused, and a call of this reply was stored with {MASK} in place of "
    "text that may equal a secret. Send the calls again, with the text that you meant."
)
_RAN_UNMASKED = (
    "[This call was given exactly the text that you sent. Part of it equals a secret, so you now "
    f"see {MASK} there, as you will in files and output. Never copy {MASK}: write the real text.]"
)
_RAN_WITH_MASK = (
    f"[This call was given the literal text {MASK}. If you copied that from masked text, it is not "
    "the real value: correct what the call did.]"
)


class ToolDispatcher:
    """Offers a run its tools, runs the model's calls to them, and notices repeated calls."""

    def __init__(
        self,
        journal: Journal,
        request: Request,
        workspace: Workspace,
        check_runner: CheckRunner,
        step_runner: StepRunner,
        caller: ModelCaller,
        mcp_tools: McpTools,
        ctx: AgentContext,
    ) -> None:
        self._journal, self._request, self._ctx = journal, request, ctx
        self._step_runner, self._caller = step_runner, caller
        self._workspace, self._check_runner = workspace, check_runner
        workspace.seen_files = journal.state.seen_files
        allowed = request.allowed_tools
        self._tools = {
            name: tool
            for name, tool in run_tools.TOOLS.items()
            if tool.always_offered or allowed is None or name in allowed
        }
        if request.parent_id:  # its requester is the parent, which cannot answer while it waits
            self._tools.pop(run_tools.AskRequesterTool.name, None)
        self.own_definitions = [tool.definition() for tool in self._tools.values()]
        self._mcp_tools = mcp_tools
        self._tools |= dict.fromkeys(mcp_tools.names, McpTool)
        self._unmasked: list[ContentBlock] = []

    def definitions(self) -> list[dict[str, Any]] | Parked:
        """The tools for a new conversation. It cannot begin while an MCP server is down."""
        more = self._mcp_tools.definitions()
        return more if isinstance(more, Parked) else self.own_definitions + more

    def keep_unmasked(self, calls: list[ContentBlock]) -> None:
        """Keep a new reply's calls as the model sent them, in memory only, to run them."""
        self._unmasked = calls

    def recover(self) -> None:
        """Deal with the call, if any, that was running when the run last stopped."""
        _, pending = latest_calls(self._journal.messages)
        if not (pending and pending[0]["id"] == self._journal.state.in_flight):
            return
        call, found = pending[0], self._workspace.on_worker
        if call["name"] in WORKSPACE_TOOLS and found and found.last_key:
            if found.last_key != self._key():
                self._commit_with_no_call_running()  # it never reached the worker
                return
            if isinstance(result := found.last_result, ToolResult):
                ended = ToolCallFailed if result.is_error else ToolCallCompleted
                self._journal.announce(ended(call["name"], 0, result.text[:SUMMARY_LENGTH]))
                self._add_result(call, result)
                self._commit_with_no_call_running()
                return
        self._journal.announce(ToolCallFailed(call["name"], 0, _INTERRUPTED[:SUMMARY_LENGTH]))
        self._record_interruption(call)

    def refuse_work_on_lost_files(self) -> None:
        """The pending calls were meant for files that are gone. Children's results still stand."""
        _, pending = latest_calls(self._journal.messages)
        if pending and pending[0]["name"] != run_tools.SpawnAgentTool.name:
            self.refuse_pending(_RESTORED)
            self._commit_with_no_call_running()

    def _key(self) -> str:
        """Names the call that is next, by its place in the run."""
        return f"tool {self._journal.state.conversation} {len(self._journal.messages)}"

    def _record_interruption(self, call: ContentBlock) -> None:
        """A repeatable call stays pending. The model is told of any other, which is not rerun."""
        tool = run_tools.TOOLS.get(call["name"])
        if not (tool and tool.repeatable):
            self._add_result(call, ToolResult(_INTERRUPTED, is_error=True))
            self.refuse_pending("Not run, as an earlier call of this reply was interrupted.")
        self._commit_with_no_call_running()

    def _commit_with_no_call_running(self) -> None:
        self._journal.update_state(in_flight=None)
        self._journal.commit()

    def refuse_pending(self, reason: str) -> None:
        """Give an error result to each call that has not run yet."""
        for call in latest_calls(self._journal.messages)[1]:
            self._add_result(call, ToolResult(reason, is_error=True))

    def mark_next_call(self) -> None:
        """Stage the next call as running. Sharing the caller's commit saves a disk sync."""
        _, pending = latest_calls(self._journal.messages)
        self._journal.update_state(in_flight=pending[0]["id"] if pending else None)

    def run_pending(self) -> Parked | None:
        """Run the calls of the latest reply that have no result yet."""
        journal = self._journal
        while True:
            answered, pending = latest_calls(journal.messages)
            if not pending:
                return None
            call = pending[0]
            if self._has_only_masked_form(call):
                self.refuse_pending(_ONLY_MASKED)
                self.mark_next_call()
                journal.commit()
                return None
            if journal.state.in_flight != call["id"]:
                self.mark_next_call()
                journal.commit()
            if self._ctx.cancel.is_set():
                self._commit_with_no_call_running()  # it never started, so a restart can run it
                raise Cancelled
            together = [*takewhile(self._only_reads, pending[:MOST_TOGETHER])]
            if len(together) > 1:
                results = self._run_together(together, len(answered))
            elif isinstance(outcome := self._run_and_log(call, answered), Parked):
                self._commit_with_no_call_running()
                return outcome
            else:
                results = [outcome]
            for call, result in zip(pending, results, strict=False):
                self._add_result(call, result)
                self._detect_repeats(call, result)
            if self._step_runner.complete and (fatal := journal.state.fatal):
                journal.update_state(ending=Ended(RunState.ERROR, "fatal_issue", fatal))
            self.mark_next_call()
            journal.commit()

    def _is_over(self) -> bool:
        return bool(self._step_runner.complete or self._journal.state.ending)

    def _has_only_masked_form(self, call: ContentBlock) -> bool:
        """Whether a call from before a park or a restart would write or run the mask.

        The other tools only store their arguments, so they are always given the masked ones.
        """
        resumed = not self._unmasked
        return resumed and call["name"] in WORKSPACE_TOOLS and MASK in json.dumps(call["input"])

    def _only_reads(self, call: ContentBlock) -> bool:
        tool = self._tools.get(call["name"])
        may_run = not (self._is_over() or self._has_only_masked_form(call))
        return bool(tool and tool.only_reads and may_run)

    def _run_together(self, calls: list[ContentBlock], first: int) -> list[ToolResult]:
        """Run calls that only read, in one call to the workspace, which may be a worker's."""
        sent = [(call["name"], self._sent(call, index)) for index, call in enumerate(calls, first)]
        # They share the processor, so they share their time limits too.
        timeout_s = self._request.settings.agent_config.stall_timeout_seconds * len(calls)
        with self._logged(calls) as results:
            if self._restore_workspace():
                results += [ToolResult(_RESTORED, is_error=True)] * len(calls)
            else:
                with self._ctx.waiting():
                    found = self._workspace.call_together(sent, timeout_s)
                self._journal.update_state(seen_files=self._workspace.seen_files)
                results += map(self._with_notes, calls, (each for _, each in sent), found)
        return [result for result in results if isinstance(result, ToolResult)]

    def _run_and_log(self, call: ContentBlock, earlier: list[ContentBlock]) -> ToolResult | Parked:
        name, journal = call["name"], self._journal
        tool = self._tools.get(name)
        # Nothing may change the workspace after the checks have passed on it.
        if self._is_over() and not (tool and tool.only_reports):
            return ToolResult("Not run, as the run is over.", is_error=True)
        if tool is None:
            offered = ", ".join(self._tools)
            return ToolResult(f"There is no tool {name!r} here. Use: {offered}.", is_error=True)
        if tool is McpTool and (parked := self._mcp_tools.connect([name])):
            journal.discount_time()  # or each retry would use up more of the run's time limit
            return parked
        with self._logged([call]) as results:
            try:
                results.append(self._run(tool, call, earlier))
            except ToolFailure as error:
                results.append(ToolResult(str(error), is_error=True))
        return results[0]

    @contextmanager
    def _logged(self, calls: list[ContentBlock]) -> Iterator[list[ToolResult | Parked]]:
        """Log the start and the end of calls. The block adds a result for each to the list."""
        journal, clock = self._journal, self._ctx.clock
        for call in calls:
            journal.emit(ToolCallStarted(call["name"], _arguments_summary(call)))
            if not (tool := self._tools[call["name"]]).only_reports:
                summary = tool.summarise(call["input"])[:_CALLED_SUMMARY_LENGTH]
                journal.emit(ToolCalled(call["name"], summary or None))
        began = clock.monotonic()

        def took_ms() -> int:
            return int((clock.monotonic() - began) * 1000)

        results: list[ToolResult | Parked] = []
        try:
            yield results
        except Cancelled:
            for call in calls:
                journal.emit(ToolCallFailed(call["name"], took_ms(), _INTERRUPTED[:SUMMARY_LENGTH]))
            self._record_interruption(calls[0])
            raise
        for call, result in zip(calls, results, strict=True):
            text = result.detail if isinstance(result, Parked) else result.text
            failed = isinstance(result, ToolResult) and result.is_error
            ended = ToolCallFailed if failed else ToolCallCompleted
            journal.announce(ended(call["name"], took_ms(), text[:SUMMARY_LENGTH]))

    def _run(
        self, tool: type[Tool], call: ContentBlock, earlier: list[ContentBlock]
    ) -> ToolResult | Parked:
        journal, ctx = self._journal, self._ctx
        if tool.once_per_reply and any(other["name"] == tool.name for other in earlier):
            raise ToolFailure(f"Refused: read the result of your first {tool.name} before another.")
        if tool is McpTool:  # given the masked arguments, so that no secret reaches a server
            return self._mcp_tools.call(call["name"], call["input"])
        if not tool.only_reports and self._restore_workspace():
            raise ToolFailure(_RESTORED)
        if issubclass(tool, WorkspaceTool):
            sent = self._sent(call, len(earlier))
            result = self._run_in_workspace(tool, sent)
            journal.update_state(seen_files=self._workspace.seen_files)
            return self._with_notes(call, sent, result)
        match arguments := tool.parse(call["input"]):
            case run_tools.ContinueWorkflowTool():
                return self._step_runner.submit(arguments, call["id"])
            case run_tools.ReportIssueTool():
                return arguments.record(journal, ctx)
            case run_tools.AskRequesterTool():
                return arguments.ask(journal, ctx)
            case run_tools.SpawnAgentTool():
                return spawn_agent(
                    arguments, call["id"], self._request, self._workspace.path, journal, ctx
                )
            case _:
                raise NotImplementedError(tool.name)

    def _sent(self, call: ContentBlock, index: int) -> dict[str, Any]:
        """The arguments of the reply's call at this index, unmasked if they are still known."""
        sent: dict[str, Any] = (self._unmasked[index] if self._unmasked else call)["input"]
        return sent

    def _with_notes(
        self, call: ContentBlock, sent: dict[str, Any], result: ToolResult
    ) -> ToolResult:
        note = _masking_note(sent, call["input"], result)
        full = resources.full_disk(self._ctx.settings, self._workspace.path, output=result.text)
        text = paragraphs(result.text, note, resources.DISK_WAS_FULL if full else None)
        return replace(result, text=text)

    def _restore_workspace(self) -> bool:
        try:
            return self._check_runner.restore_workspace()
        except (HostFault, OSError, ProgramFailed):
            self._commit_with_no_call_running()  # it never started, so it can run after the fault
            raise

    def _run_in_workspace(self, tool: type[WorkspaceTool], arguments: dict[str, Any]) -> ToolResult:
        call = partial(self._workspace.call_tool, tool.name, arguments, key=self._key())
        if tool.time_limit == "stall":
            return call(timeout_s=self._request.settings.agent_config.stall_timeout_seconds)
        limit_s = max(math.ceil(self._caller.seconds_left()), 1)
        with self._ctx.waiting():
            return call(timeout_s=limit_s)

    def _add_result(self, call: ContentBlock, result: ToolResult) -> None:
        journal = self._journal
        journal.append(result_message(call, result.text, result.is_error, result.images))
        tokens = len(result.text) // CHARS_PER_TOKEN + len(result.images) * TOKENS_PER_IMAGE
        journal.update_state(tokens=journal.state.tokens + tokens)
        if result.is_error:
            journal.announce(ToolError(call["name"], result.text[:SUMMARY_LENGTH]))

    def _detect_repeats(self, call: ContentBlock, result: ToolResult) -> None:
        seen = "".join([result.text, *(image.data for image in result.images)])
        journal, digest = self._journal, caps.call_digest(call, seen)
        # An accepted step is progress, even if the next step has the same text.
        advanced = journal.state.step_began_at == len(journal.messages) - 1
        same = digest == journal.state.last_call and not advanced
        name, repeats = call["name"], journal.state.repeats + 1 if same else 1
        journal.update_state(last_call=digest, repeats=repeats)
        if repeats < caps.REPEATS_WHEN_STUCK or self._is_over():
            return
        detail = f"The agent made the same {name} call {repeats} times, with the same result."
        journal.announce(AgentStuck("repeated_tool_call", detail, name, _arguments_summary(call)))
        if self._request.settings.agent_config.stuck_abort_policy == "abort":
            journal.update_state(ending=Ended(RunState.STUCK, "repeated_tool_call", detail))
        elif repeats == caps.REPEATS_WHEN_STUCK:
            self._ctx.notify(f"The run may be stuck. {detail}")


def _masking_note(sent: dict[str, Any], stored: dict[str, Any], result: ToolResult) -> str | None:
    """Explain a mask in a call. From now on the model sees only the stored form of its call."""
    masks_sent = json.dumps(sent).count(MASK)
    if masks_sent and not result.is_error:
        return _RAN_WITH_MASK
    return _RAN_UNMASKED if json.dumps(stored).count(MASK) > masks_sent else None


def _arguments_summary(call: ContentBlock) -> str:
    return json.dumps(call["input"], ensure_ascii=False, separators=(",", ":"))[:SUMMARY_LENGTH]
