"""Running git on the host, outside any sandbox. Every git command of ours starts here.

Hooks and file monitors are always off: even the user's own may name a script that a run can change.
"""

import io
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Self
from urllib.parse import urlsplit

from workrail_actors.cancel import Cancel
from workrail_actors.errors import (
    HostFault,
    ProgramFailed,
    raise_if_host_fault,
)
from workrail_actors.http import git_network_environment
from workrail_actors.settings import Settings
from workrail_actors.text import one_line
from workrail_actors.trusted_path import SYSTEM_PATH, trusted_path

MAX_OUTPUT_BYTES = 64 << 20
LONGEST_PIECE = 1 << 18  # characters

ConfigEntry = tuple[str, str]  # key and value

_CONFIG = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.sparseCheckout": "false",
    "core.splitIndex": "false",
    "core.untrackedCache": "false",
    "core.quotePath": "false",
    "submodule.recurse": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "http.lowSpeedLimit": "1",
    "http.lowSpeedTime": "60",
}
_ENVIRONMENT = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "LC_ALL": "C",  # some of git's messages are matched
}
_ISOLATED_CONFIG = {"core.attributesFile": os.devnull, "core.excludesFile": os.devnull}
_ISOLATED_ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
}
# Of git's own variables, we pass on only those that say how to reach a remote, or where the user's
# config is. Others, such as the GIT_DIR of a hook that started us, would change the repository.
_INHERITED = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL")
_CREDENTIAL_HELPER = (
    '!f() { printf "username=%s\\npassword=%s\\n" '
    '"$WORKTRAIN_GIT_USER" "$WORKTRAIN_GIT_TOKEN"; }; f'
)
_SCP_LIKE = re.compile(r"^(?:[^@/]+@)?([^:/]+):(?!//)/?")
# Subdomains, for the API or for ssh on port 443, that count as the forge's own host.
_SAME_HOST = re.compile(r"^(api|ssh|altssh|www)\.(?=git(hub|lab)\.com$|[\w-]+\.ghe\.com$)")
_PUBLIC_FORGES = ("github.com", "gitlab.com", "codeberg.org")


class GitFailed(ProgramFailed):
    """Git could not be started, took too long, or exited with an error."""


@dataclass(frozen=True, slots=True)
class Remote:
    """Where to fetch or push. The token is kept apart, so that it is never shown or saved."""

    address: str
    token: str = field(default="", repr=False)
    user: str = "oauth2"


