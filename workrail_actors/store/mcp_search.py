"""Indexed look-ups of MCP runs, for resume_session. Each returns the `seq` of a few runs."""

import json
import os
from collections.abc import Iterable, Iterator

from workrail_actors.store.database import Db

# How many runs one look-up returns. It bounds the cost of a search, however many runs there are.
MAX_RUNS = 20
_MAX_LONGER_WORDS = 32


def count_runs(db: Db, repository: str | None) -> int:
    if repository is None:
        return _integers(db, "SELECT count(*) FROM mcp_runs")[0]
    return _integers(db, "SELECT count(*) FROM mcp_runs WHERE repository = ?", repository)[0]


def words_of_run(db: Db, seq: int) -> str:
    """The words of a run's goal and notes, with a space on each side of each."""
    return str(db.execute("SELECT words FROM mcp_search WHERE rowid = ?", [seq]).fetchone()[0])


def add_words(db: Db, seq: int, words: Iterable[str]) -> None:
    """Index the words that the run does not have yet."""
    known = set(words_of_run(db, seq).split())
    if new := [word for word in words if word not in known]:
        vocabulary = "INSERT OR IGNORE INTO mcp_vocabulary SELECT value FROM json_each(?)"
        db.execute(vocabulary, [json.dumps(new)])
        db.execute("INSERT INTO mcp_words VALUES (?, ?)", [seq, f" {' '.join(new)} "])


def with_id(db: Db, name: str) -> list[int]:
    return _integers(db, "SELECT seq FROM mcp_runs WHERE session_id = ? OR run_id = ?", name, name)


def words_containing(db: Db, part: str) -> list[str]:
    """Some of the indexed words that have `part` in them. It needs at least three characters."""
    query = "SELECT word FROM mcp_word_parts(?) ORDER BY rowid DESC LIMIT ?"
    return [word for (word,) in db.execute(query, [_quoted(part), _MAX_LONGER_WORDS])]


def with_words(db: Db, groups: Iterable[Iterable[str]], repository: str) -> Iterator[int]:
    """The newest runs that have a word of every group: in any repository, and in this one."""
    wanted = " AND ".join(f"({' OR '.join(map(_quoted, group))})" for group in groups)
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


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
