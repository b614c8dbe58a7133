"""The text of pull request descriptions, comments and reviews."""

import re

from workrail_actors.delivery.context import DeliveryContext
from workrail_actors.domain.evidence import FAILS_ON_BASE, NO_CHANGE, Evidence, EvidenceRow
from workrail_actors.domain.follow_up import NOT_PROVED
from workrail_actors.store.progress import CheckRecord
from workrail_actors.store.review_findings import Finding, Verdict
from workrail_actors.store.runs import ParkReason, RunState
from workrail_actors.text import counted, first_line, one_line, paragraphs

PROSE_LIMIT = 16_000
_MAX_ROWS = 25
_MARKS = {"passed": "✅", "failed": "❌", "flag": "⚠️", "unknown": "❔"}
_PARKED_STATUS: dict[str | None, str] = {
    ParkReason.APPROVAL: "is waiting for approval",
    ParkReason.QUESTION: "is waiting for an answer to its question",
    ParkReason.COST_CAP: "is paused at its spending cap",
    ParkReason.DAILY_CAP: "is paused at the daily spending cap",
    ParkReason.OUTAGE: "is waiting for the model to be available again",
    ParkReason.HOST: "is waiting for a fault on its machine to pass",
    **dict.fromkeys(
        (ParkReason.HOST_BUSY, ParkReason.WORKER, ParkReason.CLUSTER),
        "is waiting for a machine to work on",
    ),
    ParkReason.MCP: "is waiting for one of its tools to be available",
    ParkReason.REMOTE: "is waiting for the git remote to respond",
}
_VERDICTS = {
    "clean": "no problems found",
    "minor": "minor findings",
    "blocking": "blocking findings",
}


def _goal(ctx: DeliveryContext) -> str:
    return first_line(ctx.request.goal) or ctx.run.workflow_id


def pull_title(ctx: DeliveryContext) -> str:
    handoff = ctx.handoff
    title = handoff.title or handoff.subject or _goal(ctx)
    prefix = ctx.request.settings.pull_request.title_prefix.strip()
    parts = (
        NOT_PROVED if ctx.is_unproved else "",
        prefix,
        ctx.plain_line(title.removeprefix(prefix), 120),
    )
    return " ".join(filter(None, parts))


def pull_body(ctx: DeliveryContext) -> str:
    handoff, origin = ctx.handoff, ctx.request.origin
    asked = f"Requested in {origin.mention_url or origin.url}" if origin else None
    follow_ups = "\n".join(f"- {ctx.line(line, 300)}" for line in handoff.follow_ups[:_MAX_ROWS])
    closes = "Related to" if ctx.is_unproved else "Closes"
    return paragraphs(
        evidence_section(ctx, ctx.evidence) if ctx.evidence else None,
        f"{closes} #{ctx.issue}" if ctx.issue else asked,
        "### In the agent's words" if ctx.evidence else None,
        ctx.text(handoff.body or handoff.prose, PROSE_LIMIT),
        follow_ups and f"### Possible follow-ups\n{follow_ups}",
        _checks(ctx),
        f"### Steps, as reported by the agent\n{_steps(ctx)}",
        _footer(ctx),
    )


def _cell(text: str) -> str:
    return re.sub(r"[|<\\]", r"\\\g<0>", text)


def _steps(ctx: DeliveryContext) -> str:
    rows = [
        f"| {_cell(ctx.line(step.title, 80))} "
        f"| {_cell(ctx.line(first_line(step.notes.partition('```')[0]), 200)) or 'Done.'} |"
        for step in ctx.steps
    ]
    return _table("| Step | Outcome |", rows)


def _checks(ctx: DeliveryContext) -> str:
    """Every attempt at a check or a verification, unless the evidence says it all."""

    def row(check: CheckRecord) -> str:
        failure = "timed out" if check.exit_code is None else f"exit status {check.exit_code}"
        result = "✅ passed" if check.passed else f"❌ {failure}"
        command = ctx.code(check.command, 200).replace("|", r"\|")
        return f"| {command} | {result} | {check.duration_ms / 1000:.1f} s |"

    shown = [check for check in ctx.checks if check.source in ("verification", "checks")]
    if not shown or (ctx.evidence and all(c.passed and c.source == "checks" for c in shown)):
        return ""
    table = _table("| Command | Result | Time |", [*map(row, shown)])
    return f"### Checks run by WorkTrain\n{table}"


def evidence_section(ctx: DeliveryContext, evidence: Evidence) -> str:
    def line(row: EvidenceRow) -> str:
        names = [ctx.code(name, 200).replace("|", r"\|") for name in row.names[:_MAX_ROWS]]
        more = f" and {len(row.names) - _MAX_ROWS} more" if row.names[_MAX_ROWS:] else ""
        text = ": ".join(filter(None, (row.text, ", ".join(names))))
        return f"| {_MARKS[row.status]} {row.label} | {text}{more} |"

    def output(row: EvidenceRow) -> str:
        fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", row.output))])
        block = ctx.text(f"{fence}\n{row.output.strip()}\n{fence}", 2 * len(row.output) + 100)
        summary = f"<summary>{row.label}: the end of the output</summary>"
        return f"<details>{summary}\n\n{block}\n\n</details>"

    failing = ", ".join(ctx.code(command, 200) for command in evidence.unproved)
    heading = f"Not proved: {failing} fails" if failing else f"Evidence: {evidence.headline}"
    table = ["| Found by WorkTrain | |", "|---|---|", *map(line, evidence.rows)]
    outputs = (output(row) for row in evidence.rows if row.output.strip())
    return paragraphs(f"### {heading}", "\n".join(table), *outputs)


