"""Holding what the agent says that it changed to what it did change."""

import posixpath
from fnmatch import fnmatchcase
from pathlib import Path

from workrail_actors.text import some_of
from workrail_actors.workflows.handoff import Handoff
from workrail_actors.workspace.git.candidate import Candidate


def named_files(handoff: Handoff, workspace: Path) -> tuple[str, ...]:
    """The handoff's `filesChanged`, as paths from the repository's top."""
    paths = (posixpath.normpath(name.strip()) for name in handoff.files if name.strip())
    return tuple(path.removeprefix(f"{workspace}/") for path in paths)


def false_claim(handoff: Handoff, named: tuple[str, ...], candidate: Candidate) -> str | None:
    """Why the handoff cannot be true of this change, if it cannot."""
    if named and not candidate.paths:
        return (
            f"filesChanged names {some_of(named)}, but no file would be committed. Make the "
            "change; an ignored file needs `git add -f`. If no change is needed, say so, and name "
            "no file."
        )
    if named and not any(_is_named(path, named) for path in candidate.paths):
        return (
            f"filesChanged names {some_of(named)}, but the change is to {some_of(candidate.paths)}."
            " Make the change that you describe (an ignored file needs `git add -f`), or correct "
            "filesChanged."
        )
    tests = candidate.tests
    if (
        handoff.is_fix
        and tests
        and tests.tests
        and not (tests.changes_code or tests.adds_test_lines)
    ):
        return (
            f"You call this a fix, but it only removes tests ({some_of(tests.tests)}). Restore "
            "them and fix the cause. If removing them is the task, use another commitType."
        )
    return None


def unnamed_new_files(named: tuple[str, ...], candidate: Candidate) -> tuple[str, ...]:
    """The new files that `filesChanged` leaves out. None, if there is no such list."""
    return tuple(path for path in candidate.new_paths if named and not _is_named(path, named))


def _is_named(path: str, named: tuple[str, ...]) -> bool:
    return any(
        path == name or path.startswith(f"{name}/") or fnmatchcase(path, name) for name in named
    )
