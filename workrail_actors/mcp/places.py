"""A stored node, read back as the engine's values."""

import json
from dataclasses import asdict, dataclass, replace
from functools import lru_cache

from pydantic import TypeAdapter

from workrail_actors.mcp.envelope import Failure
from workrail_actors.mcp.ranking import searchable
from workrail_actors.store import mcp_runs, progress
from workrail_actors.store.database import Database, Db
from workrail_actors.store.mcp_runs import Arrival, McpRunRecord, Node
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.engine import Assessed, Blocked, Blocker, Moved, State
from workrail_actors.workflows.render import StepView, render_step

_MOST_WORKFLOWS = 64


@dataclass(frozen=True, slots=True)
class Findings:
    """What the engine made of an answer. It is stored, so that a replay says the same."""

    blockers: tuple[Blocker, ...] = ()
    assessments: tuple[Assessed, ...] = ()
    notices: tuple[str, ...] = ()


_FINDINGS = TypeAdapter(Findings)


@dataclass(frozen=True, slots=True)
class Place:
    run: McpRunRecord
    node: Node
    workflow: Workflow
    state: State
    findings: Findings

    @property
    def step(self) -> StepView | None:
        return _pending(self.workflow, self.state)


def _pending(workflow: Workflow, state: State) -> StepView | None:
    return render_step(workflow, state, unattended=False) if state.pending else None


def arrival(workflow: Workflow, result: Moved | Blocked, text: str, *, first: bool) -> Arrival:
    """The engine's result as it is stored. `text` is what the run can then be found by."""
    if isinstance(result, Blocked):
        findings = Findings(result.blockers)
    else:
        findings = Findings((), result.assessments, result.notices)
    step = _pending(workflow, result.state)
    return Arrival(
        outcome="blocked" if findings.blockers else "started" if first else "advanced",
        state=replace(result.state, context={}).to_json(),
        context=json.dumps(result.state.context, ensure_ascii=False),
        findings=json.dumps(asdict(findings)),
        step_id=step.step_id if step else None,
        step_title=step.title if step else None,
        words=searchable(text),
    )


class Places:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Parsing costs as much as the workflow is long, and a step must not.
        self._pinned = lru_cache(_MOST_WORKFLOWS)(self._read_pinned)

    def at(self, db: Db, node_id: int) -> Place:
        node = mcp_runs.node(db, node_id)
        if node is None:
            message = "The token's run is not in this data directory."
            raise Failure("TOKEN_UNKNOWN_NODE", message, "Call resume_session, or start again.")
        return self.of(mcp_runs.run(db, node.run), node)

    def of(self, run: McpRunRecord, node: Node, workflow: Workflow | None = None) -> Place:
        try:
            state = replace(State.from_json(node.state), context=json.loads(node.context))
            findings = _FINDINGS.validate_json(node.findings)
            return Place(run, node, workflow or self._pinned(run.workflow_hash), state, findings)
        except (ValueError, TypeError, KeyError) as error:
            message = f"The stored data of {run.session_id} is damaged."
            raise Failure("SESSION_NOT_HEALTHY", message, "Start the workflow again.") from error

    def _read_pinned(self, workflow_hash: str) -> Workflow:
        with self._database.reading() as db:
            if not progress.is_pinned(db, workflow_hash):
                message = "The copy of the workflow that this run started with is gone."
                raise Failure("PRECONDITION_FAILED", message, "Start the workflow again.")
            return Workflow.from_json(progress.pinned(db, workflow_hash))
