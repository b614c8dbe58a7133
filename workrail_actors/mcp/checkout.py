"""Which repository, branch and commit a workspace is on."""

import os
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workrail_actors.trusted_path import SYSTEM_PATH
from workrail_actors.workflows.sources.discovery import repository_of
from workrail_actors.workflows.sources.files import real_path

_GIT_TIMEOUT_S = 5


@dataclass(frozen=True, slots=True)
class GitPosition:
    repository: str  # the same for all its worktrees; outside git, the workspace itself
    branch: str | None = None
    head_sha: str | None = None


def checkout_of(workspace: Path) -> GitPosition:
    """These only help to find a run again, so whatever git cannot tell is left out."""
    workspace = real_path(workspace)
    repository = repository_of(workspace)
    if repository is None:
        return GitPosition(str(workspace))
    # Asked apart, since a new repository has a branch before it has a commit.
    branch = _git(workspace, "branch", "--show-current")
    return GitPosition(repository, branch, _git(workspace, "rev-parse", "--verify", "HEAD"))


def _git(workspace: Path, *words: str) -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(
            ["git", "-C", workspace, *words],
            # The rest may be one editor's, and GIT_DIR in it would answer for every workspace.
            env={"PATH": SYSTEM_PATH, "HOME": os.environ.get("HOME", "")},
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=_GIT_TIMEOUT_S,
            errors="replace",
        )
        return said.strip() or None
    return None
