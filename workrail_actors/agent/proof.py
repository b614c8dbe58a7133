"""Proof: deciding whether a run's result may be delivered, and gathering the evidence for it.

The cheap refusals come first. Then the host commits, and runs the checks on that very commit.
"""

from dataclasses import dataclass

from workrail_actors.agent import evidence_rows, handoff_rules
from workrail_actors.agent.checks import CheckRunner, describe_failure
from workrail_actors.agent.context import AgentContext
from workrail_actors.agent.journal import Journal
from workrail_actors.agent.run_workspace import RunWorkspace
from workrail_actors.agent.trials import Stale, Trials
from workrail_actors.domain.evidence import Evidence, EvidenceRow
from workrail_actors.domain.request import Request
from workrail_actors.store.progress import CheckRecord
from workrail_actors.text import paragraphs, some_of
from workrail_actors.workflows.handoff import Handoff, read_handoff
from workrail_actors.workspace.git.candidate import Candidate, Objection, Revision
from workrail_actors.workspace.git.test_changes import TestChanges


@dataclass(frozen=True, slots=True)
class Proved:
    """A result that may be delivered. A run with no clone of its own has no candidate."""

    evidence: Evidence | None
    candidate: Candidate | None = None


class _SentBack(Exception):
    """The agent has more to do. The message tells it what."""


