"""What triggers store: polling progress, known items, forge webhooks, own pushes and decisions."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from typing import Literal

from workrail_actors.clock import DAY_S
from workrail_actors.domain.items import Hint, ItemKind, ItemMemory
from workrail_actors.store.database import Db

# How long closed items and our own pushes are remembered.
MEMORY_S = 90 * DAY_S
DecisionOutcome = Literal["fired", "skipped", "waiting", "ordered", "refused"]
_DECISION_COLUMNS = "trigger_id, kind, number, at, outcome, reason, run_id, guest"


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


@dataclass(frozen=True, slots=True)
class DecisionRecord:
    """Whether a trigger fired, and why. `kind` and `number` name the item, if there is one."""

    trigger_id: str
    kind: ItemKind | None
    number: int | None
    at: float
    outcome: DecisionOutcome
    reason: str
    run_id: str | None = None
    guest: str | None = None


def record_decision(db: Db, decision: DecisionRecord) -> bool:
    """Store a decision. Return False, storing nothing, if it repeats the item's last one."""
    if decision.number and not decision.run_id:
        last = recent_decisions(db, decision.trigger_id, decision.number, limit=1)
        if last and (last[0].kind, last[0].reason) == (decision.kind, decision.reason):
            return False
    query = f"INSERT INTO decisions ({_DECISION_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    db.execute(query, astuple(decision))
    return True


def record_refusal(db: Db, trigger_id: str, reason: str, now: float) -> None:
    """Store why a webhook was refused, in place of any earlier refusal for that reason."""
    query = "DELETE FROM decisions WHERE trigger_id = ? AND outcome = 'refused' AND reason = ?"
    db.execute(query, [trigger_id, reason])
    record_decision(db, DecisionRecord(trigger_id, None, None, now, "refused", reason))


def recent_decisions(
    db: Db, trigger_id: str, number: int | None, limit: int, text: str = "", offset: int = 0
) -> list[DecisionRecord]:
    """List a trigger's decisions, newest first: on one item, or on all if `number` is None.

    With `text`, only those that have it in their reason, as their outcome, or to start a run's id.
    """
    which = (
        "ORDER BY at DESC, seq DESC" if number is None else "AND number = :number ORDER BY seq DESC"
    )
    matches = """instr(lower(reason), lower(:text))
                 OR lower(:text) IN (outcome, substr(run_id, 1, length(:text)))"""
    query = f"""SELECT {_DECISION_COLUMNS} FROM decisions WHERE trigger_id = :trigger
                AND (:text = '' OR {matches}) {which} LIMIT :limit OFFSET :offset"""
    values = {
        "trigger": trigger_id,
        "number": number,
        "text": text,
        "limit": limit,
        "offset": offset,
    }
    return [DecisionRecord(*row) for row in db.execute(query, values)]


def guest_runs(db: Db, trigger_id: str, since: float) -> dict[str, int]:
    """Count recent runs by login, for users whom only a wildcard in allowAuthors lets in."""
    query = """SELECT guest, count(*) FROM decisions
               WHERE trigger_id = ? AND at > ? AND guest IS NOT NULL GROUP BY guest"""
    return dict(map(tuple, db.execute(query, [trigger_id, since])))


def prune_decisions(db: Db, trigger_id: str, now: float, retention_days: float) -> None:
    # Keep at least a day, because `guest_runs` counts over one.
    before = now - max(retention_days, 1) * DAY_S
    db.execute("DELETE FROM decisions WHERE trigger_id = ? AND at < ?", [trigger_id, before])
