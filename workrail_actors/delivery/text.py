"""The text of commit messages, pull request descriptions, comments and reviews."""

import re
import textwrap

from workrail_actors.delivery.context import DeliveryContext
from workrail_actors.markdown import blocks
from workrail_actors.store.progress import CheckRecord
from workrail_actors.store.review_findings import Finding, Verdict
from workrail_actors.store.runs import ParkReason, RunState
from workrail_actors.text import one_line, paragraphs

PROSE_LIMIT = 16_000
_MAX_ROWS = 25
_COMMIT_WIDTH = 72
_LINE = re.compile(r"^([ >]*(?:[-*+] +|\d+[.)] +)?)(.+)", re.MULTILINE)
_PARKED_STATUS: dict[str | None, str] = {
    ParkReason.APPROVAL: "is waiting for approval",
    ParkReason.COST_CAP: "is paused at its spending cap",
    ParkReason.DAILY_CAP: "is paused at the daily spending cap",
    ParkReason.OUTAGE: "is waiting for the model to be available again",
    ParkReason.MCP: "is waiting for one of its tools to be available",
    ParkReason.REMOTE: "is waiting for the git remote to respond",
}
_VERDICTS = {
    "clean": "no problems found",
    "minor": "minor findings",
    "blocking": "blocking findings",
}


def _first_line(text: str) -> str:
    return re.sub("^#+ ", "", text.strip().partition("\n")[0])


def _goal(ctx: DeliveryContext) -> str:
    return _first_line(ctx.request.goal) or ctx.run.workflow_id


def commit_message(ctx: DeliveryContext) -> str:
    handoff = ctx.handoff
    subject = ctx.masker.text(handoff.subject or _goal(ctx))
    body = handoff.commit_body or handoff.body or handoff.prose
    subject, _, body = ctx.plain(paragraphs(one_line(subject, 100), body), 2000).partition("\n\n")
    message = paragraphs(subject, wrap_prose(body))
    co_author = "Co-authored-by: WorkTrain <worktrain@noreply.local>"
    return paragraphs(message, f"Worktrain-Session: {ctx.run.id}\n{co_author}\n")


def wrap_prose(text: str) -> str:
    """Wrap long lines as git's convention asks. Code, tables, headings and addresses stay whole."""

    def wrap(line: re.Match[str]) -> str:
        marker, words = line.groups()
        if len(line[0]) <= _COMMIT_WIDTH or words.startswith("#"):
            return line[0]
        return textwrap.fill(
            words,
            _COMMIT_WIDTH,
            initial_indent=marker,
            subsequent_indent=re.sub("[^>]", " ", marker),
            break_long_words=False,
            break_on_hyphens=False,
        )

    return "".join(
        _LINE.sub(wrap, block.source) if block.kind == "text" else block.source
        for block in blocks(text)
    )


def pull_title(ctx: DeliveryContext) -> str:
    handoff = ctx.handoff
    title = handoff.title or handoff.subject or _goal(ctx)
    prefix = ctx.request.settings.pull_request.title_prefix.strip()
    return f"{prefix} {ctx.plain_line(title.removeprefix(prefix), 120)}".strip()


def pull_body(ctx: DeliveryContext) -> str:
    handoff, origin = ctx.handoff, ctx.request.origin
    asked = f"Requested in {origin.mention_url or origin.url}" if origin else None
    follow_ups = "\n".join(f"- {ctx.line(line, 300)}" for line in handoff.follow_ups[:_MAX_ROWS])
    return paragraphs(
        f"Closes #{ctx.issue}" if ctx.issue else asked,
        ctx.text(handoff.body or handoff.prose, PROSE_LIMIT),
        follow_ups and f"### Possible follow-ups\n{follow_ups}",
        f"### Checks run by WorkTrain\n{_checks(ctx)}",
        f"### Steps, as reported by the agent\n{_steps(ctx)}",
        _footer(ctx),
    )


def _cell(text: str) -> str:
    return re.sub(r"[|<\\]", r"\\\g<0>", text)


def _steps(ctx: DeliveryContext) -> str:
    rows = [
        f"| {_cell(ctx.line(step.title, 80))} "
        f"| {_cell(ctx.line(_first_line(step.notes.partition('```')[0]), 200)) or 'Done.'} |"
        for step in ctx.steps
    ]
    return _table("| Step | Outcome |", rows)


