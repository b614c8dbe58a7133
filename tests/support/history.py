"""Creating past runs directly through the store, without a daemon."""

from workrail_actors.domain.request import Request
from workrail_actors.domain.run_settings import RunSettings
from workrail_actors.store import intake, lifecycle, runs
from workrail_actors.store.file import connect, prepare
from workrail_actors.store.runs import Ended, Parked


def open_db(site):
    prepare(site.settings.database)
    connection = connect(site.settings.database)
    site.cleanup.callback(connection.close)
    return connection


def add_run(db, goal="A goal", at=0.0, then=None, settings=None, **fields):
    """Add a queued run. Pass a `Parked` or `Ended` as `then` to park or end it."""
    settings = RunSettings(workspace_path="/project", **settings or {})
    request = Request(**{"workflow_id": "two-steps"} | fields, goal=goal, settings=settings)
    run_id = intake.accept(db, request, at).run.id
    match then:
        case Ended():
            lifecycle.end(db, run_id, then, at)
        case Parked():
            db.execute("UPDATE runs SET state = 'running' WHERE id = ?", [run_id])
            lifecycle.park(db, run_id, then)
    return runs.get(db, run_id)
