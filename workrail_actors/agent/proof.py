"""The commands that the host runs itself: set-up before the agent, and proof after it."""

from collections.abc import Callable, Sequence
from typing import Literal

from workrail_actors.agent.journal import Journal
from workrail_actors.agent.surroundings import Surroundings
from workrail_actors.agent.workplace import Workplace
from workrail_actors.events.types import SUMMARY_LENGTH, CheckCompleted
from workrail_actors.store import work
from workrail_actors.store.work import CheckRecord

TIMEOUT_S = 1800
OUTPUT_KEPT = 6000


class Prover:
    def __init__(
        self,
        journal: Journal,
        place: Workplace,
        around: Surroundings,
        seconds_left: Callable[[], float],
    ) -> None:
        self._journal, self.place, self._around = journal, place, around
        self._seconds_left = seconds_left
        self.workspace = place.sandbox.workspace

    def set_up(self, commands: Sequence[str]) -> str | None:
        """Run those that have not passed yet. Gives the first failure, explained."""
        for command in commands[self._journal.mark.setup_done :]:
            if not (check := self._run("setup", command, None)).passed:
                return _explained(check)
            self._journal.note(setup_done=self._journal.mark.setup_done + 1)
            # At once: a crash must not repeat it after a stranger's code has been checked out.
            self._journal.commit()
        return None

    def prove(
        self, step_id: str | None, verification: str | None, checks: Sequence[str]
    ) -> str | None:
        """Gives the first failure, explained."""
        if verification and not (check := self._run("verification", verification, step_id)).passed:
            return _explained(check)
        for command in checks:
            if not (check := self._run("checks", command, step_id)).passed:
                return _explained(check)
        return None

    def _run(
        self, source: Literal["setup", "verification", "checks"], command: str, step_id: str | None
    ) -> CheckRecord:
        """The result is committed, and is an event."""
        around, journal = self._around, self._journal
        began = around.clock.monotonic()
        with around.waiting(), self.place.host_command():
            finished = self.place.sandbox.run(
                f"set -e\n{command}",  # of several lines, each has to pass
                timeout_s=max(min(TIMEOUT_S, self._seconds_left()), 1),
                cancel=around.cancel,
                setup=source == "setup",
            )
        took_ms = int((around.clock.monotonic() - began) * 1000)
        shown, output = around.masker.text(command), finished.output[-OUTPUT_KEPT:]
        check = CheckRecord(
            source, step_id, shown, finished.exit_code, output, took_ms, around.clock.now()
        )
        journal.stage(lambda db: work.add_check(db, journal.run.id, check))
        ending = output[-SUMMARY_LENGTH:]
        journal.announce(
            CheckCompleted(source, shown, check.passed, check.exit_code, took_ms, step_id, ending)
        )
        journal.commit()
        return check


def _explained(check: CheckRecord) -> str:
    how = "timed out" if check.exit_code is None else f"exited with status {check.exit_code}"
    ending = f"The end of its output:\n{check.output}" if check.output else "It printed nothing."
    return f"The host ran `{check.command}`, which {how}.\n{ending}"
