"""`RemoteWorkspace`: the `Workspace` of a run on a worker, as the daemon holds it."""

import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from workrail_actors.cancel import Cancel, Cancelled
from workrail_actors.cluster import messages
from workrail_actors.cluster.messages import Call, Failure, Open, Opened, Reply, Saved
from workrail_actors.cluster.placer import Placer
from workrail_actors.cluster.shared_history import SharedHistory
from workrail_actors.domain.refusal import Refusal
from workrail_actors.errors import HostFault, ProgramFailed, UserError
from workrail_actors.git import Git
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.store import placements
from workrail_actors.store.runs import Run
from workrail_actors.text import head_and_tail
from workrail_actors.workspace.git.candidate import SUBMITTED, CommitRules, Objection, Revision
from workrail_actors.workspace.git.clone import RunClone
from workrail_actors.workspace.locks import lock_for
from workrail_actors.workspace.protocol import SetupStart, WorkerState
from workrail_actors.workspace.sandbox.commands import Finished
from workrail_actors.workspace.sandbox.variables import guard_secrets
from workrail_actors.workspace.spec import WorkspaceSpec
from workrail_actors.workspace.tools.base import LONGEST_RESULT, ToolCall, ToolResult

T = TypeVar("T")

# How long a run that is being stopped waits for its worker to send a last checkpoint.
_CLOSE_TIMEOUT_S = 10


