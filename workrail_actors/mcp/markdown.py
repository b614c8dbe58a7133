"""Replies as Markdown. Clients parse the stepId comment and the fenced token: keep their form."""

from datetime import UTC, datetime

from workrail_actors.mcp.replies import PROTOCOL, JsonDict, ResumeCandidate, ResumeReply, StepReply
from workrail_actors.text import one_line, paragraphs
from workrail_actors.workflows.prompts import bullets
from workrail_actors.workflows.render import StepView, render_references
from workrail_actors.workflows.submissions import Blocker
from workrail_actors.workflows.values import compact

_USER = "---------\nUSER\n---------"
_SYSTEM = "---------\nSYSTEM\n---------"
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


def step_text(reply: StepReply, *, clean: bool) -> list[str]:
    """The text items of the reply. `clean` leaves out the banners and the title."""
    step = reply.step
    if step is None:
        heading = "Workflow complete." if clean else f"{_SYSTEM}\n\n# Workflow Complete"
        return [paragraphs(heading, _DONE, _remarks(reply), reply.recovery)]
    if reply.feedback.blockers:
        return [_blocked(reply, step, clean)]
    protocol = PROTOCOL if reply.occasion == "start" else ""
    resumed = reply.occasion == "resume"
    if clean:
        text = paragraphs(reply.prompt, protocol, _remarks(reply), _footer(reply, _ADVANCE, clean))
    else:
        title = one_line(step.title)
        heading = _heading(f"{title} (resumed)" if resumed else title, step)
        system = paragraphs(_SYSTEM, _footer(reply, _ADVANCE, clean), protocol, _remarks(reply))
        text = paragraphs(_USER, heading, reply.prompt, system)
    if reply.occasion == "advance" or not reply.workflow.references:
        return [text]
    return [text, render_references(reply.workflow, resumed=resumed)]


def candidates_text(found: ResumeReply) -> str:
    if not found.best:
        return "There is no run to resume. Begin one with `start_workflow`."
    shown = len({item.match.run.seq for item in found.best})
    heading = "Recent runs: " if found.notice else "Runs to resume: the best "
    return paragraphs(
        found.notice,
        f"# {heading}{shown} of {found.total}",
        "Call `continue_workflow` with the JSON block of the run your user means. If unsure, ask.",
        *(_candidate(number, item) for number, item in enumerate(found.best, 1)),
    )


def _heading(title: str, step: StepView) -> str:
    return f"# {title}\n<!-- stepId: {step.step_id} -->"


def _fenced(value: JsonDict) -> str:
    return f"```json\n{compact(value)}\n```"


def _footer(reply: StepReply, advice: str, clean: bool) -> str:
    token, checkpoint = reply.continue_token, f"checkpointToken: `{reply.checkpoint_token}`"
    if clean:
        return f"---\n{advice} ({checkpoint}) Token: {token}\n---"
    return f"{_fenced({'continueToken': token})}\n\n{advice}\n{checkpoint}"


def _remarks(reply: StepReply) -> str:
    drift = (
        f"BINDING_DRIFT: slot {slot} is now {now!r}, but this run keeps {pinned!r}."
        for slot, pinned, now in reply.drift
    )
    stale = (f"The workflow source {root} is gone." for root in reply.stale_roots)
    normalized = (note for item in reply.feedback.assessments for note in item.normalization_notes)
    remarks = (*reply.feedback.notices, *normalized, *reply.warnings, *drift, *stale)
    return "\n".join(f"Note: {remark}" for remark in remarks)


def _blocked(reply: StepReply, step: StepView, clean: bool) -> str:
    blockers = reply.feedback.blockers
    title = f"Blocked: {_REASONS[blockers[0].code]}"
    return paragraphs(
        f"{title}." if clean else paragraphs(_SYSTEM, _heading(title, step)),
        *map(Blocker.describe, blockers),
        _remarks(reply),
        _footer(reply, _RETRY, clean) if reply.retryable else _NO_RETRY,
    )


def _candidate(number: int, candidate: ResumeCandidate) -> str:
    run, fields = candidate.match.run, candidate.json()
    facts = [
        f"{run.workflow_id}, {f'at step {run.step_id}' if run.step_id else 'complete'}",
        f"Last active {datetime.fromtimestamp(run.updated_at, UTC):%Y-%m-%d %H:%M} UTC",
        f"In {one_line(run.workspace)}" + (f", on {run.branch}" if run.branch else ""),
        f"{run.session_id}, {run.run_id}",
        f"Match: {'none' if candidate.match.is_miss else fields['confidence']}. "
        + candidate.explanation,
    ]
    return paragraphs(
        f"## {number}. {fields['sessionTitle']}\n{bullets(facts)}",
        # Quoted, so that nothing in old notes can be mistaken for a heading or a token block.
        "\n".join(f"> {line}" for line in candidate.snippet.splitlines()),
        _fenced(fields["nextCall"]["params"]),
    )
