"""Talking to a git remote, with a forge's token or with the user's own credentials."""

import posixpath
import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

from workrail_actors.errors import HostFault, UserError, raise_if_host_fault
from workrail_actors.git import ConfigEntry, Git, GitFailed, Remote, as_url, host_of, public_address
from workrail_actors.workspace.git.checkout import UserCheckout

# A first fetch of a large repository is slow. A stalled one is cut much sooner, by git itself.
_TRANSFER_TIMEOUT_S = 3600
_NO_SUCH_REF = ("couldn't find remote ref", "not our ref", "unadvertised object")
# How git over HTTP, git-lfs and the forges' ssh servers say that the account may not write.
_DENIED = re.compile(
    r"returned error: 403|Authorization error|Permission to \S+ denied|not allowed to (push|upload)"
    r"|[Ww]rite access to repository not granted|marked as read only|permission denied for writing"
)


class PushRefused(UserError):
    """The remote will not take the push until somebody changes a permission or a rule."""


class Unreachable(HostFault):
    """The remote did not answer, or did not let us in. A later attempt may work."""

    reason = "remote_unreachable"


@dataclass(frozen=True, slots=True)
class Upstream:
    """The repository that a run starts from. Each method works in the git folder that it is given.

    For a checkout with no `origin`, that is the checkout itself, and `is_checkout` is set.
    """

    git: Git  # the user's git, without the checkout's settings
    remote: Remote
    config: tuple[ConfigEntry, ...] = ()  # the checkout's settings for this remote
    is_checkout: bool = False

    @classmethod
    def of_checkout(cls, checkout: UserCheckout, signed_in: Remote | None) -> Self:
        """The checkout's `origin`; or, if the forge's token opens it, that remote instead."""
        git, url = replace(checkout.git, cwd=checkout.top), checkout.origin_url
        if not (url or signed_in):
            return cls(git, Remote(str(checkout.top)), is_checkout=True)
        config = checkout.network_config()
        if signed_in:
            return cls(git, signed_in, tuple(e for e in config if not e[0].startswith("remote.")))
        assert url
        if not host_of(url) and "://" not in url:
            url = str(checkout.top / Path(url).expanduser())
        return cls(git, Remote(url), tuple(config))

    @property
    def url(self) -> str:
        """The remote's address, safe to store and to show."""
        return public_address(self.remote.address)

    def for_submodule(self, url: str) -> "Upstream":
        """The remote that a `.gitmodules` address means. Credentials stay with their own host."""
        ours = self.remote.address
        if url.startswith(("./", "../")):
            parts = urlsplit(as_url(ours))
            path = posixpath.normpath(posixpath.join(parts.path, url))
            url = ours.removesuffix(parts.path.lstrip("/")) + path.lstrip("/")
        if not host_of(url) and host_of(ours):
            raise UserError(f"{public_address(url)} is a path on this machine, not a remote.")
        if host_of(url) != host_of(ours):
            return Upstream(self.git, Remote(url))
        config = tuple(e for e in self.config if not e[0].startswith(("remote.", "lfs.")))
        if not self.remote.token:
            return Upstream(self.git, Remote(url), config)
        theirs, root = urlsplit(as_url(url)), urlsplit(ours)
        if theirs.scheme in ("http", "https") and theirs.port != root.port:
            return Upstream(self.git, Remote(url))  # another service on the same machine
        address = f"{root.scheme}://{root.netloc}{theirs.path}"
        return Upstream(self.git, replace(self.remote, address=address), config)

    def head(self) -> tuple[str | None, str]:
        """The remote's default branch and its commit. An empty repository gives None and ""."""
        listing = self._run(None, "ls-remote", "--symref", "origin", "HEAD").splitlines()
        fields = [line.partition("\t")[0] for line in listing if line.endswith("\tHEAD")]
        if not fields:
            return None, ""
        return fields[0].partition("ref: refs/heads/")[2] or None, fields[-1]

    def fetch(self, git_dir: Path, source: str, ref: str) -> bool:
        """Fetch a ref or a commit to `ref`, with its tags. Returns False if the remote lacks it."""
        try:
            self._run(
                git_dir,
                "fetch",
                "--quiet",
                "--update-shallow",
                "--no-prune",
                "--no-write-fetch-head",
                "--no-recurse-submodules",
                "--refmap=",
                "origin",
                f"+{source}:{ref}",
            )
        except Unreachable as error:
            if any(sign in str(error) for sign in _NO_SUCH_REF):
                return False
            raise
        return True

    def push(self, git_dir: Path, commit: str, branch: str) -> bool:
        """Push without force. Returns False if the branch has commits that `commit` lacks."""
        try:
            self._run(
                git_dir,
                "push",
                "--no-verify",
                "--no-follow-tags",
                "--no-signed",
                "--recurse-submodules=no",
                "origin",
                f"{commit}:refs/heads/{branch}",
            )
        except Unreachable as error:
            if "[remote rejected]" in str(error):
                raise PushRefused(f"The remote refused the push. {error}") from error
            if "[rejected]" in str(error):
                return False
            raise
        return True

    def check_push(self) -> None:
        """Ask to push, with nothing to send. Raises PushRefused, Unreachable."""
        with tempfile.TemporaryDirectory() as empty:
            self.git.isolated(Path(empty))("init", "--quiet", "--bare", "--template=")
            try:
                self._run(Path(empty), "push", "--dry-run", "origin", "refs/heads/*:refs/heads/*")
            except Unreachable as error:
                if "No refs in common" not in str(error):
                    raise

    def lfs(self, git_dir: Path, config: tuple[ConfigEntry, ...], *arguments: str) -> None:
        """Run a `git lfs` transfer. `config` holds the repository's own LFS settings."""
        not_the_users = (("lfs.fetchinclude", ""), ("lfs.fetchexclude", ""))
        replace(self, config=(*not_the_users, *config, *self.config))._run(
            git_dir, "lfs", *arguments
        )

    def _run(self, git_dir: Path | None, *arguments: str) -> str:
        config = list(self.config)
        if not any(key == "remote.origin.url" for key, _ in config):
            config.append(("remote.origin.url", self.remote.address))
        git = self.git.configured(
            *config,
            ("core.fsync", "committed,reference"),
            # Our repositories have few refs, so without this a push could resend all history.
            ("push.negotiate", "true"),
            ("push.pushOption", ""),  # the user's could skip CI, or open a second pull request
            ("lfs.storage", "lfs"),
            ("lfs.locksverify", "false"),
        ).signed_in(self.remote)
        git = replace(git, timeout_s=_TRANSFER_TIMEOUT_S).using(GIT_DIR=str(git_dir or "/dev/null"))
        try:
            return git(*arguments)
        except GitFailed as error:
            raise_if_host_fault(error)
            if "push" in arguments[:2] and _DENIED.search(str(error)):
                who = "token" if self.remote.token else "account"
                raise PushRefused(
                    f"The {who} may not push to {self.url}. {error}. Give it permission to write "
                    "the repository's code; `worktrain doctor` checks that."
                ) from error
            raise Unreachable(f"{error}.") from error
