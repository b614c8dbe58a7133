"""The commands that the host runs itself: setup, a step's verification, and the checks."""

from collections.abc import Callable, Sequence

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.run_workspace import RunWorkspace, SetupFailed
from workrail_actors.events.types import SUMMARY_LENGTH, CheckCompleted
from workrail_actors.store import progress
from workrail_actors.store.progress import CheckRecord, CheckSource
from workrail_actors.workspace.check_script import check_script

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
        ctx, journal = self._ctx, self._journal
        began, step_id = ctx.clock.monotonic(), None if source == "setup" else self.step_id
        is_proof = tree or source in ("base_setup", "workspace")
        with ctx.waiting():
            finished = self._run_workspace.workspace.run_command(
                f"set -e\n{command}" if source.endswith("setup") else check_script(command),
                TIMEOUT_S if is_proof else max(min(TIMEOUT_S, self._seconds_left()), 1),
                setup=source == "setup",
                services=not source.endswith("setup"),
                keep_trial=source == "checks",
            )
        if is_proof:
            journal.discount_time()
        took_ms = int((ctx.clock.monotonic() - began) * 1000)
        shown, output = ctx.masker.text(command), finished.output[-OUTPUT_KEPT:]
        if is_proof:  # it may be published, and the host's folders are nobody's business
            output = output.replace(f"{self._run_workspace.workspace.path}/", "")
        check = CheckRecord(
            source, step_id, shown, finished.exit_code, output, took_ms, ctx.clock.now(), tree
        )
        journal.stage(lambda db: progress.add_check(db, journal.run.id, check))
        ending = output[-SUMMARY_LENGTH:]
        journal.announce(
            CheckCompleted(source, shown, check.passed, check.exit_code, took_ms, step_id, ending)
        )
        journal.commit()
        return check


def describe_failure(check: CheckRecord) -> str:
    how = "timed out" if check.exit_code is None else f"exited with status {check.exit_code}"
    ending = f"The end of its output:\n{check.output}" if check.output else "It printed nothing."
    return f"The host ran `{check.command}`, which {how}.\n{ending}"
