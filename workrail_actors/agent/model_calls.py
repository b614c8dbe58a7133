"""Asking the model: within the caps, through its faults, and with every token charged."""

import random
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, assert_never

from workrail_actors.agent import limits
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.domain.run_settings import AgentConfig
from workrail_actors.events.types import AgentStuck, LlmTurnCompleted, LlmTurnFailed, LlmTurnStarted
from workrail_actors.llm.client import ModelClient
from workrail_actors.llm.conversation import calls_in
from workrail_actors.llm.pricing import cost_usd
from workrail_actors.llm.replies import (
    CredentialsRejected,
    Invalid,
    Reply,
    ReplyAssembler,
    TooLong,
    Transient,
)
from workrail_actors.store import runs, spending
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState
from workrail_actors.store.spending import Usage


class ModelCaller:
    def __init__(self, journal: Journal, config: AgentConfig, ctx: AgentContext) -> None:
        self._journal, self._config, self._ctx = journal, config, ctx
        self._client = ModelClient(ctx.settings, ctx.cancel, config.stall_timeout_seconds)

    def close(self) -> None:
        self._client.close()

    def spent(self) -> limits.Spent:
        with self._ctx.store.reading() as db:
            run = runs.get(db, self._journal.run.id)
            root = runs.get(db, run.root_id) if run.parent_id else run
            today_usd = spending.spent_on_day(db, self._ctx.clock.now())
            return limits.Spent(run, root, spending.time_used(db, run.id), today_usd)

    def seconds_left(self) -> float:
        return limits.seconds_left(self._config, self.spent()) - self._journal.uncounted_s

    def ask(self, model: str, body: Mapping[str, Any]) -> Reply | TooLong | Parked | Ended:
        """A reply's charge is only staged, so that it is committed together with the reply."""
        ctx, journal = self._ctx, self._journal
        body = {"max_tokens": self._config.max_output_tokens, **body}
        began, failures = ctx.clock.monotonic(), 0
        while True:
            ctx.cancel.check()
            spent, now = self.spent(), ctx.clock.now()
            if stop := limits.reached(self._config, spent, ctx.max_daily_cost_usd(), now):
                if isinstance(stop, Ended):
                    journal.emit(AgentStuck("timeout_imminent", stop.detail))
                return stop
            answer = self._attempt(model, body, limits.seconds_left(self._config, spent))
            match answer:
                case Reply() | TooLong():
                    return answer
                case Invalid(message):
                    return Ended(RunState.ERROR, "model_error", f"The model API refused: {message}")
                case CredentialsRejected(message):
                    detail = (
                        f"The model API refused the key or the account ({message}). Mend that, "
                        "then reload the daemon; parked runs also try again every 15 minutes."
                    )
                    return Parked(
                        ParkReason.CREDENTIALS, detail, now + limits.RETRY_CREDENTIALS_AFTER_S
                    )
                case Transient():
                    failures += 1
                    if parked := self._back_off(answer, failures, began):
                        return parked
                case _:
                    assert_never(answer)

    def _attempt(
        self, model: str, body: Mapping[str, Any], limit_s: float
    ) -> Reply | Transient | CredentialsRejected | TooLong | Invalid:
        journal, assembly = self._journal, ReplyAssembler()
        journal.emit(LlmTurnStarted(len(body["messages"]), model.partition("/")[2]))
        with self._ctx.waiting():
            answer = self._client.call(model, body, assembly, limit_s)
        usage = assembly.usage
        cost = self._charge(model, usage)
        if isinstance(answer, Reply):
            journal.stage(lambda db: spending.count_turn(db, journal.run.id))
            names = tuple(call["name"] for call in calls_in(answer.content))
            journal.announce(
                LlmTurnCompleted(answer.stop_reason, round(cost, 6), names, **asdict(usage))
            )
            return answer
        # A call that the run's time limit cut short has used that time up. Any other failed
        # call was waiting.
        if journal.uncounted_s < limit_s or not usage.total:
            journal.discount_time()
        if usage.total:
            journal.commit()
        self._ctx.cancel.check()
        if not isinstance(answer, Transient):
            journal.emit(LlmTurnFailed(answer.message))
        return answer

    def _charge(self, model: str, usage: Usage) -> float:
        if not usage.total:
            return 0
        cost, now = cost_usd(model, usage), self._ctx.clock.now()
        self._journal.stage(lambda db: spending.charge(db, self._journal.run.id, usage, cost, now))
        return cost

    def _back_off(self, fault: Transient, failures: int, began: float) -> Parked | None:
        ctx = self._ctx
        delay = limits.retry_delay(failures, fault.retry_after_s, random.random())
        too_long = ctx.clock.monotonic() - began + delay > limits.PATIENCE_WITH_FAULTS_S
        if too_long:
            delay = max(delay, limits.RETRY_OUTAGE_AFTER_S)
        self._journal.emit(LlmTurnFailed(fault.message, int(delay * 1000)))
        if too_long:
            detail = f"The model API is failing ({fault.message}). Runs go on when it is back."
            return Parked(ParkReason.OUTAGE, detail, ctx.clock.now() + delay)
        with ctx.waiting():
            ctx.clock.wait(ctx.cancel, delay)
        self._journal.discount_time()
        return None