@dataclass(frozen=True, slots=True)
class Git:
    """A way to run git: call it with the arguments. Its methods return changed copies."""

    cwd: Path
    environment: Mapping[str, str] = field(repr=False)
    config: tuple[ConfigEntry, ...] = field(default=(), repr=False)
    cancel: Cancel = field(default_factory=Cancel)
    timeout_s: float = 900

    @classmethod
    def for_user(cls, cwd: Path, settings: Settings, cancel: Cancel | None = None) -> Self:
        """Git with the user's configuration, credentials, proxy and CA."""
        if not shutil.which("git", path=(path := trusted_path(settings))):
            raise HostFault("git is not installed, or not on the daemon's PATH. Install it.")
        inherited = {
            name: value
            for name, value in settings.values.items()
            if name.isidentifier() and (not name.startswith("GIT_") or name.startswith(_INHERITED))
        }
        environment = inherited | git_network_environment(settings) | _ENVIRONMENT | {"PATH": path}
        return cls(cwd, environment, tuple(_CONFIG.items()), cancel or Cancel())

    @classmethod
    def for_reading(cls, cwd: Path, home: Path) -> Self:
        """The system's git, for a quick question about a repository. It overrides no setting."""
        return cls(cwd, {"PATH": SYSTEM_PATH, "HOME": str(home)}, timeout_s=10)

    def isolated(self, git_dir: Path) -> Self:
        """Git in one of the daemon's own repositories, with none of the user's settings."""
        git = replace(self, cwd=Path("/"), config=tuple((_CONFIG | _ISOLATED_CONFIG).items()))
        kept = {name: self.environment[name] for name in ("PATH", *_ENVIRONMENT)}
        return replace(git, environment=kept | _ISOLATED_ENVIRONMENT | {"GIT_DIR": str(git_dir)})

    @property
    def has_lfs(self) -> bool:
        return shutil.which("git-lfs", path=self.environment["PATH"]) is not None

    def using(self, **variables: str) -> Self:
        return replace(self, environment={**self.environment, **variables})

    def configured(self, *entries: ConfigEntry) -> Self:
        return replace(self, config=(*self.config, *entries))

    def signed_in(self, remote: Remote) -> Self:
        """With the remote's token, if it has one. It reaches git through the environment."""
        if not remote.token:
            return self
        url, parts = remote.address, urlsplit(remote.address)
        return self.configured(
            # Other helpers would save the token. Ours answers for this host alone, so a redirect
            # to another host gets nothing.
            ("credential.helper", ""),
            (f"credential.{parts.scheme}://{parts.netloc}.helper", _CREDENTIAL_HELPER),
            # The longest match wins, so a rule of the user's cannot turn the URL into an ssh one.
            (f"url.{url}.insteadOf", url),
            (f"url.{url}.pushInsteadOf", url),
        ).using(WORKTRAIN_GIT_USER=remote.user, WORKTRAIN_GIT_TOKEN=remote.token)

    def __call__(self, *arguments: str, stdin: str = "") -> str:
        """Run git, and return its output without the last newline. Raises GitFailed, Cancelled."""
        with tempfile.TemporaryFile() as output:
            with self._started(arguments, subprocess.PIPE, output, subprocess.PIPE) as process:
                try:
                    _, errors = process.communicate(os.fsencode(stdin), self.timeout_s)
                except subprocess.TimeoutExpired:
                    raise GitFailed(f"git had no answer after {self.timeout_s:g} s") from None
            self._check_exit(arguments, process, errors)
            if output.tell() > MAX_OUTPUT_BYTES:
                raise GitFailed(f"git {arguments[0]} printed over {MAX_OUTPUT_BYTES >> 20} MiB")
            output.seek(0)
            return os.fsdecode(output.read()).removesuffix("\n")

    def lines(self, *arguments: str) -> Iterator[str]:
        """Stream output of any size, a line at a time. A very long line comes in several pieces.

        There is no timeout, as the reader sets the pace. Raises GitFailed, Cancelled.
        """
        with tempfile.TemporaryFile() as errors:
            with self._started(arguments, subprocess.DEVNULL, subprocess.PIPE, errors) as process:
                assert process.stdout
                text = io.TextIOWrapper(process.stdout, "utf-8", "surrogateescape", newline="\n")
                yield from iter(partial(text.readline, LONGEST_PIECE), "")
                process.wait()
            errors.seek(0)
            self._check_exit(arguments, process, errors.read())

    def ask(self, *arguments: str, stdin: str = "") -> str | None:
        """Run a command that says no by failing, and return None in that case."""
        try:
            return self(*arguments, stdin=stdin)
        except GitFailed as error:
            raise_if_host_fault(error)
            return None

    def names(self, *arguments: str, stdin: str = "") -> list[str]:
        """Run a command that was given `-z`, and return the fields of its output."""
        return self(*arguments, stdin=stdin).split("\0")[:-1]

    def commit_id(self, name: str) -> str | None:
        return self.ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")

    def is_ancestor(self, commit: str, of: str) -> bool:
        return self.ask("merge-base", "--is-ancestor", commit, of) is not None

    def config_entries(self, *options: str) -> list[ConfigEntry]:
        """The configuration that git finds by itself, in order. A bare key means true."""
        entries = replace(self, config=()).names("config", "-z", *options, "--list")
        return [
            (key, value if has else "true")
            for key, has, value in (e.partition("\n") for e in entries)
        ]

    def read_files(self, commit: str, paths: Sequence[str]) -> dict[str, bytes]:
        """The content of those files that the commit has. Links within the commit are followed."""
        paths = [path for path in paths if "\n" not in path]
        request = "".join(f"{commit}:{path}\n" for path in paths)
        answer = self("cat-file", "--batch", "--follow-symlinks", stdin=request) if paths else ""
        stream, contents = io.BytesIO(os.fsencode(answer)), {}
        for path in paths:
            *kind, size = stream.readline().split()
            if size.isdigit():
                content = stream.read(int(size))
                stream.readline()
                if kind[-1] == b"blob":
                    contents[path] = content
        return contents

    @contextmanager
    def _started(
        self, arguments: Sequence[str], stdin: int, stdout: IO[bytes] | int, stderr: IO[bytes] | int
    ) -> Iterator[subprocess.Popen[bytes]]:
        self.cancel.check()
        env = {**self.environment, "GIT_CONFIG_COUNT": str(len(self.config))}
        for number, (key, value) in enumerate(self.config):
            env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        try:
            process = subprocess.Popen(
                ["git", *arguments],
                cwd=self.cwd,
                env=env,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,  # ssh then has no terminal to ask a question on
            )
        except OSError as error:
            raise GitFailed(f"git cannot be started in {self.cwd}: {error.strerror}") from error
        with process, self.cancel.interrupting(partial(_stop, process)):
            try:
                yield process
            finally:
                _stop(process)

    def _check_exit(
        self, arguments: Sequence[str], process: subprocess.Popen[bytes], errors: bytes
    ) -> None:
        self.cancel.check()
        if process.returncode:
            lines = os.fsdecode(errors).splitlines()
            said = one_line(" ".join(line for line in lines if not line.startswith("hint:")))
            raise GitFailed(f"git {arguments[0]}: {said[-1000:].rstrip('.')}")