def _table(heading: str, rows: list[str]) -> str:
    if (more := len(rows) - _MAX_ROWS) > 0:
        rows = [f"| ({more} earlier) |", *rows[more:]]
    return "\n".join([heading, "|---" * (heading.count("|") - 1) + "|", *rows])


def _footer(ctx: DeliveryContext) -> str:
    run = ctx.run
    facts = [f"trigger `{run.trigger_id}`", f"workflow `{run.workflow_id}`"]
    if run.state not in (RunState.QUEUED, RunState.RUNNING):
        facts.append(f"cost ${run.cost_usd:.2f}")
    name = f"run `{run.id[:8]}`"
    link = f"[{name}]({ctx.console_url}/runs/{run.id})" if ctx.console_url else name
    return f"<sub>WorkTrain · {link} · {ctx.line(' · '.join(facts), 400)}</sub>"


def notes_comment(ctx: DeliveryContext) -> str:
    notes = ctx.text(ctx.handoff.prose, PROSE_LIMIT) or "The agent left no notes."
    return paragraphs(notes, _footer(ctx))


def status_comment(ctx: DeliveryContext, what_to_type: str | None) -> str:
    run, more = ctx.run, None
    match run.state:
        case RunState.QUEUED | RunState.RUNNING:
            status = "has started working on this."
        case RunState.PARKED:
            status = f"{_PARKED_STATUS.get(run.reason, 'is paused until its operator resumes it')}."
            more = _quoted(ctx, run.detail) if run.reason == ParkReason.APPROVAL else None
        case RunState.DELIVERING:
            status = "has finished the work, and is delivering it."
            if error := next(filter(None, (result.error for result in ctx.results)), None):
                more = paragraphs("That has failed so far. The work is kept.", _quoted(ctx, error))
        case RunState.SUCCESS:
            status = f"is done{_outcome(ctx)}"
            # Add the notes, unless a pull request, a review or a comment already has them.
            if all(result.kind == "push" or not result.url for result in ctx.results):
                more = ctx.text(ctx.handoff.prose, PROSE_LIMIT)
        case RunState.ERROR if run.reason == FAILS_ON_BASE:
            status = "has finished, but could not prove the result."
            notes = None if ctx.link else ctx.text(ctx.handoff.prose, PROSE_LIMIT)
            more = paragraphs(_quoted(ctx, run.detail), ctx.link, notes)
        case _:
            status = "was stopped." if run.state is RunState.KILLED else "failed."
            more = paragraphs(_quoted(ctx, run.detail), ctx.link)
    heading = f"**WorkTrain** {status}"
    return paragraphs(heading, more, _unseen_images(ctx), what_to_type, _footer(ctx))


def reports_end(status: str) -> bool:
    """Whether a `status_comment` is that of a run which has ended."""
    endings = "is done", "has finished, but", "was stopped.", "failed."
    return status.startswith(tuple(f"**WorkTrain** {ending}" for ending in endings))


def _unseen_images(ctx: DeliveryContext) -> str:
    lines = "\n".join(f"- {ctx.code(line, 400)}" for line in ctx.unseen_images)
    return lines and f"The agent could not be shown these images:\n{lines}"


def _outcome(ctx: DeliveryContext) -> str:
    shown = [
        f"[{result.receipt}]({result.url})" if result.url else f"{result.receipt}"
        for result in ctx.results
        if result.url or result.kind.is_code
    ]
    unchanged = f" {NO_CHANGE}: it changed no file." if ctx.changed_nothing else ""
    return f": {', '.join(shown)}.{unchanged}" if shown else f".{unchanged}"


def _quoted(ctx: DeliveryContext, untrusted: str | None) -> str:
    return "\n".join(f"> {line}  " for line in ctx.text(untrusted or "", 1500).split("\n"))


def _review_outcome(ctx: DeliveryContext, verdict: Verdict) -> str:
    return _VERDICTS.get(verdict.word) or ctx.line(verdict.word, 40)


def review_body(ctx: DeliveryContext, verdict: Verdict, repeated: int) -> str:
    return paragraphs(
        f"**WorkTrain review: {_review_outcome(ctx, verdict)}.**",
        ctx.text(verdict.summary, PROSE_LIMIT),
        f"Unresolved from earlier reviews: {counted(repeated, 'finding')}." if repeated else None,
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
    unchanged = f"{NO_CHANGE}: it changed no file." if ctx.changed_nothing else None
    parts = (
        "Not proved." if ctx.is_unproved else unchanged,
        one_line(ctx.masker.text(summary), 1000),
        ctx.link,
    )
    return " ".join(filter(None, parts)) or "It is done."