class RemoteWorkspace:
    """Sends each call to the run's worker, and keeps the checkpoints in the daemon's own record.

    The worker knows none of the daemon's secrets, so all that it returns is masked here.
    """

    def __init__(
        self,
        placer: Placer,
        run: Run,
        label: str,
        spec: WorkspaceSpec,
        settings: Settings,
        masker: Masker,
        cancel: Cancel,
        waiting: Callable[[], AbstractContextManager[None]],
        on_refusal: Callable[[Refusal], None],
    ) -> None:
        """Open it on a worker with this label. Raises NoFreeWorker, HostFault or UserError."""
        assert spec.clone
        guard_secrets(spec.sandbox, spec.env, settings, masker)
        self._placer, self._run, self._masker, self._cancel = placer, run, masker, cancel
        self._waiting, self._on_refusal = waiting, on_refusal
        # Never cancelled: a run that is being stopped still stores its last checkpoint.
        self._clone = RunClone(spec.clone, Git.for_user(Path("/"), settings))
        self._shared = SharedHistory(self._clone.record, spec.clone.base, spec.clone.start)
        self._lock = lock_for(spec.clone.record)  # keeps a family's checkpoints in order
        self._handle_id = uuid.uuid4().hex
        self._seen_files, self._seen_files_sent = "{}", True
        self._is_ready = self._is_broken = False
        self._placement = placer.acquire(run.root_id, label, cancel)
        try:
            opened = self._open(spec, settings)
        except BaseException:
            placer.let_go(run.root_id)
            raise
        self.path, self._description = opened.path, opened.description
        self.on_worker: WorkerState | None = opened.state

    def _open(self, spec: WorkspaceSpec, settings: Settings) -> Opened:
        options, store, root_id = spec.sandbox, self._placer.store, self._run.root_id
        names = (*options.env, *options.setup_env)
        credentials = tuple(
            {"url": each.url, "user": each.user, "token": each.token.get_secret_value()}
            for each in options.credentials
        )
        with self._lock.held(self._cancel):
            with store.reading() as db:
                placement = placements.get(db, root_id) or self._placement
            variables = {name: value for name in names if (value := settings.get(name))}
            about = self._clone.spec, options, credentials, variables, dict(spec.env), spec.services
            opened = self._call(Opened, "open", wanted=Open(placement.folder_id, *about))
            state, lost_work = opened.state, placement.lost_work
            if state.folder_id != placement.folder_id:
                lost_work = self._clone.has_unsaved_work
                store.write(
                    lambda db: placements.set_folder(db, root_id, state.folder_id, lost_work)
                )
                self._clone.note_saved()
        result = state.last_result and self._masked(state.last_result)
        return replace(opened, state=replace(state, last_result=result, lost_work=lost_work))

    @property
    def is_ready(self) -> bool:
        """As of the last reply, if that said so, which spares each tool call a second call."""
        if not self._is_ready:
            self._call(bool, "has_stash")  # a sibling may have set it up; any reply tells
        return self._is_ready

    @property
    def seen_files(self) -> str:
        return self._seen_files

    @seen_files.setter
    def seen_files(self, saved: str) -> None:
        self._seen_files, self._seen_files_sent = saved, False

    def describe(self) -> str:
        return self._description

    def begin_setup(self, commit: str) -> bool:
        return self._call(bool, "begin_setup", commit=commit)

    def setting_up(
        self,
        commit: str,
        commands: Sequence[str],
        *,
        trusted: bool,
        for_proof: bool,
        reuse_venvs: bool,
    ) -> AbstractContextManager[SetupStart]:
        options = {"trusted": trusted, "for_proof": for_proof, "reuse_venvs": reuse_venvs}
        returns = cast(Any, SetupStart)
        return self._block(returns, "setting_up", commit=commit, commands=commands, **options)

    def finish_setup(self, commit: str, *, setup_ran: bool) -> None:
        self._call(object, "finish_setup", commit=commit, setup_ran=setup_ran)

    def call_tool(
        self, name: str, arguments: Mapping[str, Any], timeout_s: float, key: str = ""
    ) -> ToolResult:
        self._placer.require(self._placement)
        self._clone.note_unsaved_work()
        result = self._call(
            ToolResult, "call_tool", name=name, arguments=arguments, timeout_s=timeout_s, key=key
        )
        self._clone.note_unsaved_work()  # again, as a sibling may have made a checkpoint meanwhile
        return cast(ToolResult, self._masked(result))

    def call_together(self, calls: Sequence[ToolCall], timeout_s: float) -> list[ToolResult]:
        results = self._call(list[ToolResult], "call_together", calls=calls, timeout_s=timeout_s)
        return [cast(ToolResult, self._masked(result)) for result in results]

    def run_command(
        self,
        command: str,
        timeout_s: float,
        key: str = "",
        *,
        setup: bool = False,
        services: bool = True,
        keep_trial: bool = False,
    ) -> Finished:
        options = {"setup": setup, "services": services, "keep_trial": keep_trial}
        finished = self._call(
            Finished, "run_command", command=command, timeout_s=timeout_s, key=key, **options
        )
        return cast(Finished, self._masked(finished))

    def put_material(self, name: str, content: str | bytes) -> Path:
        masked = self._masker.json(content) if isinstance(content, str) else content
        return self._call(Path, "put_material", name=name, content=masked)

    def checkpoint(self, message: str) -> None:
        with self._lock.held(self._cancel):
            self._store(self._call(Saved, "checkpoint", message=message), message)

    def snapshot(self, rules: CommitRules) -> str | Objection:
        result: str | Objection = self._call(cast(Any, str | Objection), "snapshot", rules=rules)
        if isinstance(result, Objection):
            return Objection(self._masker.json(result.reason))
        with self._lock.held(self._cancel):
            self._store(Saved(result, is_current=True), SUBMITTED)
        return result

    def has_stash(self) -> bool:
        return self._call(bool, "has_stash")

    def files_left_out(self) -> list[str]:
        return self._paths("files_left_out")

    def prepare_trial(self) -> None:
        self._call(object, "prepare_trial")

    def trial(
        self, revision: Revision, *, is_candidate: bool = False
    ) -> AbstractContextManager[bool]:
        self._shared.offer(revision.commit)
        return self._block(bool, "trial", revision=revision, is_candidate=is_candidate)

    def rewritten_by_setup(self) -> list[str]:
        return self._paths("rewritten_by_setup")

    def release_trial(self) -> None:
        self._call(object, "release_trial")

    def has_environment(self) -> bool:
        return self._call(bool, "has_environment")

    def capture_environment(self) -> None:
        self._call(object, "capture_environment")

    def close(self, *, keep_sandbox: bool = False) -> None:
        was_cancelled, self._cancel = self._cancel, Cancel()
        limit = threading.Timer(_CLOSE_TIMEOUT_S, self._cancel.set)
        try:
            # If this fails, the worker still has the files, and closes them when the lease ends.
            with (
                suppress(UserError, Cancelled),
                was_cancelled.interrupting(limit.start),
                self._lock.held(self._cancel),
            ):
                if not self._is_broken:
                    saved = self._call(Saved, "close", keep_sandbox=keep_sandbox)
                    self._store(saved, "Work in progress")
        finally:
            limit.cancel()
            self._placer.let_go(self._run.root_id)

    def _store(self, saved: Saved, message: str) -> None:
        clone = self._clone
        if saved.tree:
            clone.record.add_checkpoint(self._received(saved.tree), clone.spec.start, message)
        if saved.is_current:
            clone.note_saved()

    def _received(self, tree: str) -> str:
        if not self._shared.has_received(tree):
            raise self._placer.lose(self._placement)
        return tree

    def _masked(self, result: ToolResult | Finished) -> ToolResult | Finished:
        if isinstance(result, Finished):
            return replace(result, output=self._masker.json(result.output))
        return replace(result, text=head_and_tail(self._masker.json(result.text), LONGEST_RESULT))

    def _paths(self, method: str) -> list[str]:
        return [self._masker.text(path) for path in self._call(list[str], method)]

    @contextmanager
    def _block(self, returns: type[T], method: str, **arguments: object) -> Iterator[T]:
        value = self._call(returns, method, **arguments)
        try:
            yield value
        except BaseException:
            # If this fails, `close` leaves the block, or the worker does.
            with suppress(UserError, Cancelled):
                self._call(object, "leave", failed=True)
            raise
        self._call(object, "leave", failed=False)

    def _call(self, returns: type[T], method: str, **arguments: object) -> T:
        placer, placement = self._placer, self._placement
        self._cancel.check()
        if self._is_broken:
            raise HostFault("The worker cannot be reached.", tell_operator=False)
        seen_files = None if self._seen_files_sent else self._seen_files
        body = messages.encode(Call(self._run.id, self._handle_id, method, arguments, seen_files))
        try:
            with self._waiting():
                placer.require(placement)
                answer = placer.send(placement, body, self._cancel, is_secret=method == "open")
        except HostFault:
            self._is_broken = True  # the call may still be running, and `open` collects its result
            raise
        reply = messages.decode(Reply, answer)
        if reply.failure:
            raise self._error(reply.failure)
        self._is_ready, self._seen_files_sent = reply.is_ready, True
        self._seen_files = reply.seen_files or self._seen_files
        for refusal in reply.refusals:
            self._on_refusal(replace(refusal, detail=self._masker.json(refusal.detail)))
        return messages.convert(returns, reply.value)

    def _error(self, failure: Failure) -> Exception:
        message = f"On the worker {self._placement.worker}: {self._masker.json(failure.message)}"
        match failure.kind:
            case "user":
                return UserError(message)
            case "program":
                return ProgramFailed(message)
            case "host":
                return HostFault(message, topic=self._placement.worker)
            case "crash":
                return RuntimeError(message)
            case _:  # the worker has given up the lease, or the call
                self._is_broken = True
                return self._placer.lose(self._placement)
