"""The clones of runs: where each began, and what was made in it. The table is `checkouts`."""

from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Literal

from workrail_actors.settings import record_path
from workrail_actors.store.database import Db

Fate = Literal["removed", "kept"]


@dataclass(frozen=True, slots=True)
class CloneRecord:
    """A root run's clone: where it is, what it started from, and what was committed."""

    run_id: str
    folder: str
    repository: str  # the user's checkout; empty if the trigger has none
    base_branch: str
    base: str
    start: str
    branch: str | None
    previous_id: str | None = None
    tree: str | None = None
    commit_id: str | None = None
    fate: Fate | None = None
    source_json: str | None = None  # a `Source`
    merge_head: str | None = None  # set if `start` is an unresolved merge of `base` into this
    fixed_paths: bool = False  # see `WorkspaceSpec`

    @property
    def path(self) -> Path:
        return Path(self.folder)

    @property
    def record_path(self) -> Path:
        return record_path(self.path.parents[1], self.run_id)

    @property
    def continues_pull(self) -> bool:
        """Whether it works on the branch of a pull request that an earlier run opened."""
        return bool(self.branch and not self.previous_id and not self.branch.endswith(self.run_id))

    def continued_by(self, run_id: str) -> "CloneRecord":
        folder, start = str(self.path.with_name(run_id)), self.commit_id or self.start
        return CloneRecord(
            run_id,
            folder,
            self.repository,
            self.base_branch,
            self.base,
            start,
            self.branch,
            self.run_id,
        )


@dataclass(frozen=True, slots=True)
class Proposal:
    """The commits, from `base` to `head`, that a run starts with or reviews."""

    base_branch: str
    base: str
    head: str
    mirror: str | None = None  # where the commits are, if not in the run's own history


def add(db: Db, clone: CloneRecord) -> None:
    db.execute(
        "INSERT INTO checkouts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(clone)
    )
    if clone.start != clone.base:
        add_proposal(db, clone.run_id, Proposal(clone.base_branch, clone.base, clone.start))


def add_proposal(db: Db, run_id: str, proposed: Proposal) -> None:
    db.execute("INSERT INTO proposals VALUES (?, ?, ?, ?, ?)", [run_id, *astuple(proposed)])


def proposal(db: Db, run_id: str) -> Proposal | None:
    query = "SELECT base_branch, base, head, mirror FROM proposals WHERE run_id = ?"
    row = db.execute(query, [run_id]).fetchone()
    return Proposal(*row) if row else None


def get(db: Db, run_id: str) -> CloneRecord | None:
    row = db.execute("SELECT * FROM checkouts WHERE run_id = ?", [run_id]).fetchone()
    return CloneRecord(**row) if row else None


def is_our_branch(db: Db, branch: str) -> bool:
    return bool(db.execute("SELECT 1 FROM checkouts WHERE branch = ?", [branch]).fetchone())


def is_being_pushed(db: Db, branch: str) -> bool:
    query = """SELECT 1 FROM deliveries JOIN checkouts USING (run_id)
               WHERE state IN ('pending', 'sending') AND kind = 'push' AND branch = ?"""
    return bool(db.execute(query, [branch]).fetchone())


def set_source(db: Db, run_id: str, source: str) -> None:
    db.execute("UPDATE checkouts SET source_json = ? WHERE run_id = ?", [source, run_id])


def set_fixed_paths(db: Db, run_id: str, fixed: bool) -> None:
    db.execute("UPDATE checkouts SET fixed_paths = ? WHERE run_id = ?", [fixed, run_id])


def set_branch(db: Db, run_id: str, branch: str) -> None:
    db.execute("UPDATE checkouts SET branch = ? WHERE run_id = ?", [branch, run_id])


def set_tree(db: Db, run_id: str, tree: str | None) -> None:
    db.execute("UPDATE checkouts SET tree = ? WHERE run_id = ?", [tree, run_id])


def set_commit(db: Db, run_id: str, commit_id: str) -> None:
    db.execute("UPDATE checkouts SET commit_id = ? WHERE run_id = ?", [commit_id, run_id])


def set_diff(db: Db, run_id: str, text: str) -> None:
    db.execute("INSERT OR REPLACE INTO diffs VALUES (?, ?)", [run_id, text])


def diff(db: Db, run_id: str) -> str | None:
    """The change as the run last submitted it; or, for a review, the change under review."""
    row = db.execute("SELECT body FROM diffs WHERE run_id = ?", [run_id]).fetchone()
    return row["body"] if row else None


def past_retention(db: Db, ended_before: float) -> list[CloneRecord]:
    """List old clones, except those that an unfinished chained run may still have to copy."""
    rows = db.execute(
        """SELECT checkouts.* FROM checkouts CROSS JOIN runs ON runs.id = run_id
           WHERE fate IS NULL AND ended_at < ? AND run_id NOT IN (
               SELECT previous_id FROM checkouts CROSS JOIN runs ON runs.id = run_id
               WHERE fate IS NULL AND previous_id IS NOT NULL AND ended_at IS NULL)""",
        [ended_before],
    )
    return [CloneRecord(**row) for row in rows]


def set_fate(db: Db, run_id: str, fate: Fate | None) -> None:
    db.execute("UPDATE checkouts SET fate = ? WHERE run_id = ?", [fate, run_id])
    if fate == "removed":
        db.execute("DELETE FROM diffs WHERE run_id = ?", [run_id])
