"""Finding runs by a part of the goal or the start of the id, with SQLite's FTS5.

Matches are read lazily, newest first, so a page of them costs the same however many runs there are.
"""

import heapq
from collections.abc import Iterator
from itertools import groupby, product

from workrail_actors.store.database import Db
from workrail_actors.store.runs import Run

INDEXED_CHARACTERS = 100_000
_TRIGRAM = 3
# A row of `run_goals` has the root's seq in the high bits of its rowid, and the run's in the low.
_SEQ_BITS = 32
_ROWID = f"(rank << {_SEQ_BITS}) + seq"


def add(db: Db, run: Run, goal: str) -> None:
    row = [(run.rank << _SEQ_BITS) + run.seq, goal[:INDEXED_CHARACTERS]]
    db.execute("INSERT INTO run_goals (rowid, goal) VALUES (?, ?)", row)


def shorten_to_excerpt(db: Db, run_id: str) -> None:
    rowid, excerpt = db.execute(
        f"SELECT {_ROWID}, goal FROM runs WHERE id = ?", [run_id]
    ).fetchone()
    db.execute("UPDATE run_goals SET goal = ?1 WHERE rowid = ?2 AND goal != ?1", [excerpt, rowid])


def roots(db: Db, text: str) -> Iterator[int]:
    """The `seq` of each root run that matches, or has a descendant that does."""
    by_goal = (rowid >> _SEQ_BITS for rowid in _containing(db, "run_goals", text))
    return _merged(by_goal, _with_id(db, "rank", "runs", "id", text))


def mcp_runs(db: Db, text: str) -> Iterator[int]:
    """The `seq` of each MCP run that matches."""
    by_id = _with_id(db, "seq", "mcp_runs", "session_id", text)
    return _merged(_containing(db, "mcp_goals", text), by_id)


def matches(db: Db, run: Run, text: str) -> bool:
    """Whether this run itself matches."""
    condition, values = _condition("run_goals", text)
    query = f"SELECT 1 FROM run_goals WHERE ({condition}) AND rowid = ?"
    found = db.execute(query, [*values, (run.rank << _SEQ_BITS) + run.seq]).fetchone()
    return bool(found) or run.id.startswith(text.lower())


def fts_phrase(text: str) -> str:
    """Quote text, so that FTS5 reads no operator in it."""
    return '"' + text.replace('"', '""') + '"'


def _containing(db: Db, table: str, text: str) -> Iterator[int]:
    condition, values = _condition(table, text)
    rows = db.execute(f"SELECT rowid FROM {table} WHERE {condition} ORDER BY rowid DESC", values)
    return (row[0] for row in rows)


def _condition(table: str, text: str) -> tuple[str, list[str]]:
    text = text.replace("\0", " ")  # it would end the query
    if len(text) >= _TRIGRAM:
        return f"{table} MATCH ?", [fts_phrase(text)]
    # Too short for the index, so goals are read. SQLite's own lower() knows only ASCII.
    spellings = [*map("".join, product(*({each.lower(), each.upper()} for each in text)))]
    return " OR ".join(["instr(goal, ?)"] * len(spellings)), spellings


def _with_id(db: Db, result: str, table: str, column: str, prefix: str) -> Iterator[int]:
    # The plus sign keeps SQLite from reading the whole table in that order, to save a sort.
    query = f"""SELECT {result} FROM {table} WHERE {column} >= ?1 AND {column} < ?1 || '~'
                ORDER BY +{result} DESC"""
    return (row[0] for row in db.execute(query, [prefix.lower()]))


def _merged(*descending: Iterator[int]) -> Iterator[int]:
    return (seq for seq, _ in groupby(heapq.merge(*descending, reverse=True)))