class Prover:
    def __init__(
        self,
        journal: Journal,
        request: Request,
        run_workspace: RunWorkspace,
        check_runner: CheckRunner,
        ctx: AgentContext,
    ) -> None:
        self._journal, self._request, self._settings = journal, request, request.settings
        self._run_workspace, self._runner = run_workspace, check_runner
        self._workspace = run_workspace.workspace
        self._trials = Trials(journal.run.id, self._settings, run_workspace, check_runner, ctx)

    def prove(self, notes: str) -> Proved | Objection:
        """Call this when the last step is submitted, with its notes."""
        try:
            if self._run_workspace.delivers_files:
                return self._prove_commit(notes)
            return self._check_in_folder()
        except _SentBack as reason:
            if self._run_workspace.delivers_files and self._settings.checks:
                self._workspace.prepare_trial()
            return Objection(str(reason))

    def _check_in_folder(self) -> Proved:
        """For a run that makes no commit, which is checked where it is."""
        results = []
        for command in self._request.required_checks:
            results.append(result := self._runner.run("checks", command))
            if not result.passed:
                raise _SentBack(describe_failure(result))
        in_place = self._request.in_place_folder and not self._journal.run.parent_id
        return Proved(evidence_rows.in_place(results) if in_place else None)

    def _prove_commit(self, notes: str) -> Proved:
        if self._workspace.has_stash():
            self._send_back_once(
                "stash",
                "`git stash list` is not empty, and a stash is neither checked nor delivered. If "
                "it holds part of your work, apply it. Then submit again.",
            )
        handoff = read_handoff(notes)
        named = handoff_rules.named_files(handoff, self._workspace.path)
        candidate = self._run_workspace.make_candidate(named)
        if isinstance(candidate, Objection):
            raise _SentBack(candidate.reason)
        if claim := handoff_rules.false_claim(handoff, named, candidate):
            raise _SentBack(claim)
        if unnamed := handoff_rules.unnamed_new_files(named, candidate):
            self._send_back_once(
                "unnamed_files",
                f"These new files would be committed, but filesChanged does not name them: "
                f"{some_of(unnamed)}. Delete those that do not belong, and name the others.",
            )
        start = self._run_workspace.start_revision()
        tree, merges = candidate.tree, candidate.merges
        revision = self._run_workspace.commit(tree, notes, merges=merges) if tree else start
        failures = self._check(revision)
        rows = evidence_rows.checks(
            self._settings.checks, self._trials.results(revision), self._trials.skipped_setup
        )
        if tests := candidate.tests:
            # Before a merge, the files have conflict markers or lack the base's changes.
            compares = self._settings.proof == "full" and not merges
            if self._settings.checks and not failures and compares:
                self._trials.release()  # for the comparisons to start from
                before = self._fails_before(tests, handoff, start, revision)
                old = self._old_tests(tests, start, revision)
                rows += [evidence_rows.doubted(row, tests) for row in (before, old)]
            setup, skipped = self._settings.setup, self._trials.skipped_setup
            rows += evidence_rows.flags(tests, unnamed, setup, skipped)
        # The trial's folder stays until the run has ended, as deleting a large one takes seconds.
        commit = revision.commit if candidate.tree else None
        self._journal.discount_time()
        return Proved(evidence_rows.summarise(commit, rows, failures), candidate)

    def _check(self, revision: Revision) -> list[CheckRecord]:
        """Run the checks. Returns those that fail, if the agent has said that the base's do too."""
        key = f"fails_on_base {revision.tree}"
        if key in self._journal.state.sent_back_for:
            return [each for each in self._trials.results(revision).values() if not each.passed]
        failures: list[CheckRecord] = []
        comparisons = []
        while failure := self._trials.run_candidate(revision, [f.command for f in failures]):
            if isinstance(failure, Stale):
                raise _SentBack(
                    f"In a clean checkout of your change, setup rewrites {some_of(failure.paths)}, "
                    "which it left alone before. So your change has made that out of date, as a "
                    "new dependency does a lock file. Run the setup command, and keep its result."
                )
            if failure.source == "repeated_setup":
                raise _SentBack(
                    "Setup works on the base, and fails in a clean checkout of your change. "
                    + describe_failure(failure)
                )
            on_base = self._result_on_base(failure.command)
            if not on_base or on_base.passed:
                raise _SentBack(paragraphs(describe_failure(failure), self._what_differs(failure)))
            failures.append(failure)
            comparisons += [
                describe_failure(failure),
                f"It also fails on the base, without your change:\n{on_base.output}",
                self._what_differs(failure),
            ]
        if failures:
            self._send_back_once(
                key,
                paragraphs(
                    *comparisons,
                    "Compare the outputs. If your task is to make this pass, or your change adds a "
                    "failure, go on working. If the failure is not yours, say so in your notes and "
                    "submit again with no file changed: the work is then delivered as not proved.",
                ),
            )
        return failures

    def _result_on_base(self, command: str) -> CheckRecord | None:
        base = self._run_workspace.base_revision()
        if command not in self._trials.results(base):
            self._trials.run_other("base", base)
        return self._trials.results(base).get(command)

    def _what_differs(self, failure: CheckRecord) -> str | None:
        """If the check passes in the agent's own folder, explain why that is not enough."""
        if failure.exit_code is None or not self._trials.passes_in_folder(failure):
            return None
        why = (
            "It passes in your folder, but the host checks your commit, in a clean checkout. That "
            "has what setup installed at the start, and none of your later changes to that or to "
            "$HOME."
        )
        if skipped := self._trials.skipped_setup:
            why += (
                f" The host could not repeat {some_of(skipped)} there, which fails on the base too "
                "with only your network and secrets. So a dependency that you add is not installed."
            )
        if not (left_out := self._workspace.files_left_out()):
            return why
        return (
            f"{why}\n\nThese files are not in the commit: {some_of(left_out)}. To commit an "
            "ignored file, use `git add -f`. To commit one that setup or a check wrote, name it "
            "in filesChanged."
        )

    def _fails_before(
        self, tests: TestChanges, handoff: Handoff, start: Revision, revision: Revision
    ) -> EvidenceRow:
        """Do the new tests notice the change? They are run on the code as it was."""
        if not (tests.tests and tests.changes_code):
            known = self._trials.results(start).values()
            return evidence_rows.no_new_tests(tests, [each for each in known if not each.passed])
        only_tests = self._run_workspace.combine(start, revision, tests.tests)
        if failure := self._trials.run_other("new_tests", only_tests):
            self._trials.run_other("base", start)
            return evidence_rows.fails_before(failure, self._trials.results(start))
        if handoff.is_fix:
            self._send_back_once(
                "passes_before",
                f"Your changes to {some_of(tests.tests)} also pass without your other changes, so "
                "no test shows that this is a fix. Add one that fails on the old code. If that "
                "cannot be done, say why and submit again: the pull request will say so.",
            )
        return evidence_rows.passes_before(is_fix=handoff.is_fix)

    def _old_tests(self, tests: TestChanges, start: Revision, revision: Revision) -> EvidenceRow:
        """Do the tests, as they were, still pass on the new code?"""
        if not tests.rewritten:
            return evidence_rows.old_tests(tests, None)
        old_tests = self._run_workspace.combine(
            revision, start, (*tests.rewritten, *tests.moved_to)
        )
        return evidence_rows.old_tests(tests, self._trials.run_other("old_tests", old_tests))

    def _send_back_once(self, key: str, reason: str) -> None:
        """The key is committed with the tool's result, so the agent is sure to have been told."""
        if key not in (told := self._journal.state.sent_back_for):
            self._journal.update_state(sent_back_for=(*told, key))
            raise _SentBack(reason)