def _checks(ctx: DeliveryContext) -> str:
    def row(check: CheckRecord) -> str:
        failure = "timed out" if check.exit_code is None else f"exit status {check.exit_code}"
        result = "✅ passed" if check.passed else f"❌ {failure}, sent back to the agent"
        command = ctx.code(check.command, 200).replace("|", r"\|")
        return f"| {command} | {result} | {check.duration_ms / 1000:.1f} s |"

    rows = [row(check) for check in ctx.checks if check.source != "setup"]
    if not rows:
        return "None: the trigger has no `checks`, so this change has not been verified."
    return _table("| Command | Result | Time |", rows)


def _table(heading: str, rows: list[str]) -> str:
    if (more := len(rows) - _MAX_ROWS) > 0:
        rows = [f"| ({more} earlier) |", *rows[more:]]
    return "\n".join([heading, "|---" * (heading.count("|") - 1) + "|", *rows])


def _footer(ctx: DeliveryContext) -> str:
    run = ctx.run
    facts = [f"run `{run.id[:8]}`", f"trigger `{run.trigger_id}`", f"workflow `{run.workflow_id}`"]
    if run.state not in (RunState.QUEUED, RunState.RUNNING):
        facts.append(f"cost ${run.cost_usd:.2f}")
    return f"<sub>WorkTrain · {ctx.line(' · '.join(facts), 400)}</sub>"


def notes_comment(ctx: DeliveryContext) -> str:
    notes = ctx.text(ctx.handoff.prose, PROSE_LIMIT) or "The agent left no notes."
    return paragraphs(notes, _footer(ctx))


def status_comment(ctx: DeliveryContext) -> str:
    run, more = ctx.run, None
    match run.state:
        case RunState.QUEUED | RunState.RUNNING:
            status = "has started working on this."
        case RunState.PARKED:
            status = f"{_PARKED_STATUS.get(run.reason, 'is paused until its operator resumes it')}."
            more = _quoted(ctx) if run.reason == ParkReason.APPROVAL else None
        case RunState.DELIVERING:
            status = "has finished the work, and is delivering it."
        case RunState.SUCCESS:
            status = f"is done{_outcome(ctx)}"
            # Add the notes, unless a pull request, a review or a comment already has them.
            if all(result.kind == "push" or not result.url for result in ctx.results):
                more = ctx.text(ctx.handoff.prose, PROSE_LIMIT)
        case _:
            status = "was stopped." if run.state is RunState.KILLED else "failed."
            more = paragraphs(_quoted(ctx), ctx.link)
    return paragraphs(f"**WorkTrain** {status}", more, _unseen_images(ctx), _footer(ctx))


def _unseen_images(ctx: DeliveryContext) -> str:
    lines = "\n".join(f"- {ctx.code(line, 400)}" for line in ctx.unseen_images)
    return lines and f"The agent could not be shown these images:\n{lines}"


def _outcome(ctx: DeliveryContext) -> str:
    shown = [
        f"[{result.receipt}]({result.url})" if result.url else f"{result.receipt}"
        for result in ctx.results
        if result.url or result.kind.is_code
    ]
    unchanged = " It changed no file, so there is nothing to merge." if ctx.changed_nothing else ""
    return f": {', '.join(shown)}.{unchanged}" if shown else f".{unchanged}"


def _quoted(ctx: DeliveryContext) -> str:
    return "\n".join(f"> {line}  " for line in ctx.text(ctx.run.detail or "", 1500).split("\n"))


def _review_outcome(ctx: DeliveryContext, verdict: Verdict) -> str:
    return _VERDICTS.get(verdict.word) or ctx.line(verdict.word, 40)


def review_body(ctx: DeliveryContext, verdict: Verdict, repeated: int) -> str:
    return paragraphs(
        f"**WorkTrain review: {_review_outcome(ctx, verdict)}.**",
        ctx.text(verdict.summary, PROSE_LIMIT),
        f"Unresolved from earlier reviews: {repeated} finding(s)." if repeated else None,
        _footer(ctx),
    )


def finding_comment(ctx: DeliveryContext, finding: Finding, *, with_location: bool) -> str:
    place = ctx.plain_line(finding.place, 300).replace("`", "'") if with_location else ""
    heading = f"**{ctx.line(finding.severity, 20)}**" + (f" · `{place}`" if place else "")
    return f"{heading}\n\n{ctx.text(finding.summary, 4000, is_comment=True)}"


def short_message(ctx: DeliveryContext) -> str:
    """A plain-text summary for Slack and the inbox, shown after the goal."""
    summary = ctx.handoff.prose
    if ctx.verdict:
        summary = f"Review: {_review_outcome(ctx, ctx.verdict)}. {ctx.verdict.summary}"
    unchanged = "It changed no file." if ctx.changed_nothing else None
    parts = unchanged, one_line(ctx.masker.text(summary), 1000), ctx.link
    return " ".join(filter(None, parts)) or "It is done."
