"""The replies of the run tools, their JSON form, and the error that any tool can return."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from workrail_actors.mcp.search import REASONS, SearchMatch
from workrail_actors.store.mcp_runs import McpRunRecord
from workrail_actors.text import one_line, paragraphs
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.render import StepView, render_rules
from workrail_actors.workflows.submissions import Assessed, Blocker

JsonDict = dict[str, Any]
ErrorCode = Literal[
    "INTERNAL_ERROR",
    "NOT_FOUND",
    "PRECONDITION_FAILED",
    "SESSION_NOT_HEALTHY",
    "TOKEN_BAD_SIGNATURE",
    "TOKEN_INVALID_FORMAT",
    "TOKEN_SCOPE_MISMATCH",
    "TOKEN_UNKNOWN_NODE",
    "VALIDATION_ERROR",
]


class Failure(Exception):
    """A failed tool call. `body` is the JSON that the client gets."""

    def __init__(
        self,
        code: ErrorCode,
        message: str,
        suggestion: str,
        *,
        retry_after_ms: int | None = None,
        **details: object,
    ) -> None:
        super().__init__(message)
        retry: JsonDict = {"kind": "not_retryable"}
        if retry_after_ms:
            retry = {"kind": "retryable_after_ms", "afterMs": retry_after_ms}
        self.body: JsonDict = {
            "code": code,
            "message": message,
            "retry": retry,
            "details": {"suggestion": suggestion, **details},
        }


def non_empty(**fields: object) -> JsonDict:
    """The fields whose values are not empty or false."""
    return {name: value for name, value in fields.items() if value}


PROTOCOL = (
    "You get one step at a time. Do it in full, then call `continue_workflow` with its token to "
    "get the next, until the workflow is complete. Your notes are the run's memory: if you lose "
    "your place, `resume_session` brings them back."
)


@dataclass(frozen=True, slots=True)
class StepFeedback:
    """The engine's feedback on a submission. It is stored, so that a replay repeats it."""

    blockers: tuple[Blocker, ...] = ()
    assessments: tuple[Assessed, ...] = ()
    notices: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class StepReply:
    """The reply to start_workflow or continue_workflow: the current step and its tokens."""

    run: McpRunRecord
    workflow: Workflow
    step: StepView | None  # None once the run is complete; the tokens are then left out
    continue_token: str
    checkpoint_token: str
    feedback: StepFeedback
    occasion: Literal["start", "advance", "resume"] = "advance"
    recovery: str = ""
    drift: tuple[tuple[str, str, str], ...] = ()
    warnings: tuple[str, ...] = ()
    stale_roots: tuple[str, ...] = ()

    def with_notice(self, notice: str) -> "StepReply":
        notices = (*self.feedback.notices, notice)
        return replace(self, feedback=replace(self.feedback, notices=notices))

    @property
    def prompt(self) -> str:
        rules = "" if self.occasion == "advance" else render_rules(self.workflow)
        return paragraphs(self.step.prompt, rules, self.recovery) if self.step else ""

    @property
    def retryable(self) -> bool:
        return all(blocker.retryable for blocker in self.feedback.blockers)

    def json(self) -> JsonDict:
        kind = "blocked" if self.feedback.blockers else "ok"
        assessments = [_assessment(item) for item in self.feedback.assessments]
        drift = [
            {"code": "BINDING_DRIFT", "slotId": slot, "pinnedValue": pinned, "currentValue": now}
            for slot, pinned, now in self.drift
        ]
        return {
            **({} if self.occasion == "start" else {"kind": kind}),
            **self._position(),
            **(self._blocked_fields() if self.feedback.blockers else {}),
            **non_empty(
                recovery=None if self.step else self.recovery,
                stepContext=non_empty(assessments=assessments),
                references=None if self.occasion == "advance" else references_json(self.workflow),
                warnings=[*self.warnings, *drift],
                staleRoots=self.stale_roots,
                notices=self.feedback.notices,
                protocol=PROTOCOL if self.occasion == "start" else None,
            ),
        }

    def _position(self) -> JsonDict:
        step = self.step
        common = {
            "isComplete": step is None,
            "preferences": {"autonomy": "guided", "riskPolicy": "conservative"},
        }
        if step is None:
            return common | {"pending": None, "nextIntent": "complete", "nextCall": None}
        intent = "perform_pending_then_continue"
        if self.occasion == "resume":
            intent = "rehydrate_only"
        elif step.needs_confirmation:
            intent = "await_user_confirmation"
        tier = step.model_tier or self.run.model_tier or self.workflow.model_tier
        return common | {
            "continueToken": self.continue_token,
            "checkpointToken": self.checkpoint_token,
            "pending": {"stepId": step.step_id, "title": step.title, "prompt": self.prompt}
            | non_empty(agentRole=step.agent_role, modelTier=tier),
            "nextIntent": intent,
            "nextCall": next_call(self.continue_token) if self.retryable else None,
        }

    def _blocked_fields(self) -> JsonDict:
        blockers = self.feedback.blockers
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
        } | non_empty(
            retryContinueToken=self.continue_token if self.retryable else None,
            validation={"issues": issues, "suggestions": fixes} if issues else None,
            assessmentFollowup=next(followups, None),
        )


@dataclass(frozen=True, slots=True)
class ResumeCandidate:
    """A branch of a run that resume_session offers. `match.run` has that branch's position."""

    match: SearchMatch
    resume_token: str
    snippet: str
    is_latest_branch: bool

    @property
    def explanation(self) -> str:
        reasons = "; ".join(REASONS[reason] for reason in self.match.reasons)
        text = f"Not a match, but {reasons}." if self.match.is_miss else f"{reasons.capitalize()}."
        return text if self.is_latest_branch else f"{text} This is an earlier branch of the run."

    def json(self) -> JsonDict:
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
            "matchExplanation": self.explanation,
            "pendingStepId": run.step_id,
            "isComplete": run.step_id is None,
            "lastModifiedMs": int(run.updated_at * 1000),
            "whyMatched": reasons,
            "nextCall": next_call(self.resume_token, intent="rehydrate"),
        }


@dataclass(frozen=True, slots=True)
class ResumeReply:
    """The reply to resume_session: the best matches, and how many runs were searched."""

    best: tuple[ResumeCandidate, ...]
    total: int

    @property
    def notice(self) -> str:
        if self.best and self.best[0].match.is_miss:
            return "Nothing matches the search. These are only recent runs."
        return ""

    def json(self) -> JsonDict:
        found = {"candidates": [item.json() for item in self.best], "totalEligible": self.total}
        return non_empty(notice=self.notice) | found


def next_call(token: str, **params: str) -> JsonDict:
    """The continue_workflow call that the client should make next."""
    return {"tool": "continue_workflow", "params": {"continueToken": token, **params}}


def references_json(workflow: Workflow) -> list[JsonDict]:
    return [
        item.declared.model_dump(by_alias=True)
        | {"status": "resolved" if item.path else "unresolved"}
        | non_empty(resolvedPath=item.path)
        for item in workflow.references
    ]


def _blocker(blocker: Blocker) -> JsonDict:
    fields = {"code": blocker.code, "pointer": blocker.pointer, "message": blocker.message}
    return fields | non_empty(suggestedFix=blocker.suggested_fix)


def _assessment(assessed: Assessed) -> JsonDict:
    return {
        "assessmentId": assessed.assessment_id,
        "dimensions": [
            {"dimensionId": item.dimension_id, "level": item.level}
            | non_empty(rationale=item.rationale)
            for item in assessed.dimensions
        ],
        "normalizationNotes": assessed.normalization_notes,
    }
