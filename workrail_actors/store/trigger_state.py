"""What a trigger remembers: its progress, known items, forge webhooks and its own pushes."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass

from workrail_actors.clock import DAY_S
from workrail_actors.domain.items import Hint, ItemKind, ItemMemory
from workrail_actors.store.database import Db

# How long closed items and our own pushes are remembered.
MEMORY_S = 90 * DAY_S


@dataclass(frozen=True, slots=True)
class TriggerState:
    """The progress of a polling or scheduled trigger."""

    trigger_id: str
    subject: str | None  # identifies the source; if it changes, the state is reset
    started_at: float
    cursor: float | None = None  # None until a poll has been completed
    polled_at: float | None = None  # when the last complete poll was
    error: str | None = None  # why the last poll failed, if it did
    quota: int | None = None  # requests left in the forge's rate limit


def load(db: Db, trigger_id: str) -> TriggerState | None:
    row = db.execute("SELECT * FROM watches WHERE trigger_id = ?", [trigger_id]).fetchone()
    return TriggerState(**row) if row else None


def save(db: Db, state: TriggerState) -> None:
    db.execute("INSERT OR REPLACE INTO watches VALUES (?, ?, ?, ?, ?, ?, ?)", astuple(state))


def reset(db: Db, state: TriggerState) -> None:
    db.execute("DELETE FROM seen_items WHERE trigger_id = ?", [state.trigger_id])
    save(db, state)


def restart_schedule(db: Db, state: TriggerState) -> None:
    """Reset a schedule. Ticks that a wrong clock fired early are forgotten, and so fire on time."""
    reset(db, state)
    db.execute(
        """DELETE FROM dedupe_keys WHERE scope = ? AND key GLOB 'tick:*'
           AND CAST(substr(key, 6) AS REAL) > ?""",
        [state.trigger_id, state.started_at],
    )


def set_error(db: Db, trigger_id: str, error: str) -> None:
    db.execute("UPDATE watches SET error = ? WHERE trigger_id = ?", [error, trigger_id])


def item_memory(db: Db, trigger_id: str, kind: ItemKind, number: int) -> ItemMemory | None:
    query = "SELECT body FROM seen_items WHERE trigger_id = ? AND kind = ? AND number = ?"
    row = db.execute(query, [trigger_id, kind, number]).fetchone()
    return ItemMemory.model_validate_json(row["body"]) if row else None


def save_item_memories(
    db: Db, trigger_id: str, kind: ItemKind, items: Iterable[tuple[int, ItemMemory]]
) -> None:
    rows = [
        (trigger_id, kind, number, item.model_dump_json(), None if item.look.open else item.read_at)
        for number, item in items
    ]
    db.executemany("INSERT OR REPLACE INTO seen_items VALUES (?, ?, ?, ?, ?)", rows)


def prune_closed_items(db: Db, trigger_id: str, cursor: float) -> None:
    query = "DELETE FROM seen_items WHERE trigger_id = ? AND closed_at < ?"
    db.execute(query, [trigger_id, cursor - MEMORY_S])


def add_hint(db: Db, trigger_id: str, hint: Hint) -> None:
    """Store a forge's webhook until the trigger's Poller handles it."""
    query = "INSERT INTO hints (trigger_id, head, body) VALUES (?, ?, ?)"
    db.execute(query, [trigger_id, hint.head, hint.model_dump_json()])


def hints(db: Db, trigger_id: str) -> dict[int, Hint]:
    rows = db.execute("SELECT seq, body FROM hints WHERE trigger_id = ? ORDER BY seq", [trigger_id])
    return {seq: Hint.model_validate_json(body) for seq, body in rows}


def push_hints(db: Db, trigger_id: str, head: str) -> list[Hint]:
    query = "SELECT body FROM hints WHERE trigger_id = ? AND head = ?"
    return [Hint.model_validate_json(body) for (body,) in db.execute(query, [trigger_id, head])]


def drop_hints(db: Db, seqs: Iterable[int]) -> None:
    db.executemany("DELETE FROM hints WHERE seq = ?", [[seq] for seq in seqs])


def record_push(db: Db, sha: str, trigger_id: str, now: float) -> None:
    """Record our own commit. Call it before pushing, so that no trigger fires on that commit."""
    db.execute("INSERT OR IGNORE INTO own_pushes VALUES (?, ?, ?)", [sha, trigger_id, now])
    # Pruned here and not on a timer, so that the latest push stays for `has_pushed`.
    query = "DELETE FROM own_pushes WHERE trigger_id = ? AND at < ?"
    db.execute(query, [trigger_id, now - MEMORY_S])


def pushed_by_us(db: Db, sha: str) -> bool:
    return db.execute("SELECT 1 FROM own_pushes WHERE sha = ?", [sha]).fetchone() is not None


def has_pushed(db: Db, trigger_id: str) -> bool:
    query = "SELECT 1 FROM own_pushes WHERE trigger_id = ?"
    return db.execute(query, [trigger_id]).fetchone() is not None


def has_unstarted_run(db: Db, trigger_id: str) -> bool:
    query = """SELECT 1 FROM runs WHERE trigger_id = ? AND ended_at IS NULL AND depth = 0
               AND state = 'queued' AND started_at IS NULL"""
    return db.execute(query, [trigger_id]).fetchone() is not None
