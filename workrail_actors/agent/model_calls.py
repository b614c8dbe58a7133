"""Calling the model for a run: the caps are checked before each attempt, and its cost charged."""

from collections.abc import Mapping
from dataclasses import asdict
from functools import cache, partial
from typing import Any

from workrail_actors.agent import caps
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.domain.run_settings import ANTHROPIC, AgentConfig
from workrail_actors.events.types import (
    AgentStuck,
    ConfigWarning,
    LlmTurnCompleted,
    LlmTurnFailed,
    LlmTurnStarted,
)
from workrail_actors.llm import retry
from workrail_actors.llm.client import ModelClient
from workrail_actors.llm.conversation import calls_in, estimate_tokens, has_too_many_images
from workrail_actors.llm.model_info import SAFE_OUTPUT, model_info
from workrail_actors.llm.models import TIERS, provider_of, uses_auth_token
from workrail_actors.llm.replies import (
    Bill,
    CredentialsRejected,
    Fault,
    Invalid,
    Reply,
    ReplyAssembler,
    SpendLimit,
    ThinkingRejected,
    TooLong,
    Transient,
)
from workrail_actors.llm.request import refused_option, with_options
from workrail_actors.store import usage_totals
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState

_FALLBACK_MODELS = {f"{ANTHROPIC}/{name}" for name in TIERS.values()}
# A rejection comes at once. A later failure is usually a proxy that gave up on a working model.
_SLOW_FAILURE_S = 30
_THEN_RELOAD = "then reload the daemon. Parked runs also try again every 15 minutes."
_NO_USAGE = "{} reports no token usage, so its cost is estimated from the length of the text."


