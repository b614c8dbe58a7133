from contextlib import closing
from pathlib import Path

from workrail_actors.domain.request import Request
from workrail_actors.domain.run_settings import RunSettings
from workrail_actors.store import intake, lifecycle, runs
from workrail_actors.store.file import MIGRATIONS, connect
from workrail_actors.store.runs import Ended, RunState

SETTINGS = RunSettings(workspace_path=Path("/w"))


def database():
    db = connect(":memory:")

    for path in sorted(MIGRATIONS.glob("*.sql")):
        db.executescript(path.read_text())
    return closing(db)


def accept(db, **fields):
    return intake.accept(db, Request(workflow_id="w", goal="g", settings=SETTINGS, **fields), 0).run


def test_a_run_has_one_outcome():
    with database() as db:
        run = accept(db)

        first = lifecycle.end(db, run.id, Ended(RunState.KILLED, "killed"), 1)
        second = lifecycle.end(db, run.id, Ended(RunState.SUCCESS, "end_turn"), 2)

        assert (len(first), second, runs.get(db, run.id).state) == (1, [], "killed")
