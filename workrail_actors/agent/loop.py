"""The agent loop. A turn is one model call and its tools; all state is kept in the store."""

from contextlib import ExitStack
from typing import Any

from workrail_actors import resources
from workrail_actors.agent import caps, prompt
from workrail_actors.agent.backup import back_up
from workrail_actors.agent.checks import CheckRunner, describe_failure
from workrail_actors.agent.compaction import begin_conversation, summarise_step
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.mcp_tools import McpTools
from workrail_actors.agent.model_calls import ModelCaller
from workrail_actors.agent.run_workspace import RunWorkspace, SetupFailed
from workrail_actors.agent.steps import StepRunner
from workrail_actors.agent.tool_dispatch import ToolDispatcher
from workrail_actors.domain.request import Request
from workrail_actors.events.types import AgentStuck, ConversationRenewed, RenewalReason
from workrail_actors.llm import conversation
from workrail_actors.llm.conversation import text_message
from workrail_actors.llm.model_info import LARGEST_CONTEXT
from workrail_actors.llm.models import choose_model
from workrail_actors.llm.replies import INVALID_TOOL_INPUT, Reply, ThinkingRejected, TooLong
from workrail_actors.store import orders, progress
from workrail_actors.store.runs import Ended, Parked, ParkReason, Run, RunState
from workrail_actors.store.transcripts import Message
from workrail_actors.text import paragraphs
from workrail_actors.workspace.protocol import WorkerState

MAX_REMINDERS = 3
_COMPLETE = Ended(RunState.SUCCESS, "end_turn")
_UNUSABLE_CALLS = {
    "max_tokens": "Not run: your reply was cut off at the output limit. Work in smaller pieces.",
    "schema_enforcement_failed": "Not run: the arguments did not fit the tool's schema.",
    INVALID_TOOL_INPUT: "Not run: the arguments of a call in this reply were not valid JSON.",
}


