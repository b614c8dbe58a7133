"""Moving a run through its workflow's steps: what happens when the agent submits one."""

from dataclasses import asdict, astuple, replace
from functools import lru_cache, partial
from typing import assert_never

from workrail_actors.agent import prompt
from workrail_actors.agent.checks import CheckRunner, describe_failure
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.proof import Proved, Prover
from workrail_actors.agent.run_tools import ContinueWorkflowTool
from workrail_actors.agent.run_workspace import RunWorkspace
from workrail_actors.domain.evidence import Evidence
from workrail_actors.domain.request import Request
from workrail_actors.errors import PATIENCE_S, HostFault, UserError
from workrail_actors.events.types import (
    SUMMARY_LENGTH,
    ConfirmationPassed,
    StepAdvanced,
    StepBlocked,
    StepSkipped,
    StepStarted,
)
from workrail_actors.store import clones, intake, orders, progress
from workrail_actors.store.review_findings import with_derived_verdicts
from workrail_actors.store.runs import Ended, Parked, ParkReason, RunState
from workrail_actors.text import head_and_tail
from workrail_actors.workflows import engine
from workrail_actors.workflows.compiled import Step, Workflow
from workrail_actors.workflows.limits import MAX_BLOCKS
from workrail_actors.workflows.render import render_step
from workrail_actors.workflows.state import State, pending_step
from workrail_actors.workspace.git.candidate import ApprovalRequest, Objection
from workrail_actors.workspace.tools.base import ToolResult

_load_pinned = lru_cache(maxsize=32)(Workflow.from_json)


