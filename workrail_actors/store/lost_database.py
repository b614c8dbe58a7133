"""Noticing that the database stands in for a lost one, of which there is a copy."""

import shlex
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from workrail_actors.errors import UserError
from workrail_actors.store import copies, restores, runs
from workrail_actors.store.database import RESCUED, Db
from workrail_actors.store.file import connect, prepare


class _Lineage(NamedTuple):
    installed_at: float
    restored_at: float


def require_none_lost(database: Path) -> None:
    """Raise UserError if a daemon that went on would forget runs, deliveries and spending.

    Any command makes a missing database anew, so it is not enough that the file exists.
    """
    rescued = [*database.parent.glob(f"{RESCUED}*.sqlite3")]
    daily = [*copies.folder_of(database).glob("daily-*.sqlite3")]
    if not (rescued or daily):
        return
    prepare(database)
    unrestored = []
    with suppress(sqlite3.Error), closing(connect(database)) as db:  # damage is reported later
        ours = _lineage(db)
        for copy in *rescued, *daily:
            theirs = _lineage_of_copy(copy)
            if not theirs or theirs.restored_at < ours.restored_at:
                continue
            if copy in rescued or theirs.installed_at != ours.installed_at:
                unrestored.append(copy)
    if unrestored:
        newest = max(unrestored, key=lambda copy: copy.stat().st_mtime)
        raise UserError(
            f"{database} was deleted or replaced. Going on would forget its runs, and could "
            f"deliver their work again. Restore it: worktrain restore {shlex.quote(str(newest))}\n"
            f"To go on without that data, move away: {shlex.join(sorted(map(str, unrestored)))}"
        )


def _lineage(db: Db) -> _Lineage:
    return _Lineage(runs.installed_at(db), restores.last_at(db))


def _lineage_of_copy(copy: Path) -> _Lineage | None:
    """None if it cannot be read, and so could not be restored."""
    address = f"{copy.absolute().as_uri()}?immutable=1"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as db:
        return _lineage(db)
    return None