class Agent:
    """Takes one run through its workflow, a turn at a time."""

    def __init__(self, run: Run, request: Request, ctx: AgentContext, cleanup: ExitStack) -> None:
        """Start or resume a run. Raises UserError if it cannot be run."""
        self._request, self._ctx = request, ctx
        self._config = request.settings.agent_config
        self._journal = journal = Journal(run, ctx)
        self._run_workspace = run_workspace = RunWorkspace(run, request, ctx)
        self._keeps_sandbox = False
        cleanup.callback(lambda: run_workspace.workspace.close(keep_sandbox=self._keeps_sandbox))
        back_up(run, request, ctx)
        self._caller = ModelCaller(journal, self._config, ctx)
        cleanup.callback(self._caller.close)
        self._check_runner = CheckRunner(journal, run_workspace, ctx, self._caller.seconds_left)
        self._step_runner = StepRunner(journal, request, run_workspace, self._check_runner, ctx)
        mcp_tools = McpTools(request, run_workspace.workspace.path, ctx)
        cleanup.callback(mcp_tools.close)
        self._dispatcher = ToolDispatcher(
            journal,
            request,
            run_workspace.workspace,
            self._check_runner,
            self._step_runner,
            self._caller,
            mcp_tools,
            ctx,
        )
        if run.started_at is None:
            now = ctx.clock.now()
            journal.stage(lambda db: progress.mark_started(db, run.id, now))
        self._check_runner.collect()
        self._dispatcher.recover()
        if (found := self._new_folder()) and found.lost_work:
            self._dispatcher.refuse_work_on_lost_files()

    def turn(self) -> Parked | Ended | None:
        """Take one turn. Returns None while there is more to do. Raises Cancelled."""
        try:
            outcome = self._turn()
        except SetupFailed as error:
            return Ended(RunState.ERROR, "setup_failed", str(error))
        if isinstance(outcome, Parked):
            self._keeps_sandbox = outcome.reason is ParkReason.CHILDREN
        elif outcome:
            self._keeps_sandbox = bool(self._journal.run.parent_id)
        return outcome

    def _turn(self) -> Parked | Ended | None:
        journal = self._journal
        self._require_sound_host()
        if not journal.state.conversation and (stopped := self._set_up()):
            return stopped
        if parked := self._dispatcher.run_pending():
            return parked
        self._check_runner.forget_collected()
        if journal.state.ending or self._step_runner.complete:
            return journal.state.ending or _COMPLETE
        self._require_sound_host()  # the calls above may have taken long
        if journal.state.restored or self._new_folder():
            self._check_runner.restore_workspace()
            return self._compact()
        if self._caller.context_is_full or self._model() != journal.state.model:
            return self._compact()
        if stuck := self._check_progress():
            return stuck
        self._add_operator_messages()
        body = journal.request.body() | {"tools": self._tools()}
        state, effort = journal.state, self._step_runner.step.effort
        match answer := self._caller.ask(state.model, body, effort, counted=state.tokens):
            case ThinkingRejected():
                return self._compact(answer)
            case TooLong() | Reply(stop_reason="model_context_window_exceeded"):
                journal.update_state(tokens=LARGEST_CONTEXT)
            case Reply():
                self._handle_reply(answer)
            case _:
                return answer
        self._dispatcher.mark_next_call()
        journal.commit()
        return self._dispatcher.run_pending()

    def _require_sound_host(self) -> None:
        """Raise HostFault if what the run does next, or pays for, could not be stored."""
        self._ctx.store.require_writable()
        if fault := resources.full_disk(self._ctx.settings, self._run_workspace.workspace.path):
            raise fault

    def _set_up(self) -> Parked | Ended | None:
        settings = self._request.settings
        self._check_runner.set_up(settings.setup)
        if not self._step_runner.complete:
            if isinstance(tools := self._dispatcher.definitions(), Parked):
                return tools
            self._begin_conversation(tools)
            return None
        # Every step was skipped. The checks still decide whether the run succeeded.
        self._journal.commit()
        for command in self._request.required_checks:
            if not (check := self._check_runner.run("checks", command)).passed:
                return Ended(RunState.ERROR, "checks_failed", describe_failure(check))
        return Ended(RunState.SUCCESS, "stop")

    def _new_folder(self) -> WorkerState | None:
        """Set if the run has lost its folder on a worker since the conversation began."""
        found, state = self._run_workspace.workspace.on_worker, self._journal.state
        return (
            found if found and state.conversation and found.folder_id != state.folder_id else None
        )

    def _model(self) -> str:
        step_runner = self._step_runner
        tiers = (
            step_runner.step.model_tier,
            self._request.model_tier,
            step_runner.workflow.model_tier,
        )
        return choose_model(self._ctx.settings, self._config, *tiers)

    def _tools(self) -> list[dict[str, Any]]:
        return conversation.pinned_tools(self._journal.messages) or self._dispatcher.own_definitions

    def _begin_conversation(self, tools: list[dict[str, Any]], summary: str = "") -> None:
        begin_conversation(
            self._journal,
            self._request,
            self._run_workspace,
            self._step_runner,
            self._ctx,
            model=self._model(),
            tools=tools,
            summary=summary,
        )

    def _compact(self, rejected: ThinkingRejected | None = None) -> Parked | Ended | None:
        journal, too_long = self._journal, self._caller.context_is_full
        if not any(message.role == "assistant" for message in journal.messages):
            if rejected:
                detail = f"The model API refused: {rejected.message}"
                return Ended(RunState.ERROR, "model_error", detail)
            if too_long:
                detail = "Even a fresh conversation is too long. Shorten the soul file or the step."
                return Ended(RunState.ERROR, "prompt_too_long", detail)
        if isinstance(tools := self._dispatcher.definitions(), Parked):
            return tools
        # The new model writes the summary, as the old one may be withdrawn or no longer allowed.
        model = self._model()
        summary = summarise_step(
            journal, self._request.goal, self._step_runner, self._caller, self._tools(), model
        )
        if not isinstance(summary, str):
            return summary
        journal.commit()  # its cost, in case a fault keeps the new conversation from beginning
        if moved := self._new_folder():
            summary = paragraphs(summary, prompt.WORK_LOST if moved.lost_work else prompt.MOVED)
        if journal.state.restored or moved:
            reason: RenewalReason = "restored" if journal.state.restored else "worker_lost"
        else:
            reason = "context_limit" if too_long else "model_change"
        journal.announce(ConversationRenewed("thinking_rejected" if rejected else reason))
        self._begin_conversation(tools, summary)
        return None

    def _check_progress(self) -> Ended | None:
        spent = self._caller.spent()
        if not caps.makes_no_progress(self._config, spent):
            return None
        detail = f"The run finished no step in {spent.turns} turns."
        self._journal.emit(AgentStuck("no_progress", detail))
        abort = (
            self._config.no_progress_abort_enabled and self._config.stuck_abort_policy == "abort"
        )
        return Ended(RunState.STUCK, "no_progress", detail) if abort else None

    def _add_operator_messages(self) -> None:
        journal = self._journal
        with self._ctx.store.reading() as db:
            unread = orders.unread_messages(db, journal.run.id)
        if unread:
            for text in unread.values():
                journal.append(text_message("user", prompt.from_operator(text)))
            journal.stage(lambda db: orders.mark_messages_read(db, journal.run.id, max(unread)))
            journal.update_state(last_call="")  # submitting again after a message is no repeat
            journal.commit()

    def _handle_reply(self, reply: Reply) -> None:
        journal, masker = self._journal, self._ctx.masker
        # A thinking block is signed, and must go back exactly as it came.
        content = [b if "thinking" in b["type"] else masker.json(b) for b in reply.content]
        if any(map(conversation.is_output, content)):
            journal.append(Message("assistant", content))
        self._dispatcher.keep_unmasked(conversation.calls_in(reply.content))
        journal.update_state(tokens=reply.usage.total)
        journal.stage(lambda db: orders.mark_messages_seen(db, journal.run.id))
        if reply.stop_reason == "refusal":
            detail = f"The model refused to continue ({reply.refusal or 'it gave no reason'})."
            journal.update_state(ending=Ended(RunState.ERROR, "refusal", masker.json(detail)))
            self._dispatcher.refuse_pending("Not run, as the run is over.")
        elif conversation.calls_in(content):
            journal.update_state(reminders=0)
            if reason := _UNUSABLE_CALLS.get(reply.stop_reason):
                self._dispatcher.refuse_pending(reason)
        elif reply.stop_reason == "pause_turn":
            pass  # the model continues when its reply is sent back unchanged
        elif journal.state.reminders < MAX_REMINDERS:
            journal.update_state(reminders=journal.state.reminders + 1)
            cut_off = reply.stop_reason == "max_tokens"
            journal.append(text_message("user", prompt.CUT_OFF if cut_off else prompt.REMINDER))
        elif reply.stop_reason == "max_tokens":
            detail = (
                f"The model's reply reached the output limit of {reply.usage.output_tokens:,} "
                f"tokens, thinking included. {MAX_REMINDERS + 1} replies in a row called no tool."
            )
            journal.update_state(ending=Ended(RunState.ERROR, "output_limit", detail))
        else:
            detail = journal.state.fatal or (
                f"The agent stopped at the step {self._step_runner.step.id}, "
                f"and did not continue after {MAX_REMINDERS} reminders."
            )
            journal.update_state(ending=Ended(RunState.ERROR, "abandoned", detail))
