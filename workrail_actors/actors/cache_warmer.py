"""The CacheWarmer: keeps a run's prompt cache alive while a command, a check or a child works.

The cache lasts five minutes from its last use, and a read costs a small part of a write. So
reading it just before it expires is cheaper than writing the conversation again.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from workrail_actors.agent import caps
from workrail_actors.events.types import CacheRefreshed
from workrail_actors.llm import conversation
from workrail_actors.llm.client import ModelClient
from workrail_actors.llm.model_info import ModelInfo, model_info
from workrail_actors.llm.replies import Reply, ReplyAssembler, Transient
from workrail_actors.llm.request import with_options
from workrail_actors.service.run_service import RunService
from workrail_actors.store import runs, transcripts, usage_totals
from workrail_actors.store.database import StoreUnavailable
from workrail_actors.store.transcripts import LoopState, Message
from workrail_actors.store.usage_totals import Usage
from workrail_actors.supervision.actor import ActorSpec, Incarnation, SupervisedActor, Wake

CACHE_LIFE_S = 300
REFRESH_AFTER_S = 260
_CHECK_EVERY_S = 10
_TIMEOUT_S = 20
_AT_ONCE = 16


def warmer_spec(service: RunService) -> ActorSpec:
    def give_up(cause: str) -> None:
        service.inbox.notify(
            f"Prompt caches are not being kept warm ({cause}). Reload to try again."
        )

    return CacheWarmer.spec("cache-warmer", service, on_give_up=give_up)


@dataclass(slots=True)
class _Cache:
    used_at: float
    refreshes: int = 0
    given_up: bool = False


class CacheWarmer(SupervisedActor[Wake]):
    def __init__(self, incarnation: Incarnation, service: RunService) -> None:
        super().__init__(incarnation)
        self._service = service
        self._caches: dict[tuple[str, float], _Cache] = {}  # by run, and its latest request's time

    def begin(self) -> None:
        self._service.tree.tell_later(self.incarnation, _CHECK_EVERY_S, Wake())

    def handle(self, message: Wake) -> None:
        with suppress(StoreUnavailable):
            self._refresh_due()
        self.begin()

    def _refresh_due(self) -> None:
        with self._service.store.reading() as db:
            times = transcripts.cache_times(db)
        self._caches = {key: self._caches.get(key) or _Cache(key[1]) for key in times.items()}
        due = {run_id: cache for (run_id, _), cache in self._caches.items() if self._is_due(cache)}
        with self.waiting(), ThreadPoolExecutor(_AT_ONCE, "cache-refresh") as pool:
            list(pool.map(self._refresh, due, due.values()))

    def _is_due(self, cache: _Cache) -> bool:
        age_s = self._service.clock.now() - cache.used_at
        return not cache.given_up and REFRESH_AFTER_S <= age_s < CACHE_LIFE_S

    def _refresh(self, run_id: str, cache: _Cache) -> None:
        service, config, now = self._service, self._service.config, self._service.clock.now()
        with service.store.reading() as db:
            state = transcripts.loop_state(db, run_id)
            body = _refresh_request(state, transcripts.messages(db, run_id, state.conversation))
            root_id = runs.get(db, run_id).root_id
        info = model_info(config.settings, state.model)
        if not (body and cache.refreshes < worthwhile_refreshes(info) and self._is_due(cache)):
            cache.given_up = True
            return
        # The loop's count includes the reply that came after this request.
        most_usd = info.quote(state.tokens or conversation.most_tokens(body, 0)).usd(0)
        reservation = service.reservations.add(root_id, most_usd)
        try:
            ahead = service.reservations.ahead_of(reservation)
            with service.store.reading() as db:
                spent = usage_totals.spent(db, run_id, now)
            left = caps.money_left(spent, config.max_daily_cost_usd)
            if most_usd <= (left - ahead).usd:  # if not, it is tried again at the next check
                self._send(run_id, cache, state.model, info, body)
        finally:
            service.reservations.release(reservation)

    def _send(
        self, run_id: str, cache: _Cache, model: str, info: ModelInfo, body: dict[str, Any]
    ) -> None:
        service, config, now = self._service, self._service.config, self._service.clock.now()
        assembler = ReplyAssembler()
        with closing(ModelClient(config.settings, self.incarnation.cancel, _TIMEOUT_S)) as client:
            reply = client.call(model, body, assembler, _TIMEOUT_S)
        if not (isinstance(reply, Reply) or (isinstance(reply, Transient) and reply.timed_out)):
            return  # tried again at the next check, until the cache has expired
        _, usage = assembler.bill(body).attempts[-1]  # an estimate, if it timed out
        cache.used_at, cache.refreshes = now, cache.refreshes + 1
        # A gateway may have no cache, or take `max_tokens: 0` to mean no limit.
        cache.given_up = not usage.cache_read_tokens or usage.output_tokens > 0
        cost = info.cost_usd(usage)
        with suppress(StoreUnavailable):
            service.store.write(lambda db: usage_totals.charge(db, run_id, usage, cost, now))
        with service.store.reading() as db:
            emit = service.log.about(runs.get(db, run_id))
        emit(CacheRefreshed(round(cost, 6), usage.cache_read_tokens))


def worthwhile_refreshes(info: ModelInfo) -> int:
    """How many refreshes cost no more than the one write that they save."""
    read = info.cost_usd(Usage(cache_read_tokens=1000))
    write = info.cost_usd(Usage(cache_write_tokens=1000))
    return int((write - read) / read) if read else 0


def _refresh_request(state: LoopState, messages: list[Message]) -> dict[str, Any] | None:
    """The request that got the latest reply, now asking for no output."""
    replies = [index for index, message in enumerate(messages) if message.role == "assistant"]
    if not (replies and (tools := conversation.pinned_tools(messages))):
        return None
    earlier = conversation.RequestBuilder(messages[: replies[-1]])
    body = earlier.body() | {"tools": tools, "max_tokens": 0}
    return with_options(body, state.effort, fallback=False, unsupported=state.unsupported)
