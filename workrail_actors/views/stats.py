"""What became of the pull requests that runs opened, and what they cost."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from sqlite3 import Row
from statistics import median
from typing import Literal

from workrail_actors.clock import DAY_S, utc_day
from workrail_actors.store.database import Db

Grouping = Literal["trigger", "repository", "requester"]
# The period of the metrics, and that of the console unless another is chosen.
RECENT_DAYS = 30

_PULLS = """SELECT trigger_id AS "trigger", date(opened_at, 'unixepoch') AS day, *
            FROM pulls WHERE opened_at >= ?"""
# A run's cost goes with its pull request, so that a later round counts where the first run does.
# If several pull requests have had its branch, only one of them gets it.
_RUNS_WITH_PULL = """
    SELECT runs.trigger_id AS "trigger", p.repository, requester, p.state, cost_usd,
           date(opened_at, 'unixepoch') AS day
    FROM pulls AS p CROSS JOIN checkouts USING (branch) CROSS JOIN runs ON id = checkouts.run_id
    WHERE opened_at >= ?
    AND NOT EXISTS (SELECT 1 FROM pulls WHERE branch = p.branch AND item > p.item)
    AND (id = p.run_id OR id IN (SELECT run_id FROM pull_attempts)
         OR id IN (SELECT run_id FROM pulls))"""
_RUNS_WITHOUT_PULL = """
    SELECT trigger_id AS "trigger", repository, requester, 'none' AS state, cost_usd,
           date(created_at, 'unixepoch') AS day
    FROM runs CROSS JOIN pull_attempts ON run_id = id WHERE parent_id IS NULL AND created_at >= ?
    AND NOT EXISTS (SELECT 1 FROM checkouts JOIN pulls USING (branch)
                    WHERE checkouts.run_id = id)"""
_COUNTS = """count(*), count(*) FILTER (WHERE state = 'closed'),
             count(*) FILTER (WHERE state = 'merged' AND NOT edited),
             json_group_array(CAST(max(ended_at - opened_at, 0) * 1000 AS INTEGER))
             FILTER (WHERE state = 'merged')"""


@dataclass(frozen=True, slots=True)
class Stats:
    """The figures for some pull requests. The last three are None until one is merged."""

    opened: int
    merged: int
    closed: int
    open: int
    cost_usd: float  # also of the runs that should have opened one, and did not
    cost_per_merged_usd: float | None
    merged_unedited_share: float | None  # of the merged ones, those with no commit by a person
    median_seconds_to_merge: float | None


def total(db: Db, since: float = 0) -> Stats:
    """For the pull requests that were opened at `since` or later."""
    cost_usd = sum(cost for (cost,) in _costs(db, since))
    return _stats(cost_usd, *next(_summed(db, _COUNTS, _PULLS, since)))


def grouped(db: Db, by: Grouping, since: float = 0) -> dict[str | None, Stats]:
    """The same for each trigger, repository or requester, by name. None is no requester."""
    key, costs = f"""nullif("{by}", '')""", defaultdict[str | None, float](float)
    counts = {name: rest for name, *rest in _summed(db, _COUNTS, _PULLS, since, key)}
    for name, cost_usd in _costs(db, since, key):
        costs[name] += cost_usd
    names = sorted({*counts, *costs}, key=lambda name: name or "")
    return {name: _stats(costs[name], *counts.get(name, ())) for name in names}


def period_start(now: float, days: int) -> float:
    return (now // DAY_S - days + 1) * DAY_S


def by_day(db: Db, now: float, days: int) -> dict[str, dict[str, float]]:
    """For each of the last UTC days, the present states of the pull requests opened on it."""
    since = period_start(now, days)
    rows = _summed(db, "count(*)", _PULLS, since, "day", "state")
    return _daily(rows, since, days, ("merged", "open", "closed"))


def cost_by_day(db: Db, now: float, days: int) -> dict[str, dict[str, float]]:
    """The same for their cost. `none` is the cost of runs that opened no pull request."""
    since = period_start(now, days)
    rows = _costs(db, since, "day", "state")
    return _daily(rows, since, days, ("merged", "open", "closed", "none"))


def _daily(
    rows: Iterator[Row], since: float, days: int, states: tuple[str, ...]
) -> dict[str, dict[str, float]]:
    found = {(day, state): value for day, state, value in rows}
    names = (utc_day(since + number * DAY_S) for number in range(days))
    return {day: {state: found.get((day, state), 0) for state in states} for day in names}


def _costs(db: Db, since: float, *keys: str) -> Iterator[Row]:
    for runs in _RUNS_WITH_PULL, _RUNS_WITHOUT_PULL:
        yield from _summed(db, "total(cost_usd)", runs, since, *keys)


def _summed(db: Db, sums: str, rows: str, since: float, *keys: str) -> Iterator[Row]:
    """Each value of `keys`, followed by its `sums`. With no keys, there is one row."""
    grouping = f"GROUP BY {', '.join(keys)}" if keys else ""
    return db.execute(f"SELECT {', '.join([*keys, sums])} FROM ({rows}) {grouping}", [since])


def _stats(
    cost_usd: float, opened: int = 0, closed: int = 0, unedited: int = 0, waits_json: str = "[]"
) -> Stats:
    waits_ms = json.loads(waits_json)
    merged = len(waits_ms)
    return Stats(
        opened=opened,
        merged=merged,
        closed=closed,
        open=opened - merged - closed,
        cost_usd=round(cost_usd, 6),
        cost_per_merged_usd=round(cost_usd / merged, 6) if merged else None,
        merged_unedited_share=unedited / merged if merged else None,
        median_seconds_to_merge=round(median(waits_ms) / 1000, 1) if merged else None,
    )
