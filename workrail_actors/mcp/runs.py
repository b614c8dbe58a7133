"""Starts, advances, checkpoints and finds MCP runs. Every reply is built from stored data."""

import hashlib
import json
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter

from workrail_actors.clock import Clock
from workrail_actors.errors import UserError
from workrail_actors.events.queue import EventQueue
from workrail_actors.events.types import RunMoved
from workrail_actors.mcp import arguments, replies, search
from workrail_actors.mcp.replies import Failure, JsonDict, StepFeedback, StepReply
from workrail_actors.mcp.search import SearchMatch, git_position
from workrail_actors.mcp.tokens import Signer, Token, TokenKind, fresh_attempt
from workrail_actors.store import mcp_runs, mcp_search, progress
from workrail_actors.store.database import Database, Db
from workrail_actors.store.mcp_runs import McpRunRecord, Node, NodeResult, Progress
from workrail_actors.text import well_formed
from workrail_actors.workflows import engine
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.engine import Blocked, Moved
from workrail_actors.workflows.limits import MAX_BLOCKS, MAX_RECOVERY_BYTES
from workrail_actors.workflows.linker import read_bindings
from workrail_actors.workflows.recovery import Note, render_recovery
from workrail_actors.workflows.render import StepView, render_step
from workrail_actors.workflows.sources.files import real_path
from workrail_actors.workflows.state import State
from workrail_actors.workflows.values import clipped

MAX_CANDIDATES = 5
MAX_SNIPPET_BYTES = 2048
_MAX_CACHED_WORKFLOWS = 64

_NOT_STORED = "Your context was not stored: send it together with a step's output."
_REPLAYED = (
    "This token was already used, so this is the earlier reply, and what you sent now was not "
    'stored. To redo that step, call with the same token and intent "rehydrate".'
)


_FEEDBACK = TypeAdapter(StepFeedback)


@dataclass(frozen=True, slots=True)
class RunPosition:
    """A stored node of a run, with its workflow and its decoded state."""

    run: McpRunRecord
    node: Node
    workflow: Workflow
    state: State
    feedback: StepFeedback

    @property
    def step(self) -> StepView | None:
        return _pending_view(self.workflow, self.state)


def _pending_view(workflow: Workflow, state: State) -> StepView | None:
    return render_step(workflow, state, unattended=False) if state.pending else None


def _to_stored(
    workflow: Workflow, result: Moved | Blocked, text: str, *, first: bool
) -> NodeResult:
    """The engine's result in its stored form. resume_session searches the words of `text`."""
    if isinstance(result, Blocked):
        feedback = StepFeedback(result.blockers)
    else:
        feedback = StepFeedback((), result.assessments, result.notices)
    step = _pending_view(workflow, result.state)
    return NodeResult(
        outcome="blocked" if feedback.blockers else "started" if first else "advanced",
        state=replace(result.state, context={}).to_json(),
        context=json.dumps(result.state.context, ensure_ascii=False),
        findings=json.dumps(asdict(feedback)),
        step_id=step.step_id if step else None,
        step_title=step.title if step else None,
        words=search.words_of(text),
    )


def _run_name(call: arguments.StartWorkflow) -> str:
    """A new name, unless the same call was made before with the same key."""
    key = call.idempotency_key or secrets.token_hex(16)
    asked = json.dumps([key, call.workflow_id, call.workspace_path, call.goal, call.context])
    return hashlib.sha256(asked.encode()).hexdigest()[:20]


def _branches_to_offer(db: Db, run: McpRunRecord) -> Iterator[McpRunRecord]:
    """The run at its latest branch, and then at another that is complete or has come further."""
    yield run
    latest, _ = mcp_runs.last_unblocked(db, run.tip)
    steps = {step.node: step for step in mcp_runs.progress_after(db, mcp_runs.root(db, run.seq))}
    done = steps.pop(latest).steps_done if latest in steps else 0
    other = next(iter(steps.values()), None)
    if other and (other.step_id is None or (run.step_id and other.steps_done > done)):
        yield replace(run, tip=other.node, step_id=other.step_id, updated_at=other.at)


