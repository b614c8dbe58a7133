"""What became of the pull requests that runs opened, and what they cost."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import median
from typing import Any, Literal

from workrail_actors.clock import DAY_S, utc_day
from workrail_actors.store import pulls
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Run
from workrail_actors.views.json_records import as_record

Grouping = Literal["trigger", "repository", "requester"]
# The period of the metrics, and that of the console unless another is chosen.
RECENT_DAYS = 30

_PULLS = """SELECT trigger_id AS "trigger", repository, requester, state, edited, opened_at,
                   ended_at FROM pulls WHERE opened_at >= ?"""
# A run's cost goes with its pull request, so that a later round counts where the first run does.
_COSTS = """
    SELECT runs.trigger_id AS "trigger", coalesce(p.repository, a.repository) AS repository,
           iif(p.item IS NULL, a.requester, p.requester) AS requester,
           date(coalesce(p.opened_at, runs.created_at), 'unixepoch') AS day,
           coalesce(p.state, 'none') AS state, sum(cost_usd) AS cost_usd
    FROM (SELECT id FROM runs WHERE parent_id IS NULL AND created_at >= ?1
          UNION ALL SELECT run_id FROM pulls WHERE opened_at >= ?1
          UNION SELECT checkouts.run_id FROM pulls CROSS JOIN checkouts USING (branch)
          WHERE opened_at >= ?1) AS recent
    CROSS JOIN runs ON runs.id = recent.id
    LEFT JOIN pull_attempts AS a ON a.run_id = runs.id
    LEFT JOIN checkouts ON checkouts.run_id = runs.id
    LEFT JOIN pulls AS p ON p.item = (SELECT max(item) FROM pulls WHERE branch = checkouts.branch)
    WHERE coalesce(p.opened_at, runs.created_at) >= ?1 AND (a.run_id IS NOT NULL OR EXISTS (
        SELECT 1 FROM pulls WHERE run_id = runs.id))
    GROUP BY 1, 2, 3, 4, 5"""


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
    cost_usd = sum(row["cost_usd"] for row in db.execute(_COSTS, [since]))
    return _stats(db.execute(_PULLS, [since]).fetchall(), cost_usd)


def grouped(db: Db, by: Grouping, since: float = 0) -> dict[str | None, Stats]:
    """The same for each trigger, repository or requester, by name. None is no requester."""
    opened, costs = defaultdict[str | None, list[Any]](list), defaultdict[str | None, float](float)
    for row in db.execute(_PULLS, [since]):
        opened[row[by] or None].append(row)
    for row in db.execute(_COSTS, [since]):
        costs[row[by] or None] += row["cost_usd"]
    names = sorted({*opened, *costs}, key=lambda name: name or "")
    return {name: _stats(opened[name], costs[name]) for name in names}


def period_start(now: float, days: int) -> float:
    return (now // DAY_S - days + 1) * DAY_S


def by_day(db: Db, now: float, days: int) -> dict[str, dict[str, int]]:
    """For each of the last UTC days, the present states of the pull requests opened on it."""
    since = period_start(now, days)
    states = ("merged", "open", "closed")
    counts = {utc_day(since + n * DAY_S): dict.fromkeys(states, 0) for n in range(days)}
    for row in db.execute(_PULLS, [since]):
        if day := counts.get(utc_day(row["opened_at"])):
            day[row["state"]] += 1
    return counts


def cost_by_day(db: Db, now: float, days: int) -> dict[str, dict[str, float]]:
    """The same for their cost. `none` is the cost of runs that opened no pull request."""
    since = period_start(now, days)
    states = ("merged", "open", "closed", "none")
    costs = {utc_day(since + n * DAY_S): dict.fromkeys(states, 0.0) for n in range(days)}
    for row in db.execute(_COSTS, [since]):
        if day := costs.get(row["day"]):
            day[row["state"]] += row["cost_usd"]
    return costs


def with_pull(db: Db, run: Run) -> dict[str, Any]:
    """A run as JSON, with its pull request's link and the login of whoever asked for it."""
    query = "SELECT json_extract(body, '$.origin.actor') FROM requests WHERE run_id = ?"
    requester, pull = db.execute(query, [run.root_id]).fetchone()[0], pulls.of_run(db, run.id)
    # The receipt has the link if an earlier release opened it.
    query = "SELECT url FROM deliveries WHERE run_id = ? AND kind IN ('pull_request', 'push')"
    receipt = db.execute(query, [run.id]).fetchone()
    url = pull.url if pull else receipt and receipt["url"]
    return {**as_record(run), "pullRequestUrl": url, "requester": requester or None}


def _stats(rows: list[Any], cost_usd: float) -> Stats:
    states = [row["state"] for row in rows]
    merged = [row for row in rows if row["state"] == "merged"]
    waits = [max(row["ended_at"] - row["opened_at"], 0) for row in merged]
    return Stats(
        opened=len(rows),
        merged=len(merged),
        closed=states.count("closed"),
        open=states.count("open"),
        cost_usd=round(cost_usd, 6),
        cost_per_merged_usd=round(cost_usd / len(merged), 6) if merged else None,
        merged_unedited_share=sum(not r["edited"] for r in merged) / len(merged)
        if merged
        else None,
        median_seconds_to_merge=round(median(waits), 1) if merged else None,
    )
