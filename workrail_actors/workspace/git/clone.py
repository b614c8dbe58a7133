"""The operator's repository, as far as runs share it: its remote, its objects and its branches."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from workrail_actors.domain.delivery_settings import is_branch_name
from workrail_actors.errors import UserError
from workrail_actors.git import Git, GitFailed, Remote

# Our own ref, so that no fetch moves the operator's, or meets their locks.
_FETCHED = "refs/worktrain/fetched"
_IDENTITY = {"NAME": "WorkTrain", "EMAIL": "worktrain@noreply.local"}
_locks: dict[Path, threading.Lock] = {}


class Unreachable(UserError):
    """The remote did not answer, or did not let us in. It may another time."""


class Clone:
    def __init__(self, git: Git) -> None:
        self.git = git

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Git fails where it meets a locked ref, or another's half-made worktree."""
        lock = _locks.setdefault(self.git.common, threading.Lock())
        while not lock.acquire(timeout=0.1):
            self.git.cancel.check()
        try:
            yield
        finally:
            lock.release()

    def origin_url(self) -> str | None:
        return self.git.ask("remote", "get-url", "origin")

    def default_branch(self, remote: Remote | None) -> str:
        """With no remote, the branch that the operator is on."""
        if remote:
            listing = self._reach(remote, "ls-remote", "--symref", "--", remote.address, "HEAD")
            head = listing.removeprefix("ref: ").partition("\t")[0]
        else:
            head = self.git.ask("symbolic-ref", "HEAD") or ""
        if not head.startswith("refs/heads/"):
            raise UserError("The repository has no default branch. Name one as baseBranch.")
        return head.removeprefix("refs/heads/")

    def tip(self, remote: Remote | None, branch: str) -> str:
        """The commit that the branch is at now."""
        if not is_branch_name(branch):
            raise UserError(f"{branch!r} cannot be the name of a git branch.")
        ref = f"refs/heads/{branch}"
        if not (found := self._fetch(remote, ref) if remote else self._commit(ref)):
            where = "The remote" if remote else str(self.git.cwd)
            raise UserError(
                f"{where} has no branch {branch!r} with a commit on it. "
                "Check the trigger's baseBranch, and that the branch was not deleted."
            )
        return found

    def fetch_head(self, remote: Remote | None, pull_ref: str, sha: str) -> str:
        """Exactly this commit, though the forge's ref may be behind it or ahead of it."""
        if not (len(sha) in (40, 64) and set(sha) <= set("0123456789abcdef")):
            raise UserError(f"The forge gave {sha!r} as the pull's head, which is no commit id.")
        for source in pull_ref, sha:
            if remote and not self._commit(sha):
                self._fetch(remote, source)
        if not self._commit(sha):
            raise UserError(
                f"The remote does not have {sha[:8]} under {pull_ref}. A newer push may have "
                "replaced it. If not, check that the workspace is a clone of that repository."
            )
        return sha

    def tree_of(self, commit: str) -> str:
        return self.git("rev-parse", f"{commit}^{{tree}}")

    def commit(self, tree: str, parent: str, message: str) -> str:
        """Under the operator's git identity, if any: a forge may insist on a known one."""
        git = self.git
        if not git.ask("config", "user.email"):
            roles = "AUTHOR", "COMMITTER"
            git = git.using(**{f"GIT_{r}_{k}": v for r in roles for k, v in _IDENTITY.items()})
        return git("commit-tree", "--no-gpg-sign", "-p", parent, tree, stdin=message)

    def set_branch(self, branch: str, commit: str | None) -> None:
        """None deletes it. A run may have turned its branch, or the branch's log, into a link."""
        ref = f"refs/heads/{branch}"
        with self.alone():
            if (log := self.git.common / "logs" / ref).is_symlink():
                log.unlink()
            self.git("update-ref", "--no-deref", *((ref, commit) if commit else ("-d", ref)))

    def push(self, remote: Remote, commit: str, branch: str) -> None:
        """Never by force. Raises UserError if the remote refuses, and Unreachable."""
        try:
            self._reach(
                remote,
                *("push", "--no-verify", "--no-follow-tags", "--no-signed"),
                *("--recurse-submodules=no", "--", remote.address),
                f"{commit}:refs/heads/{branch}",
            )
        except Unreachable as error:
            if "[remote rejected]" in str(error):
                raise UserError(f"The remote refused the push. {error}") from error
            if "[rejected]" not in str(error):
                raise
            # An earlier attempt may have got through, and somebody may have built on it since.
            tip = self.tip(remote, branch)
            if self.git.ask("merge-base", "--is-ancestor", commit, tip) is None:
                raise UserError(
                    f"Somebody pushed to {branch} meanwhile, and we never force a push. "
                    f"Ask again, or cherry-pick {commit[:12]} in {self.git.cwd}."
                ) from error

    def _commit(self, name: str) -> str | None:
        return self.git.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def _fetch(self, remote: Remote, source: str) -> str | None:
        """None if the remote has no such thing."""
        with self.alone():
            # Only a daemon that was killed in mid-fetch can have left this.
            (self.git.common / f"{_FETCHED}.lock").unlink(missing_ok=True)
            try:
                self._reach(
                    remote,
                    *("fetch", "--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head"),
                    *("--no-recurse-submodules", "--refmap=", "--", remote.address),
                    f"+{source}:{_FETCHED}",
                )
            except Unreachable as error:
                missing = ("couldn't find remote ref", "not our ref", "unadvertised object")
                if any(sign in str(error) for sign in missing):
                    return None
                raise
            return self._commit(_FETCHED)

    def _reach(self, remote: Remote, *arguments: str) -> str:
        try:
            return self.git.signed_in(remote)(*arguments)
        except GitFailed as error:
            raise Unreachable(f"{error}.") from error
