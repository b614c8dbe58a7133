"""Checking a restored database and fitting it to this machine; and when that was last done."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from workrail_actors.domain.delivery_settings import is_branch_name
from workrail_actors.store.clones import CloneRecord
from workrail_actors.store.database import Db
from workrail_actors.text import map_strings

_FOLDER_COLUMNS = (
    ("runs", "workspace"),
    ("runs", "lane"),
    ("checkouts", "repository"),
    ("pull_attempts", "repository"),
    ("mcp_runs", "workspace"),
    ("mcp_runs", "repository"),
)


def add(db: Db, now: float) -> None:
    db.execute("INSERT INTO restores VALUES (?)", [now])


def last_at(db: Db) -> float:
    """When the database was last restored. 0 if it never was."""
    return float(db.execute("SELECT coalesce(max(at), 0) FROM restores").fetchone()[0])


def check(db: Db, expected: Db, run_id: re.Pattern[str], object_id: re.Pattern[str]) -> None:
    """Raise ValueError unless the database is whole, and has the schema of `expected`.

    Values that become paths, refs or git's arguments must also have their usual shape.
    """
    if (problem := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise ValueError(" ".join(problem.split()))
    if differences := _schema(db) ^ _schema(expected):
        raise ValueError(f"the definition of {min(differences)[0]} is not WorkTrain's")
    if orphan := db.execute("PRAGMA foreign_key_check").fetchone():
        raise ValueError(f"a row of {orphan[0]} refers to nothing")
    for pattern, table, columns in (
        (run_id, "runs", "id, root_id"),
        (object_id, "checkouts", "base, start, tree, commit_id, merge_head"),
        (object_id, "proposals", "base, head"),
    ):
        for row in db.execute(f"SELECT {columns} FROM {table}"):
            if not all(value is None or pattern.fullmatch(value) for value in row):
                raise ValueError(f"a row of {table} has an invalid id")
    for names in db.execute("SELECT base_branch, coalesce(branch, base_branch) FROM checkouts"):
        if not all(map(is_branch_name, names)):
            raise ValueError("a row of checkouts has an invalid branch")
    query = """SELECT 1 FROM backups
               WHERE json_extract(body, '$.ref') IS NOT 'refs/worktrain/before/' || run_id"""
    if db.execute(query).fetchone():
        raise ValueError("a row of backups names a ref that is not WorkTrain's")


def _schema(db: Db) -> set[tuple[str, str]]:
    """Each table with its columns, and each trigger and view with its SQL."""
    query = """SELECT name, iif(type = 'table', (SELECT group_concat(name) FROM (
                   SELECT name FROM pragma_table_info(m.name) ORDER BY name)), sql)
               FROM sqlite_master AS m WHERE type != 'index' AND name NOT LIKE 'sqlite%'"""
    return {(name, definition) for name, definition in db.execute(query)}


def move_folders(db: Db, moves: Mapping[str, str]) -> None:
    """Rewrite the stored paths at or below each key of `moves`. The longest match applies."""
    prefixes = {old.rstrip("/"): new.rstrip("/") for old, new in moves.items() if old.strip("/")}
    longest_first = sorted(prefixes, key=len, reverse=True)

    def moved(text: str) -> str:
        old = next((old for old in longest_first if f"{text}/".startswith(f"{old}/")), None)
        return prefixes[old] + text.removeprefix(old) if old else text

    def moved_json(text: str, *keys: str) -> str:
        body = json.loads(text)
        return json.dumps(body | map_strings({key: body.get(key) for key in keys}, moved))

    if all(old == new for old, new in prefixes.items()):
        return
    db.create_function("moved", 1, moved)
    db.create_function("moved_json", -1, moved_json)
    for table, name in _FOLDER_COLUMNS:
        db.execute(f"UPDATE {table} SET {name} = moved({name}) WHERE {name} IS NOT NULL")
    db.execute("UPDATE requests SET body = moved_json(body, 'settings', 'lane')")
    db.execute("UPDATE backups SET body = moved_json(body, 'top', 'git_dir', 'common_dir')")
    db.execute(
        """UPDATE mcp_search SET repository = (
               SELECT '@' || hex(repository) FROM mcp_runs WHERE seq = mcp_search.rowid)"""
    )
    db.execute("DELETE FROM mcp_run_counts")
    db.execute("INSERT INTO mcp_run_counts SELECT repository, count(*) FROM mcp_runs GROUP BY 1")


def move_clones(
    db: Db, folder: Path, moved_mirror: Callable[[str], str], moved_source: Callable[[str], str]
) -> None:
    """Put every clone in `folder`, wherever it was: the Janitor deletes what these rows name."""
    db.create_function("moved_mirror", 1, moved_mirror)
    db.create_function("moved_source", 1, moved_source)
    db.execute("UPDATE checkouts SET folder = ? || '/' || run_id", [str(folder)])
    db.execute(
        "UPDATE checkouts SET source_json = moved_source(source_json) WHERE source_json NOT NULL"
    )
    db.execute("UPDATE proposals SET mirror = moved_mirror(mirror) WHERE mirror NOT NULL")


def renew_secrets(db: Db) -> None:
    """Make a new key for MCP tokens if there is none, and sign every user out.

    A user may have been removed since, or have had a token replaced.
    """
    db.execute("UPDATE mcp_key SET secret = randomblob(32) WHERE length(secret) < 32")
    db.execute(
        "UPDATE users SET id = lower(hex(randomblob(8))), token_hash = NULL, ticket_hash = NULL"
    )


def unpruned_clones(db: Db) -> list[CloneRecord]:
    rows = db.execute("SELECT * FROM checkouts WHERE fate IS NOT 'removed'")
    return [CloneRecord(**row) for row in rows]


def forget_files(db: Db, run_id: str) -> None:
    """Note that the run has no clone or record here. Its diff stays, as part of its history."""
    db.execute("UPDATE checkouts SET fate = 'removed' WHERE run_id = ?", [run_id])


def mark_conversations(db: Db) -> None:
    """Have each unfinished run start a new conversation: the old one names other paths."""
    db.execute(
        """UPDATE bookmarks SET body = json_set(body, '$.restored', json('true'), '$.cached_at', 0)
           WHERE json_extract(body, '$.conversation')
           AND run_id IN (SELECT id FROM runs WHERE ended_at IS NULL)"""
    )
