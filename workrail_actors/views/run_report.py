"""One run, whole, as the operator is shown it."""

import json
from dataclasses import dataclass

from workrail_actors.store import checkouts, deliveries, orders, progress, runs
from workrail_actors.store.checkouts import Checkout
from workrail_actors.store.database import Db
from workrail_actors.store.deliveries import Delivery
from workrail_actors.store.orders import Approval
from workrail_actors.store.progress import CheckRecord, StepRecord
from workrail_actors.store.runs import Run
from workrail_actors.views.advice import Advice, advise


@dataclass(frozen=True, slots=True)
class RunReport:
    run: Run
    goal: str  # whole; the run's row has only its start
    sandbox_off: bool
    steps: tuple[StepRecord, ...]
    checks: tuple[CheckRecord, ...]
    approvals: tuple[Approval, ...]
    checkout: Checkout | None
    deliveries: tuple[Delivery, ...]
    descendants: tuple[Run, ...]  # each after its parent
    advice: Advice | None


def report(db: Db, run: Run) -> RunReport:
    # Not as a Request: importing its models would double the time that `status` takes.
    row = db.execute("SELECT body FROM requests WHERE run_id = ?", [run.id]).fetchone()
    request = json.loads(row["body"])
    descendants = tuple(runs.family(db, run)[1:])
    return RunReport(
        run,
        request["goal"],
        request["settings"]["sandbox"]["off"],
        tuple(progress.steps(db, run.id)),
        tuple(progress.checks(db, run.id)),
        tuple(orders.approvals(db, run.id)),
        checkouts.get(db, run.root_id),
        tuple(deliveries.of_run(db, run.id)),
        descendants,
        advise(run, descendants),
    )
