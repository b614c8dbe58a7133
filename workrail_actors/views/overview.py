"""Totals over all runs: counts, the queue, spending and polls. A child counts with its root."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from workrail_actors.clock import DAY_S, utc_day
from workrail_actors.store.database import Db
from workrail_actors.store.runs import RunState
from workrail_actors.store.usage_totals import Usage

FAILURES = (RunState.ERROR, RunState.TIMEOUT, RunState.STUCK)
OUTCOMES = (RunState.SUCCESS, *FAILURES, RunState.KILLED)
_SPEND = "cost_usd, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens"


@dataclass(frozen=True, slots=True)
class Queue:
    depth: int
    age_s: float  # since the oldest of them was accepted


@dataclass(frozen=True, slots=True)
class Spend:
    cost_usd: float = 0
    usage: Usage = Usage()  # noqa: RUF009 (it is frozen)


@dataclass(frozen=True, slots=True)
class Day:
    day: str  # UTC
    spend: Spend
    outcomes: Mapping[RunState, int]  # of the runs that ended on it


@dataclass(frozen=True, slots=True)
class PollStatus:
    polled_at: float | None  # of the last successful poll
    error: str | None  # of the last attempt
    quota: int | None


def counts(db: Db) -> dict[RunState, int]:
    """How many runs are in each state. Every state has an entry."""
    rows = db.execute("SELECT state, sum(runs) FROM run_counts GROUP BY state")
    return dict.fromkeys(RunState, 0) | {RunState(state): count for state, count in rows}


def queue(db: Db, now: float) -> Queue:
    """Measure the queue, including child runs."""
    query = "SELECT count(*), min(created_at) FROM runs WHERE state = 'queued'"
    depth, oldest = db.execute(query).fetchone()
    return Queue(depth, max(now - oldest, 0) if depth else 0)


def by_day(db: Db, now: float, days: int) -> list[Day]:
    """Total each of the last `days` days, including empty ones, with today last."""
    first = int(now // DAY_S) - days + 1
    rows = db.execute(f"SELECT day, {_SPEND} FROM spend WHERE day >= ?", [utc_day(first * DAY_S)])
    spent = {day: Spend(cost_usd, Usage(*tokens)) for day, cost_usd, *tokens in rows}
    outcomes: dict[int, dict[RunState, int]] = defaultdict(dict)
    for number, state, count in db.execute(
        """SELECT CAST(ended_at / ? AS INTEGER), state, count(*) FROM runs INDEXED BY roots_by_end
           WHERE parent_id IS NULL AND ended_at >= ? GROUP BY 1, 2""",
        [DAY_S, first * DAY_S],
    ):
        outcomes[number][RunState(state)] = count
    names = {number: utc_day(number * DAY_S) for number in range(first, first + days)}
    return [Day(day, spent.get(day, Spend()), outcomes[number]) for number, day in names.items()]


def polls(db: Db) -> dict[str, PollStatus]:
    """Read each trigger's poll status, without `trigger_state`, which is slow to import."""
    rows = db.execute("SELECT trigger_id, polled_at, error, quota FROM watches")
    return {trigger_id: PollStatus(*poll) for trigger_id, *poll in rows}


def total_spend(db: Db) -> Spend:
    sums = ", ".join(f"coalesce(sum({column}), 0)" for column in _SPEND.split(", "))
    cost_usd, *tokens = db.execute(f"SELECT {sums} FROM spend").fetchone()
    return Spend(cost_usd, Usage(*tokens))


def unread_notices(db: Db) -> int:
    return int(db.execute("SELECT count(*) FROM notices WHERE NOT read").fetchone()[0])
