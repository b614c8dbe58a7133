"""Calling the model for a run: each attempt's cost is reserved under the caps, then charged."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cache, partial
from itertools import count
from typing import Any

from workrail_actors.agent import caps
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.reservations import Reservation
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
from workrail_actors.llm.conversation import (
    calls_in,
    estimate_tokens,
    most_tokens,
)
from workrail_actors.llm.model_info import model_info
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
from workrail_actors.store.activities import Activity
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState

_FALLBACK_MODELS = {f"{ANTHROPIC}/{name}" for name in TIERS.values()}
# The API chooses the model that answers a refused request. Money is reserved at this one's prices.
_COSTLIEST_FALLBACK = f"{ANTHROPIC}/claude-opus-4-8"
# A run parks when the rest of its cap cannot pay for a reply of this many tokens.
SHORTEST_REPLY = 2048
# A call waits for other calls to settle when they leave it fewer tokens than this.
AMPLE_REPLY = 16_000
# A rejection comes at once. A later failure is usually a proxy that gave up on a working model.
_SLOW_FAILURE_S = 30
_THEN_RELOAD = "then reload the daemon. Parked runs also try again every 15 minutes."
_NO_USAGE = "{} reports no token usage, so its cost is estimated from the length of the text."


@dataclass(frozen=True, slots=True)
class _Grant:
    """What the caps allow one attempt."""

    max_tokens: int
    shortened: bool
    fallback: bool
    limit_s: float


class ModelCaller:
    """Makes one run's model calls, and turns their failures into parking or ending the run."""

    def __init__(self, journal: Journal, config: AgentConfig, ctx: AgentContext) -> None:
        self._journal, self._config, self._ctx = journal, config, ctx
        self._client = ModelClient(ctx.settings, ctx.cancel, config.stall_timeout_seconds)
        self._info = cache(partial(model_info, ctx.settings))
        self._warned_of_estimates = False
        self._reservation: Reservation | None = None  # of the latest attempt
        self._cut_off_at = 0  # the length of the latest reply, if a cap cut it off

    def close(self) -> None:
        self._release()
        self._client.close()

    def spent(self) -> usage_totals.Spent:
        with self._ctx.store.reading() as db:
            return usage_totals.spent(db, self._journal.run.id, self._ctx.clock.now())

    def seconds_left(self) -> float:
        return caps.seconds_left(self._config, self.spent()) - self._journal.uncounted_s

    @property
    def context_is_full(self) -> bool:
        state = self._journal.state
        too_long = state.tokens >= self._info(state.model).context_limit
        return too_long or self._journal.request.has_too_many_images

    def output_limit(self, model: str) -> int:
        return self._config.max_output_tokens or self._info(model).max_output

    def ask(
        self, model: str, body: Mapping[str, Any], effort: str | None = None, *, counted: int = 0
    ) -> Reply | TooLong | ThinkingRejected | Parked | Ended:
        """Call the model, with retries. The cost is staged, to be committed with the reply.

        `counted` is the size in tokens of the conversation that the request continues, if known.
        """
        clock, journal = self._ctx.clock, self._journal
        effort = effort or self._config.effort
        # A trigger that names its model must get that one. A gateway, which is given a token and
        # no API key, may read `fallbacks` as a list of its own models, as LiteLLM does.
        settings = self._ctx.settings
        has_key = bool(settings.get("ANTHROPIC_API_KEY")) and not uses_auth_token(settings)
        fallback = has_key and not self._config.model and model in _FALLBACK_MODELS
        sent = with_options(body, effort, fallback=fallback, unsupported=journal.state.unsupported)
        answer: Reply | Fault | Parked | Ended | retry.Outage
        wait = partial(self._wait, count(1), clock.now())
        answer = retry.call_with_retries(lambda: self._attempt(model, sent, counted), wait, clock)
        resume_at = clock.now() + retry.RETRY_CREDENTIALS_AFTER_S
        match answer:
            case Invalid(message) if field := refused_option(sent, message):
                journal.emit(ConfigWarning(f"{model} refused `{field}`, so it is left out."))
                journal.update_state(unsupported=(*journal.state.unsupported, field))
                if field == "images":
                    journal.note_unseen_images([f"all images: {model} refused them"])
                return self.ask(model, body, effort, counted=counted)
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

    def _attempt(
        self, model: str, body: Mapping[str, Any], counted: int
    ) -> Reply | Fault | Parked | Ended:
        ctx, journal = self._ctx, self._journal
        ctx.cancel.check()
        if not isinstance(grant := self._reserve(model, body, counted), _Grant):
            self._release()
            if isinstance(grant, Ended):
                journal.emit(AgentStuck("timeout_imminent", grant.detail))
            return grant
        now, assembler = ctx.clock.now(), ReplyAssembler()
        allowed = {key: body[key] for key in body if grant.fallback or key != "fallbacks"}
        body = {"max_tokens": grant.max_tokens, **allowed}
        journal.emit(LlmTurnStarted(len(body["messages"]), model.partition("/")[2]))
        began = ctx.clock.monotonic()
        with ctx.waiting():
            answer = self._client.call(model, body, assembler, grant.limit_s)
        if isinstance(answer, Reply):
            self._record_reply(model, answer, began_at=now)
            journal.after_commit(self._release)
            cut_off = grant.shortened and answer.stop_reason == "max_tokens"
            self._cut_off_at = grant.max_tokens if cut_off else 0
            return answer
        # An attempt that the model worked on counts against every limit. A rejected one is free.
        slow = ctx.clock.monotonic() - began >= _SLOW_FAILURE_S
        if assembler.began or (isinstance(answer, Transient) and (answer.timed_out or slow)):
            self._charge(model, assembler.bill(body))
            journal.commit()
        self._release()
        journal.discount_time()
        ctx.cancel.check()
        if not isinstance(answer, Transient):
            journal.emit(LlmTurnFailed(answer.message))
        return answer

    def _reserve(
        self, model: str, body: Mapping[str, Any], counted: int
    ) -> _Grant | Parked | Ended:
        """Set aside the most that the call can cost. Near a cap, shorten it or wait for others."""
        ctx, reservations = self._ctx, self._ctx.reservations
        wanted, tokens = self._longest_reply(model, body, counted), most_tokens(body, counted)
        quote = self._info(model).quote(tokens)
        # After a cap has cut a reply off, one that is no longer would only be cut off again.
        shortest = min(wanted, max(SHORTEST_REPLY, self._cut_off_at + 1))
        ample = wanted if self._cut_off_at else AMPLE_REPLY
        most_usd = full_usd = quote.usd(wanted)
        if "fallbacks" in body:
            most_usd += self._info(_COSTLIEST_FALLBACK).quote(tokens + wanted).usd(wanted)
        self._reservation = reservation = reservations.add(self._journal.run.root_id, most_usd)
        while True:
            ahead = reservations.ahead_of(reservation)
            spent, max_daily_usd = self.spent(), ctx.max_daily_cost_usd()
            if stop := caps.limit_reached(self._config, spent) or caps.cap_reached(
                spent, max_daily_usd, quote.usd(shortest), ctx.clock.now()
            ):
                return stop
            left = caps.money_left(spent, max_daily_usd)
            free, limit_s = left - ahead, caps.seconds_left(self._config, spent)
            # A fallback is rarely used, so it gets money only while there is plenty for others.
            if reservation.usd == most_usd <= free.usd / 2:
                reservations.confirm(reservation, most_usd)
                return _Grant(wanted, shortened=False, fallback=True, limit_s=limit_s)
            max_tokens = quote.max_tokens(free.usd, wanted)
            if max_tokens >= min(ample, quote.max_tokens(left.usd, wanted)):
                reservations.confirm(reservation, quote.usd(max_tokens))
                return _Grant(max_tokens, max_tokens < wanted, fallback=False, limit_s=limit_s)
            reservations.shrink(reservation, full_usd)
            with ctx.waiting():
                reservations.wait(reservation, free, ctx.cancel)
            self._journal.discount_time()

    def _release(self) -> None:
        if self._reservation:
            self._ctx.reservations.release(self._reservation)

    def _longest_reply(self, model: str, body: Mapping[str, Any], counted: int) -> int:
        """The longest reply that fits the model's window."""
        info = self._info(model)
        # The conversation's size is an estimate, so a twentieth of the window is kept free.
        room = info.window * 19 // 20 - min(counted or estimate_tokens(body), info.context_limit)
        return min(self.output_limit(model), room)

    def _record_reply(self, model: str, reply: Reply, began_at: float) -> None:
        journal, bill, usage = self._journal, reply.bill, reply.usage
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

    def _wait(self, failures: Iterator[int], began_at: float, error: str, delay_s: float) -> None:
        ctx = self._ctx
        activity = Activity("model_retry", ctx.masker.text(error), next(failures), began_at)
        with ctx.waiting():
            self._journal.show_activity(activity, LlmTurnFailed(error, int(delay_s * 1000)))
            ctx.clock.wait(ctx.cancel, delay_s)
        self._journal.discount_time()
