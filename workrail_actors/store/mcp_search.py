"""Indexed look-ups of MCP runs, for resume_session. Each returns the `seq` of a few runs."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence

from workrail_actors.store.database import Db, insert
from workrail_actors.store.run_search import fts_phrase

# How many runs one look-up returns. It bounds the cost of a search, however many runs there are.
MAX_RUNS = 20
_MAX_LONGER_WORDS = 32
# How many goals and notes are indexed together. Until then, a search reads their runs directly.
BATCH_SIZE = 32


def count_runs(db: Db, repository: str | None) -> int:
    query = "SELECT coalesce(sum(runs), 0) FROM mcp_run_counts WHERE ? IS NULL OR repository = ?"
    return _integers(db, query, repository, repository)[0]


def words_of_run(db: Db, seq: int) -> str:
    """The words of a run's goal and notes, with a space on each side of each."""
    return "".join(row[0] for row in db.execute("SELECT words FROM mcp_words WHERE run = ?", [seq]))


def add_words(db: Db, seq: int, words: Sequence[str]) -> None:
    """Make a run searchable by these words."""
    if words:
        insert(db, "mcp_new_words", {"run": seq, "words": f" {' '.join(words)} "})
        if _integers(db, "SELECT count(*) FROM mcp_new_words")[0] >= BATCH_SIZE:
            _index_new_words(db)


def _index_new_words(db: Db) -> None:
    query = """SELECT run, group_concat(words, ''), (SELECT words FROM mcp_search WHERE rowid = run)
               FROM mcp_new_words GROUP BY run ORDER BY run"""
    vocabulary: dict[str, None] = {}
    for seq, waiting, indexed in db.execute(query).fetchall():
        known = set(indexed.split())
        if new := dict.fromkeys(word for word in waiting.split() if word not in known):
            vocabulary |= new
            update = "UPDATE mcp_search SET words = words || ? WHERE rowid = ?"
            db.execute(update, [f" {' '.join(new)} ", seq])
    query = "INSERT OR IGNORE INTO mcp_vocabulary SELECT value FROM json_each(?)"
    db.execute(query, [json.dumps([*vocabulary])])
    db.execute("DELETE FROM mcp_new_words")


def with_new_words(db: Db) -> list[int]:
    """The runs that have words which are not indexed yet."""
    return _integers(db, "SELECT DISTINCT run FROM mcp_new_words")


def with_id(db: Db, name: str) -> list[int]:
    return _integers(db, "SELECT seq FROM mcp_runs WHERE session_id = ? OR run_id = ?", name, name)


def words_containing(db: Db, part: str) -> list[str]:
    """Some of the indexed words that have `part` in them. It needs at least three characters."""
    query = "SELECT word FROM mcp_word_parts(?) ORDER BY rowid DESC LIMIT ?"
    return [word for (word,) in db.execute(query, [fts_phrase(part), _MAX_LONGER_WORDS])]


def with_words(db: Db, groups: Iterable[Iterable[str]], repository: str) -> Iterator[int]:
    """The newest runs that have a word of every group: in any repository, and in this one."""
    wanted = " AND ".join(f"({' OR '.join(map(fts_phrase, group))})" for group in groups)
    yield from (anywhere := _newest(db, wanted))
    if len(anywhere) == MAX_RUNS:
        yield from _newest(db, f'{wanted} AND "@{os.fsencode(repository).hex()}"')


def workflow_ids(db: Db) -> Iterator[str]:
    # One seek for each id. DISTINCT would read an entry for each run.
    query, last = "SELECT min(workflow_id) FROM mcp_runs WHERE workflow_id > ?", ""
    while last := db.execute(query, [last]).fetchone()[0]:
        yield last


def of_workflow(db: Db, workflow_id: str) -> list[int]:
    return _latest(db, "workflow_id = ?", workflow_id)


def on_commit(db: Db, head_sha: str) -> list[int]:
    return _latest(db, "head_sha = ?", head_sha)


def on_branch(db: Db, branch: str) -> Iterator[int]:
    """Runs whose branch is this one, a prefix of it, or a longer name that starts with it."""
    for end in range(1, len(branch) + 1):
        yield from _latest(db, "branch = ?", branch[:end])
    query = "SELECT seq FROM mcp_runs WHERE branch > ? AND branch < ? LIMIT ?"
    yield from _integers(db, query, branch, f"{branch}\U0010ffff", MAX_RUNS)


def recently_active(db: Db, repository: str) -> Iterator[int]:
    yield from _latest(db, "repository = ? AND step_id NOT NULL", repository)
    yield from _latest(db, "repository = ?", repository)
    yield from _latest(db, "true")


def _newest(db: Db, match: str) -> list[int]:
    query = "SELECT rowid FROM mcp_search(?) ORDER BY rowid DESC LIMIT ?"
    return _integers(db, query, match, MAX_RUNS)


def _latest(db: Db, where: str, *values: str) -> list[int]:
    query = f"SELECT seq FROM mcp_runs WHERE {where} ORDER BY updated_at DESC LIMIT ?"
    return _integers(db, query, *values, MAX_RUNS)


def _integers(db: Db, query: str, *values: object) -> list[int]:
    return [row[0] for row in db.execute(query, values)]
