"""The commands that the host runs itself: setup, a step's verification, and the checks."""

from collections.abc import Callable, Sequence
from typing import Literal

from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.run_workspace import RunWorkspace
from workrail_actors.events.types import SUMMARY_LENGTH, CheckCompleted
from workrail_actors.store import progress
from workrail_actors.store.progress import CheckRecord

TIMEOUT_S = 1800
OUTPUT_KEPT = 6000


class CheckRunner:
    """Runs those commands in the sandbox, and records each result."""

    def __init__(
        self,
        journal: Journal,
        place: RunWorkspace,
        ctx: AgentContext,
        seconds_left: Callable[[], float],
    ) -> None:
        self._journal, self.place, self._ctx = journal, place, ctx
        self._seconds_left = seconds_left
        self.workspace = place.sandbox.workspace

    def set_up(self, commands: Sequence[str]) -> str | None:
        """Run the setup commands that have not passed yet. Returns the first failure, if any."""
        for command in commands[self._journal.state.setup_done :]:
            if not (check := self._run("setup", command, None)).passed:
                return _describe_failure(check)
            self._journal.update_state(setup_done=self._journal.state.setup_done + 1)
            # Commit now: after a crash, setup must not run again on untrusted code.
            self._journal.commit()
        return None

    def verify(
        self, step_id: str | None, verification: str | None, checks: Sequence[str]
    ) -> str | None:
        """Run the verification, then the checks. Returns the first failure, if any."""
        if verification and not (check := self._run("verification", verification, step_id)).passed:
            return _describe_failure(check)
        for command in checks:
            if not (check := self._run("checks", command, step_id)).passed:
                return _describe_failure(check)
        return None

    def _run(
        self, source: Literal["setup", "verification", "checks"], command: str, step_id: str | None
    ) -> CheckRecord:
        ctx, journal = self._ctx, self._journal
        began = ctx.clock.monotonic()
        with ctx.waiting(), self.place.host_command():
            finished = self.place.sandbox.run(
                f"set -e\n{command}",  # every line of the command has to pass
                timeout_s=max(min(TIMEOUT_S, self._seconds_left()), 1),
                cancel=ctx.cancel,
                setup=source == "setup",
            )
        took_ms = int((ctx.clock.monotonic() - began) * 1000)
        shown, output = ctx.masker.text(command), finished.output[-OUTPUT_KEPT:]
        check = CheckRecord(
            source, step_id, shown, finished.exit_code, output, took_ms, ctx.clock.now()
        )
        journal.stage(lambda db: progress.add_check(db, journal.run.id, check))
        ending = output[-SUMMARY_LENGTH:]
        journal.announce(
            CheckCompleted(source, shown, check.passed, check.exit_code, took_ms, step_id, ending)
        )
        journal.commit()
        return check


def _describe_failure(check: CheckRecord) -> str:
    how = "timed out" if check.exit_code is None else f"exited with status {check.exit_code}"
    ending = f"The end of its output:\n{check.output}" if check.output else "It printed nothing."
    return f"The host ran `{check.command}`, which {how}.\n{ending}"
