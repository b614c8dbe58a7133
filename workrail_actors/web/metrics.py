"""Prometheus `/metrics`. Values are read from the store at each scrape."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, get_args

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import Response

from workrail_actors.service.run_service import session_name
from workrail_actors.store import placements, trigger_state, usage_totals
from workrail_actors.store.database import Db
from workrail_actors.store.workers import WorkerStatus
from workrail_actors.triggers.sources import ForgeSource
from workrail_actors.views import overview, stats
from workrail_actors.views.cluster import worker_reports
from workrail_actors.views.overview import OUTCOMES
from workrail_actors.web.context import WebContext

_DOWN_STATES = ("restarting", "hung", "given_up")


def metrics(ctx: WebContext) -> Response:
    return Response(generate_latest(_Collector(ctx)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class _Collector(Collector):
    def __init__(self, ctx: WebContext) -> None:
        self._ctx, self._now = ctx, ctx.clock.now()

    def collect(self) -> Iterator[Metric]:
        with self._ctx.store.reading() as db:
            yield from self._runs(db)
            yield from self._spend(db)
            yield from self._polls(db)
            yield from self._pulls(db)
            yield from self._workers(db)
        yield from self._actors()

    def _runs(self, db: Db) -> Iterator[Metric]:
        counts, queue = overview.counts(db), overview.queue(db, self._now)
        ended = {state: n for state, n in counts.items() if state in OUTCOMES}
        yield _counter("runs", "Runs that have ended.", "outcome", ended)
        open_ = {state: n for state, n in counts.items() if state not in OUTCOMES}
        yield _gauge("open_runs", "Runs that have not ended.", "state", open_)
        yield GaugeMetricFamily("worktrain_queue_depth", "Runs that wait for a slot.", queue.depth)
        yield GaugeMetricFamily(
            "worktrain_queue_age_seconds", "The age of the oldest queued run.", queue.age_s
        )

    def _spend(self, db: Db) -> Iterator[Metric]:
        total, today = overview.total_spend(db), usage_totals.spent_on_day(db, self._now)
        tokens = {kind.removesuffix("_tokens"): n for kind, n in asdict(total.usage).items()}
        cap = self._ctx.config().max_daily_cost_usd
        yield _counter("tokens", "Tokens billed.", "kind", tokens)
        yield CounterMetricFamily("worktrain_cost_usd", "Spent on the model.", total.cost_usd)
        yield GaugeMetricFamily("worktrain_cost_today_usd", "Spent since midnight UTC.", today)
        yield GaugeMetricFamily("worktrain_daily_cap_usd", "The most to spend in a day.", cap)

    def _polls(self, db: Db) -> Iterator[Metric]:
        triggers = self._ctx.config().triggers.values()
        ids = (t.id for t in triggers if isinstance(t.source, ForgeSource))
        polls = [poll for name in ids if (poll := trigger_state.load(db, name))]
        # Count from the start if no poll has succeeded yet, or no alert would ever fire.
        ages = {w.trigger_id: max(self._now - (w.polled_at or w.started_at), 0) for w in polls}
        failing = {w.trigger_id: float(bool(w.error)) for w in polls}
        quotas = {w.trigger_id: w.quota for w in polls if w.quota is not None}
        yield _gauge("poll_age_seconds", "Time since the last complete poll.", "trigger", ages)
        yield _gauge("poll_failing", "1 if the last poll failed.", "trigger", failing)
        yield _gauge("forge_quota_remaining", "Requests left at the forge.", "trigger", quotas)

    def _pulls(self, db: Db) -> Iterator[Metric]:
        total = stats.total(db, stats.period_start(self._now, stats.RECENT_DAYS))
        states = {"open": total.open, "merged": total.merged, "closed": total.closed}
        opened = f"Pull requests that runs opened in the last {stats.RECENT_DAYS} days."
        yield _gauge("pull_requests", opened, "state", states)
        for name, text, value in (
            ("cost_usd", "Spent on runs for those.", total.cost_usd),
            ("cost_per_merged_usd", "That, for each merged one.", total.cost_per_merged_usd),
            ("unedited_ratio", "Merged with no commit by a person.", total.merged_unedited_share),
            ("median_merge_seconds", "From opened to merged.", total.median_seconds_to_merge),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"worktrain_pull_requests_{name}", text, value)

    def _workers(self, db: Db) -> Iterator[Metric]:
        if not self._ctx.config().cluster:
            return
        reports = worker_reports(db, self._now)
        states = {s: sum(w.status == s for w in reports) for s in get_args(WorkerStatus)}
        slots = {w.name: w.slots for w in reports if w.is_connected}
        used = {w.name: len(w.runs) for w in reports if w.is_connected or w.runs}
        yield _gauge("workers", "Workers that have reported within a day.", "state", states)
        yield _gauge("worker_slots", "How many runs a worker takes at once.", "worker", slots)
        yield _gauge("worker_slots_used", "Runs that hold a worker's slot.", "worker", used)
        waiting = placements.waiting_by_label(db)
        yield _gauge("runs_awaiting_worker", "Runs that no worker has taken.", "label", waiting)

    def _actors(self) -> Iterator[Metric]:
        if not (tree := self._ctx.tree):
            return
        actors = tree.actors()
        # A series for every run would swamp Prometheus.
        shown = (a for a in actors if a.restarts or not a.name.startswith(session_name("")))
        restarts = {actor.name: actor.restarts for actor in shown}
        yield _counter("actor_restarts", "Restarts after a crash.", "actor", restarts)
        down = {s: sum(actor.state == s for actor in actors) for s in _DOWN_STATES}
        yield _gauge("actors_down", "Actors that are not working.", "state", down)
        faults = Counter(fault.reason for fault in self._ctx.faults())
        yield _gauge("faults", "Faults of the host that hold runs up.", "reason", faults)
        degraded = float(bool(faults or down["given_up"] or down["hung"]))
        yield GaugeMetricFamily("worktrain_degraded", "1 unless /health says ok.", degraded)


def _counter(name: str, text: str, label: str, values: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(f"worktrain_{name}", text, labels=[label]), values)


def _gauge(name: str, text: str, label: str, values: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(f"worktrain_{name}", text, labels=[label]), values)


def _filled(family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[Any, float]) -> Metric:
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
