"""What we write: commit messages, descriptions, comments and reviews. All of it is pure."""

import re

from workrail_actors.delivery.parcel import Parcel
from workrail_actors.store.reviews import Finding, Verdict
from workrail_actors.store.runs import State, Wait
from workrail_actors.store.work import CheckRecord
from workrail_actors.text import one_line, paragraphs

PROSE_LIMIT = 16_000
_MOST_ROWS = 25
_WAITS: dict[str | None, str] = {
    Wait.APPROVAL: "is waiting for approval",
    Wait.COST_CAP: "is paused at its spending cap",
    Wait.DAILY_CAP: "is paused at the day's spending cap",
    Wait.OUTAGE: "is waiting for the model to come back",
    Wait.REMOTE: "is waiting for the repository to answer",
}
_VERDICTS = {"clean": "nothing to mend", "minor": "minor findings", "blocking": "blocking findings"}


def _first_line(text: str) -> str:
    return re.sub("^#+ ", "", text.strip().partition("\n")[0])


def _goal(parcel: Parcel) -> str:
    return _first_line(parcel.request.goal) or parcel.run.workflow_id


def commit_message(parcel: Parcel) -> str:
    handoff = parcel.handoff
    subject = one_line(handoff.subject or _goal(parcel), 100)
    message = parcel.text(paragraphs(subject, handoff.body or handoff.prose), 2000)
    trailers = (
        f"Worktrain-Session: {parcel.run.id}\nCo-authored-by: WorkTrain <worktrain@noreply.local>\n"
    )
    return paragraphs(message, trailers)


def pull_title(parcel: Parcel) -> str:
    handoff = parcel.handoff
    title = handoff.title or handoff.subject or _goal(parcel)
    return f"[WT] {parcel.line(title.removeprefix('[WT] '), 120)}"


def pull_body(parcel: Parcel) -> str:
    handoff, origin = parcel.handoff, parcel.request.origin
    asked = f"Asked for in {origin.mention_url or origin.url}" if origin else None
    left = "\n".join(f"- {parcel.line(line, 300)}" for line in handoff.follow_ups[:_MOST_ROWS])
    return paragraphs(
        f"Closes #{parcel.issue}" if parcel.issue else asked,
        parcel.text(handoff.body or handoff.prose, PROSE_LIMIT),
        left and f"### Noticed, and left alone\n{left}",
        f"### Checks that the host ran\n{_checks(parcel)}",
        f"### Steps, in the agent's words\n{_steps(parcel)}",
        _footer(parcel),
    )


def _cell(text: str) -> str:
    return re.sub(r"[|<\\]", r"\\\g<0>", text)


def _steps(parcel: Parcel) -> str:
    rows = [
        f"| {_cell(parcel.line(step.title, 80))} "
        f"| {_cell(parcel.line(_first_line(step.notes.partition('```')[0]), 200)) or 'Done.'} |"
        for step in parcel.steps
    ]
    return _table("| Step | Outcome |", rows)


def _checks(parcel: Parcel) -> str:
    def row(check: CheckRecord) -> str:
        failure = "timed out" if check.exit_code is None else f"exit status {check.exit_code}"
        result = "✅ passed" if check.passed else f"❌ {failure}, sent back"
        command = parcel.line(check.command, 200).replace("|", r"\|")
        return f"| `` {command} `` | {result} | {check.duration_ms / 1000:.1f} s |"

    rows = [row(check) for check in parcel.checks if check.source != "setup"]
    if not rows:
        return "None: the trigger has no `checks`, so nothing above is proved."
    return _table("| Command | Result | Time |", rows)


def _table(heading: str, rows: list[str]) -> str:
    if (more := len(rows) - _MOST_ROWS) > 0:
        rows = [f"| ({more} earlier) |", *rows[more:]]
    return "\n".join([heading, "|---" * (heading.count("|") - 1) + "|", *rows])


def _footer(parcel: Parcel) -> str:
    run = parcel.run
    facts = [f"run `{run.id[:8]}`", f"trigger `{run.trigger_id}`", f"workflow `{run.workflow_id}`"]
    if run.state not in (State.QUEUED, State.RUNNING):
        facts.append(f"cost ${run.cost_usd:.2f}")
    return f"<sub>WorkTrain · {parcel.line(' · '.join(facts), 400)}</sub>"


def notes_comment(parcel: Parcel) -> str:
    notes = parcel.text(parcel.handoff.prose, PROSE_LIMIT) or "The agent left no notes."
    return paragraphs(notes, _footer(parcel))


def status_comment(parcel: Parcel) -> str:
    run, more = parcel.run, None
    match run.state:
        case State.QUEUED | State.RUNNING:
            news = "has started on this."
        case State.PARKED:
            news = f"{_WAITS.get(run.reason, 'is paused until its operator resumes it')}."
            more = _quoted(parcel) if run.reason == Wait.APPROVAL else None
        case State.DELIVERING:
            news = "has finished the work, and is delivering it."
        case State.SUCCESS:
            news = f"is done{_outcome(parcel)}"
            # Unless a pull, a review or a comment says it already.
            if all(result.kind == "push" or not result.url for result in parcel.results):
                more = parcel.text(parcel.handoff.prose, PROSE_LIMIT)
        case _:
            news = "was stopped." if run.state is State.KILLED else "failed."
            more = paragraphs(_quoted(parcel), parcel.link)
    return paragraphs(f"**WorkTrain** {news}", more, _footer(parcel))


def _outcome(parcel: Parcel) -> str:
    shown = [
        f"[{result.receipt}]({result.url})" if result.url else f"{result.receipt}"
        for result in parcel.results
        if result.url or result.kind.is_code
    ]
    unchanged = " It changed no file, so there is nothing to merge." * parcel.changed_nothing
    return f": {', '.join(shown)}.{unchanged}" if shown else f".{unchanged}"


def _quoted(parcel: Parcel) -> str:
    return "\n".join(
        f"> {line}  " for line in parcel.text(parcel.run.detail or "", 1500).split("\n")
    )


def review_body(parcel: Parcel, verdict: Verdict, repeated: int) -> str:
    outcome = _VERDICTS.get(verdict.word) or parcel.line(verdict.word, 40)
    return paragraphs(
        f"**WorkTrain review: {outcome}.**",
        parcel.text(verdict.summary, PROSE_LIMIT),
        f"Still standing from earlier reviews: {repeated} finding(s)." if repeated else None,
        _footer(parcel),
    )


def finding_comment(parcel: Parcel, finding: Finding, *, with_place: bool) -> str:
    place = parcel.line(finding.place, 300).replace("`", "'") if with_place else ""
    heading = f"**{parcel.line(finding.severity, 20)}**" + (f" · `{place}`" if place else "")
    return f"{heading}\n\n{parcel.text(finding.summary, 4000)}"


def short_message(parcel: Parcel) -> str:
    """For Slack and the inbox, where it follows the goal. It is plain text."""
    said = parcel.verdict.summary if parcel.verdict else parcel.handoff.prose
    unchanged = "It changed no file." if parcel.changed_nothing else None
    parts = unchanged, one_line(parcel.masker.text(said), 1000), parcel.link
    return " ".join(filter(None, parts)) or "It is done."
