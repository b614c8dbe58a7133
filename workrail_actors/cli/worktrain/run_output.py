"""Printing stored runs: a table of several, or the full report on one."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime

from workrail_actors.cli.output import Screen, short_path
from workrail_actors.cli.worktrain.diff import DIFF_COLOURS
from workrail_actors.cli.worktrain.lost_work import show_loss
from workrail_actors.clock import span
from workrail_actors.domain.evidence import Evidence
from workrail_actors.events.format import BAD, GOOD, Cell, source_in_words
from workrail_actors.store.progress import CheckRecord, last_notes
from workrail_actors.store.pulls import PullRecord
from workrail_actors.store.runs import Run, RunState
from workrail_actors.text import counted, head_and_tail, one_line, some_of
from workrail_actors.views.diff_lines import classified
from workrail_actors.views.run_report import RunReport

WAITING = ("‖", "yellow")

_STYLES = {
    RunState.QUEUED: "dim",
    RunState.PARKED: "yellow",
    RunState.SUCCESS: "green",
    RunState.ERROR: "red",
    RunState.TIMEOUT: "red",
    RunState.STUCK: "red",
    RunState.KILLED: "dim",
}
_OUTPUT_LINES = 10
_TEXT_LENGTH = 2000


def state_of(run: Run) -> Cell:
    return run.state, _STYLES.get(run.state, "cyan")


def show_list(screen: Screen, runs: Sequence[Run], indent: int = 2) -> None:
    """Print a table of runs. Each child must come after its parent, and is indented under it."""
    now, top = time.time(), min(run.depth for run in runs)
    costs = [f"${run.cost_usd:.2f}" for run in runs]
    width = max(map(len, costs))
    titles = "ID", "STATE", "AGE", "COST".rjust(width), "WORKFLOW", "GOAL"
    rows: list[list[Cell]] = [[(title, "dim") for title in titles]]
    for run, cost in zip(runs, costs, strict=True):
        depth = run.depth - top
        name = ("  " * (depth - 1) + "└ " if depth else "") + run.id[:8]
        age, goal = span(now - run.created_at), one_line(run.goal, 200)
        rows.append([name, state_of(run), age, cost.rjust(width), run.workflow_id, goal])
    screen.rows(rows, indent)


def show_report(screen: Screen, report: RunReport, pull: PullRecord | None) -> None:
    """Print a run's steps, checks, approvals and deliveries, and what to do next."""
    run = report.run
    screen.line(
        (f"Run {run.id}  ", "bold"), state_of(run), f" ({run.reason})" if report.advice else ""
    )
    if report.evidence:
        _show_evidence(screen, report.evidence)
    for label, text in _summary(report, pull).items():
        screen.prose(text, (f"{label:<11}", "dim"))
    if report.sandbox_off:
        screen.prose("sandbox: off", (f"{'Warning':<11}", "dim"), style="red")
    _show_steps(screen, report)
    if report.checks:
        _show_checks(screen, report.checks)
    if report.refusals:
        _show_refusals(screen, report)
    if report.approvals:
        screen.heading("Approvals")
    for approval in report.approvals:
        mark = {True: GOOD, False: BAD, None: WAITING}[approval.approved]
        screen.prose(": ".join(filter(None, (approval.subject, approval.reason))), mark, " ")
        if approval.approved is None and approval.is_diff:
            for kind, line in classified(approval.notes.removesuffix("\n").split("\n")):
                screen.line("    ", (line.expandtabs(), DIFF_COLOURS.get(kind, "")))
        elif approval.approved is None:
            screen.prose(approval.notes, indent=4)
    if report.orders:
        _show_orders(screen, report)
    if report.deliveries:
        _show_deliveries(screen, report)
    if report.descendants:
        screen.heading("Children")
        show_list(screen, [run, *report.descendants])
    notes = last_notes(report.steps)
    if notes and run.ended_at:
        screen.heading("The agent's last notes")
        screen.prose(head_and_tail(notes, _TEXT_LENGTH))
    show_loss(screen, report.backup)
    if advice := report.held_up.advice if report.held_up else report.advice:
        screen.heading("Cause")
        screen.prose(advice.cause)
        if advice.commands:
            screen.heading("Next")
        if advice.fix:
            screen.prose(advice.fix)
        screen.commands(advice.commands)
    if report.get_work:
        screen.heading("To get its files as a branch, in a clone of the repository")
        screen.commands([report.get_work])


def _show_orders(screen: Screen, report: RunReport) -> None:
    screen.heading("Orders")
    for order in report.orders:
        when = f"{span(time.time() - order.at)} ago" if order.at is not None else None
        parts = order.gate and f'"{order.gate}"', order.byline, when and f"({when})"
        screen.prose(" ".join(filter(None, parts)), (f"{order.verb:<10}", "dim"))
        if order.text:
            screen.prose(head_and_tail(order.text, _TEXT_LENGTH), indent=12)


