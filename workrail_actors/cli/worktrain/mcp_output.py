"""Printing an MCP run: its branches, and the notes of each."""

from workrail_actors.cli.output import Screen, print_json, short_path
from workrail_actors.events.format import BAD, GOOD
from workrail_actors.store.database import Db
from workrail_actors.text import counted, head_and_tail
from workrail_actors.views import run_list
from workrail_actors.views.mcp_branches import mcp_history

_TEXT_LENGTH = 2000


def show_mcp_run(db: Db, prefix: str, *, as_json: bool) -> None:
    run = run_list.mcp_run(db, prefix)
    branches = mcp_history(db, run).branches
    if as_json:
        print_json({"run": run, "branches": branches})
        return
    screen = Screen()
    screen.line((f"Run {run.id}  ", "bold"), run.state, ", followed over MCP")
    facts = {"Goal": run.goal, "Workflow": run.workflow_id, "Workspace": short_path(run.workspace)}
    for label, text in facts.items():
        screen.prose(head_and_tail(text, _TEXT_LENGTH), (f"{label:<11}", "dim"))
    for branch in branches:
        state = f"{'complete' if branch.complete else 'open'}, {counted(branch.steps_done, 'step')}"
        screen.heading(f"Branch {branch.number}: {state}. {branch.origin}")
        for step in branch.steps[branch.shared :]:
            screen.prose(step.title, GOOD if step.accepted else BAD, " ")
            screen.prose(head_and_tail(step.notes, _TEXT_LENGTH), indent=4, style="dim")
