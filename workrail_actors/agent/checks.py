"""The commands that the host runs itself: setup, a step's verification, and the checks."""

import json
from collections.abc import Callable, Sequence
from dataclasses import astuple, replace

from workrail_actors import resources
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.run_workspace import RunWorkspace, SetupFailed
from workrail_actors.events.types import SUMMARY_LENGTH, CheckCompleted, CheckStarted
from workrail_actors.store import progress
from workrail_actors.store.activities import Activity
from workrail_actors.store.progress import CheckRecord, CheckSource
from workrail_actors.workspace.check_script import check_script
from workrail_actors.workspace.sandbox.commands import Finished

TIMEOUT_S = 1800
OUTPUT_KEPT = 6000


class CheckRunner:
    """Runs those commands in the sandbox, and records each result."""

    def __init__(
        self,
        journal: Journal,
        run_workspace: RunWorkspace,
        ctx: AgentContext,
        seconds_left: Callable[[], float],
    ) -> None:
        self._journal, self._run_workspace, self._ctx = journal, run_workspace, ctx
        self._seconds_left = seconds_left
        self.step_id: str | None = None  # the step that the next results are recorded for
        self._collected: CheckRecord | None = None

    def set_up(self, commands: Sequence[str]) -> None:
        """Make the workspace ready for a new run. Raises SetupFailed."""
        if self._run_workspace.has_clone:
            self._run_workspace.prepare(self.run_setup)
            return
        # In place there is no starting afresh, so after a crash no command is repeated.
        for command in commands[self._journal.state.setup_done :]:
            self.run_setup([command])
            self._journal.update_state(setup_done=self._journal.state.setup_done + 1)
            self._journal.commit()

    def restore_workspace(self) -> bool:
        """Make the clone again if it was removed. Returns whether unsaved work was lost with it."""
        return self._run_workspace.prepare(self.run_setup)

    def run_setup(self, commands: Sequence[str]) -> None:
        for command in commands:
            if not (check := self.run("setup", command)).passed:
                raise SetupFailed(describe_failure(check))

    def run(self, source: CheckSource, command: str, tree: str | None = None) -> CheckRecord:
        """Run one command, and commit its result. `tree` is that of the trial under way, if any."""
        ctx, workspace = self._ctx, self._run_workspace.workspace
        step_id = None if source == "setup" else self.step_id
        check = CheckRecord(
            source, step_id, ctx.masker.text(command), None, "", 0, ctx.clock.now(), tree
        )
        if (earlier := self._collected) and _identity(earlier) == _identity(check):
            self._collected = None
            return earlier
        began = ctx.clock.monotonic()
        with ctx.waiting():
            activity = Activity(source, check.command, 1, check.at)
            self._journal.show_activity(activity, CheckStarted(source, check.command))
            finished = workspace.run_command(
                f"set -e\n{command}" if source.endswith("setup") else check_script(command),
                TIMEOUT_S if _is_proof(check) else max(min(TIMEOUT_S, self._seconds_left()), 1),
                f"{self._next_key()}{json.dumps(astuple(check))}" if workspace.on_worker else "",
                setup=source == "setup",
                services=not source.endswith("setup"),
                keep_trial=source == "checks",
            )
        if finished.exit_code != 0:
            path = self._run_workspace.workspace.path
            if fault := resources.full_disk(ctx.settings, path, output=finished.output):
                raise fault
        return self._record(check, finished, ctx.clock.monotonic() - began)

    def collect(self) -> None:
        """Record the command that a worker finished while the daemon was away, if any.

        When the step is submitted again, `run` returns its result in place of running it.
        """
        found = self._run_workspace.workspace.on_worker
        if not (found and isinstance(found.last_result, Finished)):
            return
        if found.last_key.startswith(prefix := self._next_key()):
            begun = CheckRecord(*json.loads(found.last_key.removeprefix(prefix)))
            took_s = min(max(self._ctx.clock.now() - begun.at, 0), TIMEOUT_S)
            check = self._record(begun, found.last_result, took_s)
            # Setup begins again in a new folder, and `Trials` knows which passes still count.
            if check.source != "setup" and not (check.tree and check.passed):
                self._collected = check

    def forget_collected(self) -> None:
        """Call this before the agent works again, as its files will differ."""
        self._collected = None

    def _next_key(self) -> str:
        with self._ctx.store.reading() as db:
            return f"check {len(progress.checks(db, self._journal.run.id))} "

    def _record(self, begun: CheckRecord, finished: Finished, took_s: float) -> CheckRecord:
        journal, output = self._journal, finished.output[-OUTPUT_KEPT:]
        if _is_proof(begun):
            journal.discount_time()
            # It may be published, and the host's folders are nobody's business.
            output = output.replace(f"{self._run_workspace.workspace.path}/", "")
        took_ms, now = int(took_s * 1000), self._ctx.clock.now()
        check = replace(
            begun, exit_code=finished.exit_code, output=output, duration_ms=took_ms, at=now
        )
        journal.stage(lambda db: progress.add_check(db, journal.run.id, check))
        about = check.source, check.command, check.passed, check.exit_code, took_ms, check.step_id
        journal.announce(CheckCompleted(*about, output[-SUMMARY_LENGTH:]))
        journal.commit()
        return check


def _is_proof(check: CheckRecord) -> bool:
    return bool(check.tree) or check.source in ("base_setup", "workspace")


def _identity(check: CheckRecord) -> tuple[str, str, str | None]:
    return check.source, check.command, check.tree


def describe_failure(check: CheckRecord) -> str:
    how = "timed out" if check.exit_code is None else f"exited with status {check.exit_code}"
    ending = f"The end of its output:\n{check.output}" if check.output else "It printed nothing."
    return f"The host ran `{check.command}`, which {how}.\n{ending}"
