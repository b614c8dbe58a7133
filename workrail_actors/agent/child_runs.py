"""The `spawn_agent` tool. A child is an ordinary request with a parent.

The call is made twice: it first queues the children and parks the parent, and once they have all
ended it finds them again by their dedupe keys and reports on them.
"""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.run_tools import ChildRequest, ChildRequests
from workrail_actors.cancel import Cancelled
from workrail_actors.domain.request import Request
from workrail_actors.store import intake, progress, runs, spending, transcripts
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Parked, ParkReason, Run, RunState
from workrail_actors.store.transcripts import ContentBlock
from workrail_actors.text import head_and_tail
from workrail_actors.workspace.tools.base import ToolResult

NOTES_LIMIT = 16_000
ARTIFACTS_LIMIT = 16_000


def spawn_agent(
    call: ContentBlock, parent: Request, workspace: Path, journal: Journal, ctx: AgentContext
) -> ToolResult | Parked:
    run, arguments = journal.run, call["input"]
    many = arguments.get("agents") is not None
    orders = ChildRequests.model_validate(arguments if many else {"agents": [arguments]}).agents
    if refusal := _refusal(orders, run, parent, workspace):
        return ToolResult(f"No agent was started. {refusal}", is_error=True)
    key = f"{run.id}:{journal.state.conversation}:{journal.state.step_began_at}:{call['id']}"
    requests = [_request(order, run, parent, f"{key}:{n}") for n, order in enumerate(orders)]

    def require_running(db: Db) -> None:
        if runs.get(db, run.id).state is not RunState.RUNNING:
            raise Cancelled  # killed just now: nothing would end its children

    children = []
    for admission in journal.persist(partial(ctx.submit, *requests, before=require_running)):
        assert not isinstance(admission, intake.QueueFull)  # queue limits bind no child
        children.append(admission.run)
    if any(child.ended_at is None for child in children):
        return Parked(ParkReason.CHILDREN, f"It waits for {len(children)} child run(s).")
    # They worked side by side, so the longest is what the parent waited for.
    journal.stage(lambda db: spending.add_time(db, run.id, max(c.active_s for c in children)))
    with ctx.store.reading() as db:
        results = [_result(db, child) for child in children]
    answer = {"kind": "parallel", "results": results} if many else {"kind": "single", **results[0]}
    return ToolResult(json.dumps(answer, ensure_ascii=False))


def _refusal(
    orders: Sequence[ChildRequest], run: Run, parent: Request, workspace: Path
) -> str | None:
    limit = parent.settings.agent_config.max_subagent_depth
    if run.depth >= limit:
        return f"Agents may be nested {limit} deep, and this one is the deepest. Do the work here."
    for order in orders:
        path = order.workspace_path
        if "\0" in path or not Path(os.path.realpath(workspace / path)).is_relative_to(workspace):
            return f"{path!r} is outside this workspace. Leave workspacePath out."
    return None


def _request(order: ChildRequest, run: Run, parent: Request, key: str) -> Request:
    allowed = parent.allowed_tools
    if order.allowed_tools is not None:
        allowed = tuple(name for name in order.allowed_tools if allowed is None or name in allowed)
    return Request(
        trigger_id=parent.trigger_id,
        workflow_id=order.workflow_id,
        goal=order.goal,
        context=order.context,
        origin=parent.origin,
        material=parent.material,
        # The workspace is set up already, and it is the root that has to pass the checks.
        settings=parent.settings.model_copy(update={"setup": (), "checks": ()}),
        dedupe_key=key,
        parent_id=run.id,
        model_tier=order.agent_config.model_tier if order.agent_config else None,
        allowed_tools=allowed,
    )


def _result(db: Db, child: Run) -> Mapping[str, Any]:
    steps = progress.steps(db, child.id)
    notes = progress.last_notes(steps)
    if child.state is not RunState.SUCCESS:
        notes = f"{child.detail}\n\n{notes}".strip()
    result: dict[str, Any] = {
        "childSessionId": child.id,
        "outcome": RunState.ERROR if child.state is RunState.KILLED else child.state,
        "notes": head_and_tail(notes, NOTES_LIMIT),
    }
    if artifacts := [artifact for step in steps for artifact in step.artifacts]:
        text = json.dumps(artifacts, ensure_ascii=False)
        fits = len(text) <= ARTIFACTS_LIMIT
        result["artifacts"] = artifacts if fits else [head_and_tail(text, ARTIFACTS_LIMIT)]
    if issues := transcripts.loop_state(db, child.id).issues:
        result["issueSummaries"] = issues
    return result
