"""Correcting what was stored while the machine's clock was far ahead."""

from workrail_actors.clock import DAY_S, JUMP_S, utc_day
from workrail_actors.store import runs
from workrail_actors.store.database import Db
from workrail_actors.store.usage_totals import ADD_TO_DAY

# No wait is meant to be this long: the longest is until midnight.
_LONGEST_WAIT_S = 2 * DAY_S


def pull_back(db: Db, now: float) -> None:
    """Make due whatever waits for a time that is too far off, and count future spending today."""
    if now < runs.installed_at(db) - _LONGEST_WAIT_S:
        return  # it is the clock that is behind, as after a boot with no battery
    times = [now, now + _LONGEST_WAIT_S]
    db.execute("UPDATE runs SET resume_at = ? WHERE resume_at > ?", times)
    query = """UPDATE deliveries SET due_at = ?, arriving_until = 0
               WHERE state = 'pending' AND due_at > ?"""
    db.execute(query, times)
    days = [utc_day(now), utc_day(now + JUMP_S)]
    db.execute(
        f"""INSERT INTO spend SELECT ?1, cost_usd, input_tokens, output_tokens, cache_read_tokens,
                                     cache_write_tokens FROM spend WHERE day > ?2 {ADD_TO_DAY}""",
        days,
    )
    db.execute("DELETE FROM spend WHERE day > ?", days[1:])
