"""One poll of a repository: finds the items that changed, and gets a decision for each.

It writes nothing. The Poller stores the results, and `worktrain trigger test` prints them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from workrail_actors.clock import DAY_S, Clock
from workrail_actors.domain.items import Hint, Item, ItemKind, ItemMemory, Origin
from workrail_actors.domain.orders import Retry
from workrail_actors.forges.api import ForgeApi, iso
from workrail_actors.forges.auth import ForgeConnection
from workrail_actors.forges.drivers import DRIVERS
from workrail_actors.forges.markers import marked_run
from workrail_actors.http import Gone, HttpError, RateLimited
from workrail_actors.polling.activity import (
    DecisionInputs,
    HistoryLags,
    initial_memory,
    snapshot_of,
)
from workrail_actors.polling.commands import ItemRuns, OrderDecider
from workrail_actors.polling.decisions import Decision, decide
from workrail_actors.polling.item_request import HIDDEN_TEXT, item_request
from workrail_actors.polling.lost_runs import last_lost_run
from workrail_actors.polling.results import ItemResult
from workrail_actors.polling.workrail_state import WorkRailState
from workrail_actors.store import decision_log, pulls, restores, runs, trigger_state
from workrail_actors.store.database import Database, Db
from workrail_actors.store.trigger_state import TriggerState
from workrail_actors.triggers.sources import ForgeSource
from workrail_actors.triggers.trigger import Trigger

# A change can appear in a list well after its timestamp, so polls overlap.
OVERLAP_S = 90
# Polling leaves these requests for delivering results, and for the token's other users.
QUOTA_RESERVE = 100
_KINDS = {"issue": "an issue", "pull": "a pull request"}


class RepositoryPoll:
    """One poll for one trigger. The constructor and the methods may raise HttpError."""

    def __init__(
        self,
        trigger: Trigger,
        source: ForgeSource,
        triggers: Mapping[str, Trigger],
        connection: ForgeConnection,
        store: Database,
        clock: Clock,
        inherited: WorkRailState | None,
    ) -> None:
        self._inherited = inherited
        self._trigger, self._source, self._triggers = trigger, source, triggers
        self._connection, self._store, self._clock = connection, store, clock
        self.reader = DRIVERS[source.forge].reader(connection)
        self._check_quota()
        self._repository = connection.repository

    def forge_now(self) -> float:
        return self._clock.now() + self._connection.api.clock_skew

    def current_watch(self, watch: TriggerState, since: float) -> TriggerState:
        """The watch to continue from: a new one on the first poll or if the repository changed.

        `since` is when the trigger, as it is now configured, was started.
        """
        subject = f"{self._source.provider} {self._connection.repository_key}"
        if watch.subject == subject:
            return watch
        started_at = since if watch.subject else watch.started_at
        started_at += self._connection.api.clock_skew
        if self._inherited and not watch.subject:
            started_at = min(started_at, self._inherited.polled_at)
        return TriggerState(watch.trigger_id, subject, int(started_at))  # GitHub has whole seconds

    def baseline(self, watch: TriggerState) -> list[tuple[int, ItemMemory]]:
        """The open items as they were at the first start, to compare later states with."""
        items = self.reader.open_items(self._source.kind)
        with self._store.reading() as db:
            return [
                (item.number, initial_memory(item, watch.started_at, self._run_by_workrail(item)))
                for item in items
                if item.updated_at < watch.started_at
                and not trigger_state.item_memory(db, watch.trigger_id, item.kind, item.number)
            ]

    def check_hinted(self, watch: TriggerState) -> Iterator[ItemResult]:
        """A result for each item that a webhook has reported."""
        with self._store.reading() as db:
            hints = trigger_state.hints(db, watch.trigger_id)
        by_item: dict[tuple[int | None, ItemKind, int], list[int]] = {}
        for seq, hint in hints.items():
            by_item.setdefault((hint.repository, hint.kind, hint.number), []).append(seq)
        for seqs in by_item.values():
            result = self._fetch_and_examine(hints[seqs[0]], watch)
            yield result if result.waiting else replace(result, hints=tuple(seqs))

    def check_changed(self, watch: TriggerState) -> Iterator[ItemResult]:
        """A result for each item that has changed since the cursor, or may have."""
        for kind in self._kinds():
            items = self.reader.changed_items(kind, (watch.cursor or watch.started_at) - OVERLAP_S)
            self._check_quota()
            for item in items:
                if result := self._examine(item, watch, hinted=False):
                    yield result

    def _kinds(self) -> list[ItemKind]:
        """A trigger on issues also follows the pull requests that it opens."""
        with self._store.reading() as db:
            id_ = self._trigger.id
            has_pulls = trigger_state.has_pushed(db, id_) or pulls.still_open(db, id_)
            if self._source.kind == "issue" and has_pulls:
                return ["issue", "pull"]
        return [self._source.kind]

    def _is_this_repository(self, hint: Hint) -> bool:
        return hint.repository in (None, self._repository.id)

    def _fetch_and_examine(self, hint: Hint, watch: TriggerState) -> ItemResult:
        def skipped(reason: str) -> ItemResult:
            return ItemResult(hint.kind, hint.number, (Decision(reason),))

        if not self._is_this_repository(hint):
            return skipped(f"a webhook came from another repository than {self._repository.name}")
        other_kind = skipped(f"it is {_KINDS[hint.kind]}, which {self._source.provider} ignores")
        if hint.kind not in self._kinds():
            return other_kind
        self._check_quota()
        try:
            item = self.reader.item(hint.kind, hint.number)
        except HttpError as error:
            return self._failed(hint.kind, hint.number, error)
        if item is None:
            return skipped("it has been moved, or has no commit yet")
        return self._examine(item, watch, hinted=True) or other_kind

    def _examine(self, item: Item, watch: TriggerState, hinted: bool) -> ItemResult | None:
        """Decide on an item. None if the trigger does not watch it, or it has not changed."""
        with self._store.reading() as db:
            seen = trigger_state.item_memory(db, watch.trigger_id, item.kind, item.number)
            if seen and item.updated_at < seen.look.updated_at:  # from a replica that is behind
                return ItemResult(item.kind, item.number) if hinted else None
            if seen and not hinted and self._nothing_new(item, seen):
                return None
            inputs = self._inputs(db, item, watch, seen)
            item_runs = ItemRuns.load(db, watch.trigger_id, self._key(item))
        same_second = seen and seen.look.updated_at == item.updated_at
        if seen and same_second and not hinted and seen.look != snapshot_of(item):
            # Two states within one second, and the list may have the earlier: ask for the item.
            return self._fetch_and_examine(Hint(kind=item.kind, number=item.number), watch)
        if item.kind != self._source.kind and not inputs.follow_up:
            return None
        self._check_quota()
        try:
            now_seen, decided = decide(self._source, item, inputs, self.reader)
            now_seen, decided = OrderDecider(
                self._source, item, inputs, item_runs, self.reader, self._connection
            ).add_to(now_seen, decided)
            decided = [self._unless_answered(item, inputs, one) for one in decided]
        except (HttpError, HistoryLags) as error:
            return self._failed(item.kind, item.number, error)
        decisions = tuple(self._with_request(item, inputs, now_seen, one) for one in decided)
        return ItemResult(item.kind, item.number, decisions, now_seen)

    def _unless_answered(self, item: Item, inputs: DecisionInputs, decision: Decision) -> Decision:
        """After a restore, polling meets again the requests that came after the archive."""
        action, order = decision.action, decision.order
        if not (action or (order and isinstance(order.order, Retry))):
            return decision
        asked_at = action.at if action else inputs.since
        with self._store.reading() as db:
            if asked_at > restores.last_at(db) + self._connection.api.clock_skew:
                return decision
        if not (status := last_lost_run(self.reader.comments(item), self._connection, self._store)):
            return decision
        # A mention that came during a run was a message to it. A push asks for another run.
        was_open_until = status.updated_at if action and action.comment else None
        if asked_at > (was_open_until or status.created_at):
            return decision
        return Decision(f"{decision.reason}, but a run answered before the restore: {status.url}")

    def _nothing_new(self, item: Item, seen: ItemMemory) -> bool:
        reads_comments = "comment" in self._source.wanted or item.kind != self._source.kind
        unsure = seen.read_at < item.updated_at + self.reader.comment_lag_s
        return seen.look == snapshot_of(item) and not ((reads_comments or seen.runs) and unsure)

    def _failed(self, kind: ItemKind, number: int, error: HttpError | HistoryLags) -> ItemResult:
        """An error about one item delays only that item. An error about the forge is raised."""
        status = error.status if isinstance(error, HttpError) else None
        if isinstance(error, HttpError) and error.affects_all_requests:
            raise error
        if isinstance(error, Gone):
            return ItemResult(kind, number, (Decision(f"it is gone: {error}"),))
        return ItemResult(kind, number, (Decision(str(error)),), waiting=True, status=status)

    def _inputs(
        self, db: Db, item: Item, watch: TriggerState, seen: ItemMemory | None
    ) -> DecisionInputs:
        head = item.head
        # Anyone can put a marker on a pull request, but only writers can open one without a fork.
        run_id = marked_run(item.body) if head and not head.fork else None
        opener = next((r.trigger_id for r in runs.starting_with(db, run_id or "?", 1)), None)
        if watched := head and pulls.get(db, self._key(item)):
            opener = watched.trigger_id  # after a restore, the run that opened it may be unknown
        owner = self._triggers.get(opener or "")
        owned = owner is not None and isinstance(owner.source, ForgeSource)
        hints = trigger_state.push_hints(db, watch.trigger_id, head.sha) if head else ()
        pushers = {hint.number: hint.pusher for hint in hints if self._is_this_repository(hint)}
        last_read = seen.read_at if seen else watch.cursor or watch.started_at
        return DecisionInputs(
            now=self.forge_now(),
            started_at=watch.started_at,
            horizon=max(watch.started_at, (watch.cursor or 0) - trigger_state.MEMORY_S),
            since=max(watch.started_at, last_read - OVERLAP_S),
            seen=seen,
            inherited=watch.cursor is None and self._run_by_workrail(item),
            pusher=pushers.get(item.number),
            own_head=head is not None and trigger_state.pushed_by_us(db, head.sha),
            own_item=run_id is not None,
            follow_up=opener == watch.trigger_id,
            owner=opener if owned and opener != watch.trigger_id else None,
            guest_runs=decision_log.guest_runs(db, watch.trigger_id, self._clock.now() - DAY_S),
        )

    def _run_by_workrail(self, item: Item) -> bool:
        return self._inherited is not None and str(item.id) in self._inherited.item_ids

    def _with_request(
        self, item: Item, inputs: DecisionInputs, seen: ItemMemory, decision: Decision
    ) -> Decision:
        if not (action := decision.action):
            return decision
        assert action.actor  # an unknown user fires nothing
        mention = action.comment
        with self._store.reading() as db:
            watched = pulls.get(db, self._key(item))
        if mention and watched and watched.trigger_id == self._trigger.id:
            reason = f"{decision.reason}, which goes into the next follow-up"
            return replace(decision, reason=reason, round_of=watched.item)
        origin = Origin(
            forge=self._source.forge,
            repository=self._repository.name,
            repository_id=self._repository.id,
            kind=item.kind,
            number=item.number,
            url=item.url,
            actor=action.actor.login,
            head=item.head,
            mention_url=mention and mention.url,
            follow_up=inputs.follow_up and mention is not None,
        )
        key = self._key(item)
        suffix = mention.id if mention else f"{seen.runs}@{item.updated_at}"
        request = item_request(self._trigger, item, decision, origin, key, f"{key}/{suffix}")
        reason = ". ".join(filter(None, [decision.reason, request.context.get(HIDDEN_TEXT)]))
        return replace(decision, reason=reason, request=request)

    def _key(self, item: Item) -> str:
        return self._connection.item_key(item.kind, item.number)

    def _check_quota(self) -> None:
        check_quota(self._connection.api, self._clock.now())


def check_quota(api: ForgeApi, now: float) -> None:
    """Raise RateLimited if only the reserve is left."""
    quota = api.quota
    if not quota or quota.reset <= now:
        return
    # GitLab counts by the minute, and its whole allowance can be smaller than the reserve.
    if quota.remaining < min(QUOTA_RESERVE, (quota.limit or 2 * QUOTA_RESERVE) // 2):
        raise RateLimited(
            f"the forge's rate limit is nearly used up, so polls are skipped until it "
            f"resets at {iso(quota.reset + api.clock_skew)}",
            quota.reset,
        )
