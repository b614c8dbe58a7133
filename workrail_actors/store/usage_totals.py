"""The counters of money and time that the caps are checked against."""

from dataclasses import dataclass

from workrail_actors.clock import utc_day
from workrail_actors.store.database import Db

# Ends an insert into `spend`.
ADD_TO_DAY = """ON CONFLICT DO UPDATE SET
    cost_usd = cost_usd + excluded.cost_usd,
    input_tokens = input_tokens + excluded.input_tokens,
    output_tokens = output_tokens + excluded.output_tokens,
    cache_read_tokens = cache_read_tokens + excluded.cache_read_tokens,
    cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens"""
_RUN_AND_ANCESTORS = """
    WITH RECURSIVE ancestry (id) AS (
        SELECT :run UNION ALL SELECT parent_id FROM runs JOIN ancestry USING (id) WHERE depth > 0
    )
    SELECT id FROM ancestry
"""


@dataclass(frozen=True, slots=True)
class Usage:
    """Token counts, as the model's API bills them."""

    input_tokens: int = 0  # those neither read from the cache nor written to it
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def counts(self) -> tuple[int, int, int, int]:
        return (
            self.input_tokens,
            self.output_tokens,
            self.cache_read_tokens,
            self.cache_write_tokens,
        )

    @property
    def total(self) -> int:
        return sum(self.counts)


@dataclass(frozen=True, slots=True)
class Spent:
    """What a run has used so far of each limit."""

    today_usd: float  # by all runs
    turns: int
    steps_done: int
    seconds: float  # its own, plus its ancestors'
    family_usd: float  # of its root, with all child runs
    max_family_usd: float


def charge(db: Db, run_id: str, usage: Usage, cost_usd: float, now: float) -> None:
    """Add a model call's cost to the run, to its ancestors and to the day's total."""
    query = f"UPDATE runs SET cost_usd = cost_usd + :cost WHERE id IN ({_RUN_AND_ANCESTORS})"
    db.execute(query, {"run": run_id, "cost": cost_usd})
    query = f"INSERT INTO spend VALUES (?, ?, ?, ?, ?, ?) {ADD_TO_DAY}"
    db.execute(query, [utc_day(now), cost_usd, *usage.counts])


def count_turn(db: Db, run_id: str) -> None:
    db.execute("UPDATE runs SET turns = turns + 1 WHERE id = ?", [run_id])


def add_time(db: Db, run_id: str, seconds: float) -> None:
    db.execute("UPDATE runs SET active_s = active_s + ? WHERE id = ?", [seconds, run_id])


def spent(db: Db, run_id: str, now: float) -> Spent:
    query = f"""
        SELECT run.turns, run.steps_done,
            (SELECT total(active_s) FROM runs WHERE id IN ({_RUN_AND_ANCESTORS})),
            root.cost_usd, root.max_cost_usd
        FROM runs AS run JOIN runs AS root ON root.id = run.root_id WHERE run.id = :run"""
    return Spent(spent_on_day(db, now), *db.execute(query, {"run": run_id}).fetchone())


def spent_on_day(db: Db, now: float) -> float:
    row = db.execute("SELECT cost_usd FROM spend WHERE day = ?", [utc_day(now)]).fetchone()
    return float(row["cost_usd"]) if row else 0.0
