"""Replies as text. Clients parse the stepId comment and the fenced token, so those are fixed."""

from datetime import UTC, datetime

from workrail_actors.mcp.replies import PROTOCOL, JsonDict, ResumeCandidate, ResumeReply, StepReply
from workrail_actors.text import one_line, paragraphs
from workrail_actors.workflows.prompts import bullets
from workrail_actors.workflows.render import StepView, render_references
from workrail_actors.workflows.submissions import Blocker
from workrail_actors.workflows.values import compact

_USER, _SYSTEM = (f"---------\n{word}\n---------" for word in ("USER", "SYSTEM"))
_ADVANCE = "When done, call `continue_workflow` with this token and `output.notesMarkdown`."
_RETRY = "Call `continue_workflow` with this new token and your whole output."
_NO_RETRY = "A retry will not help. Tell your user."
_DONE = "Every step is done. Tell your user the result."
_REASONS = {
    "ASSESSMENT_FOLLOWUP_REQUIRED": "follow-up required",
    "INVALID_REQUIRED_OUTPUT": "invalid output",
    "INVARIANT_VIOLATION": "the step cannot be checked",
    "MISSING_REQUIRED_NOTES": "missing notes",
    "MISSING_REQUIRED_OUTPUT": "missing output",
}


def step_text(shown: StepReply, *, clean: bool) -> list[str]:
    """The text items. `clean` leaves out the banners and the title."""
    step = shown.step
    if step is None:
        heading = "Workflow complete." if clean else f"{_SYSTEM}\n\n# Workflow Complete"
        return [paragraphs(heading, _DONE, _remarks(shown))]
    if shown.findings.blockers:
        return [_blocked(shown, step, clean)]
    protocol = PROTOCOL if shown.occasion == "start" else ""
    resumed = shown.occasion == "resume"
    if clean:
        text = paragraphs(shown.prompt, protocol, _remarks(shown), _footer(shown, _ADVANCE, clean))
    else:
        heading = _heading(one_line(step.title) + " (resumed)" * resumed, step)
        system = paragraphs(_SYSTEM, _footer(shown, _ADVANCE, clean), protocol, _remarks(shown))
        text = paragraphs(_USER, heading, shown.prompt, system)
    if shown.occasion == "advance" or not shown.workflow.references:
        return [text]
    return [text, render_references(shown.workflow, resumed=resumed)]


def candidates_text(found: ResumeReply) -> str:
    if not found.best:
        return "There is no run to resume. Begin one with `start_workflow`."
    return paragraphs(
        f"# Runs to resume: the best {len(found.best)} of {found.total}",
        "Call `continue_workflow` with the block of the one that your user means. If unsure, ask.",
        *(_candidate(number, item) for number, item in enumerate(found.best, 1)),
    )


def _heading(title: str, step: StepView) -> str:
    return f"# {title}\n<!-- stepId: {step.step_id} -->"


def _fenced(value: JsonDict) -> str:
    return f"```json\n{compact(value)}\n```"


def _footer(shown: StepReply, advice: str, clean: bool) -> str:
    token, checkpoint = shown.continue_token, f"checkpointToken: `{shown.checkpoint_token}`"
    if clean:
        return f"---\n{advice} ({checkpoint}) Token: {token}\n---"
    return f"{_fenced({'continueToken': token})}\n\n{advice}\n{checkpoint}"


def _remarks(shown: StepReply) -> str:
    drift = (
        f"BINDING_DRIFT: slot {slot} is now {now!r}, but this run keeps {pinned!r}."
        for slot, pinned, now in shown.drift
    )
    stale = (f"The workflow source {root} is gone." for root in shown.stale_roots)
    readings = (note for item in shown.findings.assessments for note in item.normalization_notes)
    remarks = (*shown.findings.notices, *readings, *shown.warnings, *drift, *stale)
    return "\n".join(f"Note: {remark}" for remark in remarks)


def _blocked(shown: StepReply, step: StepView, clean: bool) -> str:
    blockers = shown.findings.blockers
    title = f"Blocked: {_REASONS[blockers[0].code]}"
    return paragraphs(
        f"{title}." if clean else paragraphs(_SYSTEM, _heading(title, step)),
        *map(_blocker, blockers),
        _remarks(shown),
        _footer(shown, _RETRY, clean) if shown.retryable else _NO_RETRY,
    )


def _blocker(blocker: Blocker) -> str:
    # The message has as many of the issues as fit, and they need not be paid for twice.
    cut_off = bullets(issue for issue in blocker.issues if issue not in blocker.message)
    return "\n".join(filter(None, (blocker.message, cut_off, blocker.suggested_fix)))


def _candidate(number: int, candidate: ResumeCandidate) -> str:
    run, fields = candidate.match.run, candidate.json()
    facts = [
        f"{run.workflow_id}, {f'at step {run.step_id}' if run.step_id else 'complete'}",
        f"Last active {datetime.fromtimestamp(run.updated_at, UTC):%Y-%m-%d %H:%M} UTC",
        f"In {one_line(run.workspace)}" + (f", on {run.branch}" if run.branch else ""),
        f"{run.session_id}, {run.run_id}",
        f"Match: {fields['confidence']}. {fields['matchExplanation']}",
    ]
    return paragraphs(
        f"## {number}. {fields['sessionTitle']}\n{bullets(facts)}",
        # Quoted, so that nothing in old notes can pass for a heading or a token block.
        "\n".join(f"> {line}" for line in candidate.snippet.splitlines()),
        _fenced(fields["nextCall"]["params"]),
    )
