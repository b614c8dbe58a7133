"""The backup of the user's uncommitted work that is made before a run works in place."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Backup:
    """Where the work is saved. The paths of `files` start at the checkout's `top`."""

    top: str
    git_dir: str  # has the index
    common_dir: str  # has the objects and refs; differs from `git_dir` in a linked worktree
    object_format: str
    ref: str
    commit: str
    base: str  # HEAD's commit; the empty tree if there was none
    staged: str  # the commit that holds the staged versions
    files: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Loss:
    """What had become of the saved work when the run ended."""

    files: tuple[str, ...] = ()  # changed or removed, in the folder or in the index
    problem: str | None = None  # why the comparison failed
