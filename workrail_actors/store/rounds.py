"""A pull request's follow-up rounds: what they have dealt with, and what they have cost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from workrail_actors.store import runs
from workrail_actors.store.database import Db
from workrail_actors.store.pulls import PullRecord, linked_items
from workrail_actors.store.runs import Run, RunState

# The reason of a round that was ended because the rounds together had reached their cap.
OUT_OF_BUDGET = "follow_up_cap"
_ROUNDING_USD = 1e-9


@dataclass(frozen=True, slots=True)
class History:
    """What has been done about a pull request so far."""

    rounds: int
    automatic_rounds: int
    spent_usd: float
    used_up_usd: float  # also counts what a round had left when its cap stopped it
    handled: frozenset[str]  # causes that may start no round again
    answered: frozenset[str]  # those of them whose round succeeded
    mentions: Mapping[str, bool]  # by comment id, whether a guest or a bot wrote it
    last_push_at: float | None  # of our commit on top of this head, if there is one


def unfinished(db: Db, pull: PullRecord) -> list[Run]:
    """The runs that work on the pull request, or are about to, as one on its issue is."""
    rows = db.execute(
        """SELECT * FROM runs WHERE item IN (?, (SELECT item FROM runs WHERE id = ?))
           AND trigger_id = ? AND ended_at IS NULL AND depth = 0
           UNION SELECT runs.* FROM checkouts JOIN runs ON id = run_id
           WHERE branch = ? AND ended_at IS NULL""",
        [pull.item, pull.run_id, pull.trigger_id, pull.branch],
    )
    return [runs.from_row(row) for row in rows]


def spent_usd(db: Db, pull: PullRecord) -> float:
    query = """SELECT total(cost_usd) FROM checkouts JOIN runs ON id = run_id
               WHERE branch = ? AND item = ?"""
    return float(db.execute(query, [pull.branch, pull.item]).fetchone()[0])


def used_up_usd(db: Db, pull: PullRecord, stopped: Iterable[Run]) -> float:
    """What the rounds have spent, and the rest of a `stopped` one's cap, which pays for no call."""
    rest = max([0, *(run.max_cost_usd - run.cost_usd for run in stopped)])
    return spent_usd(db, pull) + rest + _ROUNDING_USD


def is_automatic(db: Db, pull: PullRecord, run_id: str) -> bool:
    query = "SELECT 1 FROM rounds WHERE item = ? AND run_id = ? AND automatic"
    return bool(db.execute(query, [pull.item, run_id]).fetchone())


def history(db: Db, pull: PullRecord, head: str) -> History:
    query = "SELECT automatic FROM rounds WHERE item = ?"
    automatic = [row[0] for row in db.execute(query, [pull.item])]
    # A cause is open again if its round ran out of money, or lost a race with a person's push.
    causes = db.execute(
        """SELECT key, runs.state FROM pull_causes LEFT JOIN runs ON runs.id = run_id
           WHERE pull_causes.item = ? AND runs.reason IS NOT ? AND NOT EXISTS (
               SELECT 1 FROM deliveries JOIN checkouts USING (run_id)
               WHERE run_id = runs.id AND runs.state = 'error' AND kind = 'push'
               AND deliveries.state = 'failed' AND coalesce(merge_head, start) != ?)""",
        [pull.item, OUT_OF_BUDGET, head],
    ).fetchall()
    query = "SELECT comment_id, by_guest FROM pull_mentions WHERE item = ?"
    mentions = {id_: bool(by_guest) for id_, by_guest in db.execute(query, [pull.item])}
    query = """SELECT max(delivered_at) FROM checkouts JOIN deliveries USING (run_id)
               WHERE branch = ? AND coalesce(merge_head, start) = ? AND kind = 'push'"""
    last_push_at = db.execute(query, [pull.branch, head]).fetchone()[0]
    query = """SELECT runs.* FROM rounds JOIN runs ON id = run_id WHERE rounds.item = ?
               AND reason = ? ORDER BY seq DESC LIMIT 1"""
    capped = map(runs.from_row, db.execute(query, [pull.item, OUT_OF_BUDGET]))
    return History(
        rounds=len(automatic),
        automatic_rounds=sum(automatic),
        spent_usd=spent_usd(db, pull),
        used_up_usd=used_up_usd(db, pull, capped),
        handled=frozenset(key for key, _ in causes),
        answered=frozenset(key for key, state in causes if state == RunState.SUCCESS),
        mentions=mentions,
        last_push_at=last_push_at,
    )


def run_ids(db: Db, pull: PullRecord) -> list[str]:
    """The runs that have worked on the pull request, oldest first."""
    query = "SELECT id FROM checkouts JOIN runs ON id = run_id WHERE branch = ? ORDER BY seq"
    return [row[0] for row in db.execute(query, [pull.branch])]


def add(db: Db, pull: PullRecord, run_id: str, *, automatic: bool) -> None:
    db.execute("INSERT OR IGNORE INTO rounds VALUES (?, ?, ?)", [pull.item, run_id, automatic])


def add_retry(db: Db, run_id: str, retry_id: str) -> None:
    """A retry is a round that a person asked for. It takes over the failed one's causes."""
    query = "INSERT OR IGNORE INTO rounds SELECT item, ?, false FROM rounds WHERE run_id = ?"
    db.execute(query, [retry_id, run_id])
    db.execute("UPDATE pull_causes SET run_id = ? WHERE run_id = ?", [retry_id, run_id])


def mark_handled(db: Db, pull: PullRecord, keys: Iterable[str], run_id: str | None) -> None:
    rows = [[pull.item, key, run_id] for key in keys]
    db.executemany("INSERT OR REPLACE INTO pull_causes VALUES (?, ?, ?)", rows)


def drop_mentions(db: Db, trigger_id: str, item: str) -> None:
    """Forget those that wait on this pull request, or on the pull requests of this issue."""
    rows = [[key] for key in (item, *linked_items(db, trigger_id, item))]
    db.executemany("DELETE FROM pull_mentions WHERE item = ?", rows)


def add_mention(db: Db, item: str, comment_id: str, *, by_guest: bool) -> None:
    db.execute("INSERT OR IGNORE INTO pull_mentions VALUES (?, ?, ?)", [item, comment_id, by_guest])


def add_told_mention(db: Db, run_id: str, comment_id: str, *, by_guest: bool) -> None:
    """A mention that a round got as a message is one of its causes, and is redone with it."""
    for (item,) in db.execute("SELECT item FROM rounds WHERE run_id = ?", [run_id]).fetchall():
        add_mention(db, item, comment_id, by_guest=by_guest)
        row = [item, f"comment:{comment_id}", run_id]
        db.execute("INSERT OR REPLACE INTO pull_causes VALUES (?, ?, ?)", row)


def is_overtaken(db: Db, run_id: str) -> bool:
    """Whether its push has failed and the branch has moved, so that it can never be pushed."""
    query = """SELECT 1 FROM checkouts AS c JOIN deliveries AS d USING (run_id)
               JOIN pulls USING (branch) WHERE c.run_id = ? AND kind = 'push'
               AND d.state = 'failed' AND head NOT IN (coalesce(merge_head, start), commit_id)"""
    return bool(db.execute(query, [run_id]).fetchone())
