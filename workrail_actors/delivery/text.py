"""What we write: commit messages, descriptions, comments and reviews. All of it is pure."""

import re

from workrail_actors.delivery.context import DeliveryContext
from workrail_actors.store.progress import CheckRecord
from workrail_actors.store.reviews import Finding, Verdict
from workrail_actors.store.runs import ParkReason, RunState
from workrail_actors.text import one_line, paragraphs

PROSE_LIMIT = 16_000
_MOST_ROWS = 25
_WAITS: dict[str | None, str] = {
    ParkReason.APPROVAL: "is waiting for approval",
    ParkReason.COST_CAP: "is paused at its spending cap",
    ParkReason.DAILY_CAP: "is paused at the day's spending cap",
    ParkReason.OUTAGE: "is waiting for the model to come back",
    ParkReason.REMOTE: "is waiting for the repository to answer",
}
_VERDICTS = {"clean": "nothing to mend", "minor": "minor findings", "blocking": "blocking findings"}


def _first_line(text: str) -> str:
    return re.sub("^#+ ", "", text.strip().partition("\n")[0])


def _goal(ctx: DeliveryContext) -> str:
    return _first_line(ctx.request.goal) or ctx.run.workflow_id


def commit_message(ctx: DeliveryContext) -> str:
    handoff = ctx.handoff
    subject = one_line(handoff.subject or _goal(ctx), 100)
    message = ctx.text(paragraphs(subject, handoff.body or handoff.prose), 2000)
    trailers = (
        f"Worktrain-Session: {ctx.run.id}\nCo-authored-by: WorkTrain <worktrain@noreply.local>\n"
    )
    return paragraphs(message, trailers)


def pull_title(ctx: DeliveryContext) -> str:
    handoff = ctx.handoff
    title = handoff.title or handoff.subject or _goal(ctx)
    return f"[WT] {ctx.line(title.removeprefix('[WT] '), 120)}"


def pull_body(ctx: DeliveryContext) -> str:
    handoff, origin = ctx.handoff, ctx.request.origin
    asked = f"Asked for in {origin.mention_url or origin.url}" if origin else None
    left = "\n".join(f"- {ctx.line(line, 300)}" for line in handoff.follow_ups[:_MOST_ROWS])
    return paragraphs(
        f"Closes #{ctx.issue}" if ctx.issue else asked,
        ctx.text(handoff.body or handoff.prose, PROSE_LIMIT),
        left and f"### Noticed, and left alone\n{left}",
        f"### Checks that the host ran\n{_checks(ctx)}",
        f"### Steps, in the agent's words\n{_steps(ctx)}",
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
        result = "✅ passed" if check.passed else f"❌ {failure}, sent back"
        command = ctx.line(check.command, 200).replace("|", r"\|")
        return f"| `` {command} `` | {result} | {check.duration_ms / 1000:.1f} s |"

    rows = [row(check) for check in ctx.checks if check.source != "setup"]
    if not rows:
        return "None: the trigger has no `checks`, so nothing above is proved."
    return _table("| Command | Result | Time |", rows)


def _table(heading: str, rows: list[str]) -> str:
    if (more := len(rows) - _MOST_ROWS) > 0:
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
            news = "has started on this."
        case RunState.PARKED:
            news = f"{_WAITS.get(run.reason, 'is paused until its operator resumes it')}."
            more = _quoted(ctx) if run.reason == ParkReason.APPROVAL else None
        case RunState.DELIVERING:
            news = "has finished the work, and is delivering it."
        case RunState.SUCCESS:
            news = f"is done{_outcome(ctx)}"
            # Unless a pull, a review or a comment says it already.
            if all(result.kind == "push" or not result.url for result in ctx.results):
                more = ctx.text(ctx.handoff.prose, PROSE_LIMIT)
        case _:
            news = "was stopped." if run.state is RunState.KILLED else "failed."
            more = paragraphs(_quoted(ctx), ctx.link)
    return paragraphs(f"**WorkTrain** {news}", more, _footer(ctx))


def _outcome(ctx: DeliveryContext) -> str:
    shown = [
        f"[{result.receipt}]({result.url})" if result.url else f"{result.receipt}"
        for result in ctx.results
        if result.url or result.kind.is_code
    ]
    unchanged = " It changed no file, so there is nothing to merge." * ctx.changed_nothing
    return f": {', '.join(shown)}.{unchanged}" if shown else f".{unchanged}"


def _quoted(ctx: DeliveryContext) -> str:
    return "\n".join(f"> {line}  " for line in ctx.text(ctx.run.detail or "", 1500).split("\n"))


def review_body(ctx: DeliveryContext, verdict: Verdict, repeated: int) -> str:
    outcome = _VERDICTS.get(verdict.word) or ctx.line(verdict.word, 40)
    return paragraphs(
        f"**WorkTrain review: {outcome}.**",
        ctx.text(verdict.summary, PROSE_LIMIT),
        f"Still standing from earlier reviews: {repeated} finding(s)." if repeated else None,
        _footer(ctx),
    )


def finding_comment(ctx: DeliveryContext, finding: Finding, *, with_place: bool) -> str:
    place = ctx.line(finding.place, 300).replace("`", "'") if with_place else ""
    heading = f"**{ctx.line(finding.severity, 20)}**" + (f" · `{place}`" if place else "")
    return f"{heading}\n\n{ctx.text(finding.summary, 4000)}"


def short_message(ctx: DeliveryContext) -> str:
    """For Slack and the inbox, where it follows the goal. It is plain text."""
    said = ctx.verdict.summary if ctx.verdict else ctx.handoff.prose
    unchanged = "It changed no file." if ctx.changed_nothing else None
    parts = unchanged, one_line(ctx.masker.text(said), 1000), ctx.link
    return " ".join(filter(None, parts)) or "It is done."
