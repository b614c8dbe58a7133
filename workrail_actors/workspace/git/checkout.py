"""The user's own checkout. An isolated run never sees it; the host reads it, and adds branches."""

from functools import cached_property
from pathlib import Path

from workrail_actors.cancel import Cancel
from workrail_actors.errors import (
    PATIENCE_S,
    HostFault,
    UserError,
    workspace_gone,
)
from workrail_actors.git import ConfigEntry, Git, GitFailed
from workrail_actors.settings import Settings

# The settings that say how to reach a remote. No others are taken from the checkout.
_NETWORK_SECTIONS = ("credential.", "http.", "url.", "ssh.", "protocol.", "lfs.http")
_NETWORK_KEYS = ("core.sshcommand", "core.askpass", "core.gitproxy", "lfs.url", "lfs.pushurl")
_ORIGIN_KEYS = ("url", "pushurl", "proxy", "uploadpack", "receivepack", "lfsurl", "lfspushurl")


class UserCheckout:
    """The repository at a trigger's `workspacePath`."""

    def __init__(self, path: Path, settings: Settings, cancel: Cancel) -> None:
        """Raises UserError if the folder is gone, or is not in a git repository."""
        if not path.is_dir():
            raise workspace_gone(path)
        self.git = Git.for_user(path, settings, cancel)
        try:
            found = self.git(
                "rev-parse", "--path-format=absolute", "--show-toplevel", "--git-common-dir"
            )
        except GitFailed as error:
            message = (
                f"{path} must be a git repository for a run to get a clone of it: {error}. "
                "Clone the repository there, or write branchStrategy: none."
            )
            if not any(path.iterdir()):  # as a mount point is while its disk is away
                raise HostFault(message, patience_s=PATIENCE_S) from error
            raise UserError(message) from error
        self.top, self.git_dir = map(Path, found.split("\n"))

    @cached_property
    def config(self) -> list[ConfigEntry]:
        """The user's git settings, as they apply in this checkout."""
        return self.git.config_entries()

    @cached_property
    def origin_url(self) -> str | None:
        """The address of `origin`, after the user's rewriting rules. It may hold a password."""
        url = next((value for key, value in self.config if key == "remote.origin.url"), None)
        has_rules = any(key.startswith("url.") for key, _ in self.config)
        return self.git("remote", "get-url", "origin") if url and has_rules else url

    def network_config(self) -> list[ConfigEntry]:
        """The settings for reaching `origin` that git would not find outside this checkout."""
        wanted = (
            *_NETWORK_SECTIONS,
            *_NETWORK_KEYS,
            *(f"remote.origin.{key}" for key in _ORIGIN_KEYS),
        )
        entries = [entry for entry in self.config if entry[0].startswith(wanted)]
        elsewhere = self.git.using(GIT_DIR="/dev/null").config_entries()
        return [entry for entry in entries if entry not in elsewhere]

    def add_branch(self, branch: str, commit: str, source: Path, replaces: str) -> bool:
        """Fetch `commit` from the repository `source`, and point a branch at it.

        An existing branch is moved only if it is at `replaces` and is not checked out. Otherwise it
        is the user's by now, and this returns False.
        """
        self.git(
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-prune",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            str(source),
            commit,
        )
        ref = f"refs/heads/{branch}"
        # A run in place may have left a link here, and git would append to its target.
        if (log := self.git_dir / "logs" / ref).is_symlink():
            log.unlink()
        if not (tip := self.git.commit_id(ref)):
            self.git("update-ref", "--no-deref", ref, commit, "")
            return True
        if self.git.is_ancestor(commit, tip):
            return True
        # `git branch` refuses one that is checked out, or being rebased, in any worktree.
        return (
            tip == replaces
            and self.git.ask("branch", "--force", "--no-track", branch, commit) is not None
        )
