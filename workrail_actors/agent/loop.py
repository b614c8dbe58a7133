"""The agent's turn: one model call, then its tools. All that it knows is in the store."""

from contextlib import ExitStack

from workrail_actors.agent import conversation, limits, prompt
from workrail_actors.agent.answering import Answerer
from workrail_actors.agent.calling import Caller
from workrail_actors.agent.conversation import text_message
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.models import choose_model
from workrail_actors.agent.proof import Prover
from workrail_actors.agent.renewing import begin_conversation, summarise_step
from workrail_actors.agent.replies import Reply, TooLong
from workrail_actors.agent.stepping import Stepper
from workrail_actors.agent.surroundings import Surroundings
from workrail_actors.agent.workplace import Workplace
from workrail_actors.events.types import AgentStuck, ConversationRenewed
from workrail_actors.store import steering, work
from workrail_actors.store.runs import Ended, Parked, Run, State
from workrail_actors.store.transcripts import Message
from workrail_actors.triggers.request import Request

# Of the 200,000 that every model takes. Larger windows exist, but each turn in one is dear.
CONTEXT_LIMIT_TOKENS = 160_000
MAX_REMINDERS = 3
_COMPLETE = Ended(State.SUCCESS, "end_turn")
_UNUSABLE_CALLS = {
    "max_tokens": "Not run: your reply was cut off at the output limit. Work in smaller pieces.",
    "schema_enforcement_failed": "Not run: the arguments did not fit the tool's schema.",
}


class Agent:
    def __init__(
        self, run: Run, request: Request, around: Surroundings, cleanup: ExitStack
    ) -> None:
        """Starts a run, or picks it up. Raises UserError if it cannot be run."""
        self._request, self._around = request, around
        self._config = request.settings.agent_config
        self._journal = journal = Journal(run, around)
        self._place = place = Workplace(run, request, around)
        cleanup.callback(place.sandbox.disarm)
        self._caller = Caller(journal, self._config, around)
        cleanup.callback(self._caller.close)
        self._prover = Prover(journal, place, around, self._caller.seconds_left)
        self._stepper = Stepper(journal, request, self._prover, around)
        self._answerer = Answerer(
            journal, request, place.sandbox, self._stepper, self._caller, around
        )
        if run.started_at is None:
            now = around.clock.now()
            journal.stage(lambda db: work.mark_started(db, run.id, now))
        self._answerer.recover()

    def turn(self) -> Parked | Ended | None:
        """None while there is more to do. Raises Cancelled."""
        journal = self._journal
        if not journal.mark.conversation and (ended := self._begin()):
            return ended
        if parked := self._answerer.answer_waiting():
            return parked
        if journal.mark.ending or self._stepper.complete:
            return journal.mark.ending or _COMPLETE
        if journal.mark.tokens >= CONTEXT_LIMIT_TOKENS or self._model() != journal.mark.model:
            return self._renew()
        if stuck := self._watch_progress():
            return stuck
        self._hear_operator()
        body = conversation.on_the_wire(journal.messages) | {"tools": self._answerer.tools}
        match answer := self._caller.ask(journal.mark.model, body):
            case TooLong() | Reply(stop_reason="model_context_window_exceeded"):
                journal.note(tokens=CONTEXT_LIMIT_TOKENS)
            case Reply():
                self._take(answer)
            case _:
                return answer
        self._answerer.mark_next_call()
        journal.commit()
        return self._answerer.answer_waiting()

    def _begin(self) -> Ended | None:
        settings = self._request.settings
        if failure := self._prover.set_up(settings.setup):
            return Ended(State.ERROR, "setup_failed", failure)
        self._place.after_setup()
        if not self._stepper.complete:
            self._begin_conversation()
            return None
        # No step applies. The checks still say whether that counts as done.
        failure = self._prover.prove(None, None, settings.checks)
        self._journal.commit()
        return (
            Ended(State.ERROR, "checks_failed", failure)
            if failure
            else Ended(State.SUCCESS, "stop")
        )

    def _model(self) -> str:
        stepper = self._stepper
        tiers = stepper.step.model_tier, self._request.model_tier, stepper.workflow.model_tier
        return choose_model(self._around.settings, self._config, *tiers)

    def _begin_conversation(self, summary: str = "") -> None:
        parts = self._journal, self._request, self._place, self._stepper, self._around
        begin_conversation(*parts, model=self._model(), summary=summary)

    def _renew(self) -> Parked | Ended | None:
        journal = self._journal
        too_long = journal.mark.tokens >= CONTEXT_LIMIT_TOKENS
        if too_long and not any(message.role == "assistant" for message in journal.messages):
            detail = "Even a fresh conversation is too long. Shorten the soul file or the step."
            return Ended(State.ERROR, "prompt_too_long", detail)
        summary = summarise_step(
            journal, self._request.goal, self._stepper, self._caller, self._answerer.tools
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
        return Ended(State.STUCK, "no_progress", detail) if abort else None

    def _hear_operator(self) -> None:
        journal = self._journal
        with self._around.store.reading() as db:
            untold = steering.untold(db, journal.run.id)
        if untold:
            for text in untold.values():
                journal.append(text_message("user", prompt.from_operator(text)))
            journal.stage(lambda db: steering.mark_told(db, journal.run.id, max(untold)))
            journal.commit()

    def _take(self, reply: Reply) -> None:
        journal, masker = self._journal, self._around.masker
        # A thinking block is signed, and must go back exactly as it came.
        content = [b if "thinking" in b["type"] else masker.json(b) for b in reply.content]
        if any("thinking" not in block["type"] for block in content):
            journal.append(Message("assistant", content))
        journal.note(tokens=reply.usage.total)
        if reply.stop_reason == "refusal":
            journal.note(ending=Ended(State.ERROR, "refusal", "The model refused to go on."))
            self._answerer.refuse_waiting("Not run, as the run is over.")
        elif conversation.calls_in(content):
            journal.note(reminders=0)
            if reason := _UNUSABLE_CALLS.get(reply.stop_reason):
                self._answerer.refuse_waiting(reason)
        elif reply.stop_reason == "pause_turn":
            pass  # sent back as it is, the model carries on
        elif journal.mark.reminders < MAX_REMINDERS:
            journal.note(reminders=journal.mark.reminders + 1)
            journal.append(text_message("user", prompt.REMINDER))
        else:
            detail = journal.mark.fatal or (
                f"The agent stopped at the step {self._stepper.step.id}, "
                f"and did not go on after {MAX_REMINDERS} reminders."
            )
            journal.note(ending=Ended(State.ERROR, "abandoned", detail))
