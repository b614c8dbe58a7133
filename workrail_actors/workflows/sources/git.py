"""Workflows in a git repository, read from a copy that is refreshed now and then."""

import fcntl
import hashlib
import os
import shutil
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from workrail_actors.errors import UserError
from workrail_actors.git import Git, GitFailed, Remote
from workrail_actors.masking import Masker
from workrail_actors.settings import LOOPBACK, Settings
from workrail_actors.workflows.sources.directory import Directory, Editions
from workrail_actors.workflows.sources.files import real_path
from workrail_actors.workflows.sources.source import Scan, Source

ASK_SECONDS = 10
CLONE_SECONDS = 120
RETRY_SECONDS = 60

# Each host's token setting, and the user name that it wants with a token.
_HOSTS = {
    "github.com": ("GITHUB_TOKEN", "x-access-token"),
    "gitlab.com": ("GITLAB_TOKEN", "oauth2"),
    "bitbucket.org": ("BITBUCKET_TOKEN", "x-token-auth"),
}
_SHORTEST_TOKEN = 20


def remote_of(url: str, token: str, settings: Settings) -> Remote:
    """Separate a URL from its token, or find one in the settings. Raises ValueError."""
    if not url.startswith(("https://", "http://")):
        return Remote(url)
    parts = urlsplit(url)
    host = parts.hostname or ""
    for_host = f"GIT_{host.upper().replace('.', '_').replace('-', '_')}_TOKEN"
    setting, user = _HOSTS.get(host, (for_host, "oauth2"))
    name, password = unquote(parts.username or ""), unquote(parts.password or "")
    if not password and len(name) >= _SHORTEST_TOKEN:  # as in https://TOKEN@github.com/...
        name, password = "", name
    token = password or token
    if not token and (parts.scheme == "https" or host in LOOPBACK):
        settings_to_try = (setting, for_host, "WORKFLOW_GIT_AUTH_TOKEN", "GIT_TOKEN")
        token = next(filter(None, map(settings.get, settings_to_try)), "")
    if not token:
        return Remote(url)
    bare = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    return Remote(bare, token, name or user)


class GitRepository:
    """A source that scans a cached copy of one branch.

    Each new commit is cloned into a new folder, and a link is then moved to it. So a reader never
    sees half a refresh, and a refresh that is killed leaves nothing to repair.
    """

    def __init__(
        self,
        remote: Remote,
        branch: str,
        minutes: float,
        cache: Path,
        editions: Editions,
        settings: Settings,
    ) -> None:
        self.source = Source("git", "external", f"{remote.address}#{branch}")
        self._remote = remote
        self._branch = branch
        self._seconds = minutes * 60
        self._editions = editions
        self._settings = settings
        self._home = cache / hashlib.sha256(os.fsencode(self.source.location)).hexdigest()[:16]
        self._current = self._home / "current"
        self._failure: str | None = None
        self._retry_at = 0.0

    def scan(self, wanted: str | None = None) -> Scan:
        if self._is_due():
            self._try_refresh(force=False)
        return self._scan_copy(wanted)

    def _scan_copy(self, wanted: str | None) -> Scan:
        copy = real_path(self._current)
        scan = Directory(self.source, copy / "workflows", self._editions, copy).scan(wanted)
        if self._failure:
            fallback = "" if scan.absent else " The last copy is used."
            return replace(scan, failure=self._failure + fallback, absent=False)
        if scan.absent:
            return Scan(failure=f"{self.source.location}: has no workflows/ directory at its top.")
        return scan

    def refresh(self) -> Scan:
        """Fetch now, whatever the interval, and scan the result. Never raises."""
        self._try_refresh(force=True)
        return self._scan_copy(None)

    def _try_refresh(self, *, force: bool) -> None:
        try:
            self._refresh(force)
        except (UserError, OSError) as error:
            self._failure = f"{self.source.location}: cannot be fetched: {error}"
            self._retry_at = time.monotonic() + min(RETRY_SECONDS, self._seconds)

    def _is_due(self) -> bool:
        with suppress(OSError):
            age = time.time() - self._current.lstat().st_mtime
            if self._current.exists() and 0 <= age < self._seconds:
                self._failure = None
                return False
        return time.monotonic() >= self._retry_at

    def _refresh(self, force: bool) -> None:
        self._home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (self._home / "lock").open("w") as lock:
            try:
                # Whoever has an older copy to use does not wait for another's refresh.
                waits = force or not self._current.exists()
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
            except BlockingIOError:
                return
            if force or self._is_due():
                self._fetch()
                self._failure = None

    def _fetch(self) -> None:
        url, branch = self._remote.address, self._branch
        tips = self._git(ASK_SECONDS, "ls-remote", "--", url, branch)
        if not tips:
            raise UserError(
                f"it has no branch {branch!r}. Name the right one as the branch in "
                "WORKFLOW_GIT_REPOS, or in WORKFLOW_GIT_REPO_BRANCH."
            )
        copy = self._home / hashlib.sha256(os.fsencode(tips)).hexdigest()[:16]
        if not copy.exists():
            previous = real_path(self._current).name  # someone may be reading it
            for old in self._home.iterdir():
                if old.name != previous and old.is_dir() and not old.is_symlink():
                    shutil.rmtree(old)
            partial = self._home / "partial"
            options = ("--quiet", "--depth=1", "--no-local", f"--branch={branch}")
            self._git(CLONE_SECONDS, "clone", *options, "--", url, str(partial))
            shutil.rmtree(partial / ".git")
            partial.rename(copy)
        link = self._home / "next"
        link.unlink(missing_ok=True)
        link.symlink_to(copy.name)
        link.replace(self._current)

    def _git(self, seconds: float, *arguments: str) -> str:
        git = Git.for_user(self._home, self._settings).signed_in(self._remote)
        try:
            return replace(git, timeout_s=seconds)(*arguments)
        except GitFailed as error:
            said = Masker([self._remote.token]).text(str(error))
            raise UserError(f"{said}. Check the URL and its token.") from None
