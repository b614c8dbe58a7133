"""What start, continue and resume answer with, and its JSON form."""

from dataclasses import dataclass, replace
from typing import Literal

from workrail_actors.mcp.envelope import Json, present
from workrail_actors.mcp.places import Findings
from workrail_actors.mcp.ranking import REASONS, Match
from workrail_actors.store.mcp_runs import McpRunRecord
from workrail_actors.text import one_line, paragraphs
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.engine import Assessed, Blocker
from workrail_actors.workflows.render import StepView, render_rules

PROTOCOL = (
    "You get one step at a time. Do it in full, then call `continue_workflow` with its token to "
    "get the next, until the workflow is complete. Your notes are the run's memory: if you lose "
    "your place, `resume_session` brings them back."
)


@dataclass(frozen=True, slots=True)
class Shown:
    """Where a run stands, as the agent is to be told."""

    run: McpRunRecord
    workflow: Workflow
    step: StepView | None  # None once the run is complete, and then the tokens are not given out
    continue_token: str
    checkpoint_token: str
    findings: Findings
    occasion: Literal["start", "advance", "resume"] = "advance"
    recovery: str = ""
    drift: tuple[tuple[str, str, str], ...] = ()
    warnings: tuple[str, ...] = ()
    stale_roots: tuple[str, ...] = ()

    def with_notice(self, notice: str) -> "Shown":
        notices = (*self.findings.notices, notice)
        return replace(self, findings=replace(self.findings, notices=notices))

    @property
    def prompt(self) -> str:
        rules = "" if self.occasion == "advance" else render_rules(self.workflow)
        return paragraphs(self.step.prompt, rules, self.recovery) if self.step else ""

    @property
    def retryable(self) -> bool:
        return all(blocker.retryable for blocker in self.findings.blockers)

    def json(self) -> Json:
        kind = "blocked" if self.findings.blockers else "ok"
        assessments = [_assessment(item) for item in self.findings.assessments]
        drift = [
            {"code": "BINDING_DRIFT", "slotId": slot, "pinnedValue": pinned, "currentValue": now}
            for slot, pinned, now in self.drift
        ]
        return {
            **present(kind=self.occasion != "start" and kind),
            **self._position(),
            **(self._block() if self.findings.blockers else {}),
            **present(
                stepContext=present(assessments=assessments),
                references=self.occasion != "advance" and references(self.workflow),
                warnings=[*self.warnings, *drift],
                staleRoots=self.stale_roots,
                notices=self.findings.notices,
                protocol=self.occasion == "start" and PROTOCOL,
            ),
        }

    def _position(self) -> Json:
        step = self.step
        always = {
            "isComplete": step is None,
            "preferences": {"autonomy": "guided", "riskPolicy": "conservative"},
        }
        if step is None:
            return always | {"pending": None, "nextIntent": "complete", "nextCall": None}
        intent = "perform_pending_then_continue"
        if self.occasion == "resume":
            intent = "rehydrate_only"
        elif step.needs_confirmation:
            intent = "await_user_confirmation"
        tier = step.model_tier or self.run.model_tier or self.workflow.model_tier
        return always | {
            "continueToken": self.continue_token,
            "checkpointToken": self.checkpoint_token,
            "pending": {"stepId": step.step_id, "title": step.title, "prompt": self.prompt}
            | present(agentRole=step.agent_role, modelTier=tier),
            "nextIntent": intent,
            "nextCall": next_call(self.continue_token) if self.retryable else None,
        }

    def _block(self) -> Json:
        blockers = self.findings.blockers
        issues = [issue for blocker in blockers for issue in blocker.issues]
        fixes = [blocker.suggested_fix for blocker in blockers if blocker.issues]
        followups = (
            {"title": blocker.message, "guidance": blocker.suggested_fix}
            for blocker in blockers
            if blocker.code == "ASSESSMENT_FOLLOWUP_REQUIRED"
        )
        return {
            "blockers": {"blockers": [_blocker(blocker) for blocker in blockers]},
            "retryable": self.retryable,
        } | present(
            retryContinueToken=self.retryable and self.continue_token,
            validation=issues and {"issues": issues, "suggestions": fixes},
            assessmentFollowup=next(followups, None),
        )


@dataclass(frozen=True, slots=True)
class Candidate:
    match: Match
    resume_token: str
    snippet: str

    def json(self) -> Json:
        run, reasons = self.match.run, self.match.reasons
        return {
            "sessionId": run.session_id,
            "runId": run.run_id,
            "workflowId": run.workflow_id,
            "sessionTitle": one_line(run.goal, 200),
            "gitBranch": run.branch,
            "resumeToken": self.resume_token,
            "snippet": self.snippet,
            "confidence": self.match.confidence,
            "matchExplanation": f"{'; '.join(map(REASONS.__getitem__, reasons)).capitalize()}.",
            "pendingStepId": run.step_id,
            "isComplete": run.step_id is None,
            "lastModifiedMs": int(run.updated_at * 1000),
            "whyMatched": reasons,
            "nextCall": next_call(self.resume_token, intent="rehydrate"),
        }


@dataclass(frozen=True, slots=True)
class Candidates:
    best: tuple[Candidate, ...]
    total: int

    def json(self) -> Json:
        return {"candidates": [item.json() for item in self.best], "totalEligible": self.total}


def next_call(token: str, **params: str) -> Json:
    return {"tool": "continue_workflow", "params": {"continueToken": token, **params}}


def references(workflow: Workflow) -> list[Json]:
    return [
        item.declared.model_dump(by_alias=True)
        | {"status": "resolved" if item.path else "unresolved"}
        | present(resolvedPath=item.path)
        for item in workflow.references
    ]


def _blocker(blocker: Blocker) -> Json:
    fields = {"code": blocker.code, "pointer": blocker.pointer, "message": blocker.message}
    return fields | present(suggestedFix=blocker.suggested_fix)


def _assessment(assessed: Assessed) -> Json:
    return {
        "assessmentId": assessed.assessment_id,
        "dimensions": [
            {"dimensionId": item.dimension_id, "level": item.level}
            | present(rationale=item.rationale)
            for item in assessed.dimensions
        ],
        "normalizationNotes": assessed.normalization_notes,
    }