def z_input(fields: Iterable[str]) -> str:
    """The standard input for a command that was given `-z`."""
    return "".join(f"{field}\0" for field in fields)


def has_commits_in(folder: Path) -> bool:
    """Whether the folder is the top of a repository with a commit, or a tracked folder in one."""
    if not any(os.path.lexists(above / ".git") for above in (folder, *folder.resolve().parents)):
        return False
    git = Git.for_reading(folder, Path.home()).configured(("safe.directory", "*"))
    return git.ask("cat-file", "-e", "HEAD:./") is not None


def as_url(address: str) -> str:
    """A remote's address as a URL, also if it is written as `user@host:path`."""
    return _SCP_LIKE.sub(r"ssh://\1/", address)


def host_of(address: str) -> str:
    """The host of a remote's address; empty for a path on this machine."""
    return _SAME_HOST.sub("", urlsplit(as_url(address)).hostname or "")


def is_alias(address: str) -> bool:
    """Whether the host of an ssh address is a name like `github-work`, which only ssh can know."""
    is_host_name = re.search(r"\.([a-z]{2,}|xn--[\w-]+|\d+)\.?$|:|^localhost$", host_of(address))
    return as_url(address).startswith("ssh://") and not is_host_name


def without_ssh_alias(address: str, git: Git) -> str:
    """A remote's address with the host that ssh would connect to, if its own is an alias."""
    parts = urlsplit(as_url(address))
    if parts.scheme != "ssh" or not parts.hostname or host_of(address) in _PUBLIC_FORGES:
        return address
    ssh = git.environment.get("GIT_SSH_COMMAND") or git.ask("config", "core.sshCommand") or "ssh"
    # `-G` prints ssh's settings and connects to nothing. Git runs it as it would for a fetch.
    asking = replace(git, timeout_s=10).configured(("alias.ssh-settings", f"!{ssh} -G"))
    written = re.sub(r"^.*@|:\d*$", "", parts.netloc)  # ssh matches it in its letter case
    found = re.search(
        r"^hostname ([\w.-]+)$", asking.ask("ssh-settings", "--", written) or "", re.M
    )
    resolved = f"ssh://{found[1]}{parts.path}" if found else address
    # A real name may be mapped to a machine that serves only ssh, and so is kept.
    return resolved if is_alias(address) or host_of(resolved) in _PUBLIC_FORGES else address


def public_address(address: str) -> str:
    """A remote's address without the credentials that an HTTP one may hold."""
    return re.sub(r"^(https?://)[^/]*@", r"\1", address)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End git, if it still runs, by SIGTERM: on that it removes its lock files."""
    if process.returncode is None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
