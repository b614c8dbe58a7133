"""The pull requests that runs have opened, and what has become of them."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from workrail_actors.store.database import Db, insert

if TYPE_CHECKING:  # these load pydantic, which would double the time that `status` takes
    from workrail_actors.domain.pulls import JobState, PullState, ReviewState
    from workrail_actors.domain.request import Request


@dataclass(frozen=True, slots=True)
class PullRecord:
    """A row of `pulls`."""

    item: str
    run_id: str
    trigger_id: str
    repository: str
    number: int
    url: str
    branch: str
    requester: str | None
    opened_at: float
    state: "PullState" = "open"
    ended_at: float | None = None
    head: str | None = None
    ci: "JobState | None" = None
    review: "ReviewState | None" = None
    conflicts: bool = False
    edited: bool = False


def _select(db: Db, condition: str, *values: object) -> list[PullRecord]:
    # The plus sign keeps SQLite from reading the whole table in that order, to save a sort.
    rows = db.execute(f"SELECT * FROM pulls WHERE {condition} ORDER BY +opened_at", values)
    return [PullRecord(**row) for row in rows]


def get(db: Db, item: str) -> PullRecord | None:
    return next(iter(_select(db, "item = ?", item)), None)


def still_open(db: Db, trigger_id: str | None = None) -> list[PullRecord]:
    if trigger_id is None:
        return _select(db, "state = 'open'")
    return _select(db, "state = 'open' AND trigger_id = ?", trigger_id)


def of_run(db: Db, run_id: str) -> PullRecord | None:
    """The pull request that the run opened, or works on."""
    found = _select(db, "branch = (SELECT branch FROM checkouts WHERE run_id = ?)", run_id)
    return found[-1] if found else None


def branches_for(db: Db, issue: str | None) -> set[str]:
    """The branches of the pull requests that the runs on an issue have worked on."""
    query = """SELECT branch FROM runs CROSS JOIN checkouts ON checkouts.run_id = id
               JOIN pulls USING (branch) WHERE runs.item = ? AND parent_id IS NULL"""
    return {row[0] for row in db.execute(query, [issue])}


def linked_items(db: Db, trigger_id: str | None, item: str | None) -> list[str]:
    """The trigger's pull requests for an issue, or the issue of such a pull request."""
    rows = db.execute(
        """SELECT runs.item FROM pulls CROSS JOIN runs ON id = run_id
           WHERE pulls.trigger_id = ?1 AND pulls.item = ?2 AND runs.item IS NOT NULL
           UNION SELECT pulls.item FROM runs CROSS JOIN pulls ON id = run_id
           WHERE pulls.trigger_id = ?1 AND runs.item = ?2 AND parent_id IS NULL""",
        [trigger_id, item],
    )
    return [row[0] for row in rows]


def forgotten(db: Db, trigger_id: str) -> dict[str, str]:
    """The branches of pull requests that a run has continued, and no known run has opened.

    That happens after a restore from backup. Each branch comes with its earliest run's id.
    """
    rows = db.execute(
        """SELECT branch, id, min(seq) FROM checkouts INDEXED BY continuing_checkouts
           CROSS JOIN runs ON id = run_id
           WHERE trigger_id = ? AND item IS NOT NULL AND previous_id IS NULL
           AND substr(branch, -length(run_id)) != run_id
           AND substr(branch, -36) NOT IN (SELECT id FROM runs)
           AND branch NOT IN (SELECT branch FROM pulls) GROUP BY branch""",
        [trigger_id],
    )
    return {branch: run_id for branch, run_id, _ in rows}


def add_pull(db: Db, pull: PullRecord) -> None:
    if not get(db, pull.item):
        insert(db, "pulls", asdict(pull))


def update(db: Db, pull: PullRecord) -> None:
    db.execute(
        """UPDATE pulls SET state = :state, ended_at = :ended_at, head = :head, ci = :ci,
           review = :review, conflicts = :conflicts, edited = :edited WHERE item = :item""",
        asdict(pull),
    )


def reopen(db: Db, trigger_id: str, number: int) -> None:
    """Watch a closed pull request again."""
    query = """UPDATE pulls SET state = 'open', ended_at = NULL
               WHERE trigger_id = ? AND number = ? AND state = 'closed'"""
    db.execute(query, [trigger_id, number])


def has_foreign_commit(db: Db, pull: PullRecord, head: str) -> bool:
    """Whether anything but our own commits lies between the first run's start and `head`."""
    query = "SELECT run_id, commit_id, coalesce(merge_head, start) FROM checkouts WHERE branch = ?"
    rows = db.execute(query, [pull.branch]).fetchall()
    parents = {commit: start for _, commit, start in rows}
    while head in parents:
        head = parents.pop(head)
    return not any(start == head for run_id, _, start in rows if run_id == pull.run_id)


def add_attempt(db: Db, run_id: str, request: "Request") -> None:
    """Note a new run, if it is meant to lead to a pull request."""
    if request.settings.auto_open_pr and not request.parent_id:
        origin = request.origin
        repository = origin.repository if origin else request.location
        row = [run_id, repository, origin and origin.actor]
        db.execute("INSERT INTO pull_attempts VALUES (?, ?, ?)", row)