class ModelCaller:
    """Makes one run's model calls, and turns their failures into parking or ending the run."""

    def __init__(self, journal: Journal, config: AgentConfig, ctx: AgentContext) -> None:
        self._journal, self._config, self._ctx = journal, config, ctx
        self._client = ModelClient(ctx.settings, ctx.cancel, config.stall_timeout_seconds)
        self._info = cache(partial(model_info, ctx.settings))
        self._warned_of_estimates = False

    def close(self) -> None:
        self._client.close()

    def spent(self) -> caps.Spent:
        with self._ctx.store.reading() as db:
            return caps.read_spent(db, self._journal.run.id, self._ctx.clock.now())

    def seconds_left(self) -> float:
        return caps.seconds_left(self._config, self.spent()) - self._journal.uncounted_s

    @property
    def context_is_full(self) -> bool:
        state = self._journal.state
        too_long = state.tokens >= self._info(state.model).context_limit
        return too_long or has_too_many_images(self._journal.messages)

    def output_limit(self, model: str) -> int:
        return self._config.max_output_tokens or self._info(model).max_output

    def ask(
        self, model: str, body: Mapping[str, Any], effort: str | None = None
    ) -> Reply | TooLong | ThinkingRejected | Parked | Ended:
        """Call the model, with retries. The cost is staged, to be committed with the reply."""
        clock, journal = self._ctx.clock, self._journal
        effort = effort or self._config.effort
        # A trigger that names its model must get that one. A gateway, which is given a token and
        # no API key, may read `fallbacks` as a list of its own models, as LiteLLM does.
        settings = self._ctx.settings
        has_key = bool(settings.get("ANTHROPIC_API_KEY")) and not uses_auth_token(settings)
        fallback = has_key and not self._config.model and model in _FALLBACK_MODELS
        sent = with_options(body, effort, fallback=fallback, unsupported=journal.state.unsupported)
        answer: Reply | Fault | Parked | Ended | retry.Outage
        answer = retry.call_with_retries(lambda: self._attempt(model, sent), self._wait, clock)
        resume_at = clock.now() + retry.RETRY_CREDENTIALS_AFTER_S
        match answer:
            case Invalid(message) if field := refused_option(sent, message):
                journal.emit(ConfigWarning(f"{model} refused `{field}`, so it is left out."))
                journal.update_state(unsupported=(*journal.state.unsupported, field))
                if field == "images":
                    journal.note_unseen_images([f"all images: {model} refused them"])
                return self.ask(model, body, effort)
            case Invalid(message):
                return Ended(RunState.ERROR, "model_error", f"The model API refused: {message}")
            case CredentialsRejected(message):
                detail = f"The model API refused the key or the account ({message}). Fix that, "
                return Parked(ParkReason.CREDENTIALS, detail + _THEN_RELOAD, resume_at)
            case SpendLimit(message):
                detail = f"The model account has reached its spend limit ({message}). Raise it, "
                return Parked(ParkReason.CREDENTIALS, detail + _THEN_RELOAD, resume_at)
            case retry.Outage(message, retry_in_s):
                journal.emit(LlmTurnFailed(message, int(retry_in_s * 1000)))
                detail = f"The model API is failing ({message}). Runs resume when it is back."
                return Parked(ParkReason.OUTAGE, detail, clock.now() + retry_in_s)
            case _:
                assert not isinstance(answer, Transient)
                journal.update_state(effort=effort)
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
        body = {"max_tokens": self._max_tokens(model, body, spent), **body}
        journal.emit(LlmTurnStarted(len(body["messages"]), model.partition("/")[2]))
        began = ctx.clock.monotonic()
        with ctx.waiting():
            answer = self._client.call(model, body, assembler, limit_s)
        if isinstance(answer, Reply):
            self._record_reply(model, answer, assembler.bill(body), began_at=now)
            return answer
        # An attempt that the model worked on counts against every limit. A rejected one is free.
        slow = ctx.clock.monotonic() - began >= _SLOW_FAILURE_S
        if assembler.began or (isinstance(answer, Transient) and (answer.timed_out or slow)):
            self._charge(model, assembler.bill(body))
            journal.commit()
        journal.discount_time()
        ctx.cancel.check()
        if not isinstance(answer, Transient):
            journal.emit(LlmTurnFailed(answer.message))
        return answer

    def _max_tokens(self, model: str, body: Mapping[str, Any], spent: caps.Spent) -> int:
        """The longest reply that fits the model's window and the money that is left."""
        info = self._info(model)
        # The conversation's size is an estimate, so a twentieth of the window is kept free.
        tokens = self._journal.state.tokens or estimate_tokens(body)
        room = info.window * 19 // 20 - min(tokens, info.context_limit)
        limit = min(self.output_limit(model), room)
        if not info.output_token_usd:
            return limit
        affordable = caps.usd_left(spent, self._ctx.max_daily_cost_usd()) / info.output_token_usd
        return min(limit, max(int(affordable), SAFE_OUTPUT))

    def _record_reply(self, model: str, reply: Reply, bill: Bill, began_at: float) -> None:
        journal, usage = self._journal, reply.usage
        cost = round(self._charge(model, bill), 6)
        cached = (usage.cache_read_tokens or usage.cache_write_tokens) and not bill.fell_back
        journal.update_state(cached_at=began_at if cached else 0)
        names = tuple(call["name"] for call in calls_in(reply.content))
        journal.announce(
            LlmTurnCompleted(
                reply.stop_reason,
                cost,
                names,
                **asdict(usage),
                estimated=bill.estimated or None,
                fallback_model=bill.attempts[-1][0],
            )
        )
        if bill.estimated and not self._warned_of_estimates:
            self._warned_of_estimates = True
            journal.announce(ConfigWarning(_NO_USAGE.format(model)))

    def _charge(self, model: str, bill: Bill) -> float:
        """Count a turn, and charge each attempt at the prices of the model that made it."""
        journal, now, total = self._journal, self._ctx.clock.now(), 0.0
        journal.stage(partial(usage_totals.count_turn, run_id=journal.run.id))
        for name, usage in bill.attempts:
            cost = self._info(f"{provider_of(model)}/{name}" if name else model).cost_usd(usage)
            charge = partial(usage_totals.charge, usage=usage, cost_usd=cost, now=now)
            journal.stage(partial(charge, run_id=journal.run.id))
            total += cost
        return total

    def _wait(self, error: str, delay_s: float) -> None:
        ctx = self._ctx
        self._journal.emit(LlmTurnFailed(error, int(delay_s * 1000)))
        with ctx.waiting():
            ctx.clock.wait(ctx.cancel, delay_s)
        self._journal.discount_time()
