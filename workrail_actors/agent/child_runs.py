"""Child runs, which the `spawn_agent` tool starts. A child is an ordinary request with a parent.

Each call runs twice. The first time, it queues the children and parks the parent. When they have
all ended, it finds them again by their dedupe keys and returns their results.
"""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.run_tools import ChildRequest, SpawnAgentTool
from workrail_actors.cancel import Cancelled
from workrail_actors.domain.request import Request
from workrail_actors.store import intake, progress, runs, transcripts, usage_totals
from workrail_actors.store.database import Db
from workrail_actors.store.runs import Parked, ParkReason, Run, RunState
from workrail_actors.text import counted, head_and_tail
from workrail_actors.workspace.tools.base import ToolResult

NOTES_LIMIT = 16_000
ARTIFACTS_LIMIT = 16_000


def spawn_agent(
    call: SpawnAgentTool,
    call_id: str,
    parent: Request,
    workspace: Path,
    journal: Journal,
    ctx: AgentContext,
) -> ToolResult | Parked:
    """Start the children and park the parent, or return their results if they have ended."""
    run, wanted = journal.run, call.agents or (call,)
    if refusal := _refusal(wanted, run, parent, workspace):
        return ToolResult(f"No agent was started. {refusal}", is_error=True)
    key = f"{run.id}:{journal.state.conversation}:{journal.state.step_began_at}:{call_id}"
    requests = [_request(child, run, parent, f"{key}:{n}") for n, child in enumerate(wanted)]

    def require_running(db: Db) -> None:
        if runs.get(db, run.id).state is not RunState.RUNNING:
            raise Cancelled  # it was just killed, and new children would be left running

    children = []
    for admission in journal.persist(partial(ctx.submit, *requests, before=require_running)):
        assert not isinstance(admission, intake.QueueFull)  # children are exempt from queue limits
        children.append(admission.run)
    if any(child.ended_at is None for child in children):
        return Parked(ParkReason.CHILDREN, f"Waiting for {counted(len(children), 'child run')}.")
    # The children ran in parallel, so the parent is charged the time of the slowest.
    journal.stage(lambda db: usage_totals.add_time(db, run.id, max(c.active_s for c in children)))
    with ctx.store.reading() as db:
        results = [_result(db, child) for child in children]
    kind = "parallel" if call.agents else "single"
    answer = {"kind": kind, **({"results": results} if call.agents else results[0])}
    return ToolResult(json.dumps(answer, ensure_ascii=False))


def _refusal(
    children: Sequence[ChildRequest], run: Run, parent: Request, workspace: Path
) -> str | None:
    limit = parent.settings.agent_config.max_subagent_depth
    if run.depth >= limit:
        return f"Agents may be nested {limit} deep, and this one is the deepest. Do the work here."
    for child in children:
        path = child.workspace_path
        if "\0" in path or not Path(os.path.realpath(workspace / path)).is_relative_to(workspace):
            return f"{path!r} is outside this workspace. Leave workspacePath out."
    return None


def _request(child: ChildRequest, run: Run, parent: Request, key: str) -> Request:
    allowed = parent.allowed_tools
    if child.allowed_tools is not None:
        allowed = tuple(name for name in child.allowed_tools if allowed is None or name in allowed)
    return Request(
        trigger_id=parent.trigger_id,
        workflow_id=child.workflow_id,
        goal=child.goal,
        context=child.context,
        origin=parent.origin,
        material=parent.material,
        # The workspace is set up already, and only the root run has to pass the checks.
        settings=parent.settings.model_copy(update={"setup": (), "checks": ()}),
        dedupe_key=key,
        parent_id=run.id,
        model_tier=child.agent_config.model_tier if child.agent_config else None,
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
