"""The wording of the evidence table. It claims only what a stored result shows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from workrail_actors.clock import span
from workrail_actors.domain.evidence import NO_CHANGE, Evidence, EvidenceRow
from workrail_actors.store.progress import CheckRecord
from workrail_actors.workspace.git.test_changes import TestChanges
from workrail_actors.workspace.sandbox.commands import CANNOT_START, NOT_RUN

_MAX_OUTPUT, _MAX_LINES = 2000, 25
_CHECK, _BEFORE, _OLD, _SETUP = "Check", "Fails before", "Old tests", "Setup"
_NO_CHECKS = EvidenceRow(_CHECK, "unknown", "Nothing was proved: the trigger has no checks")
_REMOVES_PACKAGES = re.compile(r"\bsync\b|venv.* --clear\b")  # as `uv sync` and `pip-sync` do
_UNKNOWN_TESTS = "Not determined: no file is known to be a test. Name them in testPaths"


def summarise(
    commit: str | None, rows: Sequence[EvidenceRow], failures: Sequence[CheckRecord]
) -> Evidence:
    """Put the rows under a headline, with those that a person has to judge first."""
    flagged = [row for row in rows if row.status == "flag"]
    found = {(row.label, row.status) for row in rows}
    if failures:
        headline = "Not proved"
    elif not commit:
        headline = NO_CHANGE
    elif _NO_CHECKS in rows:
        headline = "Nothing was proved"
    elif flagged:
        headline = "Checks passed, but look at the flags"
    elif (_SETUP, "unknown") in found and (_BEFORE, "passed") not in found:
        # Unless they fail without the change, the checks may have tested what the base built.
        headline = "Checks passed, but setup was not repeated"
    else:
        headline = "Proved"
    if commit:
        where = "Not checked" if _NO_CHECKS in rows else "Checked in a clean checkout"
        first = EvidenceRow(
            "Commit", "unknown" if _NO_CHECKS in rows else "passed", where, (commit,)
        )
    else:
        first = EvidenceRow("Commit", "unknown", "None: no file was changed")
    others = (row for row in rows if row.status != "flag")
    unproved = tuple(failure.command for failure in failures)
    return Evidence(headline, (*flagged, first, *others), commit, unproved)


def in_place(results: Sequence[CheckRecord]) -> Evidence:
    if not results:
        return Evidence("Nothing was proved", (_NO_CHECKS,))
    return Evidence("Checks passed in the folder itself", tuple(map(_check, results)))


def checks(
    commands: Sequence[str], results: Mapping[str, CheckRecord], skipped_setup: Sequence[str]
) -> list[EvidenceRow]:
    rows = [*map(_check, results.values())] if commands else [_NO_CHECKS]
    if skipped_setup:
        text = (
            "Not repeated, as it fails on the base too with only the agent's network and secrets. "
            "The checks used what it made on the base"
        )
        rows.append(EvidenceRow(_SETUP, "unknown", text, tuple(skipped_setup)))
    return rows


def _check(result: CheckRecord) -> EvidenceRow:
    if result.passed:
        took = span(result.duration_ms / 1000)
        return EvidenceRow(_CHECK, "passed", f"Passed in {took}", (result.command,))
    text = "Fails with this change, and also on the base"
    return EvidenceRow(_CHECK, "failed", text, (result.command,), _ending(result))


def _ending(result: CheckRecord) -> str:
    return "\n".join(result.output[-_MAX_OUTPUT:].splitlines()[-_MAX_LINES:])


def no_new_tests(tests: TestChanges, failing_on_base: Sequence[CheckRecord]) -> EvidenceRow:
    failure = next((each for each in failing_on_base if not _never_ran(each)), None)
    if failure and not tests.tests:
        return _failed_before("Fails on the base, passes with this change", failure)
    if not tests.knows_tests:
        return EvidenceRow(_BEFORE, "unknown", _UNKNOWN_TESTS)
    cause = "only tests were changed" if tests.tests else "no test was added or changed"
    return EvidenceRow(_BEFORE, "unknown", f"Not shown: {cause}")


def fails_before(failure: CheckRecord, on_base: Mapping[str, CheckRecord]) -> EvidenceRow:
    """`failure` is from the base with only the changes to tests."""
    if _never_ran(failure):
        text = "Not determined: the check could not be run"
        return EvidenceRow(_BEFORE, "unknown", text, (failure.command,), _ending(failure))
    if on_base and all(result.passed for result in on_base.values()):
        return _failed_before("Fails without this change, passes with it", failure)
    text = "Not determined: the checks fail on the base even without the new tests"
    return EvidenceRow(_BEFORE, "unknown", text)


def _never_ran(failure: CheckRecord) -> bool:
    """As when a service does not start. That says nothing about the tests."""
    return failure.exit_code == CANNOT_START and failure.output.startswith(NOT_RUN)


def _failed_before(text: str, failure: CheckRecord) -> EvidenceRow:
    return EvidenceRow(_BEFORE, "passed", text, (failure.command,), _ending(failure))


def passes_before(*, is_fix: bool) -> EvidenceRow:
    text = "The changed tests also pass without this change"
    if is_fix:
        return EvidenceRow(_BEFORE, "flag", f"{text}, so nothing shows that it is a fix")
    return EvidenceRow(_BEFORE, "unknown", text)


def old_tests(tests: TestChanges, failure: CheckRecord | None) -> EvidenceRow:
    """`failure` is from the new code with the earlier version of each test that lost lines."""
    if failure:
        text = "Changed or deleted, and their earlier versions fail on the new code"
        return EvidenceRow(_OLD, "flag", text, tests.rewritten, _ending(failure))
    if tests.rewritten:
        text = "Changed or deleted, and their earlier versions still pass"
        return EvidenceRow(_OLD, "passed", text, tests.rewritten)
    if not tests.knows_tests:
        return EvidenceRow(_OLD, "unknown", _UNKNOWN_TESTS)
    return EvidenceRow(_OLD, "passed", "No line of an existing test was changed or deleted")


def doubted(row: EvidenceRow, tests: TestChanges) -> EvidenceRow:
    """A comparison of old and new shows little if the checks themselves are not the same."""
    differ = set(tests.check_files).difference(tests.tests)  # tests are the same on both sides
    if row.status != "passed" or not differ or not row.names:
        return row
    return replace(row, status="unknown", text="Not determined: the checks themselves changed")


def flags(
    tests: TestChanges,
    unnamed_files: tuple[str, ...],
    setup: Sequence[str],
    skipped_setup: Sequence[str],
) -> list[EvidenceRow]:
    not_installed = tests.package_files if skipped_setup else ()
    keeps_packages = setup and not any(map(_REMOVES_PACKAGES.search, setup))
    left_installed = tests.shortened_lists if keeps_packages and not not_installed else ()
    found = {
        "May change what setup installs, but setup could not be repeated": not_installed,
        "May drop a dependency that was still installed for the checks": left_installed,
        "Changes how the checks run": tests.check_files,
        "Adds marks that skip tests": tests.skip_marks,
        "Adds files that the agent did not list": unnamed_files,
    }
    return [EvidenceRow("Flag", "flag", text, names) for text, names in found.items() if names]
