"""The `report_issue` tool."""

from workrail_actors.agent.host_tools import Issue
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.surroundings import Surroundings
from workrail_actors.agent.tools import ToolResult
from workrail_actors.events.backlog import Line
from workrail_actors.events.types import SUMMARY_LENGTH, IssueReported

_SUMMARIES_KEPT = 10


def report_issue(issue: Issue, journal: Journal, around: Surroundings) -> ToolResult:
    run_id, summary = journal.run.id, issue.summary[:SUMMARY_LENGTH]
    record = {"sessionId": run_id, **issue.model_dump(by_alias=True, exclude_none=True)}
    record |= {"summary": summary, "ts": int(around.clock.now() * 1000)}
    around.log.add(Line(record, around.settings.home / "issues" / f"{run_id}.jsonl"))
    journal.emit(IssueReported(issue.kind, issue.severity, summary))
    journal.note(issues=(*journal.mark.issues, summary)[:_SUMMARIES_KEPT])
    if issue.severity == "fatal":
        journal.note(fatal=summary or issue.kind)
        return ToolResult(
            "FATAL issue recorded. Call continue_workflow with notes explaining the blocker, "
            "then the session will end."
        )
    return ToolResult(
        f"Issue recorded (severity={issue.severity}). Continue with your work unless this is fatal."
    )
