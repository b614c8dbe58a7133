"""The agent's turn: one model call, then its tools. All that it knows is in the store."""

from contextlib import ExitStack

from workrail_actors.agent import limits, prompt
from workrail_actors.agent.checks import CheckRunner
from workrail_actors.agent.compaction import begin_conversation, summarise_step
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.model_calls import ModelCaller
from workrail_actors.agent.run_workspace import RunWorkspace
from workrail_actors.agent.steps import StepRunner
from workrail_actors.agent.tool_dispatch import ToolDispatcher
from workrail_actors.domain.request import Request
from workrail_actors.events.types import AgentStuck, ConversationRenewed
from workrail_actors.llm import conversation
from workrail_actors.llm.conversation import text_message
from workrail_actors.llm.models import choose_model
from workrail_actors.llm.replies import Reply, TooLong
from workrail_actors.store import orders, progress
from workrail_actors.store.runs import Ended, Parked, Run, RunState
from workrail_actors.store.transcripts import Message

# Of the 200,000 that every model takes. Larger windows exist, but each turn in one is dear.
CONTEXT_LIMIT_TOKENS = 160_000
MAX_REMINDERS = 3
_COMPLETE = Ended(RunState.SUCCESS, "end_turn")
_UNUSABLE_CALLS = {
    "max_tokens": "Not run: your reply was cut off at the output limit. Work in smaller pieces.",
    "schema_enforcement_failed": "Not run: the arguments did not fit the tool's schema.",
}


class Agent:
    def __init__(self, run: Run, request: Request, ctx: AgentContext, cleanup: ExitStack) -> None:
        """Starts a run, or picks it up. Raises UserError if it cannot be run."""
        self._request, self._ctx = request, ctx
        self._config = request.settings.agent_config
        self._journal = journal = Journal(run, ctx)
        self._place = place = RunWorkspace(run, request, ctx)
        cleanup.callback(place.sandbox.disarm)
        self._caller = ModelCaller(journal, self._config, ctx)
        cleanup.callback(self._caller.close)
        self._check_runner = CheckRunner(journal, place, ctx, self._caller.seconds_left)
        self._step_runner = StepRunner(journal, request, self._check_runner, ctx)
        self._dispatcher = ToolDispatcher(
            journal, request, place.sandbox, self._step_runner, self._caller, ctx
        )
        if run.started_at is None:
            now = ctx.clock.now()
            journal.stage(lambda db: progress.mark_started(db, run.id, now))
        self._dispatcher.recover()

    def turn(self) -> Parked | Ended | None:
        """None while there is more to do. Raises Cancelled."""
        journal = self._journal
        if not journal.state.conversation and (ended := self._begin()):
            return ended
        if parked := self._dispatcher.answer_waiting():
            return parked
        if journal.state.ending or self._step_runner.complete:
            return journal.state.ending or _COMPLETE
        if journal.state.tokens >= CONTEXT_LIMIT_TOKENS or self._model() != journal.state.model:
            return self._renew()
        if stuck := self._watch_progress():
            return stuck
        self._hear_operator()
        body = conversation.on_the_wire(journal.messages) | {"tools": self._dispatcher.tools}
        match answer := self._caller.ask(journal.state.model, body):
            case TooLong() | Reply(stop_reason="model_context_window_exceeded"):
                journal.update_state(tokens=CONTEXT_LIMIT_TOKENS)
            case Reply():
                self._take(answer)
            case _:
                return answer
        self._dispatcher.mark_next_call()
        journal.commit()
        return self._dispatcher.answer_waiting()

    def _begin(self) -> Ended | None:
        settings = self._request.settings
        if failure := self._check_runner.set_up(settings.setup):
            return Ended(RunState.ERROR, "setup_failed", failure)
        self._place.after_setup()
        if not self._step_runner.complete:
            self._begin_conversation()
            return None
        # No step applies. The checks still say whether that counts as done.
        failure = self._check_runner.prove(None, None, settings.checks)
        self._journal.commit()
        return (
            Ended(RunState.ERROR, "checks_failed", failure)
            if failure
            else Ended(RunState.SUCCESS, "stop")
        )

    def _model(self) -> str:
        step_runner = self._step_runner
        tiers = (
            step_runner.step.model_tier,
            self._request.model_tier,
            step_runner.workflow.model_tier,
        )
        return choose_model(self._ctx.settings, self._config, *tiers)

    def _begin_conversation(self, summary: str = "") -> None:
        parts = self._journal, self._request, self._place, self._step_runner, self._ctx
        begin_conversation(*parts, model=self._model(), summary=summary)

    def _renew(self) -> Parked | Ended | None:
        journal = self._journal
        too_long = journal.state.tokens >= CONTEXT_LIMIT_TOKENS
        if too_long and not any(message.role == "assistant" for message in journal.messages):
            detail = "Even a fresh conversation is too long. Shorten the soul file or the step."
            return Ended(RunState.ERROR, "prompt_too_long", detail)
        summary = summarise_step(
            journal, self._request.goal, self._step_runner, self._caller, self._dispatcher.tools
        )
        if not isinstance(summary, str):
            return summary
        journal.announce(ConversationRenewed("context_limit" if too_long else "model_change"))
        self._begin_conversation(summary)
        return None

    def _watch_progress(self) -> Ended | None:
        run = self._caller.spent().run
        if not limits.makes_no_progress(self._config, run):
            return None
        detail = f"It has finished no step in {run.turns} turns."
        self._journal.emit(AgentStuck("no_progress", detail))
        abort = (
            self._config.no_progress_abort_enabled and self._config.stuck_abort_policy == "abort"
        )
        return Ended(RunState.STUCK, "no_progress", detail) if abort else None

    def _hear_operator(self) -> None:
        journal = self._journal
        with self._ctx.store.reading() as db:
            untold = orders.unread_messages(db, journal.run.id)
        if untold:
            for text in untold.values():
                journal.append(text_message("user", prompt.from_operator(text)))
            journal.stage(lambda db: orders.mark_messages_read(db, journal.run.id, max(untold)))
            journal.commit()

    def _take(self, reply: Reply) -> None:
        journal, masker = self._journal, self._ctx.masker
        # A thinking block is signed, and must go back exactly as it came.
        content = [b if "thinking" in b["type"] else masker.json(b) for b in reply.content]
        if any("thinking" not in block["type"] for block in content):
            journal.append(Message("assistant", content))
        journal.update_state(tokens=reply.usage.total)
        if reply.stop_reason == "refusal":
            journal.update_state(
                ending=Ended(RunState.ERROR, "refusal", "The model refused to go on.")
            )
            self._dispatcher.refuse_waiting("Not run, as the run is over.")
        elif conversation.calls_in(content):
            journal.update_state(reminders=0)
            if reason := _UNUSABLE_CALLS.get(reply.stop_reason):
                self._dispatcher.refuse_waiting(reason)
        elif reply.stop_reason == "pause_turn":
            pass  # sent back as it is, the model carries on
        elif journal.state.reminders < MAX_REMINDERS:
            journal.update_state(reminders=journal.state.reminders + 1)
            journal.append(text_message("user", prompt.REMINDER))
        else:
            detail = journal.state.fatal or (
                f"The agent stopped at the step {self._step_runner.step.id}, "
                f"and did not go on after {MAX_REMINDERS} reminders."
            )
            journal.update_state(ending=Ended(RunState.ERROR, "abandoned", detail))
