"""Asking the model: within the caps, through its faults, and with every token charged."""

import random
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, assert_never

from workrail_actors.agent import limits
from workrail_actors.agent.client import ModelClient
from workrail_actors.agent.conversation import calls_in
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.pricing import cost_usd
from workrail_actors.agent.replies import Assembly, Invalid, Rejected, Reply, TooLong, Transient
from workrail_actors.agent.surroundings import Surroundings
from workrail_actors.events.types import AgentStuck, LlmTurnCompleted, LlmTurnFailed, LlmTurnStarted
from workrail_actors.store import runs, spending
from workrail_actors.store.runs import Ended, Parked, State, Wait
from workrail_actors.store.spending import Usage
from workrail_actors.triggers.run_settings import AgentConfig


class Caller:
    def __init__(self, journal: Journal, config: AgentConfig, around: Surroundings) -> None:
        self._journal, self._config, self._around = journal, config, around
        self._client = ModelClient(around.settings, around.cancel, config.stall_timeout_seconds)

    def close(self) -> None:
        self._client.close()

    def spent(self) -> limits.Spent:
        with self._around.store.reading() as db:
            run = runs.get(db, self._journal.run.id)
            root = runs.get(db, run.root_id) if run.parent_id else run
            today_usd = spending.spent_on_day(db, self._around.clock.now())
            return limits.Spent(run, root, spending.time_used(db, run.id), today_usd)

    def seconds_left(self) -> float:
        return limits.seconds_left(self._config, self.spent()) - self._journal.uncounted_s

    def ask(self, model: str, body: Mapping[str, Any]) -> Reply | TooLong | Parked | Ended:
        """A reply's charge is only staged, so that it is committed together with the reply."""
        around, journal = self._around, self._journal
        body = {"max_tokens": self._config.max_output_tokens, **body}
        began, failures = around.clock.monotonic(), 0
        while True:
            around.cancel.check()
            spent, now = self.spent(), around.clock.now()
            if stop := limits.reached(self._config, spent, around.max_daily_cost_usd(), now):
                if isinstance(stop, Ended):
                    journal.emit(AgentStuck("timeout_imminent", stop.detail))
                return stop
            answer = self._attempt(model, body, limits.seconds_left(self._config, spent))
            match answer:
                case Reply() | TooLong():
                    return answer
                case Invalid(message):
                    return Ended(State.ERROR, "model_error", f"The model API refused: {message}")
                case Rejected(message):
                    detail = (
                        f"The model API refused the key or the account ({message}). Mend that, "
                        "then reload the daemon; parked runs also try again every 15 minutes."
                    )
                    return Parked(Wait.CREDENTIALS, detail, now + limits.RETRY_CREDENTIALS_AFTER_S)
                case Transient():
                    failures += 1
                    if parked := self._back_off(answer, failures, began):
                        return parked
                case _:
                    assert_never(answer)

    def _attempt(
        self, model: str, body: Mapping[str, Any], limit_s: float
    ) -> Reply | Transient | Rejected | TooLong | Invalid:
        journal, assembly = self._journal, Assembly()
        journal.emit(LlmTurnStarted(len(body["messages"]), model.partition("/")[2]))
        with self._around.waiting():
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
        self._around.cancel.check()
        if not isinstance(answer, Transient):
            journal.emit(LlmTurnFailed(answer.message))
        return answer

    def _charge(self, model: str, usage: Usage) -> float:
        if not usage.total:
            return 0
        cost, now = cost_usd(model, usage), self._around.clock.now()
        self._journal.stage(lambda db: spending.charge(db, self._journal.run.id, usage, cost, now))
        return cost

    def _back_off(self, fault: Transient, failures: int, began: float) -> Parked | None:
        around = self._around
        delay = limits.retry_delay(failures, fault.retry_after_s, random.random())
        too_long = around.clock.monotonic() - began + delay > limits.PATIENCE_WITH_FAULTS_S
        if too_long:
            delay = max(delay, limits.RETRY_OUTAGE_AFTER_S)
        self._journal.emit(LlmTurnFailed(fault.message, int(delay * 1000)))
        if too_long:
            detail = f"The model API is failing ({fault.message}). Runs go on when it is back."
            return Parked(Wait.OUTAGE, detail, around.clock.now() + delay)
        with around.waiting():
            around.clock.wait(around.cancel, delay)
        self._journal.discount_time()
        return None
