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
from workrail_actors.store import mcp_runs, progress
from workrail_actors.store.database import Database, Db
from workrail_actors.store.mcp_runs import McpRunRecord, Node, NodeResult
from workrail_actors.workflows import engine
from workrail_actors.workflows.compiled import Workflow
from workrail_actors.workflows.engine import Blocked, Moved
from workrail_actors.workflows.limits import MAX_RECOVERY_BYTES
from workrail_actors.workflows.linker import read_bindings
from workrail_actors.workflows.render import Note, StepView, render_recovery, render_step
from workrail_actors.workflows.sources.files import real_path
from workrail_actors.workflows.state import State
from workrail_actors.workflows.values import clipped

MAX_BLOCKS = 10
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
        words=search.searchable(text),
    )


class Runs:
    """The run tools, on top of the store and the workflow engine."""

    def __init__(self, database: Database, clock: Clock, log: EventQueue) -> None:
        self._database, self._clock, self._log = database, clock, log
        # Cached, so that the cost of a step does not grow with the length of the workflow.
        self._pinned = lru_cache(_MAX_CACHED_WORKFLOWS)(self._read_pinned)
        with database.reading() as db:
            self._signer = Signer(mcp_runs.signing_key(db))

    def start(self, workflow: Workflow, call: arguments.StartWorkflow) -> StepReply:
        started = engine.start(workflow, {"goal": call.goal})
        if isinstance(started, engine.Refused):
            raise Failure(started.code, started.message, "No run was started.")
        checkout, name = git_position(call.workspace), secrets.token_hex(10)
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

        def begin(db: Db) -> tuple[McpRunRecord, Node]:
            if not progress.is_pinned(db, workflow.hash):
                progress.pin(db, workflow.hash, workflow.to_json())
            root = mcp_runs.create_run(db, opening, first, self._clock.now())
            return mcp_runs.run(db, root.run), root

        position = self._position(*self._database.write(begin), workflow)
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
        self._database.write(
            lambda db: mcp_runs.checkpoint(db, position.node, step.step_id, step.title, now)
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
        query = search.SearchQuery(ids, search.words_of(call.query or ""), here)
        with self._database.reading() as db:
            runs = mcp_runs.runs(db)
            if call.same_workspace_only:
                runs = [run for run in runs if run.repository == here.repository]
            matches = search.rank_runs(runs, mcp_runs.words(db), query)
            best = islice(self._readable_candidates(db, matches), MAX_CANDIDATES)
            return replies.ResumeReply(tuple(best), len(runs))

    def _readable_candidates(
        self, db: Db, matches: list[SearchMatch]
    ) -> Iterator[replies.ResumeCandidate]:
        """The matches whose stored data can still be read."""
        for match in matches:
            with suppress(Failure):
                self._position_at(db, match.run.tip)
                _, notes = mcp_runs.last_unblocked(db, match.run.tip)
                snippet = clipped(notes, MAX_SNIPPET_BYTES)
                yield replies.ResumeCandidate(match, self._resume_token(match.run.tip), snippet)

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
        submission = mcp_runs.SubmissionRecord(
            step.step_id, step.title, sent.notes, json.dumps(sent.artifacts), digest
        )
        after = _to_stored(position.workflow, result, sent.notes, first=False)
        node = self._database.write(
            lambda db: mcp_runs.record_submission(
                db, position.node, attempt, submission, after, self._clock.now()
            )
        )
        if node.digest == digest:
            self._log.emit(RunMoved(after.outcome, after.step_id), position.run.session_id)
        return node

    def _rehydrate(self, token: Token, call: arguments.ContinueWorkflow) -> StepReply:
        with self._database.reading() as db:
            position = self._position_at(db, token.node)
            before = mcp_runs.notes_before(db, token.node, MAX_RECOVERY_BYTES)
            after = mcp_runs.notes_after(db, token.node, MAX_RECOVERY_BYTES)
            # Blocked attempts are not branches, so count only if the run went past this step.
            branches = mcp_runs.count_branches(db, token.node) if after else 0
        recovery = render_recovery(
            position.workflow,
            position.state,
            [Note(*note) for note in before],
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
