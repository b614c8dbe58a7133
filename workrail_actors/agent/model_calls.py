"""Calling the model for a run: the caps are checked before each attempt, and its cost charged."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from workrail_actors.agent import caps
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.domain.run_settings import AgentConfig
from workrail_actors.events.types import AgentStuck, LlmTurnCompleted, LlmTurnFailed, LlmTurnStarted
from workrail_actors.llm import retry
from workrail_actors.llm.client import ModelClient
from workrail_actors.llm.conversation import calls_in
from workrail_actors.llm.pricing import cost_usd
from workrail_actors.llm.replies import (
    CredentialsRejected,
    Fault,
    Invalid,
    Reply,
    ReplyAssembler,
    TooLong,
    Transient,
)
from workrail_actors.store import runs, usage_totals
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState
from workrail_actors.store.usage_totals import Usage


class ModelCaller:
    """Makes one run's model calls, and turns their failures into parking or ending the run."""

    def __init__(self, journal: Journal, config: AgentConfig, ctx: AgentContext) -> None:
        self._journal, self._config, self._ctx = journal, config, ctx
        self._client = ModelClient(ctx.settings, ctx.cancel, config.stall_timeout_seconds)

    def close(self) -> None:
        self._client.close()

    def spent(self) -> caps.Spent:
        with self._ctx.store.reading() as db:
            run = runs.get(db, self._journal.run.id)
            root = runs.get(db, run.root_id) if run.parent_id else run
            today_usd = usage_totals.spent_on_day(db, self._ctx.clock.now())
            return caps.Spent(run, root, usage_totals.time_used(db, run.id), today_usd)

    def seconds_left(self) -> float:
        return caps.seconds_left(self._config, self.spent()) - self._journal.uncounted_s

    def ask(self, model: str, body: Mapping[str, Any]) -> Reply | TooLong | Parked | Ended:
        """Call the model, with retries. The cost is staged, to be committed with the reply."""
        clock = self._ctx.clock
        body = {"max_tokens": self._config.max_output_tokens, **body}
        answer: Reply | TooLong | CredentialsRejected | Invalid | Parked | Ended | retry.Outage
        answer = retry.call_with_retries(lambda: self._attempt(model, body), self._wait, clock)
        match answer:
            case Invalid(message):
                return Ended(RunState.ERROR, "model_error", f"The model API refused: {message}")
            case CredentialsRejected(message):
                detail = (
                    f"The model API refused the key or the account ({message}). Fix that, "
                    "then reload the daemon. Parked runs also try again every 15 minutes."
                )
                resume_at = clock.now() + retry.RETRY_CREDENTIALS_AFTER_S
                return Parked(ParkReason.CREDENTIALS, detail, resume_at)
            case retry.Outage(message, retry_in_s):
                self._journal.emit(LlmTurnFailed(message, int(retry_in_s * 1000)))
                detail = f"The model API is failing ({message}). Runs resume when it is back."
                return Parked(ParkReason.OUTAGE, detail, clock.now() + retry_in_s)
            case _:
                return answer

    def _attempt(self, model: str, body: Mapping[str, Any]) -> Reply | Fault | Parked | Ended:
        ctx, journal = self._ctx, self._journal
        ctx.cancel.check()
        spent, now = self.spent(), ctx.clock.now()
        if stop := caps.limit_reached(self._config, spent, ctx.max_daily_cost_usd(), now):
            if isinstance(stop, Ended):
                journal.emit(AgentStuck("timeout_imminent", stop.detail))
            return stop
        limit_s, assembler = caps.seconds_left(self._config, spent), ReplyAssembler()
        journal.emit(LlmTurnStarted(len(body["messages"]), model.partition("/")[2]))
        with ctx.waiting():
            answer = self._client.call(model, body, assembler, limit_s)
        usage = assembler.usage
        cost = self._charge(model, usage)
        if isinstance(answer, Reply):
            journal.stage(lambda db: usage_totals.count_turn(db, journal.run.id))
            names = tuple(call["name"] for call in calls_in(answer.content))
            event = LlmTurnCompleted(answer.stop_reason, round(cost, 6), names, **asdict(usage))
            journal.announce(event)
            return answer
        # A failed call's time is not counted, unless it streamed until the run's time ran out.
        if journal.uncounted_s < limit_s or not usage.total:
            journal.discount_time()
        if usage.total:
            journal.commit()
        ctx.cancel.check()
        if not isinstance(answer, Transient):
            journal.emit(LlmTurnFailed(answer.message))
        return answer

    def _charge(self, model: str, usage: Usage) -> float:
        if not usage.total:
            return 0
        cost, now = cost_usd(model, usage), self._ctx.clock.now()
        self._journal.stage(
            lambda db: usage_totals.charge(db, self._journal.run.id, usage, cost, now)
        )
        return cost

    def _wait(self, error: str, delay_s: float) -> None:
        ctx = self._ctx
        self._journal.emit(LlmTurnFailed(error, int(delay_s * 1000)))
        with ctx.waiting():
            ctx.clock.wait(ctx.cancel, delay_s)
        self._journal.discount_time()
