"""Taking turns: which queued runs are ready to start, and which parked run the others wait for.

Runs on one item go strictly in order, and so do a trigger's runs on an issue and on its pull
request. A run whose item is free is in line for its lane, which one run holds at a time. `ready`
and `aside` are stored and indexed, so finding the next run costs the same however long the lane is.
"""

import os

from workrail_actors.store import pulls, runs
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Aside, ParkReason, Run, RunState

# Any other cause, such as an outage, would stop the next run too, so the order is kept.
_WAITS_FOR_OPERATOR = (
    ParkReason.COST_CAP,
    ParkReason.APPROVAL,
    ParkReason.QUESTION,
    ParkReason.CHILDREN,
)


def of_folder(folder: os.PathLike[str]) -> str:
    """The lane of the runs that work in place in this folder. Any other lane is a trigger's id."""
    return os.path.realpath(folder)


def is_folder(lane: str) -> bool:
    return "/" in lane  # a trigger's id has none


def join(db: Db, run: Run) -> None:
    """Put a new run in line, unless it has to wait for its item."""
    _set_aside(db, run, "item" if _ahead_on_item(db, run) else None)


def leave(db: Db, run: Run) -> None:
    """Let the next runs go, once this one has ended or given up its lane."""
    for item in run.item, *_linked_items(db, run):
        first = _first_on_item(db, item)
        if first and first.aside == "item" and not _ahead_on_item(db, first):
            _set_aside(db, first, None)
    if run.lane:
        _pass_on(db, run.lane)


def reconsider(db: Db, root_id: str) -> None:
    """Take a family out of line while it waits only for the operator, and put it back afterwards.

    One that works in place keeps its lane, as its unfinished work is in the folder.
    """
    root = runs.get(db, root_id)
    if not root.lane or is_folder(root.lane) or root.aside == "item" or root.ended_at is not None:
        return
    waits = all(
        member.state is RunState.PARKED and member.reason in _WAITS_FOR_OPERATOR
        for member in runs.family(db, root)
        if member.ended_at is None
    )
    if waits != (root.aside == "operator"):
        _set_aside(db, root, "operator" if waits else None)


def parked_ahead(db: Db, run: Run) -> Run | None:
    """The parked run that this one waits for, directly or behind another. None if there is none."""
    root = runs.get(db, run.root_id)
    if run.ended_at is not None or root.ready or root.aside == "operator":
        return None
    ahead = _ahead_on_item(db, root) if root.aside else _first_in_line(db, root.lane, True)
    if not ahead:
        return None
    return parked_ahead(db, ahead) or (ahead if ahead.state is RunState.PARKED else None)


def _set_aside(db: Db, run: Run, aside: Aside | None) -> None:
    db.execute("UPDATE runs SET aside = ? WHERE seq = ?", [aside, run.seq])
    _set_ready(db, run, not (aside or run.lane))
    if run.lane:
        _pass_on(db, run.lane)


def _pass_on(db: Db, lane: str) -> None:
    """Give the lane to the oldest run in line, unless its holder has started."""
    if not (first := _first_in_line(db, lane, False)):
        return
    if holder := _first_in_line(db, lane, True):
        started = holder.state is not RunState.QUEUED or holder.started_at is not None
        if started or holder.seq < first.seq:
            return
        _set_ready(db, holder, False)
    _set_ready(db, first, True)


def _set_ready(db: Db, run: Run, ready: bool) -> None:
    rows = [[ready, member.seq] for member in runs.family(db, run)]
    db.executemany("UPDATE runs SET ready = ? WHERE seq = ?", rows)


def _linked_items(db: Db, run: Run) -> list[str]:
    return pulls.linked_items(db, run.trigger_id, run.item) if run.item else []


def _ahead_on_item(db: Db, run: Run) -> Run | None:
    """The oldest run that has to end before this one starts."""
    firsts = [_first_on_item(db, run.item)]
    for item in _linked_items(db, run):
        firsts.append(_oldest(db, "item = ? AND trigger_id = ?", item, run.trigger_id))
    earlier = (first for first in firsts if first and first.seq < run.seq)
    return min(earlier, key=lambda first: first.seq, default=None)


def _first_on_item(db: Db, item: str | None) -> Run | None:
    return _oldest(db, "item = ?", item) if item else None


def _first_in_line(db: Db, lane: str | None, ready: bool) -> Run | None:
    return _oldest(db, "lane = ? AND ready = ? AND aside IS NULL", lane, ready)


def _oldest(db: Db, condition: str, *values: object) -> Run | None:
    query = f"SELECT * FROM runs WHERE {condition} AND ended_at IS NULL ORDER BY seq LIMIT 1"
    row = db.execute(query, values).fetchone()
    return runs.from_row(row) if row else None