class StepRunner:
    """Holds a run's position in its workflow, and accepts, blocks or parks each submission."""

    def __init__(
        self,
        journal: Journal,
        request: Request,
        run_workspace: RunWorkspace,
        check_runner: CheckRunner,
        ctx: AgentContext,
    ) -> None:
        """Load the stored position, or pin and start the workflow. Raises UserError."""
        self._journal, self._request, self._ctx = journal, request, ctx
        self._run_workspace, self._check_runner = run_workspace, check_runner
        self._prover = Prover(journal, request, run_workspace, check_runner, ctx)
        with ctx.store.reading() as db:
            position = progress.position(db, journal.run.id)
            pinned = position and progress.pinned(db, position.workflow_hash)
            is_closed = not orders.takes_messages(db, journal.run)
        if position and pinned:
            self.workflow = _load_pinned(pinned)
            self.state = State.from_json(position.state)
            if run_workspace.workspace.on_worker:  # another worker may have another path
                here = {"workspacePath": str(run_workspace.workspace.path)}
                self.state = replace(self.state, context={**self.state.context, **here})
            if is_closed and not self.complete:  # it crashed before the last step was stored
                reopen = partial(orders.open_to_messages, run_id=journal.run.id)
                journal.persist(partial(ctx.store.write, reopen))
        else:
            self._start()

    def _start(self) -> None:
        request, run = self._request, self._journal.run
        try:
            with self._ctx.waiting():
                files = self._run_workspace.files
                workflow = files.load_workflow(run.workflow_id, self._ctx.catalog)
        except UserError as error:
            if run.parent_id:  # its parent chose the workflow, and can choose another
                raise
            # It may be half saved, or its source may be away.
            message = f"The workflow {run.workflow_id} cannot be loaded. {error}"
            raise HostFault(message, topic=run.workflow_id, patience_s=PATIENCE_S) from error
        if workflow.runs_commands and not self._parent_has_bash():
            raise UserError(
                f"The workflow {workflow.id} has verification commands, so an agent without Bash "
                "cannot start it."
            )
        variables = (request.context if request.parent_id else {}) | {
            "goal": head_and_tail(request.goal, prompt.INLINE_LIMIT),
            "workspacePath": str(self._run_workspace.workspace.path),
            "is_autonomous": "true",
            "triggerSource": "daemon",
        }
        started = engine.start(workflow, variables)
        if isinstance(started, engine.Refused):
            raise UserError(f"The workflow {workflow.id} cannot start. {started.message}")
        self.workflow = workflow
        with self._ctx.store.reading() as db:
            body = None if progress.is_pinned(db, workflow.hash) else workflow.to_json()
        if body:
            self._journal.stage(lambda db: progress.pin(db, workflow.hash, body))
        self._apply_move(started)

    def _parent_has_bash(self) -> bool:
        """A parent without Bash could get a shell by writing a workflow file and starting it."""
        if not self._request.parent_id:
            return True
        with self._ctx.store.reading() as db:
            allowed = intake.request_of(db, self._request.parent_id).allowed_tools
        return allowed is None or "Bash" in allowed

    @property
    def complete(self) -> bool:
        return self.state.pending is None

    @property
    def step(self) -> Step:
        return pending_step(self.workflow, self.state)

    def step_prompt(self) -> str:
        """The pending step, as the agent reads it."""
        state, step = self.state, self.step
        texts = (step.title, step.prompt, *(fragment.text for fragment in step.fragments))
        if self._request.trigger_id and any("{{goal}}" in text for text in texts):
            goal = prompt.untrusted("goal", str(state.context.get("goal", "")))
            state = replace(state, context={**state.context, "goal": goal})
        view = render_step(self.workflow, state, unattended=True)
        return self._ctx.masker.text(f"# Step: {view.title}\n{view.prompt}")

    def submit(self, given: ContinueWorkflowTool, call_id: str) -> ToolResult | Parked:
        """Handle `continue_workflow`. Its effects are only staged, so it is safe to repeat."""
        if given.intent == "rehydrate":
            return ToolResult(self.step_prompt())
        submission = engine.Submission(
            given.notes_markdown or given.notes, given.artifacts, given.context
        )
        if fatal := self._journal.state.fatal:
            self._record(submission, accepted=False)
            self._journal.update_state(ending=Ended(RunState.ERROR, "fatal_issue", fatal))
            return ToolResult("Your notes are stored, and the run ends here.")
        match outcome := engine.advance(self.workflow, self.state, submission):
            case engine.Refused(_, message):
                return self._block(self.state, message)
            case engine.Blocked(state, blockers):
                return self._block(state, "\n".join(blocker.describe() for blocker in blockers))
            case engine.Moved():
                return self._accept(outcome, submission, call_id)
            case _:
                assert_never(outcome)

    def _accept(
        self, moved: engine.Moved, submission: engine.Submission, call_id: str
    ) -> ToolResult | Parked:
        run_id = self._journal.run.id
        # These commands come from the pinned workflow and the trigger, and from nowhere else.
        step, runner = self.step, self._check_runner
        # As with any other refusal, the context that was sent carries into the next attempt.
        refused = replace(self.state, context=moved.state.context)
        runner.step_id = step.id
        # A follow-up ends with the verifications and the gate of the pull request's first run.
        round_ = None if moved.state.pending else self._request.round
        inherited = round_.verifications if round_ else ()
        for command in dict.fromkeys(filter(None, (step.verify_command, *inherited))):
            if not (check := runner.run("verification", command)).passed:
                return self._block(refused, describe_failure(check))
        proved = Proved(None) if moved.state.pending else self._prover.prove(submission.notes)
        if isinstance(proved, Objection):
            return self._block(refused, proved.reason)
        if candidate := proved.candidate:
            self._journal.stage(lambda db: clones.set_tree(db, run_id, candidate.tree))
            self._journal.stage(lambda db: clones.set_diff(db, run_id, candidate.diff))
        if proved.evidence:
            evidence = Evidence.from_fields(self._ctx.masker.json(asdict(proved.evidence)))
            self._journal.stage(lambda db: progress.set_evidence(db, run_id, evidence))
        gate = "human_approval" if round_ and round_.needs_approval else moved.gate
        if gate and (not_approved := self._pass_gate(gate, submission.notes, call_id)):
            return not_approved
        approval = candidate.approval if candidate else None
        if approval and (not_approved := self._ask_operator(approval)):
            return not_approved
        if not candidate:  # which is a checkpoint already
            self._run_workspace.checkpoint(f"After the step {self.step.id}")
        if not (moved.state.pending or self._close_to_messages()):
            return ToolResult(prompt.READ_MESSAGE_FIRST, is_error=True)
        if proved.evidence and (commit := proved.evidence.commit):
            self._journal.stage(lambda db: clones.set_commit(db, run_id, commit))
        self._record(submission, accepted=True)
        if moved.state.pending:
            self._journal.announce(StepAdvanced(moved.state.pending))
        self._apply_move(moved)
        self._journal.update_state(step_began_at=len(self._journal.messages))
        if self.complete:
            return ToolResult("The workflow is complete.")
        return ToolResult("\n\n".join(["Step accepted.", *moved.notices, self.step_prompt()]))

    def _close_to_messages(self) -> bool:
        """One transaction, so that each message is either found here or refused."""
        close = partial(orders.close_to_messages, run_id=self._journal.run.id)
        return self._journal.persist(partial(self._ctx.store.write, close))

    def _pass_gate(self, kind: str, notes: str, call_id: str) -> ToolResult | Parked | None:
        journal, step = self._journal, self.step
        if kind != "human_approval" and self._request.settings.confirmations != "ask":
            journal.announce(ConfirmationPassed(step.id, kind, "policy"))
            return None
        key = f"{journal.state.conversation}:{len(journal.messages)}:{call_id}"
        if not_approved := self._ask_operator(ApprovalRequest(key, self._title(), notes)):
            return not_approved
        journal.announce(ConfirmationPassed(step.id, kind, "operator"))
        return None

    def _ask_operator(self, question: ApprovalRequest) -> ToolResult | Parked | None:
        """Park until the operator decides. Returns None if approved, or an error if rejected."""
        journal, step = self._journal, self.step
        with self._ctx.store.reading() as db:
            approvals = orders.approvals(db, journal.run.id)
        approval = next((a for a in approvals if a.key == question.key), None)
        if approval is None or approval.approved is None:
            journal.stage(
                lambda db: orders.request_approval(db, journal.run.id, *astuple(question))
            )
            return Parked(ParkReason.APPROVAL, f'"{question.subject}" needs your approval.')
        if approval.approved:
            return None
        reason = approval.reason or "No reason was given."
        journal.announce(StepBlocked(step.id, f"rejected: {reason}"[:SUMMARY_LENGTH]))
        advice = "Work on the step again, then submit it again."
        return ToolResult(f"The operator rejected this step: {reason}\n{advice}", is_error=True)

    def _block(self, state: State, reason: str) -> ToolResult:
        self._stage_position(replace(state, blocks=self.state.blocks + 1))
        self._journal.announce(StepBlocked(self.step.id, reason[:SUMMARY_LENGTH]))
        if self.state.blocks >= MAX_BLOCKS:
            first_line = reason.partition("\n")[0]
            detail = f"The step {self.step.id} was refused {MAX_BLOCKS} times. {first_line}"
            self._journal.update_state(ending=Ended(RunState.ERROR, "step_blocked", detail))
        return ToolResult(
            f"The step is not accepted. {reason}\n\n"
            "Fix this, then call continue_workflow again with your complete output.",
            is_error=True,
        )

    def _record(self, submission: engine.Submission, *, accepted: bool) -> None:
        step = progress.StepRecord(
            self.step.id,
            self._title(),
            submission.notes,
            with_derived_verdicts(submission.artifacts),
            accepted,
            self._ctx.clock.now(),
        )
        self._journal.stage(lambda db: progress.add_step(db, self._journal.run.id, step))

    def _apply_move(self, moved: engine.Moved) -> None:
        for skip in moved.skipped:
            self._journal.announce(StepSkipped(skip.step_id, skip.reason))
        self._stage_position(moved.state)
        if not self.complete:
            self._journal.announce(StepStarted(self.step.id, self._title()))

    def _stage_position(self, state: State) -> None:
        self.state = state
        position = progress.Position(self.workflow.hash, state.to_json())
        title = None if self.complete else self._title()
        self._journal.stage(
            lambda db: progress.move(db, self._journal.run.id, position, state.pending, title)
        )

    def _title(self) -> str:
        return render_step(self.workflow, self.state, unattended=True).title[:SUMMARY_LENGTH]
