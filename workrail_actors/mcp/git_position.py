"""Which repository, branch and commit a workspace is on."""

from dataclasses import dataclass
from pathlib import Path

from workrail_actors.git import Git
from workrail_actors.workflows.sources.discovery import repository_of
from workrail_actors.workflows.sources.files import real_path


@dataclass(frozen=True, slots=True)
class GitPosition:
    repository: str  # the same for all its worktrees; outside git, the workspace itself
    branch: str | None = None
    head_sha: str | None = None


def git_position(workspace: Path) -> GitPosition:
    """Ask git where the workspace is. This only helps searches, so a failure gives None fields."""
    workspace = real_path(workspace)
    repository = repository_of(workspace)
    if repository is None:
        return GitPosition(str(workspace))
    # Asked apart, since a new repository has a branch before it has a commit.
    git = Git.for_reading(workspace, Path.home())
    branch = git.ask("branch", "--show-current") or None
    return GitPosition(repository, branch, git.ask("rev-parse", "--verify", "HEAD"))