class Runs:
    """The run tools, on top of the store and the workflow engine."""

    def __init__(self, database: Database, clock: Clock, log: EventQueue) -> None:
        self._database, self._clock, self._log = database, clock, log
        # Cached, so that the cost of a step does not grow with the length of the workflow.
        self._pinned = lru_cache(_MAX_CACHED_WORKFLOWS)(self._read_pinned)
        with database.reading() as db:
            self._signer = Signer(mcp_runs.signing_key(db))

    def start(self, workflow: Workflow, call: arguments.StartWorkflow) -> StepReply:
        started = engine.start(workflow, call.context | {"goal": call.goal})
        if isinstance(started, engine.Refused):
            raise Failure(started.code, started.message, "No run was started.")
        checkout, name = git_position(call.workspace), _run_name(call)
        opening = mcp_runs.McpRunStart(
            f"sess_{name}",
            f"run_{name}",
            workflow.id,
            workflow.hash,
            call.goal,
            call.model_tier,
            call.workspace_path,
            checkout.repository,
            checkout.branch,
            checkout.head_sha,
        )
        first = _to_stored(workflow, started, call.goal, first=True)

        def begin(db: Db) -> tuple[McpRunRecord, Node, bool]:
            if earlier := mcp_runs.first_node(db, opening.run_id):
                return mcp_runs.run(db, earlier.run), earlier, False
            if not progress.is_pinned(db, workflow.hash):
                progress.pin(db, workflow.hash, workflow.to_json())
            root = mcp_runs.create_run(db, opening, first, self._clock.now())
            return mcp_runs.run(db, root.run), root, True

        run, root, is_new = self._database.write(begin)
        position = self._position(run, root, workflow if is_new else None)
        if is_new:
            self._log.emit(RunMoved(first.outcome, first.step_id), opening.session_id)
        return replace(self._reply(position), occasion="start")

    def proceed(self, call: arguments.ContinueWorkflow) -> StepReply:
        token = self._signer.read(call.continue_token, TokenKind.CONTINUE, TokenKind.RESUME)
        return self._advance(token, call) if call.advances else self._rehydrate(token, call)

    def checkpoint(self, call: arguments.CheckpointWorkflow) -> JsonDict:
        token = self._signer.read(call.checkpoint_token, TokenKind.CHECKPOINT)
        with self._database.reading() as db:
            position = self._position_at(db, token.node)
        step, now = position.step, self._clock.now()
        assert step, "a finished node has no tokens"
        notes, words = call.notes_markdown.strip(), search.words_of(call.notes_markdown)
        self._database.write(
            lambda db: mcp_runs.checkpoint(
                db, position.node, step.step_id, step.title, notes, words, now
            )
        )
        return {
            "checkpointNodeId": f"node_{token.node}",
            "resumeToken": self._resume_token(token.node),
            "nextCall": replies.next_call(
                self._signer.write(replace(token, kind=TokenKind.CONTINUE))
            ),
        }

    def find(self, call: arguments.ResumeSession) -> replies.ResumeReply:
        here = git_position(call.workspace)
        here = replace(
            here, branch=call.git_branch or here.branch, head_sha=call.git_head_sha or here.head_sha
        )
        ids = frozenset(filter(None, (call.run_id, call.session_id, call.query)))
        given = frozenset(name for name, value in call if value)
        words = search.words_of(call.query or "")
        query = search.SearchQuery(ids, words, here, call.same_workspace_only, given)
        with self._database.reading() as db:
            candidates = self._readable_candidates(db, search.find_runs(db, query))
            total = mcp_search.count_runs(db, here.repository if call.same_workspace_only else None)
            return replies.ResumeReply(tuple(islice(candidates, MAX_CANDIDATES)), total)

    def _readable_candidates(
        self, db: Db, matches: list[SearchMatch]
    ) -> Iterator[replies.ResumeCandidate]:
        """The branches to offer of each match, if their stored data can still be read."""
        for match in matches:
            for branch in _branches_to_offer(db, match.run):
                with suppress(Failure):
                    self._position_at(db, branch.tip)
                    _, submitted = mcp_runs.last_unblocked(db, branch.tip)
                    newest = [submitted, *mcp_runs.checkpoint_notes(db, branch.tip)][-1]
                    yield replies.ResumeCandidate(
                        replace(match, run=branch),
                        self._resume_token(branch.tip),
                        clipped(newest, MAX_SNIPPET_BYTES),
                        is_latest_branch=branch is match.run,
                    )

    def _advance(self, token: Token, call: arguments.ContinueWorkflow) -> StepReply:
        if token.kind is TokenKind.RESUME:
            raise Failure(
                "TOKEN_SCOPE_MISMATCH",
                "A resume token can show a step, but not advance it.",
                'Call with it and intent "rehydrate", then advance with the token that you get.',
            )
        output = call.output or arguments.Output()
        sent = engine.Submission(output.notes_markdown or "", output.artifacts or (), call.context)
        payload = json.dumps([sent.notes, sent.artifacts, sent.context], sort_keys=True)
        digest = hashlib.sha256(payload.encode()).hexdigest()
        with self._database.reading() as db:
            position = self._position_at(db, token.node)
            node = mcp_runs.child(db, token.node, token.attempt)
        node = node or self._record(position, token.attempt, sent, digest)
        reply = self._reply(self._position(position.run, node))
        return reply if node.digest == digest else reply.with_notice(_REPLAYED)

    def _record(
        self, position: RunPosition, attempt: int, sent: engine.Submission, digest: str
    ) -> Node:
        if position.state.blocks >= MAX_BLOCKS:
            with self._database.reading() as db:
                before, _ = mcp_runs.last_unblocked(db, position.node.id)
            raise Failure(
                "PRECONDITION_FAILED",
                f"This step was blocked {MAX_BLOCKS} times in a row, so it cannot be retried.",
                "Tell your user what blocks it. To restart the step, make the call in nextCall.",
                nextCall=replies.next_call(self._resume_token(before), intent="rehydrate"),
            )
        result = engine.advance(position.workflow, position.state, sent)
        if isinstance(result, engine.Refused):
            suggestion = "Nothing was stored. Fix that, and call again with the same token."
            raise Failure(result.code, result.message, suggestion)
        step = position.step
        assert step, "the engine refuses to advance a finished run"
        artifacts = well_formed(json.dumps(sent.artifacts, ensure_ascii=False))
        submission = mcp_runs.SubmissionRecord(
            step.step_id, step.title, sent.notes, artifacts, digest
        )
        after = _to_stored(position.workflow, result, sent.notes, first=False)

        def record(db: Db) -> Node:
            # Checked in the transaction, so that of two racing clients the later one is told.
            before, _ = mcp_runs.last_unblocked(db, position.node.id)
            others = mcp_runs.progress_after(db, before)
            stored = self._with_fork_notice(after, others[0]) if others else after
            now = self._clock.now()
            return mcp_runs.record_submission(db, position.node, attempt, submission, stored, now)

        node = self._database.write(record)
        if node.digest == digest:
            self._log.emit(RunMoved(after.outcome, after.step_id), position.run.session_id)
        return node

    def _with_fork_notice(self, result: NodeResult, other: Progress) -> NodeResult:
        stands = f"is at step {other.step_id}" if other.step_id else "is complete"
        notice = (
            "The run had already gone past the step that you submitted, so this call forked it. "
            f"The other branch {stands}. To see it, call continue_workflow with only the token "
            f"{self._resume_token(other.node)}. Ask your user which branch to follow."
        )
        feedback = _FEEDBACK.validate_json(result.findings)
        feedback = replace(feedback, notices=(*feedback.notices, notice))
        return replace(result, findings=json.dumps(asdict(feedback)))

    def _rehydrate(self, token: Token, call: arguments.ContinueWorkflow) -> StepReply:
        with self._database.reading() as db:
            position = self._position_at(db, token.node)
            before = mcp_runs.notes_before(db, token.node, MAX_RECOVERY_BYTES)
            after = mcp_runs.notes_after(db, token.node, MAX_RECOVERY_BYTES)
            partial = mcp_runs.checkpoint_notes(db, token.node)
            # Blocked attempts are not branches, so count only if the run went past this step.
            branches = mcp_runs.count_branches(db, token.node) if after else 0
        recovery = render_recovery(
            position.workflow,
            position.state,
            [Note(*note) for note in before],
            goal=position.run.goal,
            partial=partial,
            branches=branches,
            downstream=[Note(*note) for note in after],
        )
        reply = self._reply(position, fresh_attempt())
        reply = replace(reply, occasion="resume", recovery=recovery)
        if position.workflow.bindings:
            workspace = real_path(Path(call.workspace_path or position.run.workspace))
            try:
                bindings = read_bindings(position.workflow.id, workspace)
                reply = replace(reply, drift=tuple(position.workflow.binding_drift(bindings)))
            except UserError as error:  # the run can continue with its pinned bindings
                reply = reply.with_notice(str(error))
        return reply.with_notice(_NOT_STORED) if call.context else reply

    def _reply(self, position: RunPosition, attempt: int = 0) -> StepReply:
        """The reply for a position. A new attempt leaves out earlier blockers and assessments."""
        feedback = replace(position.feedback, blockers=(), assessments=()) if attempt else None
        return StepReply(
            position.run,
            position.workflow,
            position.step,
            self._signer.write(Token(TokenKind.CONTINUE, position.node.id, attempt)),
            self._signer.write(Token(TokenKind.CHECKPOINT, position.node.id, attempt)),
            feedback or position.feedback,
        )

    def _resume_token(self, node_id: int) -> str:
        return self._signer.write(Token(TokenKind.RESUME, node_id))

    def _position_at(self, db: Db, node_id: int) -> RunPosition:
        node = mcp_runs.node(db, node_id)
        if node is None:
            message = "The token's run is not in this data directory."
            raise Failure("TOKEN_UNKNOWN_NODE", message, "Call resume_session, or start again.")
        return self._position(mcp_runs.run(db, node.run), node)

    def _position(
        self, run: McpRunRecord, node: Node, workflow: Workflow | None = None
    ) -> RunPosition:
        """Decode a stored node. Raises Failure if its data is damaged."""
        try:
            state = replace(State.from_json(node.state), context=json.loads(node.context))
            feedback = _FEEDBACK.validate_json(node.findings)
            workflow = workflow or self._pinned(run.workflow_hash)
            return RunPosition(run, node, workflow, state, feedback)
        except (ValueError, TypeError, KeyError) as error:
            message = f"The stored data of {run.session_id} is damaged."
            raise Failure("SESSION_NOT_HEALTHY", message, "Start the workflow again.") from error

    def _read_pinned(self, workflow_hash: str) -> Workflow:
        with self._database.reading() as db:
            if not progress.is_pinned(db, workflow_hash):
                message = "The copy of the workflow that this run started with is gone."
                raise Failure("PRECONDITION_FAILED", message, "Start the workflow again.")
            return Workflow.from_json(progress.pinned(db, workflow_hash))
