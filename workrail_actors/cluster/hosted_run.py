"""Carrying out one run's calls on a worker, with the same `LocalWorkspace` as the daemon's."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from workrail_actors import resources
from workrail_actors.cancel import Cancel, Cancelled
from workrail_actors.cluster import messages
from workrail_actors.cluster.daemon_client import DaemonClient, LeaseEnded
from workrail_actors.cluster.messages import Call, Failure, Open, Opened, Reply
from workrail_actors.cluster.run_folder import RunFolder
from workrail_actors.domain.hosts import IndexCredential
from workrail_actors.domain.refusal import Refusal
from workrail_actors.errors import ProgramFailed, UserError, as_host_fault
from workrail_actors.masking import Masker
from workrail_actors.settings import Settings
from workrail_actors.text import paragraphs
from workrail_actors.workspace.local import LocalWorkspace
from workrail_actors.workspace.protocol import WorkerState
from workrail_actors.workspace.sandbox.commands import Finished
from workrail_actors.workspace.sandbox.launcher import Backend, can_fix_paths
from workrail_actors.workspace.spec import WorkspaceSpec
from workrail_actors.workspace.tools.base import ToolResult

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Machine:
    """What a worker brings to each of its runs."""

    settings: Settings  # without the cluster's secrets
    backend: Callable[[str | None], Backend]  # given `sandbox.image`
    secret_files: tuple[Path, ...]


class HostedRun:
    """All its work is done on `thread`, since a `with` block holds locks from call to call."""

    def __init__(
        self, run_id: str, folder: RunFolder, daemon: DaemonClient, machine: Machine
    ) -> None:
        self.thread = ThreadPoolExecutor(1, f"run:{run_id[:8]}")
        self.cancel = Cancel()
        self._run_id, self._folder, self._daemon, self._machine = run_id, folder, daemon, machine
        self._workspace: LocalWorkspace | None = None
        self._wait_for_spare: Callable[[], None] = lambda: None  # of the latest workspace
        self._handle_id = ""
        self._blocks: list[AbstractContextManager[object]] = []
        self._refusals: list[Refusal] = []
        self._seen_files = "{}"

    def carry_out(self, call: Call) -> Reply:
        try:
            if call.method == "open":
                value: object = self._open(call)
            elif self._workspace and call.handle_id == self._handle_id:
                value = self._call(self._workspace, call)
            else:
                raise LeaseEnded
            return self._reply(value)
        except Exception as error:
            return Reply(failure=_failure(error, self._machine.settings))

    def close(self, *, keep_sandbox: bool) -> None:
        try:
            self._leave_workspace(keep_sandbox=keep_sandbox)
        finally:
            self._wait_for_spare()

    def _leave_workspace(self, *, keep_sandbox: bool) -> None:
        workspace, self._workspace = self._workspace, None
        try:
            while self._blocks:
                self._leave(failed=True)
        finally:
            if workspace:
                workspace.leave(keep_sandbox=keep_sandbox)

    def _open(self, call: Call) -> Opened:
        self.close(keep_sandbox=True)  # what a daemon that was killed has left open
        self._require_room()
        wanted, machine = messages.convert(Open, call.arguments["wanted"]), self._machine
        self.cancel, self._seen_files = Cancel(), "{}"
        backend = None if wanted.sandbox.off else machine.backend(wanted.sandbox.image)
        fixed_paths = can_fix_paths(backend)
        clone, folder_id = self._folder.open(
            wanted.clone, wanted.folder_id, self._daemon, fixed_paths=fixed_paths
        )
        credentials = tuple(map(IndexCredential.model_validate, wanted.credentials))
        options = wanted.sandbox.model_copy(update={"credentials": credentials})
        # The worker's own values come first, as they say where its tools are.
        settings = replace(machine.settings, values={**wanted.variables, **machine.settings.values})
        self._workspace = workspace = LocalWorkspace(
            WorkspaceSpec(
                folder=clone.folder,
                scratch=self._folder.scratch,
                sandbox=options,
                protected=(),
                secret_files=machine.secret_files,
                clone=clone,
                env=wanted.env,
                services=wanted.services,
                fixed_paths=fixed_paths,
            ),
            backend,
            settings,
            Masker(credential.token.get_secret_value() for credential in credentials),
            self.cancel,
            self._refusals.append,
        )
        self._handle_id, self._wait_for_spare = call.handle_id, workspace.wait_for_spare
        state = WorkerState(folder_id, *self._folder.last_commands.get(self._run_id, ("", None)))
        return Opened(workspace.path, workspace.describe(), state)

    def _call(self, workspace: LocalWorkspace, call: Call) -> object:
        folder, daemon, method = self._folder, self._daemon, call.method
        settings = self._machine.settings
        if call.seen_files is not None:
            workspace.seen_files = self._seen_files = call.seen_files
        if method == "leave":
            self._leave(failed=call.arguments["failed"])
            return None
        arguments: dict[str, Any] = messages.arguments_of(method, call.arguments)
        if method == "close":  # the daemon may not wait for the spare, so the lease's end does
            self._leave_workspace(**arguments)
            return folder.send_checkpoint(daemon)
        if method == "trial":
            folder.fetch_commit(arguments["revision"].commit, daemon)
        if key := arguments.get("key"):
            self._require_room()
            folder.last_commands[self._run_id] = key, None
        value = getattr(workspace, method)(**arguments)
        if isinstance(value, Finished) and value.exit_code != 0:
            self._require_room(value.output)
        if isinstance(value, ToolResult) and resources.full_disk(settings, output=value.text):
            value = replace(value, text=paragraphs(value.text, resources.DISK_WAS_FULL))
        if key:
            folder.last_commands[self._run_id] = key, value
        if isinstance(block := value, AbstractContextManager):
            value = block.__enter__()
            self._blocks.append(block)
        if method == "snapshot" and isinstance(value, str):
            folder.send_tree(value, daemon)
        return folder.send_checkpoint(daemon) if method == "checkpoint" else value

    def _require_room(self, output: str = "") -> None:
        """The daemon sees only its own disk, and would blame the run for this one."""
        if fault := resources.full_disk(self._machine.settings, output=output):
            raise fault

    def _leave(self, *, failed: bool) -> None:
        error = (Cancelled, Cancelled(), None) if failed else (None, None, None)
        self._blocks.pop().__exit__(*error)

    def _reply(self, value: object) -> Reply:
        refusals = tuple(self._refusals.pop(0) for _ in range(len(self._refusals)))
        if not self._workspace:
            return Reply(value, refusals=refusals)
        earlier, self._seen_files = self._seen_files, self._workspace.seen_files
        changed = None if earlier == self._seen_files else self._seen_files
        is_ready = False
        with suppress(Cancelled):
            is_ready = self._workspace.is_ready
        return Reply(value, None, is_ready, changed, refusals)


def _failure(error: Exception, settings: Settings) -> Failure:
    if isinstance(error, Cancelled):
        return Failure("cancelled")
    if isinstance(error, LeaseEnded):
        return Failure("lost")
    if fault := as_host_fault(error) or resources.full_disk(settings):
        return Failure("host", str(fault))
    if isinstance(error, OSError | ProgramFailed):
        return Failure("program", str(error))
    if isinstance(error, UserError):
        return Failure("user", str(error))
    log.error("A call failed", exc_info=error)
    return Failure("crash", repr(error))