def _summary(report: RunReport, pull: PullRecord | None) -> dict[str, str]:
    run, checkout = report.run, report.checkout
    accepted = datetime.fromtimestamp(run.created_at, UTC).astimezone()
    spent = f"${run.cost_usd:.2f}" + ("" if run.parent_id else f" of ${run.max_cost_usd:g}")
    fields = {
        "Goal": head_and_tail(report.goal, _TEXT_LENGTH),
        "Now": report.doing,
        "Workflow": run.workflow_id,
        "Trigger": run.trigger_id,
        "Parent": run.parent_id,
        "Retry of": report.retry_of and report.retry_of.id,
        "Retried as": report.retried_as and report.retried_as.id,
        "Workspace": short_path(run.workspace),
        "Branch": checkout and checkout.branch,
        "Forge": pull and f"{pull.url} is {pull.state}",
        "Worker": report.worker,
        "Folder": short_path(checkout.path) if checkout and checkout.path.exists() else None,
        "Accepted": f"{accepted:%Y-%m-%d %H:%M:%S %Z}, {span(time.time() - run.created_at)} ago",
        "Work": f"{counted(run.turns, 'turn')} in {span(run.active_s)}",
        "Cost": f"{spent}, children included" if report.descendants else spent,
    }
    return {label: text for label, text in fields.items() if text}


def _show_evidence(screen: Screen, evidence: Evidence) -> None:
    marks: dict[str, Cell] = {"passed": GOOD, "failed": BAD, "flag": ("!", "yellow")}
    screen.heading(f"Evidence: {evidence.headline}")
    for row in evidence.rows:
        text = ": ".join(filter(None, (row.text, some_of(row.names))))
        screen.prose(text, marks.get(row.status, ("-", "dim")), (f" {row.label:<14}", "dim"))
    screen.line()


def _show_steps(screen: Screen, report: RunReport) -> None:
    run, rows = report.run, list[list[Cell]]()
    previous_at = run.started_at or run.created_at
    for step in report.steps:
        took = span(step.at - previous_at)
        rows.append([GOOD if step.accepted else BAD, (took, "dim"), step.title])
        previous_at = step.at
    last_rejected = report.steps and not report.steps[-1].accepted
    if run.step_title and run.state is not RunState.SUCCESS and not last_rejected:
        mark = WAITING if run.state is RunState.PARKED else ("▸", "cyan")
        rows.append([BAD if run.ended_at else mark, "", run.step_title])
    if rows:
        screen.heading("Steps")
        screen.rows(rows)


def _show_refusals(screen: Screen, report: RunReport) -> None:
    screen.heading("Refused hosts")
    for refusal in report.refusals:
        screen.prose(refusal.detail, BAD, " ")
    if report.hosts_line:
        screen.prose("If you trust them, write this under the trigger's `sandbox:` for later runs:")
        screen.commands([report.hosts_line], indent=4)


def _show_deliveries(screen: Screen, report: RunReport) -> None:
    screen.heading("Deliveries")
    width = max(len(delivery.kind) for delivery in report.deliveries) + 2
    for delivery in report.deliveries:
        match delivery.state:
            case "delivered":
                receipt = (delivery.receipt or "").removeprefix(f"{delivery.kind} ")
                mark, text = GOOD, " ".join(filter(None, (receipt, delivery.url)))
            case "failed":
                mark, text = BAD, f"after {counted(delivery.attempts, 'attempt')}: {delivery.error}"
            case "pending" if delivery.error:
                wait = span(delivery.due_at - time.time())
                mark, text = WAITING, f"tries again in {wait}: {delivery.error}"
            case state:
                mark, text = WAITING, state
        screen.prose(text, mark, " ", f"{delivery.kind:<{width}}")


def _show_checks(screen: Screen, checks: Sequence[CheckRecord]) -> None:
    screen.heading("Checks run by WorkTrain")
    rows: list[list[Cell]] = []
    for check in checks:
        mark, took = GOOD if check.passed else BAD, span(check.duration_ms / 1000)
        status = {0: "", None: "timed out"}.get(check.exit_code, f"exit {check.exit_code}")
        if check.source == "new_tests":  # meant to fail, and the evidence gives the verdict
            mark, status = ("-", "dim"), status or "passed"
        source = source_in_words(check.source), "dim"
        rows.append([mark, (took, "dim"), source, status, one_line(check.command)])
    screen.rows(rows)
    if not checks[-1].passed and (lines := checks[-1].output.strip().splitlines()):
        screen.prose("\n".join(lines[-_OUTPUT_LINES:]), indent=5, style="dim")
