"""Trials: running the trigger's checks on a commit, in a clean checkout and a new sandbox."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from workrail_actors.agent.checks import CheckRunner
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.run_workspace import RunWorkspace
from workrail_actors.domain.run_settings import RunSettings
from workrail_actors.store import progress
from workrail_actors.store.progress import CheckRecord, CheckSource
from workrail_actors.workspace.git.candidate import Revision


@dataclass(frozen=True, slots=True)
class Stale:
    """Setup changes these tracked files in the commit, though it left them alone on the base."""

    paths: Sequence[str]


class Trials:
    """Results are stored by tree, so a trial that a crash or a park cut short is not begun anew."""

    def __init__(
        self,
        run_id: str,
        settings: RunSettings,
        run_workspace: RunWorkspace,
        check_runner: CheckRunner,
        ctx: AgentContext,
    ) -> None:
        self._run_id, self._settings, self._ctx = run_id, settings, ctx
        self._run_workspace, self._runner = run_workspace, check_runner
        self._workspace = run_workspace.workspace

    def results(self, revision: Revision) -> dict[str, CheckRecord]:
        """The latest result of each check that has been run on this tree."""
        records = (record for record in self._records() if record.tree == revision.tree)
        return {r.command: r for r in records if r.source != "repeated_setup"}

    @property
    def skipped_setup(self) -> list[str]:
        """The setup commands that fail within the agent's bounds, even on the base."""
        return [r.command for r in self._records() if r.source == "base_setup" and not r.passed]

    def run_candidate(
        self, revision: Revision, skip: Collection[str]
    ) -> CheckRecord | Stale | None:
        """Run the checks that have not passed yet, up to the first failure, which is returned."""
        results = self.results(revision)
        passed = {command for command, result in results.items() if result.passed}
        if not self._checks_without({*passed, *skip}):
            return None
        # A check may repair what it failed on, and the services have lost what the checks stored.
        if not results or results.keys() - {*passed, *skip} or self._settings.services:
            self.release()
        return self._run("checks", revision, skip, passed)

    def release(self) -> None:
        """Give up the candidate's folder. This waits until the next trial's files are written."""
        with self._ctx.waiting():
            self._workspace.release_trial()

    def run_other(self, source: CheckSource, revision: Revision) -> CheckRecord | None:
        """The first failure on a tree that is there only for comparison. It is tried once."""
        known = self.results(revision)
        results = [known.get(self._shown(command)) for command in self._settings.checks]
        failure = next((result for result in results if result and not result.passed), None)
        if all(results) or (failure and source != "base"):
            return failure
        outcome = self._run(source, revision, (), ())
        assert not isinstance(outcome, Stale)
        return outcome

    def passes_in_folder(self, failed: CheckRecord) -> bool:
        """Run a check that failed in a clean checkout again, in the agent's own folder."""
        command = next(c for c in self._settings.checks if self._shown(c) == failed.command)
        return self._runner.run("workspace", command).passed

    def _run(
        self,
        source: CheckSource,
        revision: Revision,
        skip: Collection[str],
        passed: Collection[str],
    ) -> CheckRecord | Stale | None:
        self._ensure_environment()
        is_candidate = source == "checks"
        while True:
            with (
                self._ctx.waiting(),
                self._workspace.trial(revision, is_candidate=is_candidate) as resumed,
            ):
                failure = None if resumed else self._repeat_setup(revision, self._settings.setup)
                if not failure:
                    may_be_stale = is_candidate and self._settings.setup and not resumed
                    if may_be_stale and (stale := self._workspace.rewritten_by_setup()):
                        return Stale(stale)
                    # In a new folder every check runs: a later one may need what one before built.
                    commands = self._checks_without({*skip, *(passed if resumed else ())})
                    return self._run_checks(source, revision, commands)
            if self._repeats_on_base(failure.command):
                return failure

    def _run_checks(
        self, source: CheckSource, revision: Revision, commands: Sequence[str]
    ) -> CheckRecord | None:
        failure = None
        for command in commands:
            result = self._runner.run(source, command, revision.tree)
            if not result.passed:
                failure = failure or result
                if source != "base":  # which is run only once, and so has to answer for every check
                    break
        return failure

    def _repeat_setup(self, revision: Revision, commands: Sequence[str]) -> CheckRecord | None:
        skipped = self.skipped_setup
        for command in commands:
            if self._shown(command) in skipped:
                continue
            if not (result := self._runner.run("repeated_setup", command, revision.tree)).passed:
                return result
        return None

    def _repeats_on_base(self, shown: str) -> bool:
        """Whether a setup command that has just failed does work on the base, in the same bounds.

        If so, the change broke it. If not, it needs the network or a secret, and is left out.
        """
        if any(r.source == "base_setup" and r.command == shown for r in self._records()):
            return shown not in self.skipped_setup
        setup, base = self._settings.setup, self._run_workspace.setup_revision()
        index = [*map(self._shown, setup)].index(shown)
        with self._ctx.waiting(), self._workspace.trial(base):
            self._repeat_setup(base, setup[:index])
            return self._runner.run("base_setup", setup[index], None).passed

    def _ensure_environment(self) -> None:
        """Build the environment if there is none, as for a run from an earlier release."""
        if self._settings.setup and not self._workspace.has_environment():
            with self._ctx.waiting(), self._workspace.trial(self._run_workspace.setup_revision()):
                self._runner.run_setup(self._settings.setup)
                self._workspace.capture_environment()

    def _checks_without(self, shown: Collection[str]) -> list[str]:
        return [command for command in self._settings.checks if self._shown(command) not in shown]

    def _shown(self, command: str) -> str:
        return self._ctx.masker.text(command)

    def _records(self) -> list[CheckRecord]:
        with self._ctx.store.reading() as db:
            return progress.checks(db, self._run_id)
