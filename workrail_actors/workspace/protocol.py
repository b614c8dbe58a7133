"""`Workspace`: everything that touches a run's files or runs its commands.

Its arguments and results are plain data, so that a call can be sent to another machine. It knows
nothing of the store, the forge or the model. `LocalWorkspace` has all of the logic.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from workrail_actors.workspace.git.candidate import CommitRules, Objection, Revision
from workrail_actors.workspace.sandbox.commands import Finished
from workrail_actors.workspace.tools.base import ToolCall, ToolResult

# What a new clone got from the cache: all of setup's result, earlier venvs, or at most downloads.
SetupStart = Literal["copied", "over_venvs", "clean"]


@dataclass(frozen=True, slots=True)
class WorkerState:
    """What a run finds on its worker. Commands there outlive the daemon."""

    folder_id: str  # changes when the run's folder is made anew, as on another worker
    last_key: str = ""  # that of the run's latest command in this folder
    last_result: ToolResult | Finished | None = None  # None if that command was cut short
    lost_work: bool = False  # whether the folder before this one had changes in no checkpoint


class Workspace(Protocol):
    """One agent's handle on its folder. Any method may raise Cancelled or HostFault."""

    path: Path  # as the agent sees it
    seen_files: str  # which files the agent has read, as JSON; set it again when the run resumes
    on_worker: WorkerState | None  # as of opening; None on the daemon's own machine

    @property
    def is_ready(self) -> bool:
        """False for a clone that is yet to be made, or whose folder was removed."""

    def describe(self) -> str:
        """The workspace's bounds, for the system prompt."""

    def begin_setup(self, commit: str) -> bool:
        """Make the clone anew at `commit`. Returns whether unsaved work was lost."""

    def setting_up(
        self,
        commit: str,
        commands: Sequence[str],
        *,
        trusted: bool,
        for_proof: bool,
        reuse_venvs: bool,
    ) -> AbstractContextManager[SetupStart]:
        """After `begin_setup`: copy from the cache. Run setup inside, unless it yields `copied`.

        Only a `trusted` commit's result is cached. With `for_proof`, the run keeps a copy.
        """

    def finish_setup(self, commit: str, *, setup_ran: bool) -> None:
        """Put the agent's files in place."""

    def call_tool(
        self, name: str, arguments: Mapping[str, Any], timeout_s: float, key: str = ""
    ) -> ToolResult:
        """Run one of the agent's tools. `key` names the call in `WorkerState`."""

    def call_together(self, calls: Sequence[ToolCall], timeout_s: float) -> list[ToolResult]:
        """Run tools that only read, side by side. The results are in the order of the calls."""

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
        """Run one of the host's commands. What it writes does not count as the agent's work.

        With `keep_trial`, the trial can be resumed from here if the command passes.
        """

    def put_material(self, name: str, content: str | bytes) -> Path:
        """Save text, or an image, in a file that the agent can read and cannot change."""

    def checkpoint(self, message: str) -> None:
        """Save the clone's files in its record, unless a child run's command is still running."""

    def snapshot(self, rules: CommitRules) -> str | Objection:
        """Save the files that are to be committed as a checkpoint, and return their tree."""

    def has_stash(self) -> bool: ...

    def files_left_out(self) -> list[str]:
        """The agent's files that a snapshot lacks."""

    def prepare_trial(self) -> None:
        """Begin to write the next candidate's trial in the background, unless that is done."""

    def trial(
        self, revision: Revision, *, is_candidate: bool = False
    ) -> AbstractContextManager[bool]:
        """Have `run_command` work in a clean checkout, over the environment and in a new sandbox.

        The candidate gets a folder in which no command has run, or else the one that was kept for
        its tree, in which case this yields True.
        """

    def rewritten_by_setup(self) -> list[str]:
        """The tracked files that setup has changed in this trial, and left alone at the start."""

    def release_trial(self) -> None:
        """Give up the trial's folder that was kept, if any."""

    def has_environment(self) -> bool: ...

    def capture_environment(self) -> None:
        """Copy what setup has just left."""

    def close(self, *, keep_sandbox: bool = False) -> None:
        """Save a checkpoint, and leave nothing in the folder that the user's git would run.

        With `keep_sandbox`, jobs and services are paused for the parent or child that works next.
        """
